"""One inbox partition that this worker owns: its messages on their way to the agents, and its saves."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import msgspec
from aiokafka import ConsumerRecord, TopicPartition

from slatepace.agents.events import EventRun
from slatepace.agents.partition import Delivery, Partition
from slatepace.state.snapshot import Snapshot
from slatepace.state.tables import Checkpoint
from slatepace.streams.kafka.answers import AnswerSender
from slatepace.streams.kafka.formats import MAX_ENTRIES, Entry, Envelope, decode_envelope, split_value
from slatepace.streams.kafka.layout import Layout
from slatepace.streams.kafka.metrics import CHECKPOINTS
from slatepace.streams.kafka.ownership import Ownership
from slatepace.streams.kafka.pack import Pack, ReadAhead, count_of
from slatepace.streams.kafka.sender import Message
from slatepace.streams.kafka.settings import KEPT_ENCODED_BYTES, KEPT_RECORD_BYTES, WorkerSettings
from slatepace.streams.kafka.table import Store
from slatepace.streams.kafka.throttle import Throttle

# Together these bound the memory that a backlog can take.
HANDLE_AT_MESSAGES = 64
HANDLE_AT_BYTES = 64_000
SAVE_AT_MESSAGES = 40_000
SAVE_AT_RECORDS = 12_000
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
    ahead: ReadAhead


class OwnedPartition:
    """The agents of one partition, with its store. Whoever calls a method holds `lock`."""

    def __init__(self, number: int, start: int, services: Services) -> None:
        self.number, self._services = number, services
        self.store = services.store.partition(number, KEPT_ENCODED_BYTES // services.layout.user_partitions)
        self.agents = self._open_agents()
        self.lock = asyncio.Lock()
        self.saved_at = time.monotonic()
        self.waiting: list[Pack] = []
        self.unsaved: list[Pack] = []
        self._waiting_bytes = self._unsaved_bytes = self._unsaved_messages = 0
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
        places = range(first, first + len(entries))
        self.waiting += [Pack(envelope.kind, envelope.partition, entries, places)] if entries else []
        self._waiting_bytes += len(record.value)

    @property
    def is_full(self) -> bool:
        return count_of(self.waiting) >= HANDLE_AT_MESSAGES or self._waiting_bytes >= HANDLE_AT_BYTES

    async def parse(self, packs: Sequence[Pack]) -> tuple[list[Pack], list[Delivery | EventRun]]:
        """The messages that are valid, and their deliveries. The others are refused."""
        services, valid, deliveries = self._services, [], []
        for pack in packs:
            own, faults = pack.deliveries(services.settings.stale_after, services.snapshot, services.ahead)
            for index, reason in faults.items():
                await self.refuse(pack, index, reason)
            if own:
                valid.append(pack.without(faults))
                deliveries += own
        return valid, deliveries

    async def refuse(self, pack: Pack, index: int, reason: str) -> None:
        entry = pack.entries[index]
        await self._services.answers.refuse(entry.payload, reason, pack.kind, pack.partition, entry.offset)

    def note_handled(self, packs: list[Pack]) -> None:
        self.unsaved += packs
        self._unsaved_messages += count_of(packs)

    def undo(self) -> None:
        """Goes back to the last checkpoint, and applies again what was handled whole since."""
        self.agents, stale_after = self._open_agents(), self._services.settings.stale_after
        self.agents.handle([each for pack in self.unsaved for each in pack.deliveries(stale_after)[0]])

    async def finish(self, end: int) -> None:
        """Notes that what waited, which is everything before offset `end`, has been handled."""
        self.waiting, self.handled_to = [], end
        self._unsaved_bytes += self._waiting_bytes
        self._waiting_bytes = 0
        if (
            self._unsaved_messages >= SAVE_AT_MESSAGES
            or self._unsaved_bytes >= SAVE_AT_BYTES
            or self.agents.records_in_use >= SAVE_AT_RECORDS
        ):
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
        self._saved_to, self.unsaved, self._unsaved_bytes, self._unsaved_messages = end, [], 0, 0
        self._saving = self._services.spawn(lambda: self._save(checkpoint, end))

    async def end_save(self) -> None:
        """Waits for the save in progress. It needs no lock."""
        if self._saving is not None:
            await asyncio.shield(self._saving)

    async def _save(self, checkpoint: Checkpoint, end: int) -> None:
        """Takes these steps in turn. After a crash between any two, each event still counts once.

        1. The answers, pacing events and dead letters of the messages before `end` are acknowledged.
        2. One transaction holds the sums, the changelog's records and the inbox offset.
        3. RocksDB takes the records, so it is never ahead of the changelog.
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
                async for _ in Throttle().in_slices(self.store.write_in_steps(changes, last_offset)):
                    pass
                self.store.in_flight = {}


def fitted_sums(sums: Mapping[str, bytes], largest: int) -> Iterator[Message]:
    for key, value in sums.items():
        if len(value) <= largest:
            yield key.encode(), value
        else:
            yield from ((name.encode(), part) for name, part in split_value(key, value, largest).items())
