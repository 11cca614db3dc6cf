import json
import time

from slatepace.backtest.audience import Audience
from slatepace.backtest.topic_log import log_from_topics
from slatepace.schemas.inputs import Event


def test_a_time_range_of_the_topics_is_backtested(bus, root, tmp_path):
    audience = Audience(users=40, items=80)
    early, wanted = list(audience.visits(5)), list(audience.visits(200))
    bus.send("events", [each for each in early if isinstance(each, Event)])
    time.sleep(0.05)
    since = time.time()
    bus.send("events", events := [each for each in wanted if isinstance(each, Event)])
    bus.send("requests", [each for each in wanted if not isinstance(each, Event)])
    bus.client.send_bytes("events", None, b"not JSON")
    bus.client.flush()
    log = log_from_topics(bus.settings, since, None, audience.items)
    assert sorted(event.event_id for event in log.events()) == sorted(event.event_id for event in events)

    (items := tmp_path / "items.jsonl").write_text(
        "\n".join(item.model_dump_json() for item in audience.items)
    )
    policy = root / "examples" / "policies" / "indie.toml"
    output = bus.run("backtest", "--since", since, "--items", items, "--policy", policy, "--out", tmp_path)
    results = json.loads((tmp_path / "results.json").read_text())
    assert "could not be used: 1" in output
    assert (results["requests_from"], results["prices"][0]["met"]) == ("the log", 1)
