"""Runs the agents over one partition of the inbox, applying each message once."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from slatepace.agents import forgetting, group, preference
from slatepace.agents.batch import RequestBatch
from slatepace.agents.decode import Work
from slatepace.agents.front import FrontJob
from slatepace.agents.router import UserMessage
from slatepace.agents.samples import Samples
from slatepace.agents.task import Task
from slatepace.ranking.answer import Answer, answer_of
from slatepace.schemas.fields import DAY
from slatepace.schemas.inputs import Event, Expire, Forget, Request
from slatepace.state.records import NEVER, USER_PREFIX, User, decode
from slatepace.state.snapshot import Snapshot
from slatepace.state.tables import Checkpoint, Store, Tables

SERVED_DAYS = 90


class Origin(NamedTuple):
    """The source partition that a message came from, its offset there, and when it was appended."""

    source: str
    offset: int
    time: float


class Delivery(NamedTuple):
    """`offset` rises within the partition, and is the same when the message is delivered again."""

    message: UserMessage
    offset: int
    origin: Origin | None = None
    stale: bool = False


class Partition:
    def __init__(
        self,
        number: int,
        snapshot: Snapshot,
        store: Store,
        watcher: Callable[[Work], None] | None = None,
        kept_bytes: int = 0,
    ) -> None:
        self.snapshot, self.tables = snapshot, Tables(number, store, kept_bytes)
        self._watcher = watcher
        self._samples = Samples(snapshot, self.tables.user)
        self._offset = self.tables.ledger.offset

    def handle(self, deliveries: Iterable[Delivery]) -> list[Answer]:
        return handle_together([(self, deliveries)], RequestBatch(self.snapshot))[0]

    def accept(self, deliveries: Iterable[Delivery], batch: RequestBatch) -> list[Answer]:
        """The list is complete once the batch has been decoded."""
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
                for event in message.events if is_new else ():
                    self._apply(event, offset, origin, True)
                receive = partial(self._answer, answers, offset if is_new else None)
                batch.add(self._task_of(message, is_stale), self.tables.ledger, receive)
            elif is_new:
                self._erase(message, offset, origin)
        return answers

    def _is_first_copy(self, origin: Origin) -> bool:
        """A lower offset with a later append time is new: its topic was deleted and made again."""
        sources = self.tables.ledger.sources
        highest, latest = sources.get(origin.source, (-1, NEVER))
        if origin.offset <= highest and origin.time <= latest:
            return False
        sources[origin.source] = origin.offset, max(origin.time, latest)
        return True

    def _apply(self, event: Event, offset: int, origin: Origin | None, is_inline: bool) -> None:
        tables, user_id, observation = self.tables, event.user_id, self.snapshot.observe(event)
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
            self._change_groups(preference.learn(user, observation, self.snapshot.signals), offset)
            tables.put_user(user_id, user)
            if observation.is_positive:
                self._samples.note_user(preference.group_of(user), user_id)
        elif event.event_id is not None:
            guests = tables.guests(event.item_id or "")
            if guests.offset >= offset or preference.is_repeat(guests, event, is_inline):
                return
        if event.item_id is not None and (sums := tables.item(event.item_id)).offset < offset:
            group.count(sums, observation)

    def _change_groups(self, changes: list[preference.Change], offset: int) -> None:
        for name, trace, sign in changes:
            if (sums := self.tables.item(trace[1])).offset < offset:
                group.add_trace(sums, name, trace, sign)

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
        self._samples.forget_user(message.user_id)

    def _task_of(self, request: Request, is_stale: bool) -> Task:
        variant = self.snapshot.variant_for(request.surface, request.user_id)
        return Task.of(request, self.tables.user(request.user_id), self.snapshot, variant, is_stale)

    def _answer(self, answers: list[Answer], offset: int | None, work: Work) -> None:
        """`offset` is None for a request that has been counted before."""
        if offset is not None:
            self._learn_from(work, offset)
        answer = answer_of(work, self.snapshot.model_version)
        if offset is not None and answer.recommendation.items and not work.task.is_stale:
            self._count_served(work.task, list(answer.recommendation.objectives.values()))
        if self._watcher:
            self._watcher(work)
        answers.append(answer)

    def _learn_from(self, work: Work, offset: int) -> None:
        task, pool, user = work.task, work.pool, work.task.user
        if not pool or not work.decoded:
            return
        for rule, pace in work.paces.items():
            quota, matched = task.rules.quotas[rule], int(pool.amounts[work.decoded.rows, rule].sum())
            pace.record(matched, task.k, pool.unit, quota.min_share, quota.max_share)
        if not task.is_stale and not work.is_ready_made and task.variant.policy.relevance_budget:
            self._samples.note_pool(task.group, task.variant, pool)
        if work.taste.lean is not None and user.user_id and user.offset < offset:
            trial = task.now, task.request.request_id, work.taste.lean
            if all(request_id != trial[1] for _, request_id, _ in user.trials):
                preference.keep_latest(user.trials, trial, preference.MOST_TRIALS)
                self.tables.put_user(user.user_id, user)

    def _count_served(self, task: Task, measures: list[float]) -> None:
        days, day = self.tables.ledger.served.days.setdefault(task.variant.name, {}), int(task.now // DAY)
        totals = days.get(day, [0.0] * (len(measures) + 1))
        days[day] = [total + each for total, each in zip(totals, [1, *measures], strict=True)]
        if len(days) > SERVED_DAYS:
            del days[min(days)]
        self.tables.has_served = True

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
        return self._samples.jobs(now, owns)


def handle_together(
    runs: Iterable[tuple[Partition, Iterable[Delivery]]], batch: RequestBatch
) -> list[list[Answer]]:
    """Each partition's answers, in the order of its requests."""
    answers = [partition.accept(deliveries, batch) for partition, deliveries in runs]
    batch.decode()
    return answers
