import subprocess
import sys
from pathlib import Path


def test_no_request_waits_for_code_to_be_compiled():
    command = [sys.executable, "-m", "support.after_warm_up"]
    ran = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False)
    assert (ran.returncode, ran.stdout) == (0, ""), ran.stderr
