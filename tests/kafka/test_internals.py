"""The private names that we use still exist, and each patch puts its fault right."""

import ast
import asyncio
import inspect
import textwrap
from contextlib import suppress

import faust
import pytest
import uvloop
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.conn import AIOKafkaConnection, create_conn
from aiokafka.consumer.fetcher import Fetcher, PartitionRecords
from aiokafka.consumer.group_coordinator import GroupCoordinator
from aiokafka.errors import KafkaConnectionError
from aiokafka.producer.transaction_manager import TransactionManager
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.record import MemoryRecords
from faust.stores.rocksdb import Store
from faust.transport.drivers.aiokafka import AIOKafkaConsumerThread, Consumer
from kafka import KafkaProducer
from kafka.consumer import fetcher

from slatepace.streams.kafka.internals import patch_aiokafka
from slatepace.streams.kafka.reading import read_records
from slatepace.streams.kafka.sender import Sender
from slatepace.streams.kafka.topics import administering, create_topics
from support.cluster import until

PRIVATE_NAMES = [
    (AIOKafkaConsumerThread, "_create_worker_consumer _ensure_consumer"),
    (Consumer, "_thread _new_consumer_thread _drain_messages _get_active_partitions"),
    (Store, "_db_for_partition _dbs"),
    (faust.Table, "_new_store"),
    (AIOKafkaConsumer, "_fetch_max_wait_ms _isolation_level _fetcher _subscription _coordinator"),
    (Fetcher, "_get_actions_per_node _notify _wait_consume_future"),
    (GroupCoordinator, "_do_heartbeat"),
    (AIOKafkaConnection, "_writer _send_sasl_token"),
    (TransactionManager, "_sequence_numbers"),
    (PartitionRecords, "_contains_abort_marker"),
    (fetcher.Fetcher.PartitionRecords, "_contains_abort_marker"),
]


def private_names(source, of_others_only=False):
    """Attributes and methods that begin with one underscore."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and not (of_others_only and ast.unparse(node.value) == "self"):
            names.add(node.attr)
        elif isinstance(node, ast.ClassDef) and not of_others_only:
            names |= {getattr(member, "name", "") for member in node.body}
    return {name for name in names if name.startswith("_") and not name.startswith("__")} - {
        "_replace",
        "_exit",
    }


@pytest.mark.parametrize(("owner", "names"), PRIVATE_NAMES)
def test_each_private_name_still_exists(owner, names):
    sources = (
        inspect.getsource(base)
        for base in owner.__mro__
        if "kafka" in base.__module__ or "faust" in base.__module__
    )
    assert set(names.split()) <= set().union(*(private_names(textwrap.dedent(source)) for source in sources))


def test_private_names_are_all_listed_and_kept_in_one_module(root):
    sources = {path.name: path.read_text() for path in (root / "streams" / "kafka").glob("*.py")}
    listed = {name for _, names in PRIVATE_NAMES for name in names.split()}
    assert private_names(sources.pop("internals.py")) == listed
    elsewhere = {name: found for name, source in sources.items() if (found := private_names(source, True))}
    assert elsewhere == {"reading.py": {"_contains_abort_marker"}}


@pytest.mark.parametrize("turns", range(4))
def test_a_write_to_a_socket_that_just_closed_is_an_error_that_is_retried(broker, turns):
    async def run():
        connection = await create_conn("127.0.0.1", broker.port)
        connection._writer.transport.abort()
        for _ in range(turns):
            await asyncio.sleep(0)
        with pytest.raises(KafkaConnectionError):
            await connection.send(MetadataRequest([]))

    patch_aiokafka()
    uvloop.run(run())


def test_a_producer_goes_on_past_its_last_sequence_number(bus):
    place = TopicPartition(bus.settings.topic("pacing"), 0)
    # A broker takes any first number from a new producer, but only on a partition that is not empty.
    bus.client.send_bytes("pacing", None, b"0", 0)
    bus.client.flush()

    async def run():
        async with AIOKafkaProducer(
            bootstrap_servers=bus.settings.broker, enable_idempotence=True
        ) as producer:
            producer._txn_manager._sequence_numbers[place] = 2**31 - 2
            for number in range(1, 5):
                await producer.send_and_wait(place.topic, b"%d" % number, partition=0)

    patch_aiokafka()
    asyncio.run(run())
    assert bus.read("pacing") == [0, 1, 2, 3, 4]


def test_a_marker_that_compaction_has_emptied_is_passed_over(broker, bus):
    topic = bus.settings.topic("markers")
    prompt = {
        "cleanup.policy": "compact",
        "segment.ms": "1",
        "delete.retention.ms": "1",
        "min.cleanable.dirty.ratio": "0",
    }
    with administering(bus.settings) as admin:
        admin.create_topics({topic: {"num_partitions": 1, "configs": prompt}}, wait_for_metadata=True)
    # A new owner aborts what the last one left open. That marker is its id's last batch, so it is kept.
    fenced, owner = (
        KafkaProducer(bootstrap_servers=broker.address, transactional_id=topic) for _ in range(2)
    )
    fenced.init_transactions()
    fenced.begin_transaction()
    fenced.send(topic, b"old", b"key").get()
    owner.init_transactions()
    for producer in (fenced, owner):
        producer.close(timeout=0)

    def has_empty_marker():
        bus.client.send_bytes("markers", b"key", b"new")
        bus.client.flush()
        with suppress(FileNotFoundError):
            batches = MemoryRecords(min((broker.folder / "data" / f"{topic}-0").glob("*.log")).read_bytes())
            return any(batch.is_control_batch and not list(batch) for batch in iter(batches.next_batch, None))

    async def first_value():
        options = {"isolation_level": "read_committed", "auto_offset_reset": "earliest"}
        async with AIOKafkaConsumer(topic, bootstrap_servers=broker.address, **options) as consumer:
            return (await consumer.getone()).value

    until(has_empty_marker, 30)
    patch_aiokafka()
    assert asyncio.run(first_value()) == b"new"
    assert {record.value for record in read_records(bus.settings, "markers")} == {b"new"}


def test_a_task_that_keeps_sending_does_not_starve_another(bus):
    async def order_of_sends():
        sender, order = Sender(bus.settings, {"dead-letters": 10**6}), []
        await sender.producer.start()

        async def send(name, count):
            for _ in range(count):
                await sender.send("dead-letters", [(None, b"{}")])
                order.append(name)

        await asyncio.gather(send("busy", 200), send("other", 5))
        await sender.producer.stop()
        return order

    with administering(bus.settings) as admin:
        create_topics(admin, bus.settings)
    assert asyncio.run(order_of_sends())[:20].count("other") == 5
