"""Topics that the first release wrote open whole.

The sample has two partitions. Its worker was killed in a save, after the changelog had taken the items' sums
and before it took the users.
"""

import gzip
import json
import time
from base64 import b64decode
from contextlib import suppress

from kafka import TopicPartition
from kafka.errors import CoordinatorNotAvailableError, NoError
from kafka.structs import OffsetAndMetadata

from slatepace.streams.kafka.topics import administering
from support import workload
from support.cluster import Bus, until
from support.tables import differences, read_state

FIRST_FIELDS = ("positives", "history", "consumed", "stated_group")


def commit(bus, offsets):
    """False while a new broker has no coordinator for the group."""
    with administering(bus.settings) as admin, suppress(CoordinatorNotAvailableError):
        return set(admin.alter_group_offsets(bus.settings.group, offsets).values()) == {NoError}


def test_the_topics_of_a_worker_killed_in_a_save_open_whole(broker, root, tmp_path):
    sample = json.loads(gzip.decompress((root / "tests/fixtures/topics-1.json.gz").read_bytes()))
    with Bus(broker.address, tmp_path, partitions=2) as bus:
        for name, records in sample["topics"].items():
            for partition, key, value in records:
                bus.client.send_bytes(name, key and b64decode(key), value and b64decode(value), partition)
        bus.client.flush()
        offsets = {
            TopicPartition(bus.settings.topic("inbox"), int(number)): OffsetAndMetadata(offset, "", -1)
            for number, offset in sample["inbox_offsets"].items()
        }
        until(lambda: commit(bus, offsets))
        before = read_state(bus.stores())
        worker = bus.worker(build_fronts=False)
        bus.client.wait(300)

        # The user was forgotten after 240 events, and their later ones are dated before the order.
        log = [event for n, event in enumerate(sample["events"]) if n < 240 or event["user_id"] != "u0"]
        states = read_state(bus.stores()), workload.replayed_state(sample["catalogue"], log, forgotten=["u0"])
        assert before["users"] != states[0]["users"]
        for state in states:
            state["users"] = {
                name: [user.get(key) for key in FIRST_FIELDS] for name, user in state["users"].items()
            }
        assert differences(*states) == []

        bus.send("items", [{"item_id": "frozen", "title": "new", "updated_at": time.time()}])
        bus.client.wait()
        listed = {"candidates": ["withdrawn", "frozen"], "filter": {"title": "new"}}
        answer = bus.client.recommend({"request_id": "r", "user_id": "u9"} | listed)
        assert ([item.item_id for item in answer.items], answer.policy_version) == (["frozen"], "first")
        assert worker.metric("slatepace_front_age_seconds", which="oldest") > 0
        assert not [
            line for line in worker.log() if "slatepace" in line["logger"] and line["level"] != "info"
        ]
