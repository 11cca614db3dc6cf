import time
from collections import Counter

from slatepace.streams.kafka.reading import read_records
from support import workload
from support.cluster import until

CATALOGUE = workload.items(300)


def test_two_workers_share_a_hot_group_and_build_each_front_once(bus):
    workers = [bus.worker(), bus.worker()]
    bus.send("items", CATALOGUE)
    bus.send("policy", [workload.POLICY | {"front_period": "1h"}])
    until(lambda: all(worker.is_ready() and len(worker.partitions()) == 4 for worker in workers), 300)
    bus.client.wait()
    bus.send("events", [event | {"group": "hot"} for event in workload.events(20_000, 2000, len(CATALOGUE))])
    bus.client.wait()
    assert all(8000 < worker.metric("slatepace_events_total") < 12_000 for worker in workers)

    until(lambda: "hot" in {front["group"] for front in bus.read("fronts")}, 240)
    time.sleep(3)
    bus.client.wait()
    built = Counter(record.key for record in read_records(bus.settings, "fronts"))
    assert built[b"hot"] == 1
    version = next(front["version"] for front in bus.read("fronts") if front["group"] == "hot")
    for user in range(16):
        answer = bus.client.recommend({"request_id": user, "user_id": f"u{user}", "group": "hot"})
        assert answer.front.version == version
    assert all(worker.metric("slatepace_answers_total") for worker in workers)


def test_a_new_worker_answers_a_backlog_only_with_its_catalogue_policy_and_tables(bus):
    first = bus.worker(build_fronts=False)
    bus.send("items", workload.items(5000))
    bus.send("policy", [workload.POLICY])
    bus.client.wait()
    bus.send("events", [{"user_id": "u", "item_id": "i4998", "type": "dislike", "timestamp": time.time()}])
    bus.client.wait()
    assert first.stop() == 0

    last_items = {"item_id": ["i4998", "i4999"]}
    bus.send("requests", [{"request_id": "waited", "user_id": "u", "filter": last_items}])
    time.sleep(3)
    bus.worker(stale_after=3, build_fronts=False)
    bus.client.wait()
    (late,) = bus.client.tail("recommendations")
    assert (late.degraded, late.policy_version) == ("stale", "first")
    assert [item.item_id for item in late.items] == ["i4999"]
    assert bus.client.recommend({"request_id": "prompt", "user_id": "u"}).degraded is None
