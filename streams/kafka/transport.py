"""Faust's Kafka consumer, changed to hand over whole fetches and to commit only when told.

Faust's own loop costs more per message than our agents do, commits past a message whose outputs are
still in flight, and drops what it had fetched when a rebalance begins. Here a round of batches is fetched,
handed to the agents and finished before the next, and a rebalance waits for the round.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import CommitFailedError, KafkaError
from faust.transport.drivers import aiokafka as driver
from faust.types import TP
from faust.types.tuples import ConsumerMessage

from slatepace.streams.kafka.on_demand import OnDemand
from slatepace.streams.kafka.shortcut import Shortcut

T = TypeVar("T")

# A partition with a backlog can wait this long behind a fetch for the idle ones.
FETCH_WAIT_MS = 100
POLL_MS = 250
RECORDS_PER_ROUND = 8000


@dataclass
class Batch:
    """The records of one partition from `start` up to `end`; none, if only gaps or markers lie between."""

    topic: str
    partition: int
    records: list[ConsumerRecord]
    start: int
    end: int
    lag: int
    fetched_at: float = field(default_factory=time.monotonic)


class BatchMessage(ConsumerMessage):
    """Carries one agent's batches of a round through Faust's channels. The agent sets `done`."""

    def __init__(self, batches: list[Batch], generation: int) -> None:
        batch = batches[0]
        super().__init__(
            batch.topic, batch.partition, batch.end - 1, 0, 0, None, None, b"", None, generation_id=generation
        )
        self.batches = batches
        self.done = asyncio.Event()


class ConsumerThread(driver.AIOKafkaConsumerThread):
    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        consumer = super()._create_worker_consumer(transport)
        # Faust has no settings for these.
        consumer._fetch_max_wait_ms = FETCH_WAIT_MS
        consumer._isolation_level = "read_committed"
        return consumer

    async def on_start(self) -> None:
        await super().on_start()
        self.on_demand = OnDemand(self._ensure_consumer())


class Consumer(driver.Consumer):
    """`before_revoke` must leave no send in flight, and `inputs` lists the router's topics, in order."""

    before_revoke: Callable[[], Awaitable[None]]
    inputs: Sequence[str]
    _thread: ConsumerThread

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.assigned = False
        self.serving = False
        self._round = asyncio.Lock()
        self._positions: dict[TopicPartition, int] = {}
        self.shortcut = Shortcut()
        self._overtaken: set[TopicPartition] = set()
        self._fetching: Awaitable[list[Batch]] | None = None

    def _new_consumer_thread(self) -> ConsumerThread:
        return ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    def _in_thread(self, work: Coroutine[Any, Any, T]) -> Awaitable[T]:
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._thread.thread_loop))

    async def release(self) -> None:
        """Finishes the round, and fetches nothing more until the next assignment."""
        self.assigned = self.serving = False
        async with self._round:
            await self.before_revoke()
            # What it brings is dropped: the next assignment starts from the committed offsets.
            with suppress(KafkaError):
                await self._fetched()
            self._positions.clear()
            self._overtaken.clear()

    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        await self.release()
        await super().on_partitions_revoked(revoked)

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        await super().on_partitions_assigned(assigned, generation_id)
        self.assigned = True

    async def perform_seek(self) -> None:
        """A new assignment starts at the committed offsets, and nothing is fetched and dropped."""

    async def verify_all_partitions_active(self) -> None:
        """Faust's check reads its own record of commits, which stays empty."""

    async def commit_offsets(self, offsets: Mapping[TopicPartition, int]) -> bool:
        """False if the group has moved on without this worker."""
        try:
            await self._in_thread(self._thread._ensure_consumer().commit(dict(offsets)))
        except CommitFailedError:
            return False
        return True

    def _wanted(self) -> list[TopicPartition]:
        """Changelogs during recovery, and everything else after it."""
        if not (self.assigned and self.flow_active):
            return []
        active = self._get_active_partitions()
        return [TopicPartition(*tp) for tp in active if self._is_changelog_tp(tp) != self.serving]

    async def _poll(self, wanted: list[TopicPartition]) -> dict[TopicPartition, list[ConsumerRecord]]:
        try:
            # aiokafka holds a fetch until a rebalance is over, and the rebalance waits for this round.
            async with asyncio.timeout(2 * POLL_MS / 1000):
                return await self._thread.on_demand.getmany(
                    wanted, timeout_ms=POLL_MS, max_records=RECORDS_PER_ROUND
                )
        except TimeoutError:
            return {}

    async def _fetch(self, wanted: list[TopicPartition]) -> list[Batch]:
        consumer = self._thread._ensure_consumer()
        for tp in self._overtaken.intersection(wanted):
            consumer.seek(tp, self._positions[tp])
            self._overtaken.remove(tp)
        fetched = await self._poll(wanted)
        batches = []
        for tp in wanted:
            state = consumer._subscription.subscription.assignment.state_value(tp)
            records = fetched.get(tp, [])
            if records or (state.has_valid_position and self._positions.get(tp) != state.position):
                end = self._positions[tp] = state.position
                lag = max(0, (state.highwater or 0) - end)
                start = records[0].offset if records else end
                batches.append(Batch(tp.topic, tp.partition, records, start, end, lag))
        return batches

    def fetch_ahead(self) -> None:
        """Begins the next round's fetch. Called near the end of a round, it hides the wait for the broker."""
        if self._fetching is None and (wanted := self._wanted()):
            self._fetching = self._in_thread(self._fetch(wanted))

    async def _fetched(self) -> list[Batch]:
        fetching, self._fetching = self._fetching, None
        return await fetching if fetching else []

    async def _play_round(self) -> None:
        self.fetch_ahead()
        routed, inbox = [], {}
        for batch in await self._fetched():
            if self._is_changelog_tp(TP(batch.topic, batch.partition)):
                await self.callback(BatchMessage([batch], self.app.consumer_generation_id))
            elif batch.topic in self.inputs:
                routed.append(batch)
            else:
                inbox[batch.partition] = batch
        await self._hand_over(sorted(routed, key=lambda batch: self.inputs.index(batch.topic)))
        for record in await self.shortcut.records(self._positions):
            topic, partition, offset = record.topic, record.partition, record.offset
            batch = inbox.setdefault(partition, Batch(topic, partition, [], offset, offset, 0))
            batch.records.append(record)
            batch.end = offset + 1
            self._overtaken.add(TopicPartition(topic, partition))
        await self._hand_over(list(inbox.values()))

    async def _hand_over(self, batches: list[Batch]) -> None:
        if batches:
            await self.callback(message := BatchMessage(batches, self.app.consumer_generation_id))
            await message.done.wait()

    async def _drain_messages(self, fetcher: Any) -> None:
        while not (self.should_stop or fetcher.should_stop):
            async with self._round:
                if is_wanted := bool(self._wanted()):
                    await self._play_round()
            if not is_wanted:
                await asyncio.sleep(0.02)


class Transport(driver.Transport):
    Consumer = Consumer
