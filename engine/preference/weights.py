"""From evidence to a preference: weights over the policy's objectives that add up to one."""

import numpy as np

from slatepace.engine.arrays import Floats
from slatepace.engine.compiled import compiled

# A lift of half a deviation makes an objective weigh e times as much.
SHARPNESS = 2.0


@compiled
def blended(prior: Floats, lifts: Floats, amount: float, prior_amount: float, bound: float) -> Floats:
    """Moves from the prior toward what the lifts say, by the evidence's share and no further than `bound`."""
    own, highest, total, largest_gap = np.empty(len(prior)), -np.inf, 0.0, 0.0
    for lift in lifts:
        highest = max(highest, lift)
    for index, lift in enumerate(lifts):
        own[index] = np.exp(SHARPNESS * (lift - highest))
        total += own[index]
    for index, weight in enumerate(prior):
        largest_gap = max(largest_gap, abs(own[index] / total - weight))
    share = min(amount / (amount + prior_amount), bound / max(largest_gap, 1e-12))
    for index, weight in enumerate(prior):
        own[index] = weight + (own[index] / total - weight) * share
    return own


def with_stated(learned: Floats, stated: Floats) -> Floats:
    """Stated weights stand, and objectives stated as NaN share what is left as they were learned."""
    is_free = np.isnan(stated)
    left = max(1 - float(np.nansum(stated)), 0.0)
    weights = np.where(is_free, left * learned / max(learned[is_free].sum(), 1e-12), stated)
    return weights / weights.sum() if weights.sum() > 0 else learned


def shifted(weights: Floats, shifts: Floats) -> Floats:
    moved = np.maximum(weights + shifts, 0)
    return moved / moved.sum() if moved.any() else weights


@compiled
def smoothed(weights: Floats, step: float) -> Floats:
    """Rounds to whole steps, so that a change too small to mean anything changes nothing."""
    steps, total = np.empty(len(weights)), 0.0
    for index, weight in enumerate(weights):
        steps[index] = np.rint(weight / step + 1e-9) if step else weight
        total += steps[index]
    for index in range(len(steps)):
        steps[index] /= total
    return steps
