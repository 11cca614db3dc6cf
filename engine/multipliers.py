"""The multipliers that pay debts over traffic, and their solver.

A debt is owed to one value, such as a seller; a traffic quota or a campaign has a single value. Items name
their values by `codes`, with a row for each item and −1 for none. Lifts and gaps are in a request's own
relevance, and multipliers in that of a usual request.
"""

from typing import NamedTuple

import numpy as np

from slatepace.engine.arrays import Floats, Ints, Mask
from slatepace.engine.compiled import compiled, inlined
from slatepace.engine.decoding.pool import OPEN

SMALLEST_GAP, LARGEST_GAP = 1e-4, 1200.0
# A value's two multipliers lie this share either side of its price, so ties and drift cannot flood slates.
BAND, NARROWEST_BAND = 0.1, 0.01
# Sorting on value × this + gap sorts by value and then by gap.
VALUE_STRIDE = 8192.0
MOST_SCALE = 4.0
# An item keeps this much lift beyond what its slot takes, and this share of the rest, to hold that slot.
HEADROOM, SPARE_KEPT = 0.3, 0.02
GOLDEN_STEP, LOW_BITS = 0x9E3779B9, 0xFFFF_FFFF

# One item's chance of a slot in one request. `surplus` is 1 if it was served though its lift fell short,
# and −1 if the reverse: the work of slate quotas, objectives and feedback.
OFFER = np.dtype([("gap", "<f4"), ("is_best", "?"), ("surplus", "i1")])


def scale_of_lifts(usual_unit: float, unit: float) -> float:
    """What turns a multiplier into a lift in a request with this unit of relevance.

    A point of score then costs the same everywhere, except in requests whose scores are on another scale.
    """
    return min(max(usual_unit / unit, 1 / MOST_SCALE), MOST_SCALE)


class Multipliers:
    """Each value's multiplier: `high` in a share `chance` of requests, and `low` in the others.

    Where `best_only` is set, only the value's best item gets `high`. `table` has those four as its rows.
    """

    def __init__(self, table: Floats) -> None:
        # The last entry is that of code −1.
        self.low, self.high, self.chance, best_only = np.hstack([table, np.zeros((4, 1))]).copy()
        self.best_only, self._has_low = best_only > 0, bool(self.low.any())
        self._thresholds = (self.chance * LOW_BITS).astype(np.uint32)

    @property
    def means(self) -> Floats:
        return np.asarray(self.low + self.chance * (self.high - self.low))[:-1]

    def lifts(self, codes: Ints, scores: Floats, states: Ints, draw: int, scale: float) -> Floats | None:
        """One request's lifts, shaped like `codes`, or None if all are 0. `draw` is a random integer."""
        table = self.low, self.high, self._thresholds, self.best_only
        candidates = np.asarray(codes, np.int32), np.asarray(scores, float), np.asarray(states, np.int8)
        lifts, has_high = _lifts(*table, *candidates, draw & LOW_BITS, float(scale))
        return lifts if has_high or self._has_low else None


@compiled
def _lifts(
    low: Floats,
    high: Floats,
    thresholds: Ints,
    best_only: Mask,
    codes: Ints,
    scores: Floats,
    states: Ints,
    shift: int,
    scale: float,
) -> tuple[Floats, bool]:
    """The lifts, and whether any is a high one."""
    lifts, has_high, width = np.empty(codes.shape), False, codes.shape[1]
    usual, is_high = np.empty(len(low)), np.empty(len(low), np.bool_)
    highest, cells = np.empty(len(low)), np.full(len(low), -1)
    for code in range(len(low)):
        is_high[code] = (code * GOLDEN_STEP + shift) & LOW_BITS < thresholds[code]
        usual[code] = (high[code] if is_high[code] & ~best_only[code] else low[code]) * scale
        # No score reaches infinity, so the loop below needs only one branch, which is seldom taken.
        highest[code] = -np.inf if is_high[code] & best_only[code] else np.inf
    for item in range(len(codes)):
        for column in range(width):
            code = int(codes[item, column])
            lifts[item, column] = usual[code]
            has_high |= is_high[code]
            if scores[item] >= highest[code]:
                score = scores[item] if states[item] == OPEN else -np.inf
                _keep_best(highest, cells, code, score, item * width + column)
    for code, cell in enumerate(cells):
        if cell >= 0:
            lifts[cell // width, cell % width] = high[code] * scale
    return lifts, has_high


@inlined
def _keep_best(highest: Floats, places: Ints, code: int, score: float, place: int) -> None:
    if score >= highest[code]:
        highest[code], places[code] = score, place


def spare_lifts(merits: Floats, lifts: Floats, slate: Ints) -> Floats:
    """The part of each lift that would only push an item further up this slate. `merits` include the lifts.

    A debt is for slots, so a dear one must not put weak items at the top.
    """
    outside = merits.copy()
    outside[slate] = -np.inf
    spare = np.minimum(merits - outside.max(), lifts) - HEADROOM
    return np.maximum(spare, 0) * (1 - SPARE_KEPT)


def best_of(scores: Floats, places: Ints, count: int) -> Ints:
    """The `count` places with the highest scores, in no order."""
    return places if len(places) <= count else places[np.argpartition(-scores[places], count)[:count]]


def best_of_each_value(codes: Ints, scores: Floats, places: Ints, values: int) -> Ints:
    """For each first code among `places`, the one with the highest score, or the last of several."""
    best = _best_places(codes, np.asarray(scores, float), places, values)
    return best[best >= 0]


@compiled
def _best_places(codes: Ints, scores: Floats, places: Ints, values: int) -> Ints:
    highest, best = np.full(values, -np.inf), np.full(values, -1)
    for place in places:
        _keep_best(highest, best, int(codes[place, 0]), scores[place], place)
    return best


def having_any(codes: Ints, is_wanted: Mask) -> Ints:
    """The items that have a wanted value, in order. The last entry of `is_wanted` is that of code −1."""
    items = np.flatnonzero(is_wanted.take(codes)) // codes.shape[1]
    return items[np.diff(items, prepend=-1) > 0]


def offers_of(
    merits: Floats, codes: Ints, lifts: Floats, is_served: Mask, k: int, depth: int
) -> tuple[Ints, np.ndarray]:
    """One request's offers, `depth` at most for each value, and the code of each.

    An item's gap is the multiplier at which it enters the best k, with the other values' lifts as they
    were. It is negative for an item that needs none. `merits` include the `lifts`.
    """
    order = np.argsort(-merits, kind="stable")
    merits, codes = merits[order], codes[order]
    positions, columns = (codes >= 0).nonzero()
    own = codes[positions, columns].astype(np.int64)
    by_value = np.argsort(own, kind="stable")
    positions, columns, own = positions[by_value], columns[by_value], own[by_value]
    starts = own.searchsorted(own)
    ranks = np.arange(len(own)) - starts
    # A value's item of rank j must pass the item of rank k − 1 − j among those of other values.
    passed, keys = k - 1 - ranks, own * (len(merits) + k)
    rivals = passed + (keys + positions - ranks).searchsorted(keys + passed, "right") - starts
    kept = ranks < depth
    positions, items = positions[kept], order[positions[kept]]
    bars = np.append(merits, -np.inf).take(rivals[kept], mode="clip")
    gaps = bars - merits[positions] + lifts[items, columns[kept]]
    offers = np.empty(len(gaps), OFFER)
    offers["gap"] = gaps
    offers["is_best"] = ranks[kept] == 0
    offers["surplus"] = is_served[items].astype(np.int8) - (positions < k)
    return own[kept], offers


class Bought(NamedTuple):
    """Shares of all slots, for each value: from all its items, and from its best item alone."""

    total: Floats
    best: Floats


class Supply:
    """The share of slots that each value gets at each multiplier, from a sample of offers.

    `weights` are the offers' shares of the sample's slots. `unseen` is the weight of one more offer, dearer
    than the rest, that each value is assumed to have, so that a value outside the sample gets a price too.
    """

    def __init__(self, values: int, codes: Ints, offers: np.ndarray, weights: Floats, unseen: float) -> None:
        self.is_offered = np.bincount(codes, minlength=values) > 0
        self._surplus = np.bincount(codes, weights * offers["surplus"], values)
        self.capacity = np.maximum(np.bincount(codes, weights, values) + self._surplus, 0)
        # In short lists, some items are served at any multiplier.
        self.unavoidable = np.bincount(codes, weights * np.isneginf(offers["gap"]), values)
        self._origins = np.arange(values) * VALUE_STRIDE
        gaps = np.copysign(np.clip(np.abs(offers["gap"]), SMALLEST_GAP, LARGEST_GAP), offers["gap"])
        dearest = min(2 * float(gaps.max(initial=1)), LARGEST_GAP)
        keys = np.append(codes * VALUE_STRIDE + gaps, self._origins + dearest)
        order, weights = np.argsort(keys), np.append(weights, np.full(values, unseen))
        is_best = np.append(offers["is_best"], np.ones(values, bool))
        self._keys = keys[order]
        self._sums = Bought(*(np.append(0, each[order].cumsum()) for each in (weights, weights * is_best)))
        self._edges = self._keys.searchsorted((np.arange(values + 1) - 0.5) * VALUE_STRIDE)
        self._free = self._bought(np.zeros(values))

    def _bought(self, multipliers: Floats) -> Bought:
        ends = self._keys.searchsorted(self._origins + multipliers)
        return Bought(*(sums[ends] - sums[self._edges[:-1]] for sums in self._sums))

    def solve(self, least: Floats | float, most: Floats | float) -> Floats:
        """The table of the smallest multipliers that keep each value's share of slots within these bounds."""
        free = self._free.total
        # A single offer that a rule blocked must not be taken for a large loss.
        expected = free + np.maximum(self._surplus, -free - 2 * least)
        change = np.minimum(np.maximum(expected, least), most) - expected
        sign, wanted = np.sign(change), self._sums.total[self._edges[:-1]] + free + change
        marginal = np.clip(self._sums.total.searchsorted(wanted) - 1, self._edges[:-1], self._edges[1:] - 1)
        price = np.maximum(sign * (self._keys[marginal] - self._origins), SMALLEST_GAP)
        low, high = sign * price * (1 - BAND), sign * (price + np.maximum(BAND * price, NARROWEST_BAND))
        at_low, at_high = self._bought(low), self._bought(high)
        # With no offer below the price, the sample cannot say what a lower multiplier would buy.
        low[at_low.total == free] = 0
        missing, from_best = np.abs(free + change - at_low.total), at_high.best - at_low.best
        best_only = (sign > 0) & (low == 0) & (from_best >= missing)
        band = np.where(best_only, from_best, np.abs(at_high.total - at_low.total))
        chance = np.abs(sign) * np.minimum(missing / np.maximum(band, 1e-12), 1)
        return np.array([low, high, chance, best_only])
