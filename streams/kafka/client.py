"""A small client. Any Kafka client can do the same: the messages are plain JSON."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from typing import Any, Self

from kafka.admin import OffsetSpec
from kafka.errors import KafkaError
from kafka.partitioner import murmur2
from pydantic import BaseModel, ValidationError

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from slatepace.agents.router import partition_of
from slatepace.schemas.errors import BrokerError, MessageError, describe
from slatepace.schemas.export import TOPIC_MODELS
from slatepace.schemas.fields import MAX_MESSAGE_BYTES
from slatepace.schemas.inputs import Forget, Request
from slatepace.schemas.outputs import Recommendation
from slatepace.streams.kafka import envelope
from slatepace.streams.kafka.envelope import Entry, Envelope
from slatepace.streams.kafka.reading import open_consumer, read_records, read_topic
from slatepace.streams.kafka.settings import BusSettings
from slatepace.streams.kafka.topics import (
    INPUTS,
    MAX_RECORD_BYTES,
    connect,
    create_topics,
    plain_errors,
)

__all__ = ["Client", "read_topic"]

KEY_FIELDS = {"events": "user_id", "requests": "user_id", "items": "item_id", "policy": "name"}
# kafka-python's queue has no limit of its own.
FLUSH_BYTES = 4_000_000

Message = BaseModel | Mapping[str, Any]


def _validated(topic: str, message: Message) -> Any:
    if topic not in TOPIC_MODELS:
        raise MessageError(f"there is no topic {topic!r}; messages go to {', '.join(INPUTS)}")
    try:
        return TOPIC_MODELS[topic].model_validate(message)
    except ValidationError as error:
        raise MessageError(f"{topic}: {describe(error)}") from None


def encode(topic: str, message: Message) -> tuple[bytes | None, bytes]:
    """A message's key and value."""
    checked = _validated(topic, message)
    key = getattr(checked, KEY_FIELDS[topic]) if topic in KEY_FIELDS else None
    value = checked.__pydantic_serializer__.to_json(checked, exclude_defaults=True)
    if len(value) > MAX_MESSAGE_BYTES:
        raise MessageError(f"{topic}: a message of {len(value):,} bytes is over {MAX_MESSAGE_BYTES:,}")
    return None if key is None else key.encode(), value


class Client:
    """Creates any missing topics. Use it in a `with` block, and from one thread."""

    def __init__(self, settings: BusSettings | str | None = None) -> None:
        self.settings = settings if isinstance(settings, BusSettings) else BusSettings.read(broker=settings)
        self._receipts: list[Any] = []
        self._queued_bytes = 0
        with ExitStack() as stack:
            stack.enter_context(plain_errors(self.settings))
            self._admin = connect(KafkaAdminClient, self.settings)
            stack.callback(lambda: self._admin.close())
            self.layout = create_topics(self._admin, self.settings)
            producer = connect(
                KafkaProducer,
                self.settings,
                max_request_size=MAX_RECORD_BYTES,
                batch_size=2**17,
                allow_auto_create_topics=False,
                metrics_enabled=False,
            )
            stack.callback(producer.close, timeout=5)
            self._producer, self._open = producer, stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._open:
            self.flush()

    def send(self, topic: str, message: Message) -> None:
        """Checks a message and queues it. It is safe on the broker after `flush`, `wait` or `close`."""
        self.send_bytes(topic, *encode(topic, message))

    def send_bytes(
        self, topic: str, key: bytes | None, value: bytes | None, partition: int | None = None
    ) -> None:
        with plain_errors(self.settings):
            receipt = self._producer.send(self.settings.topic(topic), value, key, partition=partition)
        self._receipts.append(receipt)
        self._queued_bytes += len(value or b"") + 1000
        if self._queued_bytes > FLUSH_BYTES:
            self.flush()

    def remove(self, topic: str, key: str) -> None:
        """Withdraws an item, or a surface's policy."""
        self.send_bytes(topic, key.encode(), None)

    def forget(self, user_id: str) -> None:
        """Erases a user, and bars their events from before now."""
        try:
            order = Forget(user_id=user_id)
        except ValidationError as error:
            raise MessageError(describe(error)) from None
        record = Envelope(1, "forget", [Entry(0, 0, order.model_dump_json().encode())])
        self.send_bytes("inbox", None, envelope.encode(record), partition_of(order, self._count("inbox")))

    def flush(self) -> None:
        """Returns once the broker has acknowledged every message, and raises if it refused one."""
        receipts, self._receipts, self._queued_bytes = self._receipts, [], 0
        with plain_errors(self.settings):
            self._producer.flush()
            for receipt in receipts:
                receipt.get()

    def wait(self, timeout: float = 120) -> None:
        """Returns once every worker has applied all that was sent so far, by any client.

        Raises TimeoutError when `timeout` seconds pass without progress.
        """
        self._drain(INPUTS, timeout)
        # At the first barrier each partition publishes its sums, and at the second it reads the others'.
        for _ in range(2):
            for partition in range(self._count("inbox")):
                self.send_bytes("inbox", None, envelope.encode(Envelope(1, "barrier", [])), partition)
            self._drain(("inbox",), timeout)

    def recommend(self, request: Message, timeout: float = 10) -> Recommendation:
        """Sends a request and waits for its answer."""
        asked: Request = _validated("requests", request)
        number = (murmur2(key := (asked.user_id or asked.request_id).encode()) & 0x7FFFFFFF) % self._count(
            "recommendations"
        )
        partition = TopicPartition(self.settings.topic("recommendations"), number)
        deadline = time.monotonic() + timeout
        with plain_errors(self.settings):
            self._answers.assign([partition])
            self._answers.seek(partition, self._ends([partition])[partition])
            self.send("requests", asked)
            self.flush()
            while (left := deadline - time.monotonic()) > 0:
                for record in self._answers.poll(left * 1000).get(partition, []):
                    if record.key == key:
                        answer = Recommendation.model_validate_json(record.value)
                        if answer.request_id == asked.request_id:
                            return answer
        raise TimeoutError(f"no answer to {asked.request_id!r} in {timeout:g} s; is a worker running?")

    def tail(self, topic: str, since: float | None = None, follow: bool = False) -> Iterator[Any]:
        """An output topic's messages, as models."""
        for record in read_records(self.settings, topic, since, follow):
            if record.value is not None:
                yield TOPIC_MODELS[topic].model_validate_json(record.value)

    @cached_property
    def _answers(self) -> KafkaConsumer:
        # A long poll on the last request's partition would hold up the fetch from this one's.
        return self._open.enter_context(closing(open_consumer(self.settings, fetch_wait_ms=10)))

    def _count(self, topic: str) -> int:
        return self.layout.partitions[topic]

    def _ends(self, partitions: list[TopicPartition]) -> dict[TopicPartition, int]:
        found = self._admin.list_partition_offsets(dict.fromkeys(partitions, OffsetSpec.LATEST))
        return {partition: place.offset for partition, place in found.items()}

    def _drain(self, topics: tuple[str, ...], timeout: float) -> None:
        self.flush()
        partitions = [
            TopicPartition(self.settings.topic(topic), number)
            for topic in topics
            for number in range(self._count(topic))
        ]
        ends: dict[TopicPartition, int] = {}
        least, deadline = math.inf, time.monotonic() + timeout
        with plain_errors(self.settings):
            while True:
                try:
                    ends = ends or self._ends(partitions)
                    behind = self._behind(ends)
                except KafkaError as error:
                    if not error.retriable or time.monotonic() > deadline:
                        raise
                    self._reconnect()
                else:
                    if not behind:
                        return
                    if behind < least:
                        least, deadline = behind, time.monotonic() + timeout
                    elif time.monotonic() > deadline:
                        raise TimeoutError(
                            f"{behind:,} records are safe in Kafka, but none was applied for {timeout:g} s; "
                            "is a worker running?"
                        )
                time.sleep(0.05)

    def _reconnect(self) -> None:
        """An admin client never forgets a group's coordinator, which moves when its broker goes."""
        time.sleep(0.5)
        with suppress(BrokerError):
            stale, self._admin = self._admin, connect(KafkaAdminClient, self.settings)
            stale.close()

    def _behind(self, ends: dict[TopicPartition, int]) -> int:
        done = self._admin.list_group_offsets(self.settings.group)[self.settings.group]
        return sum(max(0, end - (done[tp].offset if tp in done else 0)) for tp, end in ends.items())
