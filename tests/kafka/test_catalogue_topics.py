"""What is stored of items and policies, as a worker that starts later reads it."""

import json
import time

from kafka.admin import ConfigResource

from slatepace.streams.kafka.reading import read_records
from slatepace.streams.kafka.topics import administering
from support.cluster import until

PROMPT_COMPACTION = {"segment.ms": "1", "delete.retention.ms": "1", "min.cleanable.dirty.ratio": "0"}


def served(bus, *listed):
    request = {"request_id": time.time_ns(), "user_id": "u", "candidates": listed}
    return {item.item_id for item in bus.client.recommend(request, timeout=60).items}


def test_a_withdrawn_item_stays_out_after_compaction(bus):
    with administering(bus.settings) as admin:
        admin.alter_configs([ConfigResource("topic", bus.settings.topic("checked-items"), PROMPT_COMPACTION)])
    worker = bus.worker(build_fronts=False)
    gone = {"item_id": "gone", "updated_at": 100}
    bus.send("items", [gone, {"item_id": "kept"}])
    bus.client.remove("items", "gone")
    bus.client.wait()
    assert worker.stop() == 0
    # A later tombstone, which compaction drops no sooner than it would one for the withdrawn item.
    bus.client.send_bytes("checked-items", b"probe", None)

    def is_compacted():
        bus.client.send_bytes("checked-items", b"kept", b'{"item_id": "kept"}')
        bus.client.flush()
        return b"probe" not in {record.key for record in read_records(bus.settings, "checked-items")}

    until(is_compacted)
    worker.start()
    for copy, expected in (
        (None, {"kept"}),
        (gone, {"kept"}),
        (gone | {"updated_at": 101}, {"gone", "kept"}),
    ):
        bus.send("items", [copy] if copy else [])
        bus.client.wait()
        assert served(bus, "gone", "kept") == expected


def test_a_stored_policy_that_cannot_be_read_stops_workers_until_it_is_replaced(bus):
    unreadable = json.dumps({"name": "kids", "a_rule_of_a_later_release": []}).encode()
    worker = bus.worker(build_fronts=False).ready()
    bus.client.send_bytes("checked-policy", b"kids", unreadable)
    bus.client.flush()
    for moment in ("while it runs", "at its start"):
        assert "the policy 'kids'" in worker.failure()
        if moment == "at its start":
            bus.send("policy", [{"name": "kids", "version": "mended"}])
        worker.start()
    bus.client.wait()
    assert (
        bus.client.recommend({"request_id": "r", "user_id": "u", "surface": "kids"}).policy_version
        == "mended"
    )
    assert [policy["version"] for policy in bus.read("policy")] == ["mended"]
