"""A small client. Any Kafka client can do the same: the messages are plain JSON."""

import math
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from typing import Any, Self

from kafka import KafkaAdminClient, KafkaProducer, TopicPartition
from kafka.admin import OffsetSpec
from kafka.errors import KafkaError
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from slatepace.agents.router import partition_of
from slatepace.schemas.errors import BrokerError, MessageError, describe
from slatepace.schemas.export import TOPIC_MODELS
from slatepace.schemas.fields import MAX_MESSAGE_BYTES
from slatepace.schemas.inputs import Forget, Request
from slatepace.schemas.outputs import DeadLetter, Recommendation
from slatepace.streams.kafka.formats import Entry, Envelope, encode_envelope
from slatepace.streams.kafka.layout import read_layout, refuse_lost_state
from slatepace.streams.kafka.reading import read_records, read_topic
from slatepace.streams.kafka.replies import ReplyReader
from slatepace.streams.kafka.settings import BusSettings
from slatepace.streams.kafka.topics import (
    INPUTS,
    PUBLIC,
    STATE,
    TOPICS,
    Topic,
    connect,
    create_topics,
    find_topics,
    need_topic,
    plain_errors,
)

__all__ = ["Client", "read_topic"]

KEY_FIELDS = {"events": "user_id", "requests": "user_id", "items": "item_id", "item-updates": "item_id"}
# kafka-python's queue has no limit of its own.
FLUSH_BYTES = 4_000_000
# Orders to forget that follow each other this closely share one look at the topics.
LAYOUT_SECONDS = 1.0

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
    if topic == "policy":
        key, value = checked.name.casefold(), to_json(checked.written_keys())
    else:
        value = checked.__pydantic_serializer__.to_json(checked, exclude_defaults=True)
    if len(value) > MAX_MESSAGE_BYTES:
        raise MessageError(f"{topic}: a message of {len(value):,} bytes is over {MAX_MESSAGE_BYTES:,}")
    return None if key is None else key.encode(), value


class Client:
    """A connection to the workers through Kafka. Threads may share one. Use it in a `with` block.

    Args:
        settings: The brokers as `HOST:PORT`, or a `BusSettings`. What is not given comes from the
            `SLATEPACE_*` variables.
        create: Whether to create the topics that are missing.

    Raises:
        SettingsError: A setting is invalid.
        BrokerError: Kafka cannot be reached or refuses an action. Any method can raise it too.

    Example, with a worker running::

        with Client() as client:
            client.send("items", {"item_id": "a", "tags": ["indie"]})
            client.send("items", {"item_id": "b"})
            client.send("events", {"user_id": "ann", "item_id": "b", "type": "dislike", "timestamp": 1.7e9})
            client.wait()
            slate = client.recommend({"request_id": "r1", "user_id": "ann", "k": 5})
            assert [item.item_id for item in slate.items] == ["a"]
            client.remove("items", "a")
            client.forget("ann")
    """

    def __init__(self, settings: BusSettings | str | None = None, *, create: bool = True) -> None:
        self.settings = settings if isinstance(settings, BusSettings) else BusSettings.read(broker=settings)
        self._lock, self._admin_lock = threading.Lock(), threading.RLock()
        # Each unacknowledged message's receipt and sending thread, and failures not yet raised there.
        self._receipts: dict[Any, threading.Thread] = {}
        self._failures: dict[threading.Thread, Exception] = {}
        self._queued_bytes = 0
        self._last_item_topic: str | None = None
        self._replies: ReplyReader | None = None
        self._user_partitions, self._layout_read_at = 0, -math.inf
        with ExitStack() as stack, plain_errors(self.settings):
            self._admin = connect(KafkaAdminClient, self.settings)
            stack.callback(lambda: self._admin.close())
            if create:
                # Only a worker can tell whether a missing topic held state.
                is_new = self._topics().keys().isdisjoint(STATE)
                create_topics(self._admin, self.settings, TOPICS if is_new else PUBLIC)
            producer = connect(
                KafkaProducer,
                self.settings,
                max_request_size=self.settings.max_message_bytes,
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
        """Flushes and disconnects."""
        with self._open:
            self.flush()

    def send(self, topic: str, message: Message) -> None:
        """Checks a message and queues it. It is safe on the broker after `flush`, `wait` or `close`.

        Args:
            topic: `events`, `requests`, `items`, `item-updates` or `policy`.
            message: A dict of that topic's fields, or its model.

        Raises:
            MessageError: The message is invalid or too large, or there is no such topic.
        """
        self.send_bytes(topic, *encode(topic, message))

    def send_bytes(
        self, topic: str, key: bytes | None, value: bytes | None, partition: int | None = None
    ) -> None:
        """Queues a record unchecked. Without a `partition`, its key chooses one."""
        if topic in ("items", "item-updates"):
            if self._last_item_topic not in (None, topic):
                # Workers order these two topics by the broker's times, which are whole milliseconds.
                self.flush()
                time.sleep(0.001)
            self._last_item_topic = topic
        with plain_errors(self.settings):
            receipt = self._producer.send(self.settings.topic(topic), value, key, partition=partition)
        with self._lock:
            self._receipts[receipt] = threading.current_thread()
            self._queued_bytes += len(value or b"") + 1000
        if self._queued_bytes > FLUSH_BYTES:
            self.flush()

    def remove(self, topic: str, key: str) -> None:
        """Queues the withdrawal of an item or a policy.

        Args:
            topic: `items` or `policy`.
            key: The item's id, or the surface's name.
        """
        self.send_bytes(topic, (key.casefold() if topic == "policy" else key).encode(), None)

    def forget(self, user_id: str) -> None:
        """Queues the order to erase a user, and to bar the events that were sent or dated before it.

        Raises:
            MessageError: The id is invalid.
            BrokerError: The prefix has never been used, or a topic with state has been deleted.
        """
        try:
            order = Forget(user_id=user_id)
        except ValidationError as error:
            raise MessageError(describe(error)) from None
        if time.monotonic() > self._layout_read_at + LAYOUT_SECONDS:
            self._user_partitions, self._layout_read_at = self._count_user_partitions(), time.monotonic()
        record = encode_envelope(Envelope(1, "forget", [Entry(0, 0, order.model_dump_json().encode())]))
        self.send_bytes("inbox", None, record, partition_of(order, self._user_partitions))

    def flush(self) -> None:
        """Returns once the broker has acknowledged every queued message.

        Raises:
            BrokerError: It refused one. The thread that sent it is told too, at its own next flush.
        """
        with self._lock:
            receipts, self._queued_bytes = list(self._receipts), 0
        with plain_errors(self.settings):
            self._producer.flush()
            failure = None
            for receipt in receipts:
                error = None
                try:
                    receipt.get()
                except KafkaError as refusal:
                    failure = error = refusal
                with self._lock:
                    if (sender := self._receipts.pop(receipt, None)) and error:
                        self._failures[sender] = error
            if cause := self._failures.pop(threading.current_thread(), failure):
                raise cause

    def wait(self, timeout: float = 120) -> None:
        """Returns once every worker has applied all that was sent so far, by any client.

        Raises:
            TimeoutError: `timeout` seconds passed without progress. What was sent stays in Kafka.
        """
        self._drain(INPUTS, timeout)
        with plain_errors(self.settings):
            need_topic(self._topics(), "inbox", self.settings)
            # Any that were added since the producer looked hold no users.
            partitions = self._producer.partitions_for(self.settings.topic("inbox"))
        # At the first barrier each partition publishes its sums, and at the second it reads the others'.
        for _ in range(2):
            for partition in partitions:
                self.send_bytes("inbox", None, encode_envelope(Envelope(1, "barrier", [])), partition)
            self._drain(("inbox",), timeout)

    def recommend(self, request: Message, timeout: float = 10) -> Recommendation:
        """Sends a request and waits for its answer.

        Args:
            request: A dict of a request's fields, or a `Request`.
            timeout: The most seconds to wait.

        Returns:
            The slate, and how it stands against each quota.

        Raises:
            MessageError: The request is invalid, or a worker refused it. The text is its dead letter's.
            TimeoutError: No worker answered in time.
        """
        asked: Request = _validated("requests", request)
        key, value = encode("requests", asked)
        with plain_errors(self.settings):
            with self._admin_lock:
                if self._replies is None:
                    self._replies = ReplyReader(self.settings, self._reply_partitions, self._ends)
                    self._open.callback(self._replies.consumer.close)
            with self._replies.expecting(asked.user_id or asked.request_id, timeout) as records:
                receipt = self._producer.send(self.settings.topic("requests"), value, key)
                self._producer.flush()
                sent = receipt.get()
                for record in records:
                    if record.topic == self.settings.topic("dead-letters"):
                        self._raise_if_refused(asked, sent, record.value)
                    elif (
                        answer := Recommendation.model_validate_json(record.value)
                    ).request_id == asked.request_id:
                        return answer
        raise TimeoutError(f"no answer to {asked.request_id!r} in {timeout:g} s; is a worker running?")

    def tail(self, topic: str, since: float | None = None, follow: bool = False) -> Iterator[Any]:
        """Reads a topic, from the oldest message that Kafka still holds.

        Args:
            topic: `recommendations`, `pacing`, `fronts` or `dead-letters`.
            since: Leaves out what was appended before this time, in seconds since 1970.
            follow: Goes on for ever, yielding messages as they come.

        Yields:
            Each message as its model, in order within each partition.
        """
        for record in read_records(self.settings, topic, since, follow):
            if record.value is not None:
                yield TOPIC_MODELS[topic].model_validate_json(record.value)

    def _raise_if_refused(self, asked: Request, sent: Any, stored: bytes) -> None:
        try:
            letter = DeadLetter.model_validate_json(stored)
        except ValidationError:
            return
        is_request = (letter.source, letter.partition, letter.offset) == (
            sent.topic,
            sent.partition,
            sent.offset,
        )
        opening = asked.model_dump_json(include={"request_id"}).encode()[:-1] + b","
        is_answer = letter.source == self.settings.topic("recommendations") and letter.payload().startswith(
            opening
        )
        if is_request or is_answer:
            raise MessageError(f"request {asked.request_id!r} was refused: {letter.reason}")

    def _topics(self) -> dict[str, Topic | None]:
        with self._admin_lock, plain_errors(self.settings):
            return find_topics(self._admin, self.settings)

    def _partitions(self, found: Mapping[str, Topic | None], *names: str) -> list[TopicPartition]:
        return [
            TopicPartition(self.settings.topic(name), number)
            for name in names
            for number in range(need_topic(found, name, self.settings).partitions)
        ]

    def _reply_partitions(self) -> list[TopicPartition]:
        letters = (found := self._topics()).get("dead-letters")
        return self._partitions(
            found, "recommendations", *["dead-letters"] * bool(letters and letters.is_readable)
        )

    def _count_user_partitions(self) -> int:
        found = self._topics()
        if recorded := read_layout(self.settings, found):
            refuse_lost_state(self.settings, recorded.ids, found)
            return recorded.user_partitions
        inbox = self._partitions(found, "inbox")
        self.flush()
        with plain_errors(self.settings):
            if not any(self._ends(inbox + self._partitions(found, "events")).values()):
                raise BrokerError(f"no worker or event has ever used the prefix {self.settings.prefix}")
        return len(inbox)

    def _ends(self, partitions: list[TopicPartition]) -> dict[TopicPartition, int]:
        with self._admin_lock:
            found = self._admin.list_partition_offsets(dict.fromkeys(partitions, OffsetSpec.LATEST))
        return {partition: place.offset for partition, place in found.items()}

    def _drain(self, names: tuple[str, ...], timeout: float) -> None:
        """Waits until the workers have committed these topics up to their present ends."""
        self.flush()
        ends: dict[TopicPartition, int] = {}
        least, deadline = math.inf, time.monotonic() + timeout
        with plain_errors(self.settings):
            while True:
                try:
                    with self._admin_lock:
                        if not ends:
                            found = find_topics(self._admin, self.settings)
                            ends = self._ends(self._partitions(found, *names))
                        behind = self._behind(ends, found)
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
        with suppress(BrokerError), self._admin_lock:
            stale, self._admin = self._admin, connect(KafkaAdminClient, self.settings)
            stale.close()

    def _behind(self, ends: dict[TopicPartition, int], found: Mapping[str, Topic | None]) -> int:
        # An offset that was committed for a deleted topic carries that topic's id.
        ids = {"", None, *(topic.id for topic in found.values() if topic)}
        committed = self._admin.list_group_offsets(self.settings.group)[self.settings.group]
        done = {tp: each.offset for tp, each in committed.items() if each.metadata in ids}
        return sum(max(0, end - done.get(tp, 0)) for tp, end in ends.items())
