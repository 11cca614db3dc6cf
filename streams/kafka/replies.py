"""Reads answers and dead letters for the threads of one client that are waiting for them."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import Empty, SimpleQueue
from typing import Any

from kafka import TopicPartition

from slatepace.streams.kafka.reading import open_consumer
from slatepace.streams.kafka.settings import BusSettings

POLL_SECONDS = 0.05
TURN_SECONDS = 0.002
# How soon partitions that are added to a topic are read.
LOOK_EVERY = 1.0


class ReplyReader:
    """One consumer, which the waiting threads poll in turn. It reads nothing while nobody waits."""

    def __init__(
        self,
        settings: BusSettings,
        partitions: Callable[[], list[TopicPartition]],
        ends: Callable[[list[TopicPartition]], dict[TopicPartition, int]],
    ) -> None:
        # A long poll from before a pause would hold up the first fetch after it.
        self.consumer = open_consumer(settings, fetch_wait_ms=10)
        self._letters = settings.topic("dead-letters")
        self._partitions, self._ends = partitions, ends
        self._looked_at = float("-inf")
        self._waiting: dict[SimpleQueue[Any], bytes] = {}
        self._joining, self._polling = threading.Lock(), threading.Lock()

    @contextmanager
    def expecting(self, key: str, timeout: float) -> Iterator[Iterator[Any]]:
        """Gives the answers under this key and all dead letters from now on, for `timeout` seconds."""
        queue: SimpleQueue[Any] = SimpleQueue()
        deadline = time.monotonic() + timeout
        with self._joining:
            if not self._waiting:
                self._look_for_partitions()
                for partition, end in self._ends(list(self.consumer.assignment())).items():
                    self.consumer.seek(partition, end)
            self._waiting[queue] = key.encode()
        try:
            yield self._records(queue, deadline)
        finally:
            del self._waiting[queue]

    def _look_for_partitions(self) -> None:
        if time.monotonic() > self._looked_at + LOOK_EVERY:
            known = self.consumer.assignment()
            if set(partitions := self._partitions()) != known:
                positions = {each: self.consumer.position(each) for each in known.intersection(partitions)}
                self.consumer.assign(partitions)
                for partition, position in positions.items():
                    self.consumer.seek(partition, position)
            self._looked_at = time.monotonic()

    def _records(self, queue: SimpleQueue[Any], deadline: float) -> Iterator[Any]:
        while time.monotonic() < deadline:
            if has_turn := queue.empty() and self._polling.acquire(blocking=False):
                try:
                    self._poll()
                finally:
                    self._polling.release()
            try:
                yield queue.get(block=not has_turn, timeout=TURN_SECONDS)
            except Empty:
                continue

    def _poll(self) -> None:
        self._look_for_partitions()
        for partition, records in self.consumer.poll(POLL_SECONDS * 1000).items():
            for queue, key in list(self._waiting.items()):
                for record in records:
                    if record.key == key or partition.topic == self._letters:
                        queue.put(record)
