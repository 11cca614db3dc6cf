"""The commit order. After a crash between any two of its steps, each event still counts once."""

import asyncio
from collections.abc import Mapping

from aiokafka import TopicPartition

from slatepace.state.tables import Checkpoint
from slatepace.streams.kafka.membership import Membership
from slatepace.streams.kafka.metrics import CHECKPOINTS
from slatepace.streams.kafka.outbox import Outbox
from slatepace.streams.kafka.table import Slice


class Saver:
    """Saves one partition's checkpoints, one at a time, while the partition goes on serving."""

    def __init__(
        self, inbox: TopicPartition, start: int, store: Slice, outbox: Outbox, membership: Membership
    ) -> None:
        self._inbox = inbox
        self._committed = start
        self._store = store
        self._outbox = outbox
        self._membership = membership
        self._saving: asyncio.Task[None] | None = None

    async def done(self) -> None:
        """Waits for the save in progress. Once one has failed this always raises, so that none follows it."""
        if self._saving is not None:
            await self._saving

    def begin(self, checkpoint: Checkpoint, end: int, sent: Outbox) -> None:
        """`sent` has been given all that the messages before offset `end` gave rise to."""
        self._store.in_flight = checkpoint.changes
        self._saving = asyncio.create_task(self._save(checkpoint, end, sent))

    async def _save(self, checkpoint: Checkpoint, end: int, sent: Outbox) -> None:
        """Takes these steps in turn.

        1. Answers, pacing events, dead letters and sums are acknowledged.
        2. Each stage is acknowledged by the changelog before the next is sent.
        3. The local store takes all stages in one write, so it is never ahead of the changelog.
        4. The inbox offset is committed.
        """
        with CHECKPOINTS.time():
            await sent.settle()
            if checkpoint.sums:
                # Asks afresh: a write queued while cut off would be retried until it landed, however late.
                await self._membership.commit({self._inbox: self._committed})
            await self._publish_sums(checkpoint.sums)
            offset = None
            for stage in filter(None, [checkpoint.changes]):
                offset = await self._publish_stage(stage)
            if offset is not None:
                changes, self._store.in_flight = self._store.in_flight, {}
                self._store.write(changes, offset)
            await self._membership.commit({self._inbox: end})
            self._committed = end

    async def _publish_sums(self, sums: Mapping[str, bytes]) -> None:
        await self._membership.confirm({self._inbox: self._committed})
        await self._outbox.send_by_key("sums", ((key, [value]) for key, value in sums.items()))
        await self._outbox.settle()

    async def _publish_stage(self, stage: Mapping[str, bytes | None]) -> int:
        """Gives the changelog's offset of the last value."""
        await self._membership.confirm({self._inbox: self._committed})
        messages = ((key.encode(), value) for key, value in stage.items())
        *_, (receipt, length) = await self._outbox.send_run("changelog", messages, self._inbox.partition)
        await self._outbox.settle()
        return int(receipt.result().offset) + length - 1
