"""How the items that someone reacted to stand out from the items that they were offered."""

from typing import NamedTuple

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.compiled import compiled
from slatepace.engine.decoding.pool import NO_CATEGORY, Features
from slatepace.schemas.fields import MINUTE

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


@compiled
def merged(items: Ints, sums: Floats, order: Ints) -> tuple[Ints, Floats]:
    """A tally's fields, from three rows of sums with a column for each of `items`, which `order` sorts."""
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
    highest, own_pairs, total = 0, 0.0, 0.0
    for index, weight in enumerate(weights):
        if weight > 0:
            own_pairs, total, item = own_pairs + weight * weight, total + weight, items[index]
            for column in range(categories.shape[1]):
                highest = max(highest, categories[item, column])
    if total * total - own_pairs <= 1e-9 * total * total:
        return otherwise
    profile, alike = np.zeros(highest + 1), 0.0
    for index, weight in enumerate(weights):
        if weight > 0:
            item, count = items[index], 0
            while count < categories.shape[1] and categories[item, count] != NO_CATEGORY:
                count += 1
            for column in range(count):
                profile[np.uint32(categories[item, column])] += weight / np.sqrt(count)
    for share in profile:
        alike += share * share
    return 1 - (alike - own_pairs) / (total * total - own_pairs)


@compiled
def _moments(traits: Floats, categories: Ints, shares: Floats) -> tuple[Floats, Floats]:
    means, deviations = np.empty(traits.shape[1] + 1), np.full(traits.shape[1] + 1, DIVERSITY_DEVIATION)
    for trait in range(traits.shape[1]):
        mean, variance = 0.0, 0.0
        for item in range(len(shares)):
            mean += shares[item] * traits[item, trait]
        for item in range(len(shares)):
            variance += shares[item] * (traits[item, trait] - mean) ** 2
        means[trait], deviations[trait] = mean, np.sqrt(variance)
    means[-1] = _spread(categories, np.arange(len(shares)), shares, 0.0)
    return means, deviations


def baseline_of(features: Features, offered: Floats) -> Baseline:
    shares = offered / total if (total := offered.sum()) > 0 else np.full(len(offered), 1 / len(offered))
    return Baseline(*_moments(features.traits, features.categories, shares))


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


@compiled
def return_weights(times: Floats, now: float, strength: float, half_life: float) -> Floats:
    """Credits each item of a session that the user came back from sooner than usual, and debits the rest."""
    weights, gaps, count = np.zeros(len(times)), np.empty(len(times)), 0
    for index in range(1, len(times)):
        gap, place = times[index] - times[index - 1], count
        if gap > SESSION_GAP:
            while place and gaps[place - 1] > gap:
                gaps[place], place = gaps[place - 1], place - 1
            gaps[place], count = gap, count + 1
    if count < 2:
        return weights
    usual, start = (gaps[(count - 1) // 2] + gaps[count // 2]) / 2, 0
    for end in range(1, len(times)):
        gap = times[end] - times[end - 1]
        if gap > SESSION_GAP:
            credit = strength * min(max(np.log2(usual / gap), -1.0), 1.0) / (end - start)
            for index in range(start, end):
                weights[index] = credit * np.exp2(-max(now - times[index], 0.0) / half_life)
            start = end
    return weights


@compiled
def own_lifts(
    interactions: tuple, now: float, returning: tuple, traits: Floats, categories: Ints, usual: tuple
) -> tuple[Floats, float]:
    """The fields of one user's `Evidence`. `returning` is the strength and half-life of coming back soon."""
    rows, times, _, _, faded, reactions, order = interactions
    sums = faded.copy()
    for index, credit in enumerate(return_weights(times[:reactions], now, *returning)):
        if sums[0, index] > 0:
            sums[0, index] += credit
            sums[1, index] += abs(credit)
    items, totals = merged(rows, sums, order)
    return _lifts(items, totals, traits, categories, *usual)
