"""The tutorial's commands, as they are written."""

import re

import pytest

from support.cluster import free_port
from support.manual import output_of_page


@pytest.mark.usefixtures("java")
def test_the_tutorial_runs_from_a_csv_to_a_worker(root, tmp_path):
    (tmp_path / "deploy").symlink_to(root / "deploy")
    port = free_port()
    kafka = {
        "KAFKA_PORT": str(port),
        "KAFKA_CONTROLLER_PORT": str(free_port()),
        "KAFKA_DIR": str(tmp_path / "kafka"),
        "SLATEPACE_BROKER": f"127.0.0.1:{port}",
    }
    first, second = output_of_page(root / "docs" / "tutorial.md", tmp_path, **kafka).split("Request second")
    assert "Request hello" in first
    assert "The rule “indie” takes its items from" in first
    assert re.search(r"Quota 'indie': \d+ against 3, met", first)
    assert "Quota 'one-per-artist': 1 against 1, met" in second
