"""How the items that someone reacted to stand out from the items that they were offered."""

from statistics import median
from typing import NamedTuple

import numpy as np

from slatepace.engine.arrays import Floats, Ints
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
        distinct, rows = np.unique(items, return_inverse=True)
        return cls(
            distinct,
            np.stack([np.bincount(rows, column, len(distinct)) for column in sums.T], axis=1, dtype=float),
        )


class Baseline(NamedTuple):
    """The mean and deviation of each objective over what people are usually offered."""

    means: Floats
    deviations: Floats


class Evidence(NamedTuple):
    """The lift on each objective in deviations, and how much evidence stands behind it."""

    lifts: Floats
    amount: float


def _spread(categories: Ints, weights: Floats) -> float | None:
    """The mean cosine distance between two different items drawn by weight."""
    own_pairs, all_pairs = weights @ weights, weights.sum() ** 2
    if all_pairs - own_pairs <= 1e-9 * all_pairs:
        return None
    is_real = categories != NO_CATEGORY
    profile = np.bincount(
        categories.ravel(), (is_real * (weights / np.sqrt(is_real.sum(1)))[:, None]).ravel()
    )
    return float(1 - (profile @ profile - own_pairs) / (all_pairs - own_pairs))


def baseline_of(features: Features, offered: Floats) -> Baseline:
    shares = offered / offered.sum() if offered.sum() > 0 else np.full(len(offered), 1 / len(offered))
    means = shares @ features.traits
    deviations = np.sqrt(shares @ (features.traits - means) ** 2)
    spread = _spread(features.categories, shares) or 0.0
    return Baseline(np.append(means, spread), np.append(deviations, DIVERSITY_DEVIATION))


def evidence_of(tally: Tally, features: Features, usual: Baseline) -> Evidence:
    weights, amounts, impressions = tally.sums.T
    amount = float(np.maximum(amounts, 0).sum())
    if amount < 1e-9:
        return Evidence(np.zeros(len(usual.means)), 0.0)
    traits, categories, shown = (
        features.traits[tally.items],
        features.categories[tally.items],
        impressions.sum(),
    )
    shown_spread = _spread(categories, np.maximum(impressions, 0))
    shown_sums = np.append(
        impressions @ traits, shown * (usual.means[-1] if shown_spread is None else shown_spread)
    )
    offered = (shown_sums + PRIOR_IMPRESSIONS * usual.means) / (shown + PRIOR_IMPRESSIONS)
    spread = _spread(categories, np.maximum(weights, 0))
    lifts = np.append(
        weights @ (traits - offered[:-1]) / amount, 0.0 if spread is None else spread - offered[-1]
    )
    varies = usual.deviations > LEAST_DEVIATION
    return Evidence(np.where(varies, lifts / np.maximum(usual.deviations, LEAST_DEVIATION), 0), amount)


def return_weights(times: Floats, now: float, signal: Signal) -> Floats:
    """Credits each item of a session that the user came back from sooner than usual, and debits the rest."""
    gaps = np.diff(times)
    breaks = np.flatnonzero(gaps > SESSION_GAP)
    if len(breaks) < 2:
        return np.zeros(len(times))
    credit = np.append(np.clip(np.log2(median(gaps[breaks].tolist()) / gaps[breaks]), -1, 1), 0)
    sessions = np.searchsorted(breaks, np.arange(len(times)))
    faded = fade(np.maximum(now - times, 0), signal.half_life)
    return signal.strength * faded * (credit / np.bincount(sessions))[sessions]
