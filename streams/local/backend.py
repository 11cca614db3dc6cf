"""The state behind `slatepace serve`: a stored pipeline, its logs, and the work between requests."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import msgspec

from slatepace.agents.forgetting import is_barred
from slatepace.agents.router import PARTITIONS, UserMessage, partition_of
from slatepace.engine.models.scorer import Model
from slatepace.ranking.answer import Answer
from slatepace.ranking.export import export_user
from slatepace.schemas.errors import StateError
from slatepace.schemas.inputs import Event, Expire, Forget, Item, ItemUpdate
from slatepace.schemas.policy import Policy
from slatepace.streams.backend import Answered, RankCall, Unavailable, as_json, in_steps
from slatepace.streams.backlog import Backlog
from slatepace.streams.kafka import metrics
from slatepace.streams.kafka.front_builder import FrontBuilder
from slatepace.streams.kafka.settings import WorkerSettings
from slatepace.streams.kafka.throttle import Throttle
from slatepace.streams.local.database import Database
from slatepace.streams.local.log_folder import PERIODS, LogFolder
from slatepace.streams.local.stored import StoredPipeline
from slatepace.streams.rank_queue import RankQueue

log = logging.getLogger(__name__)

REFRESH_EVERY = 10.0
# Each periodic job takes at most this share of the time.
JOB_SHARE = 0.05
EXPIRED_PER_STEP = 20


class LocalBackend:
    """Applies each write and stores it before it returns. Made inside the event loop.

    `failure` resolves if the disk fails: memory may then be ahead of it, so the process has to end.
    """

    def __init__(self, settings: WorkerSettings, model: Model | None) -> None:
        self._settings = settings
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in ("tables", "log"):
            (settings.data_dir / name).mkdir(mode=0o700, exist_ok=True)
        self.database = Database(settings.data_dir / "tables")
        self._erasures = self.database.section("erasures")
        self._pipeline = StoredPipeline(self.database, model)
        self.snapshot = self._pipeline.snapshot
        self._log = LogFolder(settings.data_dir / "log", settings.erase_within)
        self._queue = RankQueue(self._rank)
        self._unlogged = Backlog(self._log_served, self._queue.is_busy)
        self._builder = FrontBuilder()
        self._in_slices = Throttle().in_slices
        self._edits_logged = -1
        self._jobs: list[asyncio.Task[None]] = []
        self.failure: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()

    def is_ready(self) -> bool:
        return not self.failure.done()

    @contextmanager
    def _on_disk(self) -> Iterator[None]:
        if self.failure.done():
            raise Unavailable("the server is stopping after a failure")
        try:
            yield
        except (OSError, MemoryError, StateError) as error:
            self.failure.set_result(error)
            raise Unavailable("the server's disk failed, and it is stopping") from error

    def _handle(self, messages: Sequence[UserMessage]) -> list[Answer]:
        try:
            return [output for output in self._pipeline.handle(messages) if type(output) is Answer]
        except Exception:
            self._pipeline.recover(messages)
            raise

    async def rank(self, call: RankCall) -> bytes:
        return await self._queue.submit(call)

    def _rank(self, calls: Sequence[RankCall]) -> list[bytes]:
        with self._on_disk():
            previews = [self._pipeline.preview(call.request, call.policy) for call in calls if call.dry_run]
            for call in calls:
                self.snapshot.check_surface(call.request)
            requests = [call.request for call in calls if not call.dry_run]
            answers = self._handle(requests)
            if any(request.events for request in requests):
                self._pipeline.save()
        answered = [Answered.of(call, (previews if call.dry_run else answers).pop(0)) for call in calls]
        for each in answered:
            if not each.call.dry_run:
                self._unlogged.add(each)
        return [each.json for each in answered]

    def _log_served(self, served: list[Answered]) -> None:
        metrics.count_answers(
            [each.answer.recommendation for each in served], [each.seconds for each in served]
        )
        with suppress(Unavailable), self._on_disk():
            self._log.write("requests", (self._loggable(each.call) for each in served))
            self._log.write("recommendations", (each.json for each in served))
            self._log.write("pacing", (step for each in served for step in each.answer.pacing_json))

    def _loggable(self, call: RankCall) -> bytes:
        if not call.request.events:
            return call.payload
        events = self._unbarred(call.request.events) if call.request.personalize else []
        return as_json(call.request.model_copy(update={"events": events}))

    def _unbarred(self, events: Sequence[Event]) -> list[Event]:
        """Without the old events of forgotten users, which must not come back into the logs either."""
        now, owner_of = time.time(), self._pipeline.partition_of
        return [
            event
            for event in events
            if event.user_id is None
            or not is_barred(owner_of(event).tables.user(event.user_id), event.timestamp, now)
        ]

    async def observe(self, events: Sequence[Event]) -> None:
        # Each step ends in a save, which has a fixed cost for each partition that it touched.
        async for step in in_steps(sorted(events, key=lambda event: partition_of(event, PARTITIONS))):
            with self._on_disk():
                self._handle(step)
                logged = self._unbarred(step)
                self._pipeline.save()
                self._log.write("events", map(as_json, logged))
            metrics.count_events(step)

    async def put_items(self, items: Sequence[Item]) -> None:
        async for step in in_steps(items):
            with self._on_disk():
                self._pipeline.put_items(step)

    async def update_item(self, update: ItemUpdate) -> bool:
        listed = self.snapshot.catalogue.get(update.item_id)
        if changed := update.applied_to(listed):
            await self.put_items([changed])
        return listed is not None

    async def remove_item(self, item_id: str) -> None:
        with self._on_disk():
            self._pipeline.remove_item(item_id)

    def claim_policy_edits(self) -> None:
        """There is no other process."""

    async def put_policy(self, policy: Policy) -> None:
        with self._on_disk():
            self._pipeline.put_policy(policy)

    async def remove_policy(self, surface: str) -> None:
        with self._on_disk():
            self._pipeline.remove_policy(surface)

    async def export_user(self, user_id: str) -> Any:
        with self._on_disk():
            user = self._pipeline.partition_of(Forget(user_id=user_id)).tables.user(user_id)
        return export_user(user_id, user, self.snapshot, time.time())

    async def forget(self, user_id: str) -> None:
        self._unlogged.finish()
        with self._on_disk():
            self._handle([Forget(user_id=user_id, timestamp=time.time())])
            self._pipeline.save((self._erasures, {user_id: msgspec.json.encode(self._log.ends())}))

    # The work between requests.

    def start(self) -> None:
        tidy_every = min(60, self._settings.erase_within / PERIODS / 4)
        jobs = [(self._save, 1.0), (self._refresh, REFRESH_EVERY), (self._log_items, 1.0)]
        jobs += [(self._erase_from_logs, 0.2), (self._tidy, tidy_every)]
        jobs += [(self._build_fronts, 1.0)] if self._settings.build_fronts else []
        self._jobs = [asyncio.create_task(self._repeat(*job)) for job in jobs]

    async def close(self) -> None:
        for job in self._jobs:
            job.cancel()
        self._builder.close()
        if not self.failure.done():
            self._unlogged.finish()
            await self._save()
            await self._log_items()
            self.database.sync()

    async def _repeat(self, job: Callable[[], Awaitable[None]], every: float) -> None:
        try:
            while True:
                began = time.thread_time()
                await job()
                await asyncio.sleep(min(max(every, (time.thread_time() - began) / JOB_SHARE), 6 * every))
        except Exception as error:
            if not self.failure.done():
                self.failure.set_result(error)

    async def _save(self) -> None:
        """What serving changed, such as counts over traffic. No caller was promised it."""
        self._pipeline.save()

    async def _refresh(self) -> None:
        async for _ in self._in_slices(self._pipeline.refresh_in_steps()):
            pass
        metrics.report_paces(self.snapshot)

    async def _log_items(self) -> None:
        if self._edits_logged != (edits := self.snapshot.catalogue.edits):
            async for _ in self._in_slices(self._log.replace("items", self._pipeline.stored_items())):
                pass
            self._edits_logged = edits

    async def _erase_from_logs(self) -> None:
        if orders := dict(self._erasures.items()):
            ends = {user_id: msgspec.json.decode(stored) for user_id, stored in orders.items()}
            async for _ in self._in_slices(self._log.erase(ends)):
                pass
            done = [user_id for user_id, stored in orders.items() if self._erasures.get(user_id) == stored]
            self.database.write((self._erasures, dict.fromkeys(done)))

    async def _tidy(self) -> None:
        """Deletes old logs. Twice a period it also expires idle users, and clears erased bytes away."""
        await asyncio.to_thread(self._log.expire)
        notes, now = self.database.notes, time.time()
        if now - float(notes.get("compacted_at") or 0) < self._settings.erase_within / PERIODS / 2:
            return
        before = now - self._settings.expire_after
        for partition in self._pipeline.partitions:
            idle = await asyncio.to_thread(list, partition.idle_users(before))
            async for start in self._in_slices(range(0, len(idle), EXPIRED_PER_STEP)):
                users = idle[start : start + EXPIRED_PER_STEP]
                self._handle([Expire(user_id=user_id, timestamp=before) for user_id in users])
                self._pipeline.save()
        await asyncio.to_thread(self.database.compact)
        self.database.write((notes, {"compacted_at": str(now).encode()}))

    async def _build_fronts(self) -> None:
        try:
            jobs = [job async for job in self._in_slices(self._pipeline.front_jobs(time.time())) if job]
        except Exception:
            # Slates can do without a new front, so this is no reason to stop serving.
            log.exception("a front could not be prepared")
            metrics.FRONTS_BUILT.labels("failed").inc()
            return
        for job in jobs:
            front = await self._builder.build(job)
            metrics.FRONTS_BUILT.labels("built" if front else "failed").inc()
            if front:
                self._pipeline.put_front(front)
