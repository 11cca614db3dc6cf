"""The requests that a log is judged on, and what each user did next."""

import heapq
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar, get_args

from pydantic import BaseModel, Field

from slatepace.engine.hashing import stable_fraction
from slatepace.engine.preference.evidence import SESSION_GAP
from slatepace.engine.preference.signals import QUICK_EXIT_DEPTH, depth_of
from slatepace.files.log import Log
from slatepace.schemas.events import AnyEvent, EventRow
from slatepace.schemas.fields import HOUR, MAX_K, Duration, EventType, Time
from slatepace.schemas.inputs import Item, Request

E = TypeVar("E", bound=AnyEvent)
REACTION_TYPES = set(get_args(EventType)) - {"impression"}


class Period(BaseModel):
    since: Time | None = None
    until: Time | None = None


class VisitSettings(BaseModel):
    """How requests are found and judged. `k` replaces a logged request's own only when it is given."""

    session_gap: Duration = SESSION_GAP
    window: Duration = HOUR
    k: int | None = Field(None, ge=1, le=MAX_K)
    max_requests: int = Field(2000, ge=1)
    seed: int = Field(0, ge=0)


@dataclass
class Outcome:
    """What the user did with one item."""

    taken: bool = False
    value: float = 0.0
    dwell_seconds: float = 0.0
    skipped: bool = False
    quick_exit: bool = False
    returned: bool = False


@dataclass
class Visit:
    """A request, logged or made up, or one `row` of its page, with what the user did next."""

    request: Request
    time: float
    is_logged: bool = True
    row: str | None = None
    is_judged: bool = True
    is_returning: bool = False
    outcomes: dict[str, Outcome] = field(default_factory=dict)

    @property
    def user(self) -> str:
        """Who is drawn in a bootstrap. Each guest's request stands alone."""
        return self.request.user_id or _guest(self.request.request_id)

    @property
    def key(self) -> tuple[str, str | None]:
        return self.request.request_id, self.row

    def slates(self) -> list["Visit"]:
        """A visit for each row of a page, with that row's `k` and surface. Otherwise it is its own."""
        request, rows = self.request, []
        for row in request.rows or ():
            own = {"k": row.k or request.k, "surface": row.surface or request.surface, "rows": None}
            rows.append(replace(self, request=request.model_copy(update=own), row=row.name))
        return rows or [self]

    @property
    def taken(self) -> list[str]:
        return [item_id for item_id, outcome in self.outcomes.items() if outcome.taken]


def _guest(request_id: str) -> str:
    return f"guest\n{request_id}"


def logged_requests(log: Log, since: float, until: float, settings: VisitSettings) -> Iterator[Visit]:
    for request in log.index.requests(since, until):
        own = request.model_copy(update={"k": settings.k}) if settings.k else request
        yield Visit(own, request.timestamp or 0)


def session_starts(log: Log, since: float, until: float, settings: VisitSettings) -> Iterator[Visit]:
    for user, time in log.index.session_starts(since, until, settings.session_gap):
        name = f"{user[:200]}@{time:.3f}"
        yield Visit(Request(request_id=name, user_id=user, timestamp=time, k=settings.k or 10), time, False)


def with_outcomes(
    log: Log, visits: Iterable[Visit], positive_types: Collection[str], settings: VisitSettings, until: float
) -> list[Visit]:
    """A sample of the visits in time order, with their outcomes. A guest's must name the request."""

    def luck(visit: Visit) -> float:
        return stable_fraction(str(settings.seed), visit.request.request_id)

    sample = {
        each.request.request_id: each for each in heapq.nsmallest(settings.max_requests, visits, key=luck)
    }
    in_order = sorted(sample.values(), key=lambda visit: visit.time)
    if in_order:
        _add_outcomes(log, in_order, positive_types, settings.window, until)
    return in_order


def _add_outcomes(
    log: Log, visits: Sequence[Visit], positive_types: Collection[str], window: float, until: float
) -> None:
    of_user, items = defaultdict[str, list[Visit]](list), {item.item_id: item for item in log.items}
    for visit in visits:
        of_user[visit.user].append(visit)
    guests = {each.request.request_id: each.user for each in visits if not each.request.user_id}
    times = {user: [visit.time for visit in own] for user, own in of_user.items()}
    seen, first_taken, logged = set[tuple[str | None, str]](), dict[str, float](), log.index.request_ids()
    for event in log.index.events_of(of_user, guests, until, {*REACTION_TYPES, *positive_types}):
        if event.event_id:
            if (event.user_id, event.event_id) in seen:
                continue
            seen.add((event.user_id, event.event_id))
        is_positive, time, item_id = event.type in positive_types, event.timestamp, event.item_id
        for user in (event.user_id, guests.get(event.request_id or "")):
            if user is None or user not in times:
                continue
            if is_positive:
                first_taken.setdefault(user, time)
            if not item_id or event.type == "impression":
                continue
            for visit in reversed(of_user[user][: bisect_right(times[user], time)]):
                name = visit.request.request_id
                if event.type == "return" and item_id in visit.outcomes:
                    visit.outcomes[item_id].returned = True
                elif time - visit.time > window:
                    if event.type != "return":
                        break
                elif event.request_id == name or name not in logged or event.request_id not in logged:
                    _note(
                        visit.outcomes.setdefault(item_id, Outcome()), event, is_positive, items.get(item_id)
                    )
    for visit in visits:
        visit.is_returning = first_taken.get(visit.user, visit.time) < visit.time


def _note(outcome: Outcome, event: EventRow, is_positive: bool, item: Item | None) -> None:
    depth = depth_of(event, item.duration_ms if item else None)
    if is_positive and event.value is not None:
        outcome.value += event.value * (1 if event.quantity is None else event.quantity)
    outcome.taken |= is_positive
    outcome.dwell_seconds += (event.dwell_ms or 0) / 1000
    outcome.skipped |= event.type == "skip"
    outcome.quick_exit |= depth is not None and depth < QUICK_EXIT_DEPTH


def before_their_events(events: Iterable[E], visits: Sequence[Visit]) -> Iterator[E | Request]:
    """Each request comes ahead of the events of its own instant, and the stream ends with the last one."""
    event = next(events := iter(events), None)
    for visit in visits:
        time = visit.time
        while event is not None and event.timestamp < time:
            yield event
            event = next(events, None)
        yield visit.request
