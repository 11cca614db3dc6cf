"""One inbox partition that this worker owns: its messages on their way to the agents, and its saves."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import msgspec
from aiokafka import ConsumerRecord, TopicPartition

from slatepace.agents.effects import decode_served
from slatepace.agents.partition import Delivery, Origin, Partition
from slatepace.agents.router import check
from slatepace.schemas.inputs import Event, Expire, Forget, Request
from slatepace.state.snapshot import Snapshot
from slatepace.state.tables import Checkpoint
from slatepace.streams.kafka.answers import AnswerSender
from slatepace.streams.kafka.formats import MAX_ENTRIES, Entry, Envelope, decode_envelope, split_value
from slatepace.streams.kafka.layout import Layout
from slatepace.streams.kafka.metrics import CHECKPOINTS
from slatepace.streams.kafka.ownership import Ownership
from slatepace.streams.kafka.sender import Message
from slatepace.streams.kafka.settings import KEPT_ENCODED_BYTES, KEPT_RECORD_BYTES, WorkerSettings
from slatepace.streams.kafka.table import Store

# Together these bound the memory that a backlog can take.
HANDLE_AT_MESSAGES = 64
HANDLE_AT_BYTES = 64_000
SAVE_AT_MESSAGES = 12_000
SAVE_AT_BYTES = 16_000_000
NO_RECORD = "nothing"
# An inbox that is made again starts at offset 0, and its messages must still come after the last one's.
PLACES_PER_INBOX = 2**54


@dataclass(frozen=True)
class Services:
    """What the partitions of one worker share. `spawn` runs work whose failure stops the worker."""

    settings: WorkerSettings
    layout: Layout
    snapshot: Snapshot
    store: Store
    answers: AnswerSender
    ownership: Ownership
    spawn: Callable[[Callable[[], Awaitable[None]]], asyncio.Task[None]]


class InboxMessage(msgspec.Struct, gc=False):
    """A message that has not been parsed yet. `place` rises within the partition."""

    place: int
    entry: Entry
    envelope: Envelope


class OwnedPartition:
    """The agents of one partition, with its store. Whoever calls a method holds `lock`."""

    def __init__(self, number: int, start: int, services: Services) -> None:
        self.number, self._services = number, services
        self.store = services.store.partition(number, KEPT_ENCODED_BYTES // services.layout.user_partitions)
        self.agents = self._open_agents()
        self.lock = asyncio.Lock()
        self.saved_at = time.monotonic()
        self.waiting: list[InboxMessage] = []
        self.unsaved: list[InboxMessage] = []
        self._waiting_bytes = self._unsaved_bytes = 0
        self.handled_to = start
        self._saved_to: int | None = None
        self._saving: asyncio.Task[None] | None = None

    def _open_agents(self) -> Partition:
        kept_bytes = KEPT_RECORD_BYTES // self._services.layout.user_partitions
        return Partition(self.number, self._services.snapshot, self.store, kept_bytes=kept_bytes)

    async def unpack(self, records: Sequence[ConsumerRecord]) -> list[tuple[ConsumerRecord, Envelope]]:
        unpacked = []
        for record in records:
            try:
                unpacked.append((record, decode_envelope(record.value or b"")))
            except msgspec.DecodeError as error:
                place = "inbox", self.number, record.offset
                await self._services.answers.refuse(record.value or b"", str(error), *place)
        return unpacked

    def take(self, record: ConsumerRecord, envelope: Envelope) -> None:
        """Adds a record's messages to those waiting to be handled."""
        first = self._services.layout.inboxes_lost * PLACES_PER_INBOX + record.offset * MAX_ENTRIES
        entries = envelope.entries
        if envelope.kind in ("forget", "expire"):
            entries = [Entry(entry.offset, record.timestamp / 1000, entry.payload) for entry in entries]
        self.waiting += [InboxMessage(first + index, entry, envelope) for index, entry in enumerate(entries)]
        self._waiting_bytes += len(record.value)

    @property
    def is_full(self) -> bool:
        return len(self.waiting) >= HANDLE_AT_MESSAGES or self._waiting_bytes >= HANDLE_AT_BYTES

    async def parse(self, messages: Sequence[InboxMessage]) -> tuple[list[InboxMessage], list[Delivery]]:
        """The messages that are valid, and their deliveries. The others are refused."""
        now, valid, deliveries = time.time(), [], []
        for message in messages:
            try:
                delivery = self._delivery(message, now)
                if type(delivery.message) is Request:
                    self._services.snapshot.check_surface(delivery.message)
                deliveries.append(delivery)
                valid.append(message)
            except ValueError as error:
                await self.refuse(message, str(error))
        return valid, deliveries

    def _delivery(self, message: InboxMessage, now: float) -> Delivery:
        place, entry, kind = message.place, message.entry, message.envelope.kind
        if kind == "forget":
            order = Forget.model_validate_json(entry.payload)
            return Delivery(Forget(user_id=order.user_id, timestamp=order.timestamp or entry.time), place)
        if kind == "expire":
            return Delivery(Expire.model_validate_json(entry.payload), place)
        if kind == "served":
            return Delivery(decode_served(entry.payload), place, Origin(kind, place, entry.time))
        parsed = check(kind, entry.payload, entry.time)
        assert isinstance(parsed, Event | Request)
        origin = Origin(f"{kind}:{message.envelope.partition}", entry.offset, entry.time)
        return Delivery(parsed, place, origin, stale=now - entry.time > self._services.settings.stale_after)

    async def refuse(self, message: InboxMessage, reason: str) -> None:
        entry, source = message.entry, message.envelope
        await self._services.answers.refuse(
            entry.payload, reason, source.kind, source.partition, entry.offset
        )

    def undo(self) -> None:
        """Goes back to the last checkpoint, and applies again what was handled whole since."""
        now = time.time()
        self.agents = self._open_agents()
        self.agents.handle([self._delivery(message, now) for message in self.unsaved])

    async def finish(self, end: int) -> None:
        """Notes that what waited, which is everything before offset `end`, has been handled."""
        self.waiting, self.handled_to = [], end
        self._unsaved_bytes += self._waiting_bytes
        self._waiting_bytes = 0
        if len(self.unsaved) >= SAVE_AT_MESSAGES or self._unsaved_bytes >= SAVE_AT_BYTES:
            await self.begin_save()

    async def begin_save(self, force: bool = False) -> None:
        """Starts a save, and the partition goes on serving.

        `force` always writes to the changelog, since Kafka compacts a segment only after a later write.
        """
        await self.end_save()
        self.saved_at, end = time.monotonic(), self.handled_to
        if end == self._saved_to and not force:
            return
        checkpoint = self.agents.checkpoint()
        if force:
            checkpoint.changes[NO_RECORD] = None
        self.store.in_flight = checkpoint.changes
        self._saved_to, self.unsaved, self._unsaved_bytes = end, [], 0
        self._saving = self._services.spawn(lambda: self._save(checkpoint, end))

    async def end_save(self) -> None:
        """Waits for the save in progress. It needs no lock."""
        if self._saving is not None:
            await asyncio.shield(self._saving)

    async def _save(self, checkpoint: Checkpoint, end: int) -> None:
        """Takes these steps in turn. After a crash between any two, each event still counts once.

        1. The answers, pacing events and dead letters of the messages before `end` are acknowledged.
        2. One transaction holds the sums, the changelog's records and the inbox offset.
        3. RocksDB takes the records in one write, so it is never ahead of the changelog.
        """
        answers = self._services.answers
        inbox = TopicPartition(self._services.settings.topic("inbox"), self.number)
        with CHECKPOINTS.time():
            await answers.settle()
            changes = self.store.fitted(checkpoint.changes, answers.largest_value("changelog"))
            writes = [
                ("sums", 0, fitted_sums(checkpoint.sums, answers.largest_value("sums"))),
                ("changelog", self.number, ((key.encode(), value) for key, value in changes.items())),
            ]
            last_offset = await self._services.ownership.save(inbox, {inbox: end}, writes)
            if last_offset is not None and changes:
                self.store.write(changes, last_offset)
                self.store.in_flight = {}


def fitted_sums(sums: Mapping[str, bytes], largest: int) -> Iterator[Message]:
    for key, value in sums.items():
        if len(value) <= largest:
            yield key.encode(), value
        else:
            yield from ((name.encode(), part) for name, part in split_value(key, value, largest).items())
