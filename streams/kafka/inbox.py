"""The inbox agent: the shards that this worker owns, and their periodic work."""

import asyncio
import gc
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from heapq import merge

from slatepace.agents.decode import LARGEST_BATCH
from slatepace.agents.front_job import FrontJob
from slatepace.agents.router import builder_of
from slatepace.schemas.inputs import Expire
from slatepace.streams.kafka import envelope
from slatepace.streams.kafka.builder import Builder
from slatepace.streams.kafka.envelope import MAX_ENTRIES, Entry, Envelope
from slatepace.streams.kafka.follower import Follower
from slatepace.streams.kafka.handling import handle
from slatepace.streams.kafka.membership import EvictedError, Membership
from slatepace.streams.kafka.metrics import FRONTS_BUILT
from slatepace.streams.kafka.outbox import Outbox
from slatepace.streams.kafka.routing import packs
from slatepace.streams.kafka.rush import Rush
from slatepace.streams.kafka.settings import WorkerSettings
from slatepace.streams.kafka.shard import Shard
from slatepace.streams.kafka.transport import Batch

log = logging.getLogger(__name__)


async def _finish(ends: Mapping[Shard, int], when_decoded: Callable[[], None] | None = None) -> None:
    # A batch makes thousands of objects that are gone by its end, which the collector would walk in vain.
    gc.disable()
    try:
        await handle({shard: shard.waiting for shard in ends}, when_decoded)
    finally:
        gc.enable()
    for shard, end in ends.items():
        await shard.finish(end)


class Inbox:
    def __init__(
        self,
        open_shard: Callable[[int, int], Shard],
        fetch_ahead: Callable[[], None],
        rush: Rush,
        follower: Follower,
        membership: Membership,
        settings: WorkerSettings,
        partitions: int,
    ) -> None:
        self.shards: dict[int, Shard] = {}
        self._open_shard = open_shard
        self._fetch_ahead = fetch_ahead
        self._rush = rush
        self._follower = follower
        self._membership = membership
        self._settings = settings
        self._partitions = partitions
        self._turn = 0

    async def take(self, batches: Sequence[Batch]) -> None:
        """Requests of every partition are decoded together, and answered a batch at a time."""
        async with AsyncExitStack() as locks:
            runs = []
            for batch in batches:
                if batch.partition not in self.shards:
                    self.shards[batch.partition] = self._open_shard(batch.partition, batch.start)
                shard = self.shards[batch.partition]
                await locks.enter_async_context(shard.lock)
                runs.append((shard, batch, await shard.open(batch.records)))
            opened = ([(shard, batch, *each) for each in own] for shard, batch, own in runs)
            ends, requests = {}, 0
            # The longest waiting first, as far as each partition's own order allows.
            for shard, batch, record, contents in merge(*opened, key=lambda each: each[-1].waiting_since):
                if not self._membership.serving:
                    return
                shard.take(record, contents)
                ends[shard] = record.offset + 1
                requests += len(contents.entries) if contents.kind == "requests" else 0
                if contents.kind == "barrier":
                    await self._follower.catch_up(batch.fetched_at)
                    await _finish({shard: ends[shard]})
                    await shard.begin_save()
                elif shard.is_full or requests >= LARGEST_BATCH:
                    if requests:
                        self._rush.note_answers(batch.fetched_at)
                    await _finish(ends)
                    ends, requests = {}, 0
                    await asyncio.sleep(0)
            await _finish({shard: batch.end for shard, batch, _ in runs}, self._fetch_ahead)
            if requests:
                self._rush.note_answers(batch.fetched_at)

    async def _save(self, shard: Shard, force: bool = False) -> None:
        async with shard.lock:
            if self._owns(shard):
                await shard.begin_save(force)
        await shard.saver.done()

    def _owns(self, shard: Shard) -> bool:
        return self._membership.serving and self.shards.get(shard.number) is shard

    async def save_next(self) -> None:
        """Shards take turns, and encode their records beforehand, so that no save is a long pause."""
        shards, began = list(self.shards.values()), time.monotonic()
        if shards:
            self._turn += 1
            shard = shards[self._turn % len(shards)]
            # A save needs every pacing event written, which would slow a rush of requests further.
            latest = shard.saved_at + 2 * self._settings.checkpoint_every
            await self._rush.give_way(latest - time.monotonic())
            while shard.outbox.is_behind and time.monotonic() < latest:
                await asyncio.sleep(0.05)
            async for _ in self._rush.in_slices(shard.partition.prepare_checkpoint()):
                if time.monotonic() > latest:
                    break
            await self._save(shard)
        await asyncio.sleep(began + self._settings.checkpoint_every / max(1, len(shards)) - time.monotonic())

    async def release(self) -> None:
        """Saves and drops every shard. One that cannot be saved is redone by its next owner."""
        shards, self.shards = list(self.shards.values()), {}
        for shard in shards:
            async with shard.lock:
                with suppress(EvictedError):
                    await shard.save()

    async def build_fronts(self, builder: Builder, outbox: Outbox) -> None:
        for shard in list(self.shards.values()):
            for job in await self._front_jobs(shard):
                front = await builder.build(job.encode())
                FRONTS_BUILT.labels("built" if front else "failed").inc()
                if front and shard.number in self.shards:
                    await outbox.send("fronts", job.draft.key.encode(), front)
                    await outbox.settle()

    async def _front_jobs(self, shard: Shard) -> list[FrontJob]:
        """It only reads the tables, so it takes no lock, and requests go on between its steps."""
        jobs: list[FrontJob] = []
        try:
            steps = shard.partition.front_jobs(time.time(), partial(self._builds, shard.number))
            async for job in self._rush.in_slices(steps if self._owns(shard) else ()):
                jobs += [job] if job else []
                if not self._owns(shard):
                    return []
        except Exception:
            # Slates can do without a new front, so this is no reason to stop serving.
            log.exception("a front could not be prepared")
            FRONTS_BUILT.labels("failed").inc()
        return jobs

    def _builds(self, number: int, group: str) -> bool:
        return builder_of(group, self._partitions) == number

    async def tidy(self, period: float, outbox: Outbox) -> None:
        """Once a period, each shard expires its idle users and clears erased bytes away."""
        for shard in list(self.shards.values()):
            if not self._owns(shard) or time.time() - shard.store.compacted_at() < period:
                continue
            before = time.time() - self._settings.expire_after
            idle = await asyncio.to_thread(list, shard.partition.idle_users(before))
            orders = (Expire(user_id=user, timestamp=before).model_dump_json().encode() for user in idle)
            for pack in packs([Entry(0, 0, order) for order in orders], MAX_ENTRIES):
                await outbox.send("inbox", None, envelope.encode(Envelope(1, "expire", pack)), shard.number)
            await outbox.settle()
            await self._save(shard, force=True)
            await shard.store.compact()
