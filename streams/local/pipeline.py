"""The agents in one process, on the log's own clock."""

import time
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator
from operator import itemgetter
from typing import Any, cast

from slatepace.agents import front_job, router
from slatepace.agents.decode import RequestBatch
from slatepace.agents.events import EventRun
from slatepace.agents.front import Groups
from slatepace.agents.group import add_record
from slatepace.agents.pacer import PacerAgent
from slatepace.agents.partition import Delivery, Partition, handle_together
from slatepace.agents.preference import read_by_events
from slatepace.engine.models.scorer import Model
from slatepace.ranking.answer import Answer
from slatepace.ranking.decode import DecodedSlate
from slatepace.ranking.export import export_user
from slatepace.schemas.errors import MessageError
from slatepace.schemas.events import AnyEvent, EventRow, as_event
from slatepace.schemas.fields import MINUTE, MOST_CLOCK_SKEW
from slatepace.schemas.inputs import Event, Forget, Item, ItemUpdate, Request
from slatepace.schemas.outputs import DeadLetter, Front
from slatepace.schemas.policy import Policy
from slatepace.state.records import ITEM_PREFIX, NEVER, ItemSums, decode
from slatepace.state.snapshot import Snapshot

REFRESH_EVERY, REFRESH_GROWTH = MINUTE, 0.1
MOST_QUEUED = 2000
MOST_RECORDS_IN_USE, COUNT_RECORDS_EVERY = 200_000, 50

Message = router.UserMessage | EventRow | Item | ItemUpdate
Output = Answer | Front | DeadLetter


class Pipeline:
    """Every partition and the snapshot, fed from an iterable.

    Before a request, the item statistics are refreshed and due fronts are built, if the statistics are a
    minute of log time old or the messages so far have grown by a tenth. After a request, multipliers are
    solved if they are due. With `sums_together`, the first partition keeps the sums of all, which makes a
    refresh several times quicker and its `stores` unlike a worker's.
    """

    def __init__(
        self,
        model: Model | None = None,
        policies: Iterable[Policy] = (),
        partitions: int = router.PARTITIONS,
        *,
        builds_fronts: bool = True,
        sums_together: bool = False,
        watcher: Callable[[DecodedSlate], None] | None = None,
    ) -> None:
        self.snapshot = Snapshot(model)
        for policy in policies:
            self.snapshot.put_policy(policy)
        self.stores: list[dict[str, bytes]] = [{} for _ in range(partitions)]
        self._watcher, self._sums_together = watcher, sums_together
        first = Partition(0, self.snapshot, self.stores[0], watcher)
        self._open([first, *(self._beside(first, number) for number in range(1, partitions))])
        self.builds_fronts = builds_fronts
        self._offset = self._changes = self._changes_refreshed = self._next_count = 0
        self._clock = self._refreshed_at = NEVER

    def _beside(self, first: Partition, number: int) -> Partition:
        sums_in = first if self._sums_together else None
        return Partition(number, self.snapshot, self.stores[number], self._watcher, sums_in=sums_in)

    def _open(self, partitions: list[Partition]) -> None:
        self.partitions, self._batch = partitions, RequestBatch(self.snapshot)
        self._queues: list[list[Delivery | EventRun]] = [[] for _ in partitions]
        self._has_requests = False
        self._skipped: list[int] = []
        self.snapshot.traffic.live = {number: each.tables.traffic for number, each in enumerate(partitions)}
        self._pacer = PacerAgent(self.snapshot, len(partitions))
        for each in partitions:
            each.fronts.builder_for = lambda name: (
                self.partitions[router.builder_of(name, len(partitions))].fronts
            )

    def partition_of(self, message: router.UserMessage) -> Partition:
        return self.partitions[router.partition_of(message, len(self.partitions))]

    def feed(self, messages: Iterable[Message]) -> Iterator[Output]:
        """As `handle`, but the first request sees statistics that are wholly up to date."""
        self._refreshed_at = NEVER
        return self.handle(messages)

    def handle(self, messages: Iterable[Message], only: Container[int] | None = None) -> Iterator[Output]:
        """Everything given is applied, and every request answered, by the time that this ends.

        With `only`, the events of all other partitions are left to a copy that will `hand_over` those.
        """
        queues, received_at = self._queues, time.time()
        latest, run = received_at + MOST_CLOCK_SKEW, None
        self._skipped = [] if only is None else [n for n in range(len(queues)) if n not in only]
        for message in messages:
            if (type(message) is EventRow or type(message) is Event) and message.timestamp <= latest:
                if run is None or message.user_id is None or message.user_id != run.events[-1].user_id:
                    run = self._run_for(message, received_at)
                self._offset += 1
                self._changes += 1
                run.events.append(message)
                run.offsets.append(self._offset)
                if message.timestamp > self._clock:
                    self._clock = message.timestamp
                if self._offset % MOST_QUEUED == 0:
                    run = None
                    yield from self._drain()
                continue
            run = None
            try:
                router.check_time(message, received_at)
                if type(message) is Request:
                    self.snapshot.check_surface(message)
            except MessageError as error:
                refused = as_event(message) if isinstance(message, EventRow) else message
                yield DeadLetter.of(
                    refused.model_dump_json(exclude_none=True).encode(), str(error), "log", None
                )
                continue
            # `isinstance` is slow to say no for pydantic's classes.
            if type(message) is Request:
                self._clock = max(self._clock, message.timestamp or NEVER)
                if self._is_refresh_due(message):
                    yield from self.refresh()
                if message.timestamp is None:
                    message = message.model_copy(update={"timestamp": max(self._clock, 0)})
            else:
                self._changes += 1
                if type(message) is Item:
                    if self._queues_would_notice(message):
                        yield from self._drain()
                    self.snapshot.put_item(message)
                    continue
                if type(message) is ItemUpdate:
                    yield from self._drain()
                    self.snapshot.update_item(message)
                    continue
            self._offset += 1
            self._has_requests |= type(message) is Request
            routed = cast(router.UserMessage, message)
            queues[router.partition_of(routed, len(queues))].append(self._delivery(routed, received_at))
            if type(message) is Request and self._pacer.is_due_after(
                len(message.rows or [message]), self._clock
            ):
                yield from self._drain()
                deque(self._pacer.solve(max(self._clock, 0)), 0)
            elif self._offset % MOST_QUEUED == 0:
                yield from self._drain()
        yield from self._drain()

    def _run_for(self, event: AnyEvent, received_at: float) -> EventRun:
        """The run at the end of the queue that this event belongs in."""
        queue = self._queues[router.partition_of(event, len(self._queues))]
        if not queue or type(run := queue[-1]) is not EventRun:
            queue.append(run := self._new_run(received_at))
        return run

    def _queues_would_notice(self, item: Item) -> bool:
        """Whether it matters to the queued messages if this version comes before them."""
        listed = self.snapshot.catalogue.get(item.item_id)
        is_read = self._has_requests or self.snapshot.impression_campaigns
        return bool(is_read) or read_by_events(item) != read_by_events(listed)

    def _new_run(self, received_at: float) -> EventRun:
        return EventRun([], [])

    def _delivery(self, message: router.UserMessage, received_at: float) -> Delivery:
        return Delivery(message, self._offset)

    def preview(self, request: Request, policy: Policy | None = None) -> Answer:
        """The answer that a request would get now, under its own policy or this one. It leaves no trace."""
        self.snapshot.check_surface(request)
        if self._is_refresh_due(request) or (request.timestamp or 0) >= self._refreshed_at + REFRESH_EVERY:
            self.refresh_statistics()
        variant = self.snapshot.surface_of(policy).variant_for(request) if policy else None
        return self.partition_of(request).preview(request, variant).answer

    def export(self, user_id: str, now: float) -> dict[str, Any]:
        """All that is kept about a user."""
        self.refresh_statistics()
        partition = self.partitions[router.partition_of(Forget(user_id=user_id), len(self.partitions))]
        return export_user(user_id, partition.tables.user(user_id), self.snapshot, now)

    def refresh_if_due(self, request: Request) -> None:
        """What `handle` does before a request, for one that is ranked elsewhere."""
        self._clock = max(self._clock, request.timestamp or NEVER)
        if self._is_refresh_due(request):
            deque(self.refresh(), 0)

    def _is_refresh_due(self, request: Request) -> bool:
        if self._refreshed_at == NEVER or self._changes > (1 + REFRESH_GROWTH) * self._changes_refreshed:
            return True
        age = self._clock - self._refreshed_at
        return age > 0 if request.timestamp is None else age >= REFRESH_EVERY

    def _drain(self) -> Iterator[Answer]:
        answered: list[tuple[int, Answer]] = []
        for number in self._skipped:
            self._queues[number].clear()
        runs = [run for run in zip(self.partitions, self._queues, strict=True) if run[1]]
        for (_, queue), answers in zip(runs, handle_together(runs, self._batch), strict=True):
            offsets = [
                each.offset for each in queue if type(each) is Delivery and type(each.message) is Request
            ]
            answered += zip(offsets, answers, strict=True)
            queue.clear()
        self._has_requests = False
        if self._offset >= self._next_count:
            self._next_count = self._offset + COUNT_RECORDS_EVERY
            if sum(partition.records_in_use for partition in self.partitions) > MOST_RECORDS_IN_USE:
                self._checkpoint()
        yield from map(itemgetter(1), sorted(answered, key=itemgetter(0)))

    def refresh(self) -> Iterator[Output]:
        """Brings the statistics up to date, and builds the fronts that are due."""
        yield from self._drain()
        self.refresh_statistics()
        self._refreshed_at, self._changes_refreshed = max(self._clock, 0), self._changes
        for job in filter(None, self.front_jobs(max(self._clock, 0)) if self.builds_fronts else ()):
            self.snapshot.put_front(built := front_job.build(job))
            yield built

    def refresh_in_steps(self) -> Iterator[None]:
        """Brings the statistics up to date between messages, so that no request has to wait for that."""
        self._checkpoint()
        self._refreshed_at, self._changes_refreshed = max(self._clock, 0), self._changes
        return self.snapshot.refresh_in_steps()

    def front_jobs(self, now: float) -> Iterator[front_job.FrontJob | None]:
        """The jobs that are due, with None between slow steps."""
        for number, partition in enumerate(self.partitions):

            def owns(group: str, number: int = number) -> bool:
                return router.builder_of(group, len(self.partitions)) == number

            yield from partition.front_jobs(now, owns)

    def refresh_statistics(self) -> None:
        for partition in self.partitions:
            self.snapshot.put_sums(partition.take_sums())
        self.snapshot.refresh()

    def _checkpoint(self) -> None:
        for partition, store in zip(self.partitions, self.stores, strict=True):
            checkpoint = partition.checkpoint()
            self.snapshot.put_sums(checkpoint.sums)
            for key, value in checkpoint.changes.items():
                if value is None:
                    store.pop(key, None)
                else:
                    store[key] = value

    def hand_over(self, numbers: Iterable[int]) -> tuple[list[dict[str, bytes]], dict[int, Groups]]:
        """All that the events of these partitions have left: the stores, and the groups' active users."""
        self._checkpoint()
        return self.stores, {number: self.partitions[number].fronts.groups for number in numbers}

    def take_over(self, stores: list[dict[str, bytes]], groups: dict[int, Groups]) -> None:
        """From a copy's `hand_over`, of partitions that have had no message here. The first stays here."""
        for number, own in groups.items():
            self.stores[number] |= {k: v for k, v in stores[number].items() if not k.startswith(ITEM_PREFIX)}
            self.partitions[number] = self._beside(self.partitions[0], number)
            self.partitions[number].fronts.groups = own
        for partition, store in zip(self.partitions, stores, strict=True):
            for key, stored in store.items():
                if key.startswith(ITEM_PREFIX):
                    add_record(partition.tables.item(key.removeprefix(ITEM_PREFIX)), decode(ItemSums, stored))
        self._open(self.partitions)

    def flush(self) -> None:
        """Writes every record to `stores`, and brings the statistics up to date."""
        self._checkpoint()
        self.snapshot.refresh()
