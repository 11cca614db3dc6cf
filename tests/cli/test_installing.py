"""The wheel and the git URL, installed outside the checkout."""

import shutil
import subprocess
import sys
import sysconfig

import pytest


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_the_demo(source, root, tmp_path):
    if not shutil.which("uv") or not (root / ".git").exists():
        pytest.skip("needs uv and a git checkout")

    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    package = f"slatepace @ git+{root.resolve().as_uri()}"
    if source == "wheel":
        run("git", "clone", "--quiet", root, "clone")
        run("uv", "build", "--wheel", "--out-dir", ".", "clone")
        package = next(tmp_path.glob("*.whl"))
    run("uv", "venv", "--python", sys.executable, "env")
    run("uv", "pip", "install", "--python", "env", "--no-deps", package)
    # The dependencies are borrowed from this environment, but not its link to the checkout.
    packages = next((tmp_path / "env").glob("lib/*/site-packages"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert (packages / "slatepace" / "backtest" / "report.html").exists()
    assert not (packages / "agents").exists()
    assert "3 of 3" in run("env/bin/slatepace", "demo")
