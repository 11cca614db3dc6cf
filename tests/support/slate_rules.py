"""Random rules for the decoder, and a plain recount of how far a slate breaks them."""

import math
from collections import Counter

import numpy as np

from slatepace.engine.decoding import Bound, Cap


def breach(rule, slate):
    window = list(slate[: rule.last])
    if isinstance(rule, Bound):
        total = math.fsum(float(rule.amounts[item]) for item in window[rule.first - 1 :])
        return round(max(rule.at_least - total, 0) + max(total - rule.at_most, 0), 6)
    if not window:
        return 0
    span = min(rule.within or len(window), len(window))
    excess, keys = 0, np.asarray(rule.keys)
    for start in range(len(window) - span + 1):
        counts = Counter(key for key in keys[window[start : start + span]].ravel() if key >= 0)
        excess += sum(max(count - rule.at_most, 0) for count in counts.values())
    return excess


def breaches(rules, slate):
    return [breach(rule, slate) for rule in rules]


def count_rule(rng, size, k):
    low, high = sorted(rng.integers(0, k + 1, 2))
    high = max(high, 1)
    sides = [{"at_least": low}, {"at_most": high}, {"at_least": low, "at_most": high}]
    return Bound(rng.random(size) < rng.uniform(0.2, 0.7), **sides[rng.integers(3)])


def rich_rule(rng, size, k):
    matches, position = rng.random(size) < 0.4, int(rng.integers(1, k + 1))
    authors = rng.integers(-1, 3, size)
    genres = np.where(rng.random((size, 3)) < 0.4, np.arange(3), -1)
    choices = [
        count_rule(rng, size, k),
        Bound(matches, at_least=1, first=position, last=position),
        Bound(matches, at_least=rng.integers(1, position + 1), last=position),
        Bound(rng.integers(1, 60, size) * 1.5, at_most=rng.integers(20, 50) * k),
        Bound(rng.normal(size=size).round(2) * matches, at_least=0.5),
        Cap(authors, rng.integers(1, 3)),
        Cap(authors, 1, within=2),
        Cap(authors, 1, last=position),
        Cap(genres, 2),
    ]
    return choices[rng.integers(len(choices))]
