"""The manual's first commands, as they are written."""

import json
import os
import re
import signal
import socket
import subprocess
from contextlib import suppress

from support.api import SLATEPACE


def test_the_manual_goes_from_a_clone_to_a_slate(root, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = str(free.getsockname()[1])
    script = "\n".join(re.findall(r"```sh\n(.*?)```", (root / "docs" / "http.md").read_text(), re.DOTALL))
    script = script.replace("uv run slatepace", SLATEPACE).replace("8080", port)
    (tmp_path / "examples").symlink_to(root / "examples")
    env = os.environ | {"no_proxy": "localhost"}
    with (tmp_path / "output").open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-ec", script], cwd=tmp_path, env=env, stdout=output, start_new_session=True
        )
    try:
        assert shell.wait(600) == 0
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    text, answers = (tmp_path / "output").read_text(), []
    while text.startswith("{"):
        answer, end = json.JSONDecoder().raw_decode(text)
        text, answers = text[end:], [*answers, answer]
    first, _, _, second = answers
    assert sorted(item["item_id"] for item in first["items"]) == ["a", "b", "d"]
    assert sorted(item["item_id"] for item in second["items"]) == ["b", "d"]
    assert "Request second" in text
