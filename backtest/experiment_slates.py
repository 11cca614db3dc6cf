"""The slates that an experiment served, each with what its user did with it."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from slatepace.engine.models.scorer import Model
from slatepace.schemas.errors import SlatepaceError
from slatepace.schemas.fields import HOUR
from slatepace.schemas.inputs import Event
from slatepace.schemas.outputs import Recommendation
from slatepace.schemas.policy import Policy
from slatepace.state.snapshot import arm_of, positive_types_of

LONGEST_DWELL_MS = 1000 * HOUR


@dataclass(slots=True)
class Slate:
    user: str
    arm: str
    time: float
    items: list[str]
    achieved: dict[str, float]
    clicked: set[str] = field(default_factory=set)
    skipped: set[str] = field(default_factory=set)
    dwell_ms: dict[str, float] = field(default_factory=dict)


ByRequest = dict[tuple[str | None, str], Slate]


def served_slates(
    policy: Policy,
    model: Model | None,
    recommendations: Iterable[Recommendation],
    events: Iterable[Event],
    window: float,
    notes: Counter[str],
) -> list[Slate]:
    """In time order. What is left out is counted in `notes`."""
    by_request = _served(policy, model, recommendations, notes)
    slates = sorted(by_request.values(), key=lambda slate: slate.time)
    _attribute(positive_types_of(policy, model), by_request, slates, events, window, notes)
    return slates


def _served(
    policy: Policy, model: Model | None, recommendations: Iterable[Recommendation], notes: Counter[str]
) -> ByRequest:
    names, slates = [arm.name for arm in policy.arm], ByRequest()
    for answer in recommendations:
        key = answer.user_id, answer.request_id
        if answer.arm is None or answer.arm not in names or answer.surface != policy.name:
            notes["slates outside this policy's arms, left out"] += 1
        elif key not in slates:
            if answer.model_version and not (policy.positive_types or model):
                notes["slates from a model, counted by the default positive types and not its own"] += 1
            achieved = {quota.name: quota.achieved for quota in answer.quotas}
            shown = [item.item_id for item in answer.items]
            slates[key] = Slate(
                answer.user_id or answer.request_id, answer.arm, answer.timestamp, shown, achieved
            )
    if not slates:
        raise SlatepaceError(f"no recommendation names one of the policy's arms ({', '.join(names)})")
    placed = {(slate.user, slate.arm) for slate in slates.values()}
    notes["users served in an arm that this policy does not give them (did its shares change?)"] = len(
        {user for user, name in placed if (arm := arm_of(policy, user)) and arm.name != name}
    )
    return slates


def _attribute(
    positive: frozenset[str],
    by_request: ByRequest,
    slates: list[Slate],
    events: Iterable[Event],
    window: float,
    notes: Counter[str],
) -> None:
    """An item in a slate is clicked or skipped once and keeps its longest dwell, so repeats add nothing."""
    by_user = defaultdict[str | None, list[Slate]](list)
    for served in slates:
        by_user[served.user].append(served)
    for event in events:
        if event.item_id is None or not (event.type in positive or event.type == "skip" or event.dwell_ms):
            continue
        if event.request_id:
            slate = by_request.get((event.user_id, event.request_id))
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
        dwell = min(event.dwell_ms or 0.0, LONGEST_DWELL_MS)
        slate.dwell_ms[event.item_id] = max(dwell, slate.dwell_ms.get(event.item_id, 0.0))
