"""The worker's consumer: it hands the agents whole fetches, a round at a time, and commits nothing itself.

A round is a fetch, the router's turn and the inbox's turn. A rebalance waits for the round to end.
"""

import asyncio
import time
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from aiokafka import ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaError
from faust.transport.drivers import aiokafka as driver
from faust.types import TP
from faust.types.tuples import ConsumerMessage

from slatepace.streams.kafka.internals import BaseConsumer
from slatepace.streams.kafka.metrics import LAG
from slatepace.streams.kafka.sender import Receipt
from slatepace.streams.kafka.throttle import Throttle

POLL_MS = 250
RECORDS_PER_ROUND = 8000
# Without news of a partition for this long, its topic may have been deleted, made again and refilled.
LONGEST_GAP = 0.5
# A short one is refilled in no time, and events that were read out of turn would make earlier ones look old.
SHORT_PARTITION = 100_000
LOCAL_DELIVERY_WAIT = 0.05


@dataclass
class Batch:
    """The records of one partition from `start` up to `end`; none, if only gaps or markers lie between."""

    topic: str
    partition: int
    records: list[ConsumerRecord]
    start: int
    end: int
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


class SentBatch(NamedTuple):
    """Values that the router sent to the inbox together. The receipt has the offset of the first."""

    place: TopicPartition
    values: list[bytes]
    receipt: Receipt


async def deliver_locally(
    sent: Sequence[SentBatch], positions: MutableMapping[TopicPartition, int]
) -> list[ConsumerRecord]:
    """The records just routed to this worker's own partitions, which saves a request a whole round.

    One that the broker has acknowledged at the very offset to be read next is what a fetch would bring.
    `positions` has those offsets, and is moved past the records returned. Any other is left to the fetch.
    """
    # With other workers, most of the wait would be for nothing.
    if not sent or any(each.place not in positions for each in sent):
        return []
    await asyncio.wait([each.receipt for each in sent], timeout=LOCAL_DELIVERY_WAIT)
    records: list[ConsumerRecord] = []
    for place, values, receipt in sent:
        if receipt.done() and not receipt.exception() and receipt.result().offset == positions[place]:
            records += _as_records(place, values, receipt.result())
            positions[place] += len(values)
    return records


def _as_records(place: TopicPartition, values: list[bytes], stored: Any) -> Iterator[ConsumerRecord]:
    for offset, value in enumerate(values, stored.offset):
        stamp = offset, stored.timestamp, stored.timestamp_type
        yield ConsumerRecord(*place, *stamp, None, value, None, -1, len(value), ())


class Listener(Protocol):
    """What the consumer asks of the application."""

    throttle: Throttle

    def claim_partitions(self, assigned: list[TopicPartition]) -> None: ...

    async def release_partitions(self) -> None: ...

    async def verify_topics(self, only_events: bool) -> None: ...


class Consumer(BaseConsumer):
    """An assignment is first `claimed`, then its tables are restored, and then it is `serving`."""

    listener: Listener
    # The router's topics, in the order in which it takes what arrives together.
    inputs: Sequence[str]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.assigned = self.serving = False
        self.claimed = asyncio.Event()
        self.routed: list[SentBatch] = []
        self._is_restoring = self._has_gap = False
        self._round = asyncio.Lock()
        self._positions: dict[TopicPartition, int] = {}
        self._answered_at: dict[TopicPartition, float] = {}
        self._lags: dict[TopicPartition, int] = {}
        self._delivered_locally: set[TopicPartition] = set()
        self._fetching: Any = None

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        await super().on_partitions_assigned(assigned, generation_id)
        self.assigned = True
        self.listener.claim_partitions([TopicPartition(*tp) for tp in assigned])

    async def highwaters(self, *partitions: TP) -> Mapping[TP, int]:
        """Faust restores up to these offsets, so the former owners must be fenced off first."""
        await self.claimed.wait()
        ends = await super().highwaters(*partitions)
        self._is_restoring = self.claimed.is_set()
        return ends

    def begin_serving(self) -> bool:
        """Faust also ends a recovery that a timeout or the next rebalance has cut short."""
        self.serving = self.assigned and self._is_restoring
        return self.serving

    def give_up(self) -> None:
        """Stops serving, and rejoins the group to start again from what is committed."""
        if self.assigned:
            self.assigned = self.serving = False
            self.rejoin()

    async def release(self) -> None:
        """Finishes the round, and fetches nothing more until the next assignment."""
        self.assigned = self.serving = False
        async with self._round:
            await self.listener.release_partitions()
            self.claimed.clear()
            self._is_restoring = False
            # What it brings is dropped: the next assignment starts from the committed offsets.
            with suppress(KafkaError):
                await self._fetched()
            for kept in (self._positions, self._answered_at, self._lags, self._delivered_locally, LAG):
                kept.clear()

    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        await self.release()
        await super().on_partitions_revoked(revoked)

    async def perform_seek(self) -> None:
        """A new assignment starts at the committed offsets, and nothing is fetched and dropped."""

    async def verify_all_partitions_active(self) -> None:
        """Faust's check reads its own record of commits, which stays empty."""

    def _is_changelog(self, topic: str) -> bool:
        return topic in self.app.tables.changelog_topics

    def _wanted(self) -> list[TopicPartition]:
        """Changelogs during recovery, and everything else after it."""
        if not (self.assigned and self.flow_active and self._is_restoring):
            return []
        return [tp for tp in self.unpaused() if self._is_changelog(tp.topic) != self.serving]

    async def _fetch(self, wanted: list[TopicPartition]) -> list[Batch]:
        for tp in self._delivered_locally.intersection(wanted):
            self.client.seek(tp, self._positions[tp])
            self._delivered_locally.remove(tp)
        fetched = {}
        # aiokafka holds a fetch until a rebalance is over, and the rebalance waits for this round.
        with suppress(TimeoutError):
            async with asyncio.timeout(2 * POLL_MS / 1000):
                fetched = await self.poll(wanted, timeout_ms=POLL_MS, max_records=RECORDS_PER_ROUND)
        batches = []
        for tp in wanted:
            (end, highwater, answered_at), records = self.progress(tp), fetched.get(tp, [])
            self._has_gap |= answered_at - self._answered_at.get(tp, 0) > LONGEST_GAP
            self._answered_at[tp] = answered_at
            if end is None:
                continue
            if self.serving and self._lags.get(tp) != (lag := max(0, highwater - end)):
                self._lags[tp] = lag
                LAG.labels(tp.topic.rpartition(".")[2], tp.partition).set(lag)
            if records or self._positions.get(tp) != end:
                self._positions[tp], start = end, records[0].offset if records else end
                batches.append(Batch(tp.topic, tp.partition, records, start, end))
        return batches

    def fetch_ahead(self) -> None:
        """Begins the next round's fetch. Called near the end of a round, it hides the wait for the broker."""
        if self._fetching is None and (wanted := self._wanted()):
            self._fetching = self.in_thread(self._fetch(wanted))

    async def _fetched(self) -> list[Batch]:
        fetching, self._fetching = self._fetching, None
        return await fetching if fetching else []

    async def next_round(self) -> None:
        async with self._round:
            if is_wanted := bool(self._wanted()):
                self.fetch_ahead()
                batches = await self._fetched()
                has_requests = any(b.records and b.topic.endswith(".requests") for b in batches)
                with self.listener.throttle.round_of_requests() if has_requests else nullcontext():
                    await self._verify_topics(batches)
                    if self.assigned:
                        await self._play(batches)
        if not is_wanted:
            await asyncio.sleep(0.02)

    async def _verify_topics(self, batches: list[Batch]) -> None:
        if batches and self._has_gap:
            self._has_gap = False
            await self.listener.verify_topics(only_events=False)
        elif any(b.records and b.start < SHORT_PARTITION and b.topic.endswith(".events") for b in batches):
            await self.listener.verify_topics(only_events=True)

    async def _play(self, batches: list[Batch]) -> None:
        inputs, inbox = [], {}
        for batch in batches:
            if self._is_changelog(batch.topic):
                await self.callback(BatchMessage([batch], self.app.consumer_generation_id))
            elif batch.topic in self.inputs:
                inputs.append(batch)
            else:
                inbox[batch.partition] = batch
        await self._hand_over(sorted(inputs, key=lambda batch: self.inputs.index(batch.topic)))
        routed, self.routed = self.routed, []
        for record in await deliver_locally(routed, self._positions):
            topic, partition, offset = record.topic, record.partition, record.offset
            batch = inbox.setdefault(partition, Batch(topic, partition, [], offset, offset))
            batch.records.append(record)
            batch.end = offset + 1
            self._delivered_locally.add(TopicPartition(topic, partition))
        await self._hand_over(inbox.values())

    async def _hand_over(self, batches: Iterable[Batch]) -> None:
        if listed := list(batches):
            await self.callback(message := BatchMessage(listed, self.app.consumer_generation_id))
            await message.done.wait()


class Transport(driver.Transport):
    Consumer = Consumer
