"""Cuts the candidates down to those that a slate could use, and takes the scale out of their scores."""

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.compiled import compiled, compiled_in_place
from slatepace.engine.decoding.pool import BARRED, NO_CATEGORY, OPEN, SHOWN, Features, Pool
from slatepace.engine.decoding.rules import Columns

DEPTH = 100
FLOOR_SLATES = 5
BLOCKS_PER_PLACE, BISECTIONS = 4, 8
# Far beyond what objectives can pay, so that a shown item returns only to fill a slate or a quota.
SHOWN_PENALTY = 1e6
LEAST_RELEVANCE = -1e3


@compiled_in_place
def _is_below(scores: Floats, precedence: Floats, one: int, other: int) -> bool:
    return scores[one] < scores[other] or (
        scores[one] == scores[other] and precedence[one] < precedence[other]
    )


@compiled_in_place
def _offer(heap: Ints, size: int, item: int, scores: Floats, precedence: Floats) -> int:
    """Keeps the best items in a heap with the weakest on top, and returns its new size."""
    if size < len(heap):
        place = size
        while place and _is_below(scores, precedence, item, heap[(place - 1) // 2]):
            heap[place] = heap[(place - 1) // 2]
            place = (place - 1) // 2
        heap[place] = item
        return size + 1
    if _is_below(scores, precedence, heap[0], item):
        _sink(heap, size, item, scores, precedence)
    return size


@compiled_in_place
def _sink(heap: Ints, size: int, item: int, scores: Floats, precedence: Floats) -> None:
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size and _is_below(scores, precedence, heap[child + 1], heap[child]):
            child += 1
        if not _is_below(scores, precedence, heap[child], item):
            break
        heap[place] = heap[child]
        place = child
    heap[place] = item


@compiled_in_place
def _sort_heap(heap: Ints, size: int, scores: Floats, precedence: Floats) -> None:
    for end in range(size - 1, 0, -1):
        weakest = heap[0]
        _sink(heap, end, heap[end], scores, precedence)
        heap[end] = weakest


@compiled
def _floor_from_blocks(scores: Floats, states: Ints, count: int) -> float:
    """A score that at least `count` open candidates reach, which saves the heap most of its work."""
    blocks = BLOCKS_PER_PLACE * count
    highest = np.full(blocks, -np.inf)
    for start in range(0, len(scores) - blocks + 1, blocks):
        run, run_states = scores[start : start + blocks], states[start : start + blocks]
        for block in range(blocks):
            score = run[block] if run_states[block] == OPEN else -np.inf
            highest[block] = score if score > highest[block] else highest[block]
    low, high = np.inf, -np.inf
    for score in highest:
        low, high = min(low, score), max(high, score)
    for _ in range(BISECTIONS if low > -np.inf else 0):
        middle, reaching = (low + high) / 2, 0
        for block in range(blocks):
            reaching += highest[block] >= middle
        low, high = (middle, high) if reaching >= count else (low, middle)
    return low


@compiled
def shortlist(scores: Floats, states: Ints, precedence: Floats, kinds: Ints, kind_count: int, k: int) -> Ints:
    """The best open candidates and the best k of each kind, with shown ones where a kind is short.

    Any other candidate has k better ones that count alike, so no best slate under counts needs it.
    """
    best, best_size = np.empty(max(DEPTH, 2 * k), np.int64), 0
    heaps, sizes = np.empty((2 * kind_count, k), np.int64), np.zeros(2 * kind_count, np.int64)
    floors = np.full(2 * kind_count, -np.inf)
    gates, best_floor = np.full(kind_count, -np.inf), _floor_from_blocks(scores, states, len(best))
    for item in range(len(scores)):
        score, kind = scores[item], kinds[item]
        if (score < best_floor and score < gates[kind]) or states[item] == BARRED:
            continue
        if states[item] == OPEN and score >= best_floor:
            best_size = _offer(best, best_size, item, scores, precedence)
            if best_size == len(best):
                best_floor = scores[best[0]]
        heap = kind + kind_count * states[item]
        if score >= floors[heap]:
            sizes[heap] = _offer(heaps[heap], sizes[heap], item, scores, precedence)
            if sizes[heap] == k:
                floors[heap] = scores[heaps[heap, 0]]
                gates[kind] = floors[kind]
    listed, size = np.empty(best_size + heaps.size, np.int64), 0
    for index in range(best_size):
        size = _offer(listed, size, best[index], scores, precedence)
    for heap in range(2 * kind_count):
        if heap < kind_count or sizes[heap - kind_count] < k:
            for index in range(sizes[heap]):
                item = heaps[heap, index]
                if states[item] == SHOWN or _is_below(scores, precedence, item, best[0]):
                    size = _offer(listed, size, item, scores, precedence)
    _sort_heap(listed, size, scores, precedence)
    return listed[:size]


@compiled
def scale_of(scores: Floats, states: Ints, items: Ints, k: int) -> tuple[float, float]:
    """The score some slates down the list, and how far the best k stand above it on average."""
    open_count = 0
    for item in items:
        open_count += states[item] == OPEN
    floor, top, seen = 0.0, 0.0, 0
    for item in items:
        if seen < min(FLOOR_SLATES * k, max(DEPTH, 2 * k)) and (states[item] == OPEN or open_count < k):
            floor, seen = float(scores[item]), seen + 1
            top += (floor - scores[items[0]]) * (seen <= k)
    unit = top / k + (scores[items[0]] - floor)
    whole_range = float(scores[items[0]]) - float(scores[items[-1]])
    if unit > 1e-12 * whole_range:
        return floor, unit
    return floor, whole_range if whole_range > 0 else 1.0


@compiled
def gather(
    items: Ints,
    scores: Floats,
    states: Ints,
    features: Features,
    columns: Columns,
    limits: Floats,
    k: int,
    floor: float,
    unit: float,
) -> Pool:
    size = len(items)
    relevance, bias, weight = np.empty(size), np.zeros(size), np.empty(size)
    traits, amounts = np.empty((size, features.traits.shape[1])), np.empty((size, len(limits)))
    categories = np.empty((size, features.categories.shape[1]), np.int32)
    keys, kinds = np.empty((size, columns.keys.shape[1]), np.int64), np.empty(size, np.int32)
    # Keys are numbered afresh, so that counting them takes room for this pool's alone.
    numbered = {-1: -1}
    for row, item in enumerate(items):
        relevance[row] = max((scores[item] - floor) / unit, LEAST_RELEVANCE)
        bias[row] = -SHOWN_PENALTY if states[item] == SHOWN else 0.0
        kinds[row] = columns.kinds[item]
        for column in range(traits.shape[1]):
            traits[row, column] = features.traits[item, column]
        for column in range(amounts.shape[1]):
            amounts[row, column] = columns.amounts[item, column]
        for column in range(keys.shape[1]):
            keys[row, column] = numbered.setdefault(columns.keys[item, column], len(numbered) - 1)
        count = 0
        for column in range(categories.shape[1]):
            categories[row, column] = features.categories[item, column]
            count += categories[row, column] != NO_CATEGORY
        weight[row] = count**-0.5
    plan = np.zeros(k, np.int64)
    rules = amounts, keys, columns.key_rule, kinds, columns.is_count, limits, limits.copy()
    return Pool(items, relevance, bias, traits, categories, weight, *rules, plan, floor, unit)
