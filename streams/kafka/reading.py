"""Reads a topic outside any consumer group."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from kafka import KafkaConsumer, TopicPartition
from kafka.consumer.fetcher import Fetcher

from slatepace.schemas.errors import BrokerError
from slatepace.streams.kafka.formats import WITHDRAWN, StoredPolicies
from slatepace.streams.kafka.settings import BusSettings
from slatepace.streams.kafka.topics import TOPICS, connect, plain_errors

POLL_MS = 200


def _is_abort_marker(_: Any, batch: Any) -> bool:
    """Compaction can leave a transaction's marker empty, and kafka-python then raises at every fetch."""
    marker = next(batch, None) if batch.is_control_batch else None
    return marker is not None and marker.abort


def open_consumer(settings: BusSettings, fetch_wait_ms: int = 100) -> KafkaConsumer:
    """A consumer of committed records."""
    # The one private use outside `internals`, which would bring Faust into every client.
    Fetcher.PartitionRecords._contains_abort_marker = _is_abort_marker
    return connect(
        KafkaConsumer,
        settings,
        enable_auto_commit=False,
        allow_auto_create_topics=False,
        auto_offset_reset="earliest",
        isolation_level="read_committed",
        fetch_max_wait_ms=fetch_wait_ms,
        max_poll_records=5000,
        metrics_enabled=False,
    )


def read_records(
    settings: BusSettings, name: str, since: float | None = None, follow: bool = False
) -> Iterator[Any]:
    """Records appended from `since` on, in order within each partition, up to today's end or for ever."""
    topic = settings.topic(name)
    with plain_errors(settings), closing(open_consumer(settings)) as consumer:
        if topic not in consumer.topics():
            advice = "check the prefix and the ACLs; `worker` and `send` create it"
            raise BrokerError(f"there is no topic {topic} at {settings.broker}: {advice}")
        partitions = [TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic)]
        consumer.assign(partitions)
        ends = consumer.end_offsets(partitions)
        if since is not None:
            starts = consumer.offsets_for_times(dict.fromkeys(partitions, max(0, int(since * 1000))))
            for partition, start in starts.items():
                consumer.seek(partition, start.offset if start else ends[partition])
        while follow or any(consumer.position(partition) < end for partition, end in ends.items()):
            for partition, records in consumer.poll(POLL_MS).items():
                yield from (record for record in records if follow or record.offset < ends[partition])


def read_topic(
    settings: BusSettings, topic: str, since: float | None = None, until: float | None = None
) -> Iterator[bytes]:
    """The messages appended in [since, until). A compacted topic gives each key's live value at `until`.

    Items and policies are the ones that workers accepted, so the last good one stands for a refused one.
    """
    name = f"checked-{topic}" if f"checked-{topic}" in TOPICS else topic
    compacted = TOPICS[name].compacted
    records = read_records(settings, name, None if compacted else since)
    records = (record for record in records if until is None or record.timestamp < until * 1000)
    if topic == "policy":
        stored, values = StoredPolicies(), ((r.key.decode(errors="replace"), r.value) for r in records)
        yield from filter(None, {key.casefold(): stored.put(key, value) for key, value in values}.values())
    elif compacted:
        live = {record.key: record.value for record in records}
        yield from (value for value in live.values() if value and not value.startswith(WITHDRAWN))
    else:
        yield from (record.value or b"" for record in records)
