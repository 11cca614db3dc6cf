"""The Faust application: the topics, the table and the two agents, wired together.

    events, requests ─► router ─► inbox topic ─► inbox ─► recommendations, pacing
    items, policy ────► router ─► checked topics ─┐ ├───► table (changelog)
                                       snapshot ◄─┴─┴──── sums, fronts

An agent gets a whole fetch as one Faust event; `consumer.py` says how, and `ownership.py` how it commits.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, cast

import faust
from aiokafka import TopicPartition

from slatepace.state.snapshot import Snapshot
from slatepace.streams.kafka.answers import AnswerSender
from slatepace.streams.kafka.consumer import Batch, Consumer, Transport
from slatepace.streams.kafka.front_builder import FrontBuilder
from slatepace.streams.kafka.inbox import Inbox
from slatepace.streams.kafka.layout import Layout, TopicWatch
from slatepace.streams.kafka.ownership import Ownership
from slatepace.streams.kafka.pacer import LOOK_EVERY, Pacer
from slatepace.streams.kafka.partition import Services
from slatepace.streams.kafka.publisher import Publisher
from slatepace.streams.kafka.router import Router
from slatepace.streams.kafka.sender import Sender
from slatepace.streams.kafka.settings import WorkerSettings
from slatepace.streams.kafka.snapshot_reader import SnapshotReader
from slatepace.streams.kafka.table import Store, Table
from slatepace.streams.kafka.throttle import Throttle
from slatepace.streams.kafka.topics import INPUTS, STEP_SHARE, TOPICS

# Faust logs under this module's name, and is kept quiet there.
log = logging.getLogger(f"{__package__}.worker")

# Under Faust's 90 s, after which its recovery goes on without the claim.
CLAIM_SECONDS = 60
TOPIC_CHECK_SECONDS = 2


class App(faust.App):
    """One worker's application, made inside the event loop. `ended` resolves when it should stop."""

    consumer: Consumer

    def __init__(self, settings: WorkerSettings, layout: Layout, snapshot: Snapshot) -> None:
        super().__init__(settings.group, **_faust_options(settings, layout))
        self.transport = Transport(self.conf.broker, self)
        self.settings, self.snapshot = settings, snapshot
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._jobs: set[asyncio.Task[None]] = set()
        self._claiming: asyncio.Task[None] | None = None

        # The topics and the table.
        inputs = self.topic(*map(settings.topic, INPUTS), acks=False)
        inbox = self.topic(settings.topic("inbox"), acks=False)
        changelog = self.topic(settings.topic("changelog"), acks=False)
        # Faust goes on reading a changelog after recovery if its buffer holds a single message.
        self.store = cast(Store, self.Table("state", changelog_topic=changelog, recovery_buffer_size=2).data)
        self.store.on_failure = self.fail
        self.consumer.listener, self.consumer.inputs = self, inputs.topics

        # A producer has one send in flight to a broker, and no hop of a request should wait behind another.
        self.routing, self.background = Sender(settings, layout.limits), Sender(settings, layout.limits)
        self.throttle = Throttle()
        self.answers = AnswerSender(settings, layout.limits, self.background, self.throttle)
        self.ownership = Ownership(self.consumer, settings, layout)
        self.reader = SnapshotReader(snapshot, settings)
        self.topic_watch = TopicWatch(settings, layout)
        self.front_builder = FrontBuilder()
        services = Services(
            settings, layout, snapshot, self.store, self.answers, self.ownership, self.spawn, {}
        )

        # The agents.
        self.publisher = Publisher(self.reader, self.routing, self.ownership, settings, layout)
        self.routing_agent = Router(
            self.publisher, self.routing, self.ownership, settings, layout.user_partitions, services.ahead
        )
        self.inbox_agent = Inbox(services, self.reader, self.throttle, self.consumer.fetch_ahead)
        self.pacer = Pacer(services, self.inbox_agent, self.background, self._owns_first_partition)

        @self.agent(inputs, name="router")
        async def route(stream: Any) -> None:
            async for event in stream.events():
                with self._batches_of(event) as batches:
                    self.consumer.routed = await self.routing_agent.take(batches)

        @self.agent(inbox, name="inbox")
        async def learn_and_answer(stream: Any) -> None:
            async for event in stream.events():
                with self._batches_of(event) as batches:
                    await self.inbox_agent.take(batches)

    async def load_snapshot(self) -> None:
        """Connects, and reads the catalogue, policies, fronts and sums."""
        for sender in (self.routing, self.answers, self.background):
            await sender.producer.start()
        await self.topic_watch.probe.client.bootstrap()
        await self.reader.start()
        self.spawn(self.reader.follow)
        await self.reader.load()

    async def join_group(self) -> None:
        """Starts the periodic work, and then Faust."""
        step = self.settings.erase_within * STEP_SHARE
        self.store.remove_unused(older_than=step)
        self.spawn(partial(self._tidy, step), every=min(60, step / 4))
        self.spawn(partial(self.reader.keep_fresh, self.throttle))
        self.spawn(self._check_topics, every=TOPIC_CHECK_SECONDS)
        self.spawn(self.publisher.publish_next, every=0)
        self.spawn(self.routing_agent.commit, every=0.25)
        self.spawn(self.answers.keep_up, every=0)
        self.spawn(self.inbox_agent.save_next, every=0)
        self.spawn(self.pacer.look, every=LOOK_EVERY)
        if self.settings.build_fronts:
            self.spawn(partial(self.inbox_agent.build_fronts, self.front_builder, self.background), every=1)
        self.spawn(self._check_faust, every=0.25)
        await self.start()

    async def leave_group(self) -> None:
        """Saves, commits and disconnects."""
        self.front_builder.close()
        await self.consumer.release()
        for job in self._jobs:
            job.cancel()
        await self.stop()
        await self.reader.stop()
        await self.topic_watch.probe.client.close()
        for sender in (self.routing, self.answers, self.background):
            await sender.producer.stop()

    # A rebalance: release, claim, restore (by Faust), serve.

    async def release_partitions(self) -> None:
        if self._claiming is not None:
            self._claiming.cancel()
            await asyncio.wait([self._claiming])
        with self._failure_ends_the_worker():
            await self.routing_agent.release()
            await self.inbox_agent.release()
        await self.ownership.release()

    def claim_partitions(self, assigned: list[TopicPartition]) -> None:
        self._claiming = self.spawn(partial(self._claim, assigned))

    async def _claim(self, assigned: list[TopicPartition]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(CLAIM_SECONDS):
                if await self.ownership.claim(assigned):
                    if any(tp.topic == self.settings.topic("items") for tp in assigned):
                        # The router tells a late copy of an item by the versions that the last one accepted.
                        await self.reader.catch_up(time.monotonic())
                    self.consumer.claimed.set()
                    return
        self.consumer.give_up()

    def on_rebalance_end(self) -> None:
        super().on_rebalance_end()
        if self.consumer.begin_serving():
            inbox = self.settings.topic("inbox")
            owned = sorted(tp.partition for tp in self.consumer.assignment() if tp.topic == inbox)
            log.info("ready", extra={"fields": {"partitions": owned}})

    def _owns_first_partition(self) -> bool:
        first = self.settings.topic("inbox"), 0
        return self.ownership.serving and first in self.consumer.assignment()

    # Periodic checks.

    async def _check_topics(self, names: tuple[str, ...] = tuple(TOPICS)) -> bool:
        """Whether the broker answered."""
        remade = await self.topic_watch.remade_inputs(names)
        if remade:
            log.warning("%s was deleted and made again, and will be read from its start", ", ".join(remade))
            self.consumer.give_up()
        return remade is not None

    async def verify_topics(self, only_events: bool) -> None:
        if only_events and not self.topic_watch.probe.has_ids:
            return
        names = ("events",) if only_events else tuple(TOPICS)
        with self._failure_ends_the_worker():
            while self.consumer.assigned and not await self._check_topics(names):
                await asyncio.sleep(0.1)

    async def _check_faust(self) -> None:
        if self.crashed:
            raise self.crash_reason or RuntimeError("Faust stopped")
        if self.consumer.has_started and not self.consumer.assigned:
            await self.consumer.in_thread(self.consumer.raise_group_errors())

    async def _tidy(self, step: float) -> None:
        self.store.remove_unused(older_than=step)
        await self.inbox_agent.tidy(step / 2, self.background)

    # The end. After a failure Faust would restart an agent and skip its message; here nothing is committed.

    def end(self) -> None:
        if not self.ended.done():
            self.ended.set_result(None)

    def fail(self, error: Exception) -> None:
        self.ownership.abandon()
        self.consumer.assigned = self.consumer.serving = False
        if self.ended.done():
            log.error("a failure while stopping", exc_info=error)
        else:
            self.ended.set_exception(error)

    @contextmanager
    def _failure_ends_the_worker(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.fail(error)

    @contextmanager
    def _batches_of(self, event: Any) -> Iterator[list[Batch]]:
        with self._failure_ends_the_worker():
            yield event.message.batches
        event.message.done.set()

    def spawn(self, work: Callable[[], Awaitable[Any]], every: float | None = None) -> asyncio.Task[None]:
        """Runs `work` in the background: once, or with a pause of `every` seconds until it fails."""

        async def run() -> None:
            with self._failure_ends_the_worker():
                await work()
                while every is not None:
                    await asyncio.sleep(every)
                    await work()

        self._jobs.add(job := asyncio.create_task(run()))
        job.add_done_callback(self._jobs.discard)
        return job


def _faust_options(settings: WorkerSettings, layout: Layout) -> dict[str, Any]:
    return {
        "broker": [f"kafka://{server}" for server in settings.servers],
        "broker_client_id": "slatepace-worker",
        "broker_credentials": _credentials(settings),
        "broker_session_timeout": settings.session_timeout,
        "broker_heartbeat_interval": min(1.0, settings.session_timeout / 6),
        "broker_request_timeout": max(90.0, settings.session_timeout),
        # How soon partitions that are added to a topic are assigned.
        "consumer_metadata_max_age_ms": 5000,
        # Faust takes the folder for a format string, and would take BROKER_URL and more from os.environ.
        "datadir": str((settings.data_dir / settings.prefix).absolute())
        .replace("{", "{{")
        .replace("}", "}}"),
        "env": {},
        # A local copy is of no use with another changelog, even one of the same name.
        "tabledir": f"tables-{layout.ids['changelog']}",
        "Table": Table,
        "key_serializer": "raw",
        "value_serializer": "raw",
        "stream_buffer_maxsize": max(32, 2 * sum(layout.partitions[name] for name in (*INPUTS, "inbox"))),
        "stream_wait_empty": False,
        "table_standby_replicas": 0,
        "topic_allow_declare": False,
        "topic_disable_leader": True,
        "web_enabled": False,
    }


def _credentials(settings: WorkerSettings) -> Any:
    context = settings.ssl_context()
    if settings.sasl_password is None:
        return faust.SSLCredentials(context) if context else None
    return faust.SASLCredentials(
        username=settings.sasl_username,
        password=settings.sasl_password.get_secret_value(),
        mechanism=settings.sasl_mechanism,
        ssl_context=context,
    )
