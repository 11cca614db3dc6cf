"""The right to write a partition's state, which the broker takes from a worker that has been replaced.

Each partition of the TRANSACTIONAL topics has a transactional id. Its new owner initialises that id,
which fences off every former owner; then confirms that it is still in the group; and only then restores.
"""

import asyncio
import logging
from collections.abc import Iterable, Mapping, Sequence

from aiokafka import TopicPartition, errors

from slatepace.schemas.errors import BrokerError
from slatepace.streams.kafka.consumer import Consumer
from slatepace.streams.kafka.layout import Layout
from slatepace.streams.kafka.sender import Message, Sender
from slatepace.streams.kafka.settings import BusSettings

log = logging.getLogger(__name__)

TRANSACTIONAL = ("inbox", "items", "item-updates", "policy")
# Another worker has the id, or the broker has ended a slow transaction or forgotten an idle id.
FENCED = (
    errors.ProducerFenced,
    errors.InvalidTxnState,
    errors.InvalidProducerIdMapping,
    errors.UnknownProducerId,
)
CLOSE_SECONDS = 2


class Ownership:
    """Commits for the partitions of the current assignment."""

    def __init__(self, consumer: Consumer, settings: BusSettings, layout: Layout) -> None:
        self._consumer, self._settings, self._layout = consumer, settings, layout
        self._senders: dict[TopicPartition, Sender] = {}
        self._writable: set[TopicPartition] = set()
        # Committed with each offset, which means nothing in another topic of the same name.
        self._topic_ids: dict[str, str] = {}
        self.has_failed = False

    @property
    def serving(self) -> bool:
        return self._consumer.serving and not self.has_failed

    def owns(self, partitions: Iterable[TopicPartition]) -> bool:
        return all(tp in self._senders for tp in partitions)

    def abandon(self) -> None:
        """Refuses every later commit, because some work before it may have been lost."""
        self.has_failed = True

    async def claim(self, assigned: Sequence[TopicPartition]) -> bool:
        """Fences off the former owners. False if the broker is away, or the group has moved on."""
        settings, consumer = self._settings, self._consumer
        inbox, changelog = (
            {tp.partition for tp in assigned if tp.topic == settings.topic(name)}
            for name in ("inbox", "changelog")
        )
        if inbox != changelog:
            topics = f"{settings.topic('inbox')} and {settings.topic('changelog')}"
            raise BrokerError(f"topics {topics} no longer have the same number of partitions")
        self._topic_ids = {settings.topic(name): each for name, each in self._layout.ids.items()}
        for tp in assigned:
            if settings.name_of(tp.topic) in TRANSACTIONAL:
                self._senders[tp] = Sender(settings, self._layout.limits, f"{tp.topic}.{tp.partition}")
        starts = (sender.producer.start() for sender in self._senders.values())
        for outcome in await asyncio.gather(*starts, return_exceptions=True):
            if isinstance(outcome, errors.KafkaError) and outcome.retriable:
                return False
            if isinstance(outcome, BaseException):
                raise outcome
        if not await consumer.in_thread(consumer.confirm_membership()):
            return False
        await consumer.in_thread(self._rewind_new_topics(assigned))
        self._writable = set(self._senders)
        return True

    async def _rewind_new_topics(self, assigned: Sequence[TopicPartition]) -> None:
        for tp, committed in (await self._consumer.committed_offsets(list(assigned))).items():
            if committed.metadata and committed.metadata != self._topic_ids[tp.topic]:
                self._consumer.client.seek(tp, 0)

    async def release(self) -> None:
        senders, self._senders, self._writable = self._senders, {}, set()
        if senders:
            closing = [asyncio.create_task(sender.producer.stop()) for sender in senders.values()]
            await asyncio.wait(closing, timeout=CLOSE_SECONDS)

    async def commit(self, offsets: Mapping[TopicPartition, int]) -> None:
        """Commits offsets whose records may safely be handled twice."""
        if offsets and not self.has_failed:
            tagged = {tp: (offset, self._topic_ids[tp.topic]) for tp, offset in offsets.items()}
            try:
                await self._consumer.in_thread(self._consumer.client.commit(tagged))
            except errors.CommitFailedError:
                self._consumer.give_up()

    async def save(
        self,
        source: TopicPartition,
        ends: Mapping[TopicPartition, int],
        writes: Iterable[tuple[str, int, Iterable[Message]]],
    ) -> int | None:
        """Stores `writes` (topic, partition, records) and commits `ends`, in one transaction of `source`.

        Returns the offset of the last record written, or -1 for none. Returns None if the partition has been
        lost: it is then saved no more, and the worker rejoins the group.
        """
        if source not in self._writable or self.has_failed:
            return None
        # Until this one has succeeded, so that no save follows a failed one.
        self._writable.remove(source)
        sender, sent = self._senders[source], []
        try:
            await sender.producer.begin_transaction()
            try:
                for name, partition, messages in writes:
                    sent += await sender.send(name, messages, partition)
            finally:
                # aiokafka would commit a transaction with a failed send in it.
                await sender.settle()
            offsets = {tp: (end, self._topic_ids[tp.topic]) for tp, end in ends.items()}
            await sender.producer.send_offsets_to_transaction(offsets, self._settings.group)
            await sender.producer.commit_transaction()
        except errors.KafkaError as error:
            if not isinstance(error.__cause__ or error, FENCED):
                raise
            log.warning("%s partition %d was fenced off; this worker will rejoin the group", *source)
            self._consumer.give_up()
            return None
        self._writable.add(source)
        return int(sent[-1][0].result().offset) + sent[-1][1] - 1 if sent else -1
