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


def test_updates_merge_in_the_order_sent_through_a_backlog_and_a_crash(bus):
    def update(item_id, **fields):
        bus.client.send("item-updates", {"item_id": item_id, **fields})

    update("late", stock=1)
    # A backlog of several fetches, which the updates must not overtake.
    bus.send("items", [{"item_id": number, "title": "x" * 20_000} for number in range(150)])
    bus.send(
        "items", [{"item_id": name, "tags": ["indie"], "sale": True} for name in ("a", "b", "c", "late")]
    )
    for name in "abc":
        update(name, stock=3, sale=None, updated_at=100)
    bus.client.send("items", {"item_id": "b", "title": "anew"})
    bus.client.remove("items", "c")
    worker = bus.worker(build_fronts=False)
    bus.client.wait(300)
    for fields in ({"price": 5}, {"stock": 9, "updated_at": 99}):
        update("a", **fields)
    bus.client.flush()
    worker.kill()
    bus.run(
        "send",
        "item-updates",
        "-",
        stdin='{"item_id": "a", "available": false}\n{"item_id": "c", "stock": 1}\n',
    )
    bus.client.send_bytes("item-updates", b"a", None)
    worker.start()
    bus.client.wait(300)
    assert {item.pop("item_id"): item for item in bus.read("items") if not item["item_id"].isdigit()} == {
        "a": {"tags": ["indie"], "stock": 3, "price": 5, "available": False, "updated_at": 100},
        "b": {"title": "anew"},
        "late": {"tags": ["indie"], "sale": True},
    }
    assert served(bus, "a", "b", "c") == {"b"}
    [letter] = bus.read("dead-letters")
    assert "an update cannot be null" in letter["reason"]
