"""The tutorial's commands, as they are written."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from support.cluster import free_port


@pytest.mark.usefixtures("java")
def test_the_tutorial_runs_from_a_csv_to_a_worker(root, tmp_path):
    script = "\n".join(re.findall(r"```sh\n(.*?)```", (root / "docs" / "tutorial.md").read_text(), re.DOTALL))
    script = script.replace("8080", str(free_port()))
    (tmp_path / "deploy").symlink_to(root / "deploy")
    port = free_port()
    env = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "no_proxy": "localhost",
        "KAFKA_PORT": str(port),
        "KAFKA_CONTROLLER_PORT": str(free_port()),
        "KAFKA_DIR": str(tmp_path / "kafka"),
        "SLATEPACE_BROKER": f"127.0.0.1:{port}",
    }
    with (tmp_path / "output").open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-exc", script], cwd=tmp_path, env=env, stdout=output, start_new_session=True
        )
    try:
        assert shell.wait(1200) == 0
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    first, second = (tmp_path / "output").read_text().split("Request second")
    assert "Request hello" in first
    assert "The rule “indie” takes its items from" in first
    assert re.search(r"Quota 'indie': \d+ against 3, met", first)
    assert "Quota 'one-per-artist': 1 against 1, met" in second
