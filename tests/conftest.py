import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# With the tests that need a broker, these are the slow ones: they install, train, compile or start servers.
SLOW_FILES = {
    f"test_{name}.py"
    for name in (
        "installing",
        "log_commands",
        "study",
        "shared_work",
        "report",
        "compiled",
        "data_folder",
        "openapi",
    )
}
# Tests, and the commands that they start, run the compiled code and not its interpreted stand-in.
os.environ["SLATEPACE_WAIT_FOR_COMPILER"] = "1"


def pytest_itemcollected(item):
    if "java" in item.fixturenames or item.path.name in SLOW_FILES:
        item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def data():
    """The folder of real logs."""
    folder = Path(os.environ.get("SLATEPACE_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"no real logs at {folder}; set SLATEPACE_TEST_DATA")
    return folder


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI allows no skip: {report.longrepr[2]}"
    return report
