import time

from slatepace.backtest.topic_log import log_from_topics
from slatepace.files.models import load_model
from support import workload


def test_forgotten_users_are_left_out_whether_or_not_a_worker_has_had_the_order(bus, tmp_path):
    def like(user_id, item_id, timestamp):
        return {"user_id": user_id, "item_id": item_id, "type": "like", "timestamp": timestamp}

    worker, before = bus.worker(build_fronts=False).ready(), time.time() - 60
    bus.send("events", workload.events(1000, 30, 20))
    bus.send("events", [like(user, f"secret-{user}", before) for user in ("applied", "waiting")])
    bus.send("requests", [{"request_id": user, "user_id": user} for user in ("applied", "waiting", "u1")])
    bus.client.wait()
    bus.client.forget("applied")
    bus.client.wait()
    worker.stop()
    since = time.time()
    bus.client.forget("waiting")
    bus.send("events", [like("applied", "sent-again", before), like("applied", "afterwards", time.time())])

    log = log_from_topics(bus.settings, None, None, [])
    assert [request.user_id for request in log.requests()] == ["u1"]
    assert [event.item_id for event in log_from_topics(bus.settings, since, None, []).events()] == [
        "afterwards"
    ]
    bus.run("train", "--prefix", bus.settings.prefix, "--epochs", 1, "--out", tmp_path / "model.safetensors")
    known = set(load_model(str(tmp_path / "model.safetensors")).scorer.items)
    assert known - {f"i{number}" for number in range(20)} == {"afterwards"}
