"""The point that a preference picks on its group's front, which is a price for each objective."""

import numpy as np

from slatepace.engine.arrays import Floats
from slatepace.engine.fronts.selection import PointSelector
from slatepace.ranking.objectives import OBJECTIVES
from slatepace.ranking.preference import Preference, demands_of
from slatepace.ranking.query import Query
from slatepace.schemas.outputs import EVERYONE, Front
from slatepace.state.snapshot import Snapshot, Variant

MOST_REMEMBERED = 4096
# A front, the numbers of its points of one kind, their selector, and the point chosen for each preference.
_Selection = tuple[Front, list[int], PointSelector | None, dict[tuple[bytes, bool], int]]


def front_for(query: Query, snapshot: Snapshot) -> Front | None:
    """The group's own front, or else everyone's."""
    variant = query.variant
    return snapshot.current_front(query.group, variant) or snapshot.current_front(EVERYONE, variant)


def point_for(front: Front, variant: Variant, preference: Preference, of_slates: bool) -> int | None:
    """The number of the front's point, among its slates or its prices, that suits this preference."""
    known, key = variant.derived(_selectors), (front.key, of_slates)
    if key not in known or known[key][0] is not front:
        known[key] = front, *_selector(front, variant, of_slates), {}
    _, numbers, selector, chosen = known[key]
    if selector is None:
        return None
    # Weights are rounded to steps, so many users share them.
    if (asked := (preference.weights.tobytes(), preference.is_stated)) not in chosen:
        if len(chosen) >= MOST_REMEMBERED:
            chosen.clear()
        chosen[asked] = numbers[_select(selector, variant, preference)]
    return chosen[asked]


def _select(selector: PointSelector, variant: Variant, preference: Preference) -> int:
    if (demands := demands_of(preference, variant)) is not None:
        return selector.best_net_gain(demands)
    if variant.policy.selection == "nearest":
        return selector.nearest_subproblem(preference.weights)
    return selector.best_weighted_sum(preference.weights)


def _selectors(variant: Variant) -> dict[tuple[str, bool], _Selection]:
    """A cache for `point_for`, by the front's key."""
    return {}


def _selector(front: Front, variant: Variant, of_slates: bool) -> tuple[list[int], PointSelector | None]:
    policy = variant.policy
    points = {n: point for n, point in enumerate(front.points) if (point.slate is not None) == of_slates}
    values = np.array([[point.objectives[name] for name in policy.objectives] for point in points.values()])
    kept = np.array([point.relevance for point in points.values()])
    floors = np.array([policy.floors.get(name, 0.0) for name in policy.objectives])
    return list(points), PointSelector(values, kept, policy.relevance_budget, floors) if points else None


def prices_at(front: Front | None, point: int | None) -> Floats:
    prices = front.points[point].prices if front and point is not None else None
    return np.array([(prices or {}).get(name, 0.0) for name in OBJECTIVES])
