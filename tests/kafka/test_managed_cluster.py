"""A cluster that takes no message or request over about 1 MB, and refuses some settings of topics."""

import asyncio
import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from kafka import KafkaProducer

from slatepace.agents.router import partition_of
from slatepace.schemas.errors import MessageError
from slatepace.schemas.inputs import Forget
from slatepace.state.records import ITEM_PREFIX, GroupSums, ItemSums, User, encode, user_key
from slatepace.streams.kafka.formats import PART_PREFIX, split_value
from slatepace.streams.kafka.reading import read_records
from slatepace.streams.kafka.sender import Sender
from slatepace.streams.kafka.topics import TIMED_BY_BROKER, TOPICS, administering
from support import workload
from support.cluster import Broker, Bus, until
from support.tables import read_state

LIMITS = "socket.request.max.bytes=1100000", "create.topic.policy.class.name=ManagedLimits"


@pytest.fixture(scope="module")
def managed(java, root, tmp_path_factory):
    broker = Broker(folder := tmp_path_factory.mktemp("managed"), *LIMITS)
    broker.script("topics", "--version")
    jars = ":".join(map(str, (root / "deploy" / ".kafka").glob("jars-*/kafka-clients-*.jar")))
    subprocess.run(
        ["javac", "-cp", jars, "-d", folder, root / "tests/support/ManagedLimits.java"], check=True
    )
    broker.env["KAFKA_PLUGINS"] = str(folder)
    with broker:
        yield broker


def test_topics_that_an_admin_made_with_the_least_settings_are_used(managed, tmp_path):
    with Bus(managed.address, tmp_path) as bus:
        prefix = f"{bus.settings.prefix}-own"
        topics = {
            f"{prefix}.{name}": {
                "num_partitions": 3 if spec.partitioned else 1,
                "configs": ({"cleanup.policy": "compact"} if spec.compacted else {})
                | ({"message.timestamp.type": "LogAppendTime"} if name in TIMED_BY_BROKER else {}),
            }
            for name, spec in TOPICS.items()
        }
        with administering(bus.settings) as admin:
            admin.create_topics(topics, wait_for_metadata=True)
    with Bus(managed.address, tmp_path, prefix=prefix) as bus:
        bus.worker(build_fronts=False)
        bus.send("items", workload.items(20))
        bus.client.wait()
        assert len(bus.client.recommend({"request_id": "r", "user_id": "u"}).items) == 10


def test_nothing_stops_a_worker_for_its_size(managed, tmp_path):
    with Bus(managed.address, tmp_path, session_timeout=3) as bus:
        # Larger than any record that the agents would make today.
        heavy = User(user_id="heavy", consumed={f"{number:0256}": (1e9, 1) for number in range(4900)})
        wide = ItemSums(groups={(f"{number:0600}", 1e6): GroupSums(1e9, 1, 1, 1) for number in range(2000)})
        for key, record in ((user_key("heavy"), heavy), (ITEM_PREFIX + "i1", wide)):
            assert len(encode(record)) > 1_100_000
            for name, part in split_value(key, encode(record), 500_000).items():
                bus.client.send_bytes(
                    "changelog", name.encode(), part, partition_of(Forget(user_id="heavy"), 8)
                )
                bus.client.flush()
        worker = bus.worker(build_fronts=False).ready()
        assert "segment.ms=604800000; erase_within needs" in worker.text()
        assert f"{bus.settings.topic('inbox')} 1,048,588" in worker.text()
        bus.send("items", workload.items(300))
        bus.client.wait()

        # Compression gets these past the limit of their own topics.
        padding = {"padding": "x" * 2_000_000}
        options = {"compression_type": "gzip", "max_request_size": 9_000_000}
        with closing(KafkaProducer(bootstrap_servers=managed.address, **options)) as producer:
            for topic, message in (
                ("requests", {"request_id": "r", "user_id": "u"}),
                ("items", {"item_id": "a"}),
            ):
                producer.send(bus.settings.topic(topic), json.dumps(message | padding).encode()).get()
        # Together, their pacing events are several times the limit of a request.
        for number in range(10):
            bus.send(
                "requests", [{"request_id": f"{number}-{n:0200}", "user_id": n, "k": 200} for n in range(8)]
            )
        bus.send("events", [{"user_id": "heavy", "item_id": "i1", "type": "like", "timestamp": time.time()}])
        bus.client.wait()
        assert [
            letter["reason"].count("are more than the 1,040,588") for letter in bus.read("dead-letters")
        ] == [1, 1]
        assert len(bus.read("pacing")) == 80 * 200

        assert worker.stop() == 0
        bus.worker(build_fronts=False)
        bus.client.wait()
        assert read_state(bus.stores())["users"]["heavy"]["positives"] == 1
        assert any(
            record.key.startswith(PART_PREFIX.encode()) for record in read_records(bus.settings, "sums")
        )
        assert "i1" not in [
            item.item_id for item in bus.client.recommend({"request_id": "r", "user_id": "heavy"}).items
        ]
        bus.client.forget("heavy")
        bus.client.wait()
        stored = {record.key: record.value for record in read_records(bus.settings, "changelog")}
        assert sum(len(value or b"") for key, value in stored.items() if b"u:" in key) < 100


def test_an_answer_too_large_for_its_topic_is_an_error_for_its_caller(managed, tmp_path):
    async def answer(settings):
        # No slate is this large today, so it is made up and sent as a worker would.
        sender = Sender(settings, dict.fromkeys(TOPICS, 1_048_588))
        async with sender.producer:
            value = b'{"request_id":"large","user_id":"u","padding":"%b"}' % (b"x" * 2_000_000)
            await sender.send_by_key("recommendations", [("u", [value])])
            await sender.settle()

    with Bus(managed.address, tmp_path) as bus, ThreadPoolExecutor(1) as caller:
        asking = caller.submit(bus.client.recommend, {"request_id": "large", "user_id": "u"}, 60)
        until(lambda: bus.end_offset("requests"))
        asyncio.run(answer(bus.settings))
        with pytest.raises(MessageError, match=r"'large' was refused: .* that topic .*recommendations takes"):
            asking.result()
