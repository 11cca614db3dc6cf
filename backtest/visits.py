"""The requests that a log is judged on, and what each user did next."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

from pydantic import BaseModel, Field

from slatepace.engine.hashing import stable_fraction
from slatepace.engine.preference.evidence import SESSION_GAP
from slatepace.engine.preference.signals import QUICK_EXIT_DEPTH, depth_of
from slatepace.files.log import Log
from slatepace.schemas.fields import HOUR, MAX_K, Duration, Time
from slatepace.schemas.inputs import Event, Item, Request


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
    for request in log.requests():
        if request.timestamp is not None and since <= request.timestamp < until:
            yield Visit(request.model_copy(update={"k": settings.k or request.k}), request.timestamp)


def session_starts(log: Log, since: float, until: float, settings: VisitSettings) -> Iterator[Visit]:
    last_seen: dict[str, float] = {}
    for event in log.events():
        if event.timestamp >= until:
            return
        if (user := event.user_id) is not None:
            time, is_start = event.timestamp, user not in last_seen
            if time >= since and (is_start or time - last_seen[user] > settings.session_gap):
                name = f"{user[:200]}@{time:.3f}"
                yield Visit(
                    Request(request_id=name, user_id=user, timestamp=time, k=settings.k or 10), time, False
                )
            last_seen[user] = time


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
    of_user, items = defaultdict[str, list[Visit]](list), {item.item_id: item for item in log.items}
    for visit in in_order:
        of_user[visit.user].append(visit)
    seen: set[tuple[str | None, str]] = set()
    logged = {request.request_id for request in log.requests()}
    for event in takewhile(lambda event: event.timestamp < until, log.events()):
        own = of_user.get(event.user_id or "", []) + of_user.get(_guest(event.request_id or ""), [])
        if event.event_id and own:
            if (event.user_id, event.event_id) in seen:
                continue
            seen.add((event.user_id, event.event_id))
        is_positive = event.type in positive_types
        for visit in own:
            delay, name = event.timestamp - visit.time, visit.request.request_id
            is_its_own = event.request_id == name or name not in logged or event.request_id not in logged
            if delay < 0:
                visit.is_returning |= is_positive
            elif event.type == "return" and event.item_id in visit.outcomes:
                visit.outcomes[event.item_id].returned = True
            elif delay <= settings.window and event.item_id and event.type != "impression" and is_its_own:
                outcome = visit.outcomes.setdefault(event.item_id, Outcome())
                _note(outcome, event, is_positive, items.get(event.item_id))
    return in_order


def _note(outcome: Outcome, event: Event, is_positive: bool, item: Item | None) -> None:
    depth = depth_of(event, item.duration_ms if item else None)
    if is_positive and event.value is not None:
        outcome.value += event.value * (1 if event.quantity is None else event.quantity)
    outcome.taken |= is_positive
    outcome.dwell_seconds += (event.dwell_ms or 0) / 1000
    outcome.skipped |= event.type == "skip"
    outcome.quick_exit |= depth is not None and depth < QUICK_EXIT_DEPTH


def before_their_events(events: Iterable[Event], visits: Sequence[Visit]) -> Iterator[Event | Request]:
    """Each request comes ahead of the events of its own instant, and the stream ends with the last one."""
    asked = 0
    for event in events:
        while asked < len(visits) and visits[asked].time <= event.timestamp:
            yield visits[asked].request
            asked += 1
        if asked == len(visits):
            return
        yield event
    yield from (visit.request for visit in visits[asked:])
