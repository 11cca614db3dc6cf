import json

import pytest

from slatepace.backtest.experiment import compare_arms
from slatepace.files.policy import write_policy
from support.experiments import simulate

pytestmark = pytest.mark.kafka


def test_the_topics_give_what_the_same_messages_give_in_memory(bus, tmp_path):
    policy, answers, events = simulate(0)
    write_policy(path := tmp_path / "policy.toml", policy)
    bus.client.send_bytes("events", None, b"not json")
    bus.send("events", events)
    bus.send("recommendations", answers * 2)
    printed = json.loads(bus.run("experiment", "--policy", path, "--since", "1h", "--json"))
    expected = compare_arms(policy, answers, events).model_dump(mode="json")
    assert printed["notes"] == [f"unusable lines of {bus.settings.topic('events')}, left out: 1"]
    for found, wanted in zip(printed["differences"], expected["differences"], strict=True):
        assert found["estimate"] == pytest.approx(wanted["estimate"])
    assert "no recommendation" in bus.run("experiment", "--policy", path, "--until", "1h", status=2)
