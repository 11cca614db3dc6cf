"""Runs the agents over one partition of the inbox, applying each message once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import compress, repeat
from typing import Any, NamedTuple

from slatepace.agents import forgetting, preference
from slatepace.agents.decode import RequestBatch
from slatepace.agents.effects import ServedRequest, StoredEffects, apply_at_once
from slatepace.agents.events import EventAgent, EventRun
from slatepace.agents.front import FrontAgent
from slatepace.agents.front_job import FrontJob
from slatepace.agents.group import GroupAgent
from slatepace.agents.router import UserMessage
from slatepace.ranking.answer import Answer
from slatepace.ranking.decode import DecodedSlate
from slatepace.ranking.query import Query
from slatepace.ranking.rank import Ranking, rank
from slatepace.schemas.inputs import Event, Expire, Forget, Request
from slatepace.state.records import NEVER, USER_PREFIX, User, decode, encode
from slatepace.state.snapshot import Snapshot, Variant
from slatepace.state.tables import Checkpoint, Store, Tables
from slatepace.state.user import group_of


class Origin(NamedTuple):
    """The source partition that a message came from, its offset there, and when it was appended."""

    source: str
    offset: int
    time: float


class Delivery(NamedTuple):
    """A message and its `offset`, which rises within the partition and is the same on a redelivery."""

    message: UserMessage | ServedRequest
    offset: int
    origin: Origin | None = None
    stale: bool = False


Deliveries = Iterable[Delivery | EventRun]


class Partition:
    """The users of one inbox partition, and its part of the sums. `watcher` is shown each slate.

    With `sums_in`, that partition keeps this one's part too. The two must then share one series of offsets.
    """

    def __init__(
        self,
        number: int,
        snapshot: Snapshot,
        store: Store,
        watcher: Callable[[DecodedSlate], None] | None = None,
        kept_bytes: int = 0,
        sums_in: "Partition | None" = None,
    ) -> None:
        self.snapshot, self.tables = snapshot, Tables(number, store, kept_bytes)
        self._watcher = watcher
        self.fronts = FrontAgent(snapshot, self.tables.user)
        self._groups: GroupAgent = sums_in._groups if sums_in else GroupAgent(self.tables.item)
        self._events = EventAgent(snapshot, self.tables, self._groups, self.fronts)
        self._offset = self.tables.partition_state.offset

    def handle(self, deliveries: Deliveries) -> list[Answer]:
        return handle_together([(self, deliveries)], RequestBatch(self.snapshot))[0]

    def accept(self, deliveries: Deliveries, batch: RequestBatch) -> list[Answer]:
        """Applies the messages and adds the requests to the batch. The list fills as that is decoded."""
        answers: list[Answer] = []
        for delivery in deliveries:
            if isinstance(delivery, EventRun):
                self._events.apply(self._new_events(delivery), False, batch)
                continue
            message, offset, origin, is_stale = delivery
            is_new = self._is_new(offset, origin)
            if message.user_id in batch.users and (not isinstance(message, Request) or message.events):
                batch.decode()
            if isinstance(message, Event):
                if is_new:
                    self._events.apply(_as_one([message], offset, origin), False)
            elif isinstance(message, Request):
                if is_new and message.personalize and message.events:
                    self._events.apply(_as_one(message.events, offset, origin), True)
                query = Query.of(
                    message,
                    self._user_of(message),
                    self.snapshot,
                    self.tables.traffic,
                    None,
                    is_stale,
                )
                batch.add(query, partial(self._answer, answers, offset if is_new else None))
            elif isinstance(message, ServedRequest):
                if is_new:
                    self._apply_served(message, offset, origin)
            elif is_new:
                self._erase(message, offset, origin)
        return answers

    def _is_new(self, offset: int, origin: tuple[str, int, float] | None) -> bool:
        """Whether it comes, and the router sent it, for the first time. A remade topic has later times."""
        if offset <= self._offset:
            return False
        self._offset = offset
        if origin is not None:
            (source, source_offset, time), sources = origin, self.tables.partition_state.sources
            highest, latest = sources.get(source, (-1, NEVER))
            if source_offset <= highest and time <= latest:
                return False
            sources[source] = source_offset, time if time > latest else latest
        return True

    def _new_events(self, run: EventRun) -> EventRun:
        events, offsets, arrivals, source, source_offsets = run
        if source is None and offsets[0] > self._offset:
            self._offset = offsets[-1]
            return run
        origins: Iterable[Any] = repeat(None)
        if source_offsets and arrivals:
            origins = zip(repeat(source), source_offsets, arrivals)
        if all(is_new := list(map(self._is_new, offsets, origins))):
            return run
        kept = list(compress(events, is_new)), list(compress(offsets, is_new))
        return EventRun(*kept, list(compress(arrivals, is_new)) if arrivals else None)

    def _erase(self, message: Forget | Expire, offset: int, origin: Origin | None) -> None:
        user = self.tables.user(message.user_id)
        if user.offset >= offset or (isinstance(message, Expire) and user.active_at >= message.timestamp):
            return
        preference.move_all(user, group_of(user), -1, offset, self._groups.changes)
        self._groups.keep_up()
        remains = User(forgotten_at=user.forgotten_at, barred_times=user.barred_times)
        if isinstance(message, Forget):
            ordered_at = message.timestamp or (origin.time if origin else user.active_at)
            remains = forgetting.forgotten(user, ordered_at)
        self.tables.put_user(message.user_id, remains)
        self.fronts.forget_user(message.user_id)

    def _apply_served(self, served: ServedRequest, offset: int, origin: Origin | None) -> None:
        self._events.apply(_as_one(served.events(), offset, origin), True)
        uncounted = self.tables.traffic.uncounted
        for effects in served.slates:
            effects.apply(served.user_id, self.tables, offset)
            for count in effects.counts:
                # A former owner may have served it.
                uncounted[count.key] = max(uncounted[count.key] - count.matched, 0)

    def preview(self, request: Request, variant: Variant | None = None) -> Ranking:
        """Ranks a request and changes nothing."""
        return rank([self.query_for(request, variant)], self.snapshot)[0]

    def query_for(self, request: Request, variant: Variant | None = None) -> Query:
        """The query of a request that is outside the inbox. Its own events go onto a copy of the user."""
        user = self.tables.peek_user(request.known_user) if request.known_user else User()
        if events := request.events if request.known_user else []:
            user = decode(User, encode(user))
        for event in events:
            is_barred = forgetting.is_barred(user, event.timestamp, event.timestamp)
            if not is_barred and not preference.is_repeat(user, event, True):
                preference.learn(user, event, preference.observe(event, self.snapshot), self.snapshot, 0, [])
        return Query.of(request, user, self.snapshot, self.tables.traffic, variant)

    def note_served(self, ranking: Ranking) -> None:
        """For a request that was answered outside the inbox, and whose `ServedRequest` is on its way."""
        for row in ranking.rows or [ranking]:
            apply_at_once(row, self.tables, self.fronts)
            self.tables.traffic.uncounted.update({count.key: count.matched for count in row.effects.counts})

    def _user_of(self, request: Request) -> User:
        return self.tables.user(request.known_user) if request.known_user else User()

    def _answer(self, answers: list[Answer], offset: int | None, ranking: Ranking) -> None:
        """`offset` is None for a request that has been counted before."""
        for row in ranking.rows or [ranking]:
            if offset is not None:
                apply_at_once(row, self.tables, self.fronts)
                StoredEffects.of(row).apply(row.slate.query.request.known_user, self.tables, offset)
            if self._watcher:
                self._watcher(row.slate)
        answers.append(ranking.answer)

    @property
    def records_in_use(self) -> int:
        return len(self.tables) + len(self._groups)

    def take_sums(self) -> dict[str, bytes]:
        """The sums that have changed since they were last published."""
        self._groups.settle()
        return self.tables.take_sums()

    def prepare_checkpoint(self) -> Iterator[None]:
        """Does most of the next checkpoint's work, in steps. Messages may be applied in between."""
        yield from self._groups.settle_in_steps()
        self._groups.settle()
        yield from self.tables.encode_ahead(lambda: self._offset)

    def checkpoint(self) -> Checkpoint:
        self._groups.settle()
        return self.tables.checkpoint(self._offset)

    def idle_users(self, before: float) -> Iterator[str]:
        for key, stored in self.tables.store.items():
            if (
                key.startswith(USER_PREFIX)
                and (user := decode(User, stored)).user_id
                and user.active_at < before
            ):
                yield user.user_id

    def front_jobs(self, now: float, owns: Callable[[str], bool]) -> Iterator[FrontJob | None]:
        return self.fronts.jobs(now, owns)


def _as_one(events: Sequence[Event], offset: int, origin: Origin | None) -> EventRun:
    """The events of one message."""
    return EventRun(list(events), [offset] * len(events), [origin.time] * len(events) if origin else None)


def handle_together(runs: Iterable[tuple[Partition, Deliveries]], batch: RequestBatch) -> list[list[Answer]]:
    """Each partition's answers, in the order of its requests."""
    answers = [partition.accept(deliveries, batch) for partition, deliveries in runs]
    batch.decode()
    return answers
