"""One inbox partition: hands its messages to the agents, and sends their answers."""

import asyncio
import logging
import time
from collections.abc import Sequence
from typing import NamedTuple

from aiokafka import ConsumerRecord, TopicPartition

from slatepace.agents.answer import Answer
from slatepace.agents.partition import Delivery, Origin, Partition
from slatepace.agents.router import check
from slatepace.agents.snapshot import Snapshot
from slatepace.schemas.errors import InputError
from slatepace.schemas.inputs import Event, Expire, Forget, Request
from slatepace.streams.kafka import metrics
from slatepace.streams.kafka.envelope import MAX_ENTRIES, Entry, Envelope
from slatepace.streams.kafka.membership import Membership
from slatepace.streams.kafka.outbox import Outbox
from slatepace.streams.kafka.saving import Saver
from slatepace.streams.kafka.settings import WorkerSettings
from slatepace.streams.kafka.table import Slice

log = logging.getLogger(__name__)

# Together these bound the memory that a backlog can take.
HANDLE_AT_MESSAGES = 64
HANDLE_AT_BYTES = 64_000
SAVE_AT_BYTES = 2_000_000
# The producer needs a few turns of the event loop, or answers wait until every other shard is done.
SENDING_PAUSE = 0.0002
NO_RECORD = "nothing"


class Letter(NamedTuple):
    place: int
    entry: Entry
    envelope: Envelope


class Shard:
    """Whoever calls a method holds `lock`."""

    def __init__(
        self,
        number: int,
        start: int,
        snapshot: Snapshot,
        store: Slice,
        outbox: Outbox,
        membership: Membership,
        settings: WorkerSettings,
    ) -> None:
        self.number = number
        self.store = store
        self.outbox = outbox
        self.lock = asyncio.Lock()
        self.partition = Partition(number, snapshot, store)
        self._snapshot = snapshot
        self._settings = settings
        self.saver = Saver(TopicPartition(settings.topic("inbox"), number), start, store, membership)
        self._read = start
        self._saved: int | None = None
        self._waiting: list[Letter] = []
        self._waiting_bytes = 0
        self._unsaved: list[Letter] = []
        self._unsaved_bytes = 0

    async def take(self, record: ConsumerRecord, opened: Envelope) -> None:
        first = record.offset * MAX_ENTRIES
        entries = opened.entries
        if opened.kind in ("forget", "expire"):
            entries = [entry._replace(time=record.timestamp / 1000) for entry in entries]
        self._waiting += [Letter(first + index, entry, opened) for index, entry in enumerate(entries)]
        self._waiting_bytes += len(record.value)
        if len(self._waiting) >= HANDLE_AT_MESSAGES or self._waiting_bytes >= HANDLE_AT_BYTES:
            await self.finish(record.offset + 1)
            await asyncio.sleep(0)

    async def finish(self, end: int) -> None:
        """Handles the messages that wait, which are all those before offset `end`."""
        letters, self._waiting = self._waiting, []
        if letters:
            await self._handle(letters)
        self._read = end
        self._unsaved_bytes += self._waiting_bytes
        self._waiting_bytes = 0
        if self._unsaved_bytes >= SAVE_AT_BYTES:
            await self.begin_save()

    async def begin_save(self, force: bool = False) -> None:
        """`force` always writes to the changelog, since Kafka compacts a segment only after a later write."""
        await self.saver.done()
        if self._read == self._saved and not force:
            return
        checkpoint = self.partition.checkpoint()
        if force:
            checkpoint.stages.append({NO_RECORD: None})
        self.saver.begin(checkpoint, self._read, self.outbox.hand_over())
        self._saved, self._unsaved, self._unsaved_bytes = self._read, [], 0

    async def save(self, force: bool = False) -> None:
        await self.begin_save(force)
        await self.saver.done()

    def _delivery(self, letter: Letter, now: float) -> Delivery:
        place, (offset, appended_at, payload), opened = letter
        if opened.kind == "forget":
            order = Forget.model_validate_json(payload)
            return Delivery(Forget(user_id=order.user_id, timestamp=order.timestamp or appended_at), place)
        if opened.kind == "expire":
            return Delivery(Expire.model_validate_json(payload), place)
        message = check(opened.kind, payload, appended_at)
        assert isinstance(message, Event | Request)
        origin = Origin(f"{opened.kind}:{opened.partition}", offset, appended_at)
        return Delivery(message, place, origin, stale=now - appended_at > self._settings.stale_after)

    async def _handle(self, letters: Sequence[Letter]) -> None:
        now = time.time()
        readable, deliveries = [], []
        for letter in letters:
            try:
                deliveries.append(self._delivery(letter, now))
                readable.append(letter)
            except ValueError as error:
                await self._refuse(letter, str(error))
        try:
            answers = self.partition.handle(deliveries)
        except (OSError, MemoryError, InputError):
            # The disk, the memory or a stored record of a newer format: no message is to blame.
            raise
        except Exception as error:
            await self._isolate(readable, error)
            return
        self._unsaved += readable
        metrics.count_events([each.message for each in deliveries if isinstance(each.message, Event)])
        asked_at = {
            each.message.request_id: letter.entry.time
            for letter, each in zip(readable, deliveries, strict=True)
            if isinstance(each.message, Request)
        }
        for answer in answers:
            await self._answer(answer, asked_at[answer.recommendation.request_id])
        if answers:
            await asyncio.sleep(SENDING_PAUSE)

    async def _isolate(self, letters: Sequence[Letter], error: Exception) -> None:
        """Undoes a half-applied run, and halves it until each message at fault stands alone."""
        now = time.time()
        self.partition = Partition(self.number, self._snapshot, self.store)
        self.partition.handle([self._delivery(letter, now) for letter in self._unsaved])
        if len(letters) == 1:
            log.error("a message could not be handled", exc_info=error)
            await self._refuse(letters[0], f"could not be handled: {type(error).__name__}: {error}")
            return
        middle = len(letters) // 2
        for half in (letters[:middle], letters[middle:]):
            # Saving first keeps the next undo short.
            if self._unsaved:
                await self.save(force=True)
            await self._handle(half)

    async def _refuse(self, letter: Letter, reason: str) -> None:
        _, entry, opened = letter
        await self.outbox.refuse(entry.payload, reason, opened.kind, opened.partition, entry.offset)

    async def _answer(self, answer: Answer, asked_at: float) -> None:
        slate = answer.recommendation
        await self.outbox.send("recommendations", slate.user_id.encode(), slate.model_dump_json().encode())
        for step in answer.pacing:
            await self.outbox.send("pacing", slate.request_id.encode(), step.model_dump_json().encode())
        metrics.count_answer(slate, time.time() - asked_at)
