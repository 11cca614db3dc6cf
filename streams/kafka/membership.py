"""Commits offsets, and by doing so learns whether this worker still owns its partitions."""

import time
from collections.abc import Mapping

from aiokafka import TopicPartition

from slatepace.streams.kafka.transport import Consumer


class EvictedError(Exception):
    """The group has given this worker's partitions to others. It drops its unsaved work and rejoins."""


class Membership:
    def __init__(self, consumer: Consumer, session_timeout: float) -> None:
        self._consumer = consumer
        # The group waits a whole session after a commit before it replaces the worker that made it.
        self._lease = session_timeout / 3
        self._abandoned = False
        self.reset()

    @property
    def serving(self) -> bool:
        return self._consumer.serving and not self._evicted

    def reset(self) -> None:
        """Starts afresh for the next assignment."""
        self._confirmed_at = float("-inf")
        self._evicted = self._abandoned

    def abandon(self) -> None:
        """Refuses every later commit, because some work before it may have been lost."""
        self._abandoned = self._evicted = True

    async def commit(self, offsets: Mapping[TopicPartition, int]) -> None:
        asked_at = time.monotonic()
        if self._evicted or not await self._consumer.commit_offsets(offsets):
            self._evicted, self._consumer.serving = True, False
            raise EvictedError
        self._confirmed_at = asked_at

    async def confirm(self, saved: Mapping[TopicPartition, int]) -> None:
        """Keeps a worker that was frozen or cut off from writing over its successor's state."""
        while self._evicted or time.monotonic() - self._confirmed_at > self._lease:
            await self.commit(saved)
