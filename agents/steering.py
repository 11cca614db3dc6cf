"""From a user's preference to a point on their group's front."""

from typing import NamedTuple

import numpy as np

from slatepace.agents import taste
from slatepace.agents.task import Task
from slatepace.engine.arrays import Floats
from slatepace.engine.fronts.selection import PointSelector
from slatepace.engine.preference.objectives import OBJECTIVES
from slatepace.engine.preference.weights import smoothed
from slatepace.schemas.outputs import EVERYONE, Front
from slatepace.state.snapshot import Snapshot, Variant


class Taste(NamedTuple):
    weights: Floats
    guardrails: list[str]
    lean: str | None


def taste_for(task: Task, snapshot: Snapshot) -> Taste:
    """A user's stated weights are served as they are, with no experiment or guardrail on top."""
    variant, settings, lean = task.variant, task.variant.policy.preferences, None
    if task.is_stale:
        weights = taste.group_preference(snapshot, variant, task.group)
    else:
        weights = taste.learned_preference(snapshot, variant, task.user, task.group, task.now)
    if (stated := taste.stated_preference(weights, variant, task.user)) is not None:
        return Taste(smoothed(stated, settings.step), [], None)
    if settings.learn_from_outcomes and not task.is_stale:
        weights, lean = taste.leaned(weights, variant, task.user, task.request, task.now)
    rails = taste.tripped_guardrails(snapshot, variant, task.now)
    weights = taste.guarded(weights, variant, rails) if rails else weights
    return Taste(smoothed(weights, settings.step), [rail.name for rail in rails], lean)


def front_for(task: Task, snapshot: Snapshot) -> Front | None:
    return snapshot.current_front(task.group, task.variant) or snapshot.current_front(EVERYONE, task.variant)


def point_for(front: Front, variant: Variant, weights: Floats, of_slates: bool) -> int | None:
    policy, menus = variant.policy, variant.menus
    if (front.key, of_slates) not in menus or menus[front.key, of_slates][0] is not front:
        numbers = [
            number for number, point in enumerate(front.points) if (point.slate is not None) == of_slates
        ]
        if not numbers:
            return None
        values = np.array([[front.points[n].objectives[name] for name in policy.objectives] for n in numbers])
        floors = np.array([policy.floors.get(name, 0.0) for name in policy.objectives])
        kept = np.array([front.points[number].relevance for number in numbers])
        menus[front.key, of_slates] = (
            front,
            numbers,
            PointSelector(values, kept, policy.relevance_budget, floors),
        )
    _, numbers, menu = menus[front.key, of_slates]
    choose = menu.nearest_subproblem if policy.selection == "nearest" else menu.best_weighted_sum
    return numbers[choose(weights)]


def prices_at(front: Front | None, point: int | None) -> Floats:
    prices = front.points[point].prices if front and point is not None else None
    return np.array([(prices or {}).get(name, 0.0) for name in OBJECTIVES])
