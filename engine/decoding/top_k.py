"""Finds and orders the best few of many candidates. Equal scores go by precedence."""

from typing import Any

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.compiled import compiled, inlined, vectorised, vectorised_in_place

BUCKETS_PER_PLACE, BISECTIONS = 6, 8
MOST_SORTED_BY_COUNTING = 256


@inlined
def is_below(scores: Floats, precedence: Floats, one: int, other: int) -> bool:
    if scores[one] == scores[other]:
        return precedence[one] < precedence[other]
    return scores[one] < scores[other]


@inlined
def _push(heap: Ints, size: int, item: Any, scores: Floats, precedence: Floats) -> int:
    """Keeps the best items in a heap with the weakest on top, and returns its new size."""
    if size < len(heap):
        place = size
        while place and is_below(scores, precedence, item, heap[(place - 1) >> 1]):
            heap[place] = heap[(place - 1) >> 1]
            place = (place - 1) >> 1
        heap[place] = item
        return size + 1
    if is_below(scores, precedence, heap[0], item):
        _sink(heap, size, item, scores, precedence)
    return size


@inlined
def _sink(heap: Ints, size: int, item: int, scores: Floats, precedence: Floats) -> None:
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += is_below(scores, precedence, heap[min(child + 1, size - 1)], heap[child])
        if not is_below(scores, precedence, heap[child], item):
            break
        heap[place] = heap[child]
        place = child
    heap[place] = item


@vectorised_in_place
def _reached_by(highest: Floats, count: int) -> float:
    """A score that `count` of the buckets reach and not many more, or −∞."""
    low, high, filled = np.inf, -np.inf, 0
    for bucket in range(len(highest)):
        score = float(highest[bucket])
        real = score if score > -np.inf else np.inf
        low, high = real if real < low else low, score if score > high else high
        filled += score > -np.inf
    if filled < count:
        return -np.inf
    for _ in range(BISECTIONS):
        middle, reaching = (low + high) / 2, 0
        for bucket in range(len(highest)):
            reaching += highest[bucket] >= middle
        low, high = (middle, high) if reaching >= count else (low, middle)
    return low


@inlined
def _member(members: Ints | None, place: int) -> Any:
    """Unsigned, which spares the check for an index from the end."""
    return np.uint64(place) if members is None else members[np.uint64(place)]


@vectorised
def best_among(
    members: Ints | None, state: int, count: int, scores: Floats, states: Ints, precedence: Floats
) -> Ints:
    """The best `count` in this state, weakest first and the rest in no order. None is every candidate.

    Candidates are dealt into buckets, and only the few buckets whose best is high enough are looked at again.
    """
    total = len(scores) if members is None else len(members)
    buckets, wanted = max(min(BUCKETS_PER_PLACE * count, total), 1), np.int8(state)
    highest = np.full(buckets, -np.inf, scores.dtype)
    nothing = highest[0]
    for start in range(0, total, buckets):
        for bucket in range(min(buckets, total - start)):
            item = _member(members, start + bucket)
            score, best = scores[item], highest[bucket]
            score = score if states[item] == wanted else nothing
            highest[bucket] = score if score > best else best
    floor, heap, size = _reached_by(highest, count), np.empty(count, np.int64), 0
    for bucket in range(buckets):
        if highest[bucket] >= floor:
            for place in range(bucket, total, buckets):
                item = _member(members, place)
                if scores[item] >= floor and states[item] == wanted:
                    size = _push(heap, size, np.int64(item), scores, precedence)
    return heap[:size]


@compiled
def best_first(items: Ints, scores: Floats, precedence: Floats) -> Ints:
    ordered = np.full(len(items), -1)
    if len(items) > MOST_SORTED_BY_COUNTING:
        for size, item in enumerate(items):
            _push(ordered, size, item, scores, precedence)
        for end in range(len(items) - 1, 0, -1):
            weakest = ordered[0]
            _sink(ordered, end, ordered[end], scores, precedence)
            ordered[end] = weakest
        return ordered
    # Counting the higher scores is quadratic, but has no branch to mispredict.
    own = np.empty(len(items), scores.dtype)
    for index, item in enumerate(items):
        own[index] = scores[item]
    for item in items:
        place, score = 0, scores[item]
        for other in range(len(own)):
            place += own[other] > score
        while ordered[place] >= 0:
            if precedence[ordered[place]] < precedence[item]:
                ordered[place], item = item, ordered[place]
            place += 1
        ordered[place] = item
    return ordered
