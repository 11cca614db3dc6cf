"""A worker's life: check the topics, load the snapshot, join the group, serve, and leave cleanly."""

import asyncio
import fcntl
import gc
import logging
import os
import signal
import sys
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from aiokafka import TopicPartition

from slatepace.agents.partition import Partition
from slatepace.schemas.errors import SettingsError
from slatepace.state.snapshot import Snapshot
from slatepace.streams.kafka.answers import AnswerOutbox
from slatepace.streams.kafka.app import App
from slatepace.streams.kafka.builder import Builder
from slatepace.streams.kafka.event_loop import use_uvloop
from slatepace.streams.kafka.follower import Follower
from slatepace.streams.kafka.inbox import Inbox
from slatepace.streams.kafka.membership import EvictedError, Membership
from slatepace.streams.kafka.metrics import LAG, READY
from slatepace.streams.kafka.model_watch import ModelWatch
from slatepace.streams.kafka.monitoring import listen, log_as_json
from slatepace.streams.kafka.outbox import Outbox, open_producer
from slatepace.streams.kafka.routing import Router
from slatepace.streams.kafka.rush import Rush
from slatepace.streams.kafka.saving import Saver
from slatepace.streams.kafka.settings import KEPT_ENCODED_BYTES, KEPT_RECORD_BYTES, WorkerSettings
from slatepace.streams.kafka.shard import Shard
from slatepace.streams.kafka.topics import STEP_SHARE, Layout, administering, check_topics, create_topics
from slatepace.streams.kafka.transport import Batch, Consumer
from slatepace.streams.warm_up import warm_up

log = logging.getLogger(__name__)

# Under the 30 s that Kubernetes allows before it sends SIGKILL.
STOP_SECONDS = 25
STUCK_AFTER_SECONDS = 300


class Health:
    def __init__(self) -> None:
        self.ticked_at = time.monotonic()
        self.consumer: Consumer | None = None

    def is_ready(self) -> bool:
        return self.consumer is not None and self.consumer.serving

    def is_alive(self) -> bool:
        return time.monotonic() - self.ticked_at < STUCK_AFTER_SECONDS


class Worker:
    """Made inside the event loop."""

    def __init__(self, settings: WorkerSettings, layout: Layout, snapshot: Snapshot, health: Health) -> None:
        self._settings, self._snapshot, self._health = settings, snapshot, health
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._tasks: list[asyncio.Task[None]] = []
        self._app = App(settings, layout)
        self._app.when_ready = lambda owned: log.info("ready", extra={"fields": {"partitions": owned}})
        health.consumer = self._app.consumer
        # A producer has one send in flight to a broker, and no hop of a request should wait behind another.
        self._producers = {use: open_producer(settings) for use in ("routing", "answers", "state")}
        self._rush = Rush()
        self._answers = AnswerOutbox(self._producers["answers"], settings, self._outbox("state"), self._rush)
        self._membership = Membership(self._app.consumer, settings.session_timeout)
        self._follower = Follower(snapshot, settings, layout)
        self._builder = Builder()
        self._partitions = partitions = layout.partitions["inbox"]
        routing = self._outbox("routing"), self._app.consumer.shortcut
        self._router = Router(snapshot, *routing, self._membership, settings, partitions)
        self._inbox = Inbox(
            self._open_shard,
            self._app.consumer.fetch_ahead,
            self._rush,
            self._follower,
            self._membership,
            settings,
            partitions,
        )
        self._app.consumer.before_revoke = self._release
        self._app.agent(self._app.inputs, name="router")(self._agent(self._router.take))
        self._app.agent(self._app.inbox, name="inbox")(self._agent(self._inbox.take))

    def _outbox(self, use: str) -> Outbox:
        return Outbox(self._producers[use], self._settings)

    def _open_shard(self, number: int, start: int) -> Shard:
        store = self._app.store.slice(number, KEPT_ENCODED_BYTES // self._partitions)
        inbox = TopicPartition(self._settings.topic("inbox"), number)
        saver = Saver(inbox, start, store, self._outbox("state"), self._membership)
        kept_bytes = KEPT_RECORD_BYTES // self._partitions
        open_partition = partial(Partition, number, self._snapshot, store, kept_bytes=kept_bytes)
        return Shard(number, start, open_partition, store, self._answers, saver, self._settings)

    def _agent(
        self, take: Callable[[list[Batch]], Awaitable[None]]
    ) -> Callable[[Any], Coroutine[Any, Any, None]]:
        async def agent(stream: Any) -> None:
            async for event in stream.events():
                for batch in event.message.batches:
                    LAG.labels(self._settings.name_of(batch.topic), batch.partition).set(batch.lag)
                with self._failure_ends_the_worker():
                    await take(event.message.batches)
                event.message.done.set()

        return agent

    @contextmanager
    def _failure_ends_the_worker(self) -> Iterator[None]:
        """Faust would restart the agent and skip the message. After a failure, nothing more is committed."""
        try:
            yield
        except EvictedError:
            log.warning("the group moved on without this worker, which will rejoin")
        except Exception as error:
            self._membership.abandon()
            self._end(error)

    def _end(self, error: BaseException | None = None) -> None:
        if self._ended.done():
            if error is not None:
                log.error("a failure while stopping", exc_info=error)
        elif error is None:
            self._ended.set_result(None)
        else:
            self._ended.set_exception(error)

    def _spawn(self, work: Callable[[], Awaitable[Any]], every: float | None = None) -> None:
        async def run() -> None:
            while True:
                with self._failure_ends_the_worker():
                    await work()
                if every is None:
                    return
                await asyncio.sleep(every)

        self._tasks.append(asyncio.create_task(run()))

    async def _release(self) -> None:
        with self._failure_ends_the_worker():
            try:
                with suppress(EvictedError):
                    await self._router.release()
                await self._inbox.release()
            finally:
                self._membership.reset()
                LAG.clear()

    async def _watch(self) -> None:
        self._health.ticked_at = time.monotonic()
        if self._app.crashed:
            raise self._app.crash_reason or RuntimeError("Faust stopped")

    async def _tidy(self, step: float) -> None:
        self._app.store.remove_unused(older_than=step)
        await self._inbox.tidy(step / 2, self._outbox("state"))

    async def _start(self) -> None:
        self._spawn(self._watch, every=0.1)
        for producer in self._producers.values():
            await producer.start()
        await self._follower.start()
        self._spawn(self._follower.follow)
        await self._follower.catch_up(time.monotonic())
        # A full collection walks the whole catalogue in the middle of some request, so it is made rare.
        gc.freeze()
        gc.set_threshold(1000, 5, 1000)
        # Faust fetches in a thread, which would wait 5 ms behind a save at each step of a fetch.
        sys.setswitchinterval(0.0005)
        self._spawn(partial(self._follower.keep_fresh, self._rush))
        step = self._settings.erase_within * STEP_SHARE
        self._app.store.remove_unused(older_than=step)
        self._spawn(partial(self._tidy, step), every=min(60, step / 4))
        self._spawn(self._router.commit, every=0.25)
        self._spawn(self._answers.keep_up, every=0)
        self._spawn(self._inbox.save_next, every=0)
        if self._settings.build_fronts:
            self._spawn(partial(self._inbox.build_fronts, self._builder, self._outbox("state")), every=1)
        await self._app.start()

    async def _stop(self) -> None:
        await self._app.consumer.release()
        for task in self._tasks:
            task.cancel()
        await self._app.stop()
        await self._follower.consumer.stop()
        for producer in self._producers.values():
            await producer.stop()

    async def run(self, model_watch: ModelWatch | None) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._end)
        if model_watch:
            self._spawn(partial(model_watch.watch, self._snapshot))
        self._spawn(self._start)
        try:
            await self._ended
        finally:
            log.info("stopping")
            self._builder.close()
            await asyncio.wait([asyncio.create_task(self._stop())], timeout=STOP_SECONDS)


@contextmanager
def _sole_use_of_data_dir(settings: WorkerSettings) -> Iterator[None]:
    folder = settings.data_dir / settings.prefix
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SettingsError(
                f"{settings.data_dir} is in use; give each worker its own --data-dir"
            ) from None
        yield


def run_worker(settings: WorkerSettings) -> None:
    """Serves until SIGINT or SIGTERM, then ends the process: with status 1 if the worker failed."""
    log_as_json(settings.log_level)
    health = Health()
    READY.set_function(health.is_ready)
    if settings.listen:
        listen(settings.listen, health.is_alive, health.is_ready)
    with _sole_use_of_data_dir(settings):
        with administering(settings) as admin:
            layout = create_topics(admin, settings)
            check_topics(admin, settings, layout)
        watch = ModelWatch(settings.model, settings.device) if settings.model else None
        model = watch.load() if watch else None
        warm_up(model)

        async def serve() -> None:
            try:
                await Worker(settings, layout, Snapshot(model), health).run(watch)
            except Exception:
                log.exception("the worker failed; its uncommitted work will be done again")
                os._exit(1)
            log.info("stopped")
            # Faust's consumer thread would keep the process alive if the broker is out of reach.
            os._exit(0)

        use_uvloop()
        asyncio.run(serve())
