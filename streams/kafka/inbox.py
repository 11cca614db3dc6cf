"""The inbox agent: applies each user's events, answers their requests, and does the periodic work."""

import asyncio
import gc
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from heapq import merge

from slatepace.agents.decode import LARGEST_BATCH, RequestBatch
from slatepace.agents.events import EventRun
from slatepace.agents.front_job import FrontJob
from slatepace.agents.partition import handle_together
from slatepace.agents.router import builder_of
from slatepace.schemas.errors import StateError
from slatepace.schemas.inputs import Expire
from slatepace.streams.kafka import metrics
from slatepace.streams.kafka.consumer import Batch
from slatepace.streams.kafka.formats import MAX_ENTRIES, Entry, Envelope, encode_envelope, packs
from slatepace.streams.kafka.front_builder import FrontBuilder
from slatepace.streams.kafka.pack import Pack, count_of, halves
from slatepace.streams.kafka.partition import OwnedPartition, Services
from slatepace.streams.kafka.sender import Sender
from slatepace.streams.kafka.snapshot_reader import SnapshotReader
from slatepace.streams.kafka.throttle import Throttle

log = logging.getLogger(__name__)

Messages = Mapping[OwnedPartition, Sequence[Pack]]


class Inbox:
    """The inbox partitions that this worker owns. `fetch_ahead` begins the next round's fetch."""

    def __init__(
        self, services: Services, reader: SnapshotReader, throttle: Throttle, fetch_ahead: Callable[[], None]
    ) -> None:
        self.partitions: dict[int, OwnedPartition] = {}
        self._services, self._reader, self._throttle = services, reader, throttle
        self._settings, self._ownership = services.settings, services.ownership
        self._fetch_ahead = fetch_ahead
        self._turn = 0

    async def take(self, batches: Sequence[Batch]) -> None:
        """Handles one round's batches. Requests of every partition are decoded together."""
        async with AsyncExitStack() as locks:
            runs = []
            for batch in batches:
                if batch.partition not in self.partitions:
                    opened = OwnedPartition(batch.partition, batch.start, self._services)
                    self.partitions[batch.partition] = opened
                owned = self.partitions[batch.partition]
                await locks.enter_async_context(owned.lock)
                runs.append((owned, batch, await owned.unpack(batch.records)))
            records = ([(owned, batch, *each) for each in own] for owned, batch, own in runs)
            ends, requests = {}, 0
            # The longest waiting first, as far as each partition's own order allows.
            for owned, batch, record, envelope in merge(*records, key=lambda each: each[-1].waiting_since):
                if envelope.kind == "barrier":
                    await self._reader.catch_up(batch.fetched_at, lambda: self._ownership.serving)
                if not self._ownership.serving:
                    return
                owned.take(record, envelope)
                ends[owned] = record.offset + 1
                requests += len(envelope.entries) if envelope.kind == "requests" else 0
                if envelope.kind == "barrier":
                    await self._finish({owned: ends[owned]})
                    await owned.begin_save()
                elif owned.is_full or requests >= LARGEST_BATCH:
                    if requests:
                        self._throttle.note_answers(batch.fetched_at)
                    await self._finish(ends)
                    ends, requests = {}, 0
                    await asyncio.sleep(0)
            await self._finish({owned: batch.end for owned, batch, _ in runs}, self._fetch_ahead)
            if requests:
                self._throttle.note_answers(batch.fetched_at)

    async def _finish(
        self, ends: Mapping[OwnedPartition, int], when_decoded: Callable[[], None] | None = None
    ) -> None:
        # A batch makes thousands of objects that are gone by its end, which the collector would walk in vain.
        gc.disable()
        try:
            await self._handle({owned: owned.waiting for owned in ends}, when_decoded)
        finally:
            gc.enable()
        for owned, end in ends.items():
            await owned.finish(end)

    async def _handle(self, messages: Messages, when_decoded: Callable[[], None] | None = None) -> None:
        """Hands the messages of some partitions to the agents at once, and sends their answers."""
        parsed = {owned: await owned.parse(own) for owned, own in messages.items() if own}
        if not parsed:
            return
        try:
            runs = [(owned.agents, deliveries) for owned, (_, deliveries) in parsed.items()]
            answered = handle_together(runs, RequestBatch(self._services.snapshot))
        except (OSError, MemoryError, StateError):
            # The disk, the memory or a stored record: no message is to blame.
            raise
        except Exception as error:
            await self._isolate({owned: valid for owned, (valid, _) in parsed.items()}, error)
            return
        if when_decoded:
            when_decoded()
        events, asked_at = [], []
        for owned, (valid, deliveries) in parsed.items():
            owned.note_handled(valid)
            events += [event for each in deliveries if type(each) is EventRun for event in each.events]
            asked_at += [entry.time for pack in valid if pack.kind == "requests" for entry in pack.entries]
        if answers := [answer for own in answered for answer in own]:
            await self._services.answers.send_answers(answers)
        metrics.count_events(events)
        metrics.count_answers(
            [each.recommendation for each in answers], [time.time() - at for at in asked_at]
        )

    async def _isolate(self, messages: Messages, error: Exception) -> None:
        """Undoes a half-applied run, and splits it until each message at fault stands alone."""
        for owned in messages:
            owned.undo()
        for owned, own in messages.items():
            if len(messages) == count_of(own) == 1:
                log.error("a message could not be handled", exc_info=error)
                await owned.refuse(own[0], 0, f"could not be handled: {type(error).__name__}: {error}")
                return
            for half in halves(own):
                # Saving first keeps the next undo short.
                if owned.unsaved:
                    await owned.begin_save(force=True)
                await self._handle({owned: half})

    def _owns(self, owned: OwnedPartition) -> bool:
        return self._ownership.serving and self.partitions.get(owned.number) is owned

    async def _save(self, owned: OwnedPartition, force: bool = False) -> None:
        async with owned.lock:
            if self._owns(owned):
                await owned.begin_save(force)
        await owned.end_save()

    async def save_next(self) -> None:
        """Saves one partition. They take turns and encode beforehand, so that no save is a long pause."""
        partitions, began = list(self.partitions.values()), time.monotonic()
        period = self._settings.checkpoint_every
        if partitions:
            self._turn += 1
            owned = partitions[self._turn % len(partitions)]
            # A save needs every pacing event written, which would slow queueing requests further.
            latest = owned.saved_at + 2 * period
            await self._throttle.give_way(latest - time.monotonic())
            while self._services.answers.is_behind and time.monotonic() < latest:
                await asyncio.sleep(0.05)
            async for _ in self._throttle.in_slices(owned.agents.prepare_checkpoint()):
                if time.monotonic() > latest:
                    break
            await self._save(owned)
        await asyncio.sleep(began + period / max(1, len(partitions)) - time.monotonic())

    async def release(self) -> None:
        """Saves and drops every partition. One that cannot be saved is redone by its next owner."""
        partitions, self.partitions = list(self.partitions.values()), {}
        for owned in partitions:
            async with owned.lock:
                await owned.begin_save()
        for owned in partitions:
            await owned.end_save()

    async def build_fronts(self, builder: FrontBuilder, sender: Sender) -> None:
        """Builds and publishes the fronts that are due."""
        for owned in list(self.partitions.values()):
            for job in await self._front_jobs(owned):
                front = await builder.build(job)
                metrics.FRONTS_BUILT.labels("built" if front else "failed").inc()
                if front and owned.number in self.partitions:
                    await sender.send("fronts", [(job.draft.key.encode(), front)])
                    await sender.settle()

    async def _front_jobs(self, owned: OwnedPartition) -> list[FrontJob]:
        """It only reads the tables, so it takes no lock, and requests go on between its steps."""
        jobs: list[FrontJob] = []
        try:
            steps = owned.agents.front_jobs(time.time(), partial(self._builds, owned.number))
            async for job in self._throttle.in_slices(steps if self._owns(owned) else ()):
                jobs += [job] if job else []
                if not self._owns(owned):
                    return []
        except Exception:
            # Slates can do without a new front, so this is no reason to stop serving.
            log.exception("a front could not be prepared")
            metrics.FRONTS_BUILT.labels("failed").inc()
        return jobs

    def _builds(self, number: int, group: str) -> bool:
        return builder_of(group, self._services.layout.user_partitions) == number

    async def tidy(self, period: float, sender: Sender) -> None:
        """Once a period, each partition expires its idle users and clears erased bytes away."""
        for owned in list(self.partitions.values()):
            if not self._owns(owned) or time.time() - owned.store.compacted_at() < period:
                continue
            before = time.time() - self._settings.expire_after
            idle = await asyncio.to_thread(list, owned.agents.idle_users(before))
            orders = (Expire(user_id=user, timestamp=before).model_dump_json().encode() for user in idle)
            runs = packs([Entry(0, 0, order) for order in orders], MAX_ENTRIES)
            records = [(None, encode_envelope(Envelope(1, "expire", run))) for run in runs]
            await sender.send("inbox", records, owned.number)
            await sender.settle()
            await self._save(owned, force=True)
            await owned.store.compact()
