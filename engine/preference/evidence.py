"""How the items that someone reacted to stand out from the items that they were offered."""

from statistics import median
from typing import NamedTuple

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.compiled import compiled
from slatepace.engine.decoding.pool import NO_CATEGORY, Features
from slatepace.engine.preference.decay import fade
from slatepace.schemas.fields import MINUTE
from slatepace.schemas.learning import Signal

PRIOR_IMPRESSIONS = 20.0
DIVERSITY_DEVIATION = 0.25
LEAST_DEVIATION = 1e-6
SESSION_GAP = 30 * MINUTE


class Tally(NamedTuple):
    """Faded sums for each item: weight for or against, amount of evidence, and impressions.

    A group's tally is the sum of its members'.
    """

    items: Ints
    sums: Floats

    @classmethod
    def of(cls, items: Ints, sums: Floats) -> "Tally":
        """From three rows of sums, with a column for each of `items`, which may repeat."""
        return cls(*_merged(items, sums, items.argsort(kind="stable")))


@compiled
def _merged(items: Ints, sums: Floats, order: Ints) -> tuple[Ints, Floats]:
    distinct, totals, count = np.empty(len(items), np.int64), np.zeros((len(items), len(sums))), 0
    for index in order:
        if not count or distinct[count - 1] != items[index]:
            distinct[count], count = items[index], count + 1
        for part in range(len(sums)):
            totals[count - 1, part] += sums[part, index]
    return distinct[:count], totals[:count]


class Baseline(NamedTuple):
    """The mean and deviation of each objective over what people are usually offered."""

    means: Floats
    deviations: Floats


class Evidence(NamedTuple):
    """The lift on each objective in deviations, and how much evidence stands behind it."""

    lifts: Floats
    amount: float


@compiled
def _spread(categories: Ints, items: Ints, weights: Floats, otherwise: float) -> float:
    """The mean cosine distance between two different items drawn by their positive weights."""
    highest = 0
    for item in items:
        for category in categories[item]:
            highest = max(highest, category)
    profile, own_pairs, total = np.zeros(highest + 1), 0.0, 0.0
    for item, weight in zip(items, weights):  # noqa: B905 (numba has no `strict`)
        if weight > 0:
            own_pairs, total, count = own_pairs + weight * weight, total + weight, 0
            for category in categories[item]:
                count += category != NO_CATEGORY
            for category in categories[item]:
                profile[category] += weight / np.sqrt(count)
    if total * total - own_pairs <= 1e-9 * total * total:
        return otherwise
    profile[NO_CATEGORY], alike = 0, 0.0
    for share in profile:
        alike += share * share
    return 1 - (alike - own_pairs) / (total * total - own_pairs)


def baseline_of(features: Features, offered: Floats) -> Baseline:
    shares = offered / offered.sum() if offered.sum() > 0 else np.full(len(offered), 1 / len(offered))
    means = shares @ features.traits
    deviations = np.sqrt(shares @ (features.traits - means) ** 2)
    spread = _spread(features.categories, np.arange(len(shares)), shares, 0.0)
    return Baseline(np.append(means, spread), np.append(deviations, DIVERSITY_DEVIATION))


@compiled
def _lifts(
    items: Ints, sums: Floats, traits: Floats, categories: Ints, means: Floats, deviations: Floats
) -> tuple[Floats, float]:
    lifts, offered, amount, shown = np.zeros(len(means)), np.zeros(len(means)), 0.0, 0.0
    weights, impressions = np.empty(len(items)), np.empty(len(items))
    for row, item in enumerate(items):
        weights[row], impressions[row] = sums[row, 0], sums[row, 2]
        amount, shown = amount + max(sums[row, 1], 0.0), shown + impressions[row]
        for trait in range(traits.shape[1]):
            offered[trait] += impressions[row] * traits[item, trait]
    if amount < 1e-9:
        return lifts, 0.0
    offered[-1] = shown * _spread(categories, items, impressions, means[-1])
    for objective, mean in enumerate(means):
        offered[objective] = (offered[objective] + PRIOR_IMPRESSIONS * mean) / (shown + PRIOR_IMPRESSIONS)
    for row, item in enumerate(items):
        for trait in range(traits.shape[1]):
            lifts[trait] += weights[row] * (traits[item, trait] - offered[trait]) / amount
    lifts[-1] = _spread(categories, items, weights, offered[-1]) - offered[-1]
    for objective, deviation in enumerate(deviations):
        lifts[objective] = lifts[objective] / deviation if deviation > LEAST_DEVIATION else 0.0
    return lifts, amount


def evidence_of(tally: Tally, features: Features, usual: Baseline) -> Evidence:
    return Evidence(*_lifts(*tally, features.traits, features.categories, *usual))


def return_weights(times: Floats, now: float, signal: Signal) -> Floats:
    """Credits each item of a session that the user came back from sooner than usual, and debits the rest."""
    gaps = times[1:] - times[:-1]
    (breaks,) = (gaps > SESSION_GAP).nonzero()
    if len(breaks) < 2:
        return np.zeros(len(times))
    credit = np.append(np.clip(np.log2(median(gaps[breaks].tolist()) / gaps[breaks]), -1, 1), 0)
    sessions = np.searchsorted(breaks, np.arange(len(times)))
    faded = fade(np.maximum(now - times, 0), signal.half_life)
    return signal.strength * faded * (credit / np.bincount(sessions))[sessions]
