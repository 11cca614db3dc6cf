"""The slates that an experiment served, each with what its user did with it."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from slatepace.engine.models.scorer import Model
from slatepace.schemas.errors import SlatepaceError
from slatepace.schemas.events import AnyEvent
from slatepace.schemas.fields import HOUR
from slatepace.schemas.outputs import Recommendation
from slatepace.schemas.policy import Policy
from slatepace.state.snapshot import arm_of, positive_types_of

LONGEST_DWELL_MS = 1000 * HOUR


@dataclass(slots=True)
class Slate:
    """What one request got from the experiment's surface: a slate, or that surface's rows of a page.

    A guest has no `user_id`. `purchases` has the revenue of each distinct purchase.
    """

    user_id: str | None
    request_id: str
    arm: str
    time: float
    items: list[str]
    achieved: dict[str, float]
    clicked: set[str] = field(default_factory=set)
    skipped: set[str] = field(default_factory=set)
    dwell_ms: dict[str, float] = field(default_factory=dict)
    purchases: dict[object, float] = field(default_factory=dict)

    @property
    def unit(self) -> str:
        """What was put in an arm: the user, or a guest's request."""
        return self.user_id or f"guest\n{self.request_id}"


ByRequest = dict[tuple[str | None, str], Slate]


def served_slates(
    policy: Policy,
    model: Model | None,
    recommendations: Iterable[Recommendation],
    events: Iterable[AnyEvent],
    window: float,
    notes: Counter[str],
) -> list[Slate]:
    """The slates, in time order. What is left out is counted in `notes`."""
    by_request = _served(policy, model, recommendations, notes)
    slates = sorted(by_request.values(), key=lambda slate: slate.time)
    _attribute(positive_types_of(policy, model), by_request, slates, events, window, notes)
    return slates


def _served(
    policy: Policy, model: Model | None, recommendations: Iterable[Recommendation], notes: Counter[str]
) -> ByRequest:
    names, slates = [arm.name for arm in policy.arm], ByRequest()
    for answer in recommendations:
        key, surface = (answer.user_id, answer.request_id), policy.name.casefold()
        rows = [row for row in answer.rows or [answer] if row.surface.casefold() == surface]
        if not rows or (given := rows[0].arm) is None or given not in names:
            notes["slates outside this policy's arms, left out"] += 1
        elif key not in slates:
            if answer.model_version and not (policy.positive_types or model):
                notes["slates from a model, counted by the default positive types and not its own"] += 1
            counts = [{quota.name: quota.achieved for quota in row.quotas} for row in rows]
            achieved = {name: sum(each.get(name, math.nan) for each in counts) for name in counts[0]}
            shown = [item.item_id for row in rows for item in row.items]
            slates[key] = Slate(*key, given, answer.timestamp, shown, achieved)
    if not slates:
        raise SlatepaceError(f"no recommendation names one of the policy's arms ({', '.join(names)})")
    placed = {(slate.user_id or slate.request_id, slate.arm) for slate in slates.values()}
    notes["users served in an arm that this policy does not give them (did its shares change?)"] = len(
        {user for user, name in placed if (arm := arm_of(policy, user)) and arm.name != name}
    )
    return slates


def _attribute(
    positive: frozenset[str],
    by_request: ByRequest,
    slates: list[Slate],
    events: Iterable[AnyEvent],
    window: float,
    notes: Counter[str],
) -> None:
    """An item in a slate is clicked or skipped once and keeps its longest dwell, so repeats add nothing."""
    by_user = defaultdict[str | None, list[Slate]](list)
    for served in slates:
        if served.user_id:
            by_user[served.user_id].append(served)
    for event in events:
        counts = event.type in positive or event.type in ("skip", "purchase") or event.dwell_ms
        if event.item_id is None or not counts:
            continue
        if event.request_id:
            # A guest may have signed in since.
            slate = by_request.get((event.user_id, event.request_id)) or by_request.get(
                (None, event.request_id)
            )
        else:
            own = by_user.get(event.user_id, [])
            first, last = (
                bisect_right(own, event.timestamp - ago, key=lambda s: s.time) for ago in (window, 0)
            )
            slate = next((s for s in reversed(own[first:last]) if event.item_id in s.items), None)
        if slate is None or event.item_id not in slate.items:
            notes["events on no slate of the experiment, left out"] += 1
            continue
        if event.type in positive:
            slate.clicked.add(event.item_id)
        elif event.type == "skip":
            slate.skipped.add(event.item_id)
        if event.type == "purchase" and event.value is not None:
            revenue = event.value * (1 if event.quantity is None else event.quantity)
            slate.purchases[event.event_id or (event.item_id, event.timestamp, revenue)] = revenue
        dwell = min(event.dwell_ms or 0.0, LONGEST_DWELL_MS)
        slate.dwell_ms[event.item_id] = max(dwell, slate.dwell_ms.get(event.item_id, 0.0))
