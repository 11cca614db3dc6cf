"""Runs a page of the manual as its reader would."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from support.cluster import free_port


def output_of_page(page, folder, **variables):
    """Runs the page's `sh` blocks in one shell, with this environment's `slatepace` and a free port."""
    script = "\n".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL))
    script = script.replace("uv run ", "").replace("8080", str(free_port()))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "no_proxy": "localhost"} | variables
    with (folder / "output").open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-exc", script], cwd=folder, env=env, stdout=output, start_new_session=True
        )
    try:
        assert shell.wait(1200) == 0
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    return (folder / "output").read_text()
