"""The agents in one process, on the log's own clock."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import cast

from slatepace.agents import front, router
from slatepace.agents.batch import RequestBatch
from slatepace.agents.decode import Work
from slatepace.agents.partition import Delivery, Partition, handle_together
from slatepace.engine.decoding.loop import DECODERS, DecoderFactory
from slatepace.engine.models.scorer import Model
from slatepace.ranking.answer import Answer
from slatepace.schemas.errors import MessageError
from slatepace.schemas.fields import MINUTE
from slatepace.schemas.inputs import Event, Item, Request
from slatepace.schemas.outputs import DeadLetter, Front
from slatepace.schemas.policy import Policy
from slatepace.state.records import NEVER
from slatepace.state.snapshot import Snapshot

REFRESH_EVERY = MINUTE
MOST_QUEUED = 2000
MOST_RECORDS_IN_USE = 200_000

Output = Answer | Front | DeadLetter


class Pipeline:
    """Before a request, item statistics are brought up to date if they are a minute of log time old."""

    def __init__(
        self,
        model: Model | None = None,
        policies: Iterable[Policy] = (),
        partitions: int = router.PARTITIONS,
        *,
        builds_fronts: bool = True,
        decoders: Mapping[str, DecoderFactory] = DECODERS,
        watcher: Callable[[Work], None] | None = None,
    ) -> None:
        self.snapshot = Snapshot(model)
        for policy in policies:
            self.snapshot.put_policy(policy)
        self.stores: list[dict[str, bytes]] = [{} for _ in range(partitions)]
        self.partitions = [
            Partition(number, self.snapshot, store, watcher) for number, store in enumerate(self.stores)
        ]
        self._batch = RequestBatch(self.snapshot, decoders)
        self.builds_fronts = builds_fronts
        self._queues: list[list[Delivery]] = [[] for _ in range(partitions)]
        self._offset = 0
        self._clock = self._refreshed_at = NEVER

    def put_item(self, item: Item) -> None:
        self.snapshot.put_item(item)

    def feed(self, messages: Iterable[router.UserMessage | Item]) -> Iterator[Output]:
        """Everything given is applied, and every request answered, by the time that this ends."""
        queues, is_fresh, received_at = self._queues, False, time.time()
        for message in messages:
            # `isinstance` is slow to say no for pydantic's classes.
            if type(message) is Item:
                yield from self._drain()
                self.put_item(message)
                continue
            if type(message) is Event or type(message) is Request:
                try:
                    self._advance_clock(message, received_at)
                except MessageError as error:
                    yield DeadLetter.of(
                        message.model_dump_json(exclude_none=True).encode(), str(error), "log", None
                    )
                    continue
            if type(message) is Request:
                if message.timestamp is None:
                    is_fresh &= self._clock == self._refreshed_at
                    message = message.model_copy(update={"timestamp": max(self._clock, 0)})
                if self._clock >= self._refreshed_at + REFRESH_EVERY or not is_fresh:
                    yield from self.refresh()
                is_fresh = True
            self._offset += 1
            routed = cast(router.UserMessage, message)
            queues[router.partition_of(routed, len(queues))].append(Delivery(routed, self._offset))
            if self._offset % MOST_QUEUED == 0:
                yield from self._drain()
        yield from self._drain()

    def _advance_clock(self, message: Event | Request, received_at: float) -> None:
        router.check_time(message, received_at)
        if message.timestamp is not None and message.timestamp > self._clock:
            self._clock = message.timestamp

    def _drain(self) -> Iterator[Answer]:
        answered: list[tuple[int, Answer]] = []
        runs = [run for run in zip(self.partitions, self._queues, strict=True) if run[1]]
        for (_, queue), answers in zip(runs, handle_together(runs, self._batch), strict=True):
            offsets = [delivery.offset for delivery in queue if type(delivery.message) is Request]
            answered += zip(offsets, answers, strict=True)
            queue.clear()
        if sum(len(partition.tables) for partition in self.partitions) > MOST_RECORDS_IN_USE:
            self._checkpoint()
        yield from (answer for _, answer in sorted(answered, key=lambda pair: pair[0]))

    def refresh(self) -> Iterator[Output]:
        """Brings the statistics up to date, and builds the fronts that are due."""
        yield from self._drain()
        for partition in self.partitions:
            self.snapshot.put_sums(partition.tables.take_sums())
        self.snapshot.refresh()
        self._refreshed_at = self._clock
        for number, partition in enumerate(self.partitions if self.builds_fronts else ()):

            def owns(group: str, number: int = number) -> bool:
                return router.builder_of(group, len(self.partitions)) == number

            for job in filter(None, partition.front_jobs(max(self._clock, 0), owns)):
                self.snapshot.put_front(built := front.build(job))
                yield built

    def _checkpoint(self) -> None:
        for partition, store in zip(self.partitions, self.stores, strict=True):
            checkpoint = partition.checkpoint()
            self.snapshot.put_sums(checkpoint.sums)
            for key, value in checkpoint.changes.items():
                if value is None:
                    store.pop(key, None)
                else:
                    store[key] = value

    def flush(self) -> None:
        """Writes every record to `stores`, and brings the statistics up to date."""
        self._checkpoint()
        self.snapshot.refresh()
