"""Copies shortlisted candidates into a pool, and takes the scale out of their scores."""

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.compiled import compiled, inlined
from slatepace.engine.decoding.pool import (
    LEAST_RELEVANCE,
    NO_CATEGORY,
    OPEN,
    SHOWN,
    SHOWN_PENALTY,
    Features,
    Pool,
)
from slatepace.engine.decoding.rules import RuleArrays
from slatepace.engine.decoding.shortlist import DEPTH
from slatepace.engine.numbering import renumber

FLOOR_SLATES = 5
MOST_CLASS_LABELS = 256


@compiled
def scale_of(scores: Floats, states: Ints, items: Ints, k: int) -> tuple[float, float]:
    """The floor and unit of relevance: the score five slates down, and the best k's mean height above it."""
    open_count = 0
    for item in items:
        open_count += states[item] == OPEN
    floor, top, seen = np.float64(0), 0.0, 0
    for item in items:
        if seen < min(FLOOR_SLATES * k, max(DEPTH, 2 * k)) and (states[item] == OPEN or open_count < k):
            floor, seen = np.float64(scores[item]), seen + 1
            top += (floor - scores[items[0]]) * (seen <= k)
    unit = top / k + (scores[items[0]] - floor)
    whole_range = np.float64(scores[items[0]]) - scores[items[-1]]
    if unit > 1e-12 * whole_range:
        return floor, unit
    return floor, whole_range if whole_range > 0 else 1.0


@inlined
def copy_rows(table: np.ndarray, rows: Ints, copy: np.ndarray) -> None:
    # A column at a time: rows are short, and this way their cache misses overlap.
    for column in range(table.shape[1]):
        for place in range(len(rows)):
            copy[place, column] = table[np.uint64(rows[place]), column]


@compiled
def gather(
    items: Ints,
    scores: Floats,
    states: Ints,
    features: Features,
    arrays: RuleArrays,
    limits: Floats,
    k: int,
    floor: float,
    unit: float,
) -> Pool:
    """A pool of these candidates, in this order, with room for a plan of k."""
    size = len(items)
    relevance, bias, weight = np.empty(size), np.empty(size), np.zeros(size)
    traits, amounts = np.empty((size, features.traits.shape[1])), np.empty((size, len(limits)))
    categories = np.empty((size, features.categories.shape[1]), np.int32)
    keys, classes = np.empty((size, arrays.keys.shape[1]), np.int64), np.empty(size, np.int32)
    for row, item in enumerate(items):
        relevance[row] = max((np.float64(scores[item]) - floor) / unit, LEAST_RELEVANCE)
        bias[row] = -SHOWN_PENALTY if states[item] == SHOWN else 0.0
        classes[row] = arrays.classes.labels[item]
    copy_rows(features.traits, items, traits)
    copy_rows(features.categories, items, categories)
    copy_rows(arrays.amounts, items, amounts)
    copy_rows(arrays.keys, items, keys)
    for column in range(categories.shape[1]):
        for row in range(size):
            weight[row] += categories[row, column] != NO_CATEGORY
    for row in range(size):
        weight[row] = 1 / np.sqrt(weight[row])
    if keys.size:
        renumber(keys.ravel())
    if len(arrays.classes.starts) > MOST_CLASS_LABELS:
        renumber(classes)
    plan = np.zeros(k, np.int64)
    rules = amounts, keys, arrays.key_rule, classes, arrays.is_count, limits, limits.copy()
    return Pool(items, relevance, bias, traits, categories, weight, *rules, plan, floor, unit, np.inf)
