"""SASRec's forward pass over a cache, compiled for the CPU. `network.py` is its plain twin.

The cache holds each block's normalised inputs, which are half the size of its keys and values. A new token
attends to them directly, through matrices that have the key and value projections folded in.
"""

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.models.layers import (
    add_linear,
    attend_each,
    attend_last,
    dots,
    f32,
    gathered,
    linear,
    normalised,
    vectorised,
)
from slatepace.engine.models.weights import HIDDEN, KEY, MERGE, OUTPUT, QUERY, VALUE

# Histories are encoded a few at a time, so that their activations stay in the processor's cache.
PREFILL_ROWS = 4


@vectorised
def _feed_forward(states: Floats, matrices: Floats, biases: Floats) -> None:
    hidden = linear(normalised(states), matrices[HIDDEN], biases[HIDDEN], 0.0)
    add_linear(states, hidden, matrices[OUTPUT], biases[OUTPUT])


@vectorised
def _one_head(projected: Floats, rows: Ints, first: int, size: int, scale: float) -> Floats:
    part = np.empty((len(rows), size), f32)
    for place, row in enumerate(rows):
        own = projected[row][first:]
        for column in range(size):
            part[place, column] = own[column] * f32(scale)
    return part


@vectorised
def _encode(model: tuple, cache: Floats, tokens: Ints, bounds: Ints) -> None:
    """Fills `cache[i]` from `tokens[bounds[i]:bounds[i + 1]]`. Of the last block it takes only the input."""
    embeddings, projections, matrices, biases, _, gain, slopes = model
    states, size = gathered(embeddings, tokens, np.sqrt(len(gain))), len(gain) // len(slopes)
    for block in range(len(matrices)):
        normal = normalised(states)
        for row in range(len(cache)):
            kept, own = cache[row, block].ravel(), normal[bounds[row] : bounds[row + 1]].ravel()
            for index in range(len(own)):
                kept[index] = own[index]
        if block == len(matrices) - 1:
            return
        if block == 0 and projections.size:
            queries, keys, values, places = projections[QUERY], projections[KEY], projections[VALUE], tokens
        else:
            queries = linear(normal, matrices[block, QUERY], biases[block, QUERY], -np.inf)
            keys = linear(normal, matrices[block, KEY], biases[block, KEY], -np.inf)
            values = linear(normal, matrices[block, VALUE], biases[block, VALUE], -np.inf)
            places = np.arange(len(tokens))
        for row in range(len(cache)):
            start, end = bounds[row], bounds[row + 1]
            for head in range(len(slopes) if end > start else 0):
                first = head * size
                attend_each(
                    _one_head(queries, places[start:end], first, size, 1 / np.sqrt(size)),
                    _one_head(keys, places[start:end], first, size, 1.0),
                    _one_head(values, places[start:end], first, size, 1.0),
                    slopes[head],
                    normal[start:end],
                    first,
                )
        add_linear(states, normal, matrices[block, MERGE], biases[block, MERGE])
        _feed_forward(states, matrices[block], biases[block])


@vectorised
def _step(model: tuple, cache: Floats, lengths: Ints, latest: Floats, rows: Ints, tokens: Ints) -> None:
    embeddings, _, matrices, biases, (readers, reader_biases, writers, writer_biases), gain, slopes = model
    states, scratch = gathered(embeddings, tokens, np.sqrt(len(gain))), np.empty(cache.shape[2], f32)
    for row in rows:
        lengths[row] += 1
    for block in range(len(matrices)):
        normal = normalised(states)
        probes = linear(normal, readers[block], reader_biases[block], -np.inf)
        by_head = probes.reshape(len(rows), len(slopes), len(gain))
        for index, row in enumerate(rows):
            length = lengths[row]
            for column in range(len(gain)):
                cache[row, block, length - 1, column] = normal[index, column]
            attend_last(by_head[index], cache[row, block][:length], slopes, scratch[:length])
        add_linear(states, probes, writers[block], writer_biases[block])
        _feed_forward(states, matrices[block], biases[block])
    normal = normalised(states)
    for index, row in enumerate(rows):
        for column in range(len(gain)):
            latest[row, column] = normal[index, column] * gain[column]


@vectorised
def prefill(model: tuple, cache: Floats, lengths: Ints, latest: Floats, last: Ints, windows: Ints) -> None:
    opening = len(model[0]) - 1
    tokens, bounds = np.empty(PREFILL_ROWS * windows.shape[1], np.int64), np.zeros(PREFILL_ROWS + 1, np.int64)
    for first in range(0, len(windows), PREFILL_ROWS):
        count = min(PREFILL_ROWS, len(windows) - first)
        for index in range(count):
            end = bounds[index]
            for token in windows[first + index]:
                if not 0 <= token <= opening:
                    raise IndexError("a history holds an item outside the vocabulary")
                if token == opening:
                    end = bounds[index]
                tokens[end] = token
                end += 1
            # The last token takes an ordinary step.
            last[first + index], bounds[index + 1] = tokens[end - 1], end - 1
            lengths[first + index] = end - 1 - bounds[index]
        if bounds[count]:
            _encode(model, cache[first : first + count], tokens[: bounds[count]], bounds)
    if len(windows):
        _step(model, cache, lengths, latest, np.arange(len(windows)), last)


@vectorised
def advance(model: tuple, cache: Floats, lengths: Ints, latest: Floats, last: Ints, chosen: Ints) -> None:
    if len(chosen) != len(lengths):
        raise IndexError("advance takes one item for each row")
    rows, tokens, count = np.empty(len(chosen), np.int64), np.empty(len(chosen), np.int64), 0
    for row in range(len(chosen)):
        if chosen[row] < 0:
            continue
        if chosen[row] >= len(model[0]) - 1:
            raise IndexError("a chosen item is outside the vocabulary")
        if lengths[row] == cache.shape[2]:
            raise IndexError("the session has no slot left")
        rows[count], tokens[count], last[row] = row, chosen[row], chosen[row]
        count += 1
    if count:
        _step(model, cache, lengths, latest, rows[:count], tokens[:count])


@vectorised
def add_biases(scores: Floats, item_biases: Floats, last: Ints, shift: float) -> None:
    for row in range(len(scores)):
        for item in range(len(item_biases)):
            scores[row, item] += item_biases[item]
        if last[row] < len(item_biases):
            scores[row, last[row]] += shift


@vectorised
def score_candidates(
    embeddings: Floats, item_biases: Floats, latest: Floats, candidates: Ints, last: Ints, shift: float
) -> Floats:
    if len(candidates) != len(latest):
        raise IndexError("score takes one list of candidates for each row")
    scores, items = np.empty(candidates.shape, f32), np.empty(candidates.shape[1], np.uint64)
    for row in range(len(candidates)):
        for place in range(len(items)):
            if candidates[row, place] >= len(item_biases):
                raise IndexError("a candidate is outside the vocabulary")
            items[place] = max(candidates[row, place], 0)
        dots(embeddings, items, latest[row], scores[row])
        for place, item in enumerate(items):
            scores[row, place] += item_biases[item] + f32(shift if candidates[row, place] == last[row] else 0)
    return scores
