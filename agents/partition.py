"""Runs the agents over one partition of the inbox, applying each message once."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from slatepace.agents import forgetting, group, preference
from slatepace.agents.decode import RequestBatch
from slatepace.agents.effects import ServedRequest, StoredEffects, apply_at_once, count_impression
from slatepace.agents.front import FrontAgent
from slatepace.agents.front_job import FrontJob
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


class Partition:
    """The users of one inbox partition, and its part of the sums. `watcher` is shown each slate."""

    def __init__(
        self,
        number: int,
        snapshot: Snapshot,
        store: Store,
        watcher: Callable[[DecodedSlate], None] | None = None,
        kept_bytes: int = 0,
    ) -> None:
        self.snapshot, self.tables = snapshot, Tables(number, store, kept_bytes)
        self._watcher = watcher
        self.fronts = FrontAgent(snapshot, self.tables.user)
        self._offset = self.tables.partition_state.offset

    def handle(self, deliveries: Iterable[Delivery]) -> list[Answer]:
        return handle_together([(self, deliveries)], RequestBatch(self.snapshot))[0]

    def accept(self, deliveries: Iterable[Delivery], batch: RequestBatch) -> list[Answer]:
        """Applies the messages and adds the requests to the batch. The list fills as that is decoded."""
        answers: list[Answer] = []
        for message, offset, origin, is_stale in deliveries:
            is_new = offset > self._offset and (origin is None or self._is_first_copy(origin))
            if offset > self._offset:
                self._offset = offset
            if message.user_id in batch.users and (not isinstance(message, Request) or message.events):
                batch.decode()
            if isinstance(message, Event):
                if is_new:
                    self._apply(message, offset, origin, False)
            elif isinstance(message, Request):
                for event in message.events if is_new and message.personalize else ():
                    self._apply(event, offset, origin, True)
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

    def _is_first_copy(self, origin: Origin) -> bool:
        """Whether the router sends this for the first time. A topic that was made again has later times."""
        sources = self.tables.partition_state.sources
        highest, latest = sources.get(origin.source, (-1, NEVER))
        if origin.offset <= highest and origin.time <= latest:
            return False
        sources[origin.source] = origin.offset, max(origin.time, latest)
        return True

    def _apply(self, event: Event, offset: int, origin: Origin | None, is_inline: bool) -> None:
        tables, user_id, observation = self.tables, event.user_id, preference.observe(event, self.snapshot)
        if user_id is not None:
            user = tables.user(user_id)
            if user.offset >= offset:
                return
            seen_at = origin.time if origin else event.timestamp
            if forgetting.is_barred(user, event.timestamp, seen_at):
                if event.timestamp > user.forgotten_at:
                    forgetting.bar_time(user, event.timestamp)
                    tables.put_user(user_id, user)
                return
            if preference.is_repeat(user, event, is_inline):
                return
            user.user_id = user_id
            if event.timestamp > seen_at:
                forgetting.note_time_ahead(user, event.timestamp, seen_at)
            if seen_at > user.active_at:
                user.active_at = seen_at
            self._change_groups(preference.learn(user, observation, self.snapshot), offset)
            tables.put_user(user_id, user)
            if observation.is_positive:
                self.fronts.note_user(group_of(user), user_id)
        elif event.event_id is not None:
            guests = tables.guests(event.item_id or "")
            if guests.offset >= offset or preference.is_repeat(guests, event, is_inline):
                return
        if self.snapshot.impression_campaigns and event.type == "impression":
            count_impression(event, tables, self.snapshot)
        if event.item_id is not None and (sums := tables.item(event.item_id)).offset < offset:
            group.count(sums, observation)

    def _change_groups(self, changes: list[preference.Change], offset: int) -> None:
        for name, interaction, sign in changes:
            if (sums := self.tables.item(interaction[1])).offset < offset:
                group.add_interaction(sums, name, interaction, sign)

    def _erase(self, message: Forget | Expire, offset: int, origin: Origin | None) -> None:
        user = self.tables.user(message.user_id)
        if user.offset >= offset or (isinstance(message, Expire) and user.active_at >= message.timestamp):
            return
        self._change_groups(preference.withdrawal(user), offset)
        remains = User(forgotten_at=user.forgotten_at, barred_times=user.barred_times)
        if isinstance(message, Forget):
            ordered_at = message.timestamp or (origin.time if origin else user.active_at)
            remains = forgetting.forgotten(user, ordered_at)
        self.tables.put_user(message.user_id, remains)
        self.fronts.forget_user(message.user_id)

    def _apply_served(self, served: ServedRequest, offset: int, origin: Origin | None) -> None:
        for event in served.events():
            self._apply(event, offset, origin, True)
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
                preference.learn(user, preference.observe(event, self.snapshot), self.snapshot)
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

    def prepare_checkpoint(self) -> Iterator[None]:
        return self.tables.encode_ahead(lambda: self._offset)

    def checkpoint(self) -> Checkpoint:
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


def handle_together(
    runs: Iterable[tuple[Partition, Iterable[Delivery]]], batch: RequestBatch
) -> list[list[Answer]]:
    """Each partition's answers, in the order of its requests."""
    answers = [partition.accept(deliveries, batch) for partition, deliveries in runs]
    batch.decode()
    return answers
