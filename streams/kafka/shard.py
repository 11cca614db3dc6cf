"""One inbox partition: its messages on their way to the agents, and its checkpoints."""

import asyncio
import time
from collections.abc import Callable, Sequence

import msgspec
from aiokafka import ConsumerRecord

from slatepace.agents.partition import Delivery, Origin, Partition
from slatepace.agents.router import check
from slatepace.schemas.inputs import Event, Expire, Forget, Request
from slatepace.streams.kafka import envelope
from slatepace.streams.kafka.answers import AnswerOutbox
from slatepace.streams.kafka.envelope import MAX_ENTRIES, Entry, Envelope
from slatepace.streams.kafka.saving import Saver
from slatepace.streams.kafka.settings import WorkerSettings
from slatepace.streams.kafka.table import Slice

# Together these bound the memory that a backlog can take.
HANDLE_AT_MESSAGES = 64
HANDLE_AT_BYTES = 64_000
SAVE_AT_MESSAGES = 12_000
SAVE_AT_BYTES = 16_000_000
NO_RECORD = "nothing"


class Letter(msgspec.Struct, gc=False):
    place: int
    entry: Entry
    envelope: Envelope


class Shard:
    """Whoever calls a method holds `lock`."""

    def __init__(
        self,
        number: int,
        start: int,
        open_partition: Callable[[], Partition],
        store: Slice,
        outbox: AnswerOutbox,
        saver: Saver,
        settings: WorkerSettings,
    ) -> None:
        self.number = number
        self.store = store
        self.outbox = outbox
        self.lock = asyncio.Lock()
        self.partition = open_partition()
        self._open_partition = open_partition
        self._settings = settings
        self.saver = saver
        self._read = start
        self._saved: int | None = None
        self.saved_at = time.monotonic()
        self.waiting: list[Letter] = []
        self._waiting_bytes = 0
        self.unsaved: list[Letter] = []
        self._unsaved_bytes = 0

    async def open(self, records: Sequence[ConsumerRecord]) -> list[tuple[ConsumerRecord, Envelope]]:
        opened = []
        for record in records:
            try:
                opened.append((record, envelope.decode(record.value or b"")))
            except msgspec.DecodeError as error:
                await self.outbox.refuse(record.value or b"", str(error), "inbox", self.number, record.offset)
        return opened

    def take(self, record: ConsumerRecord, opened: Envelope) -> None:
        first = record.offset * MAX_ENTRIES
        entries = opened.entries
        if opened.kind in ("forget", "expire"):
            entries = [Entry(entry.offset, record.timestamp / 1000, entry.payload) for entry in entries]
        self.waiting += [Letter(first + index, entry, opened) for index, entry in enumerate(entries)]
        self._waiting_bytes += len(record.value)

    @property
    def is_full(self) -> bool:
        return len(self.waiting) >= HANDLE_AT_MESSAGES or self._waiting_bytes >= HANDLE_AT_BYTES

    async def finish(self, end: int) -> None:
        """Notes that what waited, which is everything before offset `end`, has been handled."""
        self.waiting, self._read = [], end
        self._unsaved_bytes += self._waiting_bytes
        self._waiting_bytes = 0
        if len(self.unsaved) >= SAVE_AT_MESSAGES or self._unsaved_bytes >= SAVE_AT_BYTES:
            await self.begin_save()

    async def begin_save(self, force: bool = False) -> None:
        """`force` always writes to the changelog, since Kafka compacts a segment only after a later write."""
        await self.saver.done()
        self.saved_at = time.monotonic()
        if self._read == self._saved and not force:
            return
        checkpoint = self.partition.checkpoint()
        if force:
            checkpoint.changes[NO_RECORD] = None
        self.saver.begin(checkpoint, self._read, self.outbox)
        self._saved, self.unsaved, self._unsaved_bytes = self._read, [], 0

    async def save(self, force: bool = False) -> None:
        await self.begin_save(force)
        await self.saver.done()

    def _delivery(self, letter: Letter, now: float) -> Delivery:
        place, entry, opened = letter.place, letter.entry, letter.envelope
        offset, appended_at, payload = entry.offset, entry.time, entry.payload
        if opened.kind == "forget":
            order = Forget.model_validate_json(payload)
            return Delivery(Forget(user_id=order.user_id, timestamp=order.timestamp or appended_at), place)
        if opened.kind == "expire":
            return Delivery(Expire.model_validate_json(payload), place)
        message = check(opened.kind, payload, appended_at)
        assert isinstance(message, Event | Request)
        origin = Origin(f"{opened.kind}:{opened.partition}", offset, appended_at)
        return Delivery(message, place, origin, stale=now - appended_at > self._settings.stale_after)

    async def read(self, letters: Sequence[Letter]) -> tuple[list[Letter], list[Delivery]]:
        """The letters that can be read, and their deliveries. The others are refused."""
        now, readable, deliveries = time.time(), [], []
        for letter in letters:
            try:
                deliveries.append(self._delivery(letter, now))
                readable.append(letter)
            except ValueError as error:
                await self.refuse(letter, str(error))
        return readable, deliveries

    def undo(self) -> None:
        """Goes back to the last checkpoint, and applies again what was handled whole since."""
        now = time.time()
        self.partition = self._open_partition()
        self.partition.handle([self._delivery(letter, now) for letter in self.unsaved])

    async def refuse(self, letter: Letter, reason: str) -> None:
        entry, opened = letter.entry, letter.envelope
        await self.outbox.refuse(entry.payload, reason, opened.kind, opened.partition, entry.offset)
