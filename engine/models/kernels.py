"""SASRec's forward pass over a cache, compiled for the CPU. `network.py` is its plain twin.

The cache holds each block's normalised inputs, which are half the size of its keys and values. A new token
attends to them directly, through matrices that have the key and value projections folded in.
"""

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.compiled import vectorised
from slatepace.engine.models.attention import attend_each, attend_last, padded_length
from slatepace.engine.models.layers import feed_forward, gathered, linear, normalised
from slatepace.engine.models.products import ADD, NO_FLOOR, TILE_ROWS, dots, f32, product
from slatepace.engine.models.weights import KEY, MERGE, QUERY, VALUE

# Histories are encoded a few at a time, so that their activations stay in the processor's cache.
PREFILL_ROWS = 4


@vectorised
def _projected(model: tuple, block: int, layer: int, tokens: Ints, normal: Floats) -> Floats:
    projections, matrices, biases = model[1:4]
    if block == 0 and projections.size:
        return gathered(projections[layer], tokens, 1.0)
    return linear(normal, matrices[block, layer], biases[block, layer], NO_FLOOR)


@vectorised
def _encode(model: tuple, cache: Floats, tokens: Ints, bounds: Ints) -> None:
    """Fills `cache[i]` from `tokens[bounds[i]:bounds[i + 1]]`. Of the last block it takes only the input."""
    embeddings, _, matrices, biases, _, gain, slopes = model[:7]
    states, size = gathered(embeddings, tokens, np.sqrt(len(gain))), len(gain) // len(slopes)
    scratch, zeros = np.zeros((size + TILE_ROWS + 1, padded_length(cache.shape[2])), f32), np.zeros(size, f32)
    for block in range(len(matrices)):
        normal = normalised(states)
        for row in range(len(cache)):
            kept, own = cache[row, block].ravel(), normal[bounds[row] : bounds[row + 1]].ravel()
            for index in range(len(own)):
                kept[index] = own[index]
        if block == len(matrices) - 1:
            return
        queries, keys, values = [
            _projected(model, block, layer, tokens, normal) for layer in (QUERY, KEY, VALUE)
        ]
        for row in range(len(cache)):
            for head in range(len(slopes)):
                part = slice(bounds[row], bounds[row + 1]), slice(head * size, (head + 1) * size)
                attend_each(
                    queries[part], keys[part], values[part], slopes[head], normal[part], scratch, zeros
                )
        product(normal, matrices[block, MERGE], biases[block, MERGE], states, NO_FLOOR, ADD)
        feed_forward(states, matrices[block], biases[block])


@vectorised
def _step(model: tuple, cache: Floats, lengths: Ints, latest: Floats, rows: Ints, tokens: Ints) -> None:
    embeddings, _, matrices, biases, (readers, reader_biases, writers, writer_biases), gain, slopes = model[
        :7
    ]
    states, zeros = gathered(embeddings, tokens, np.sqrt(len(gain))), np.zeros(len(gain), f32)
    shares, counting = np.empty((len(slopes), padded_length(cache.shape[2])), f32), np.arange(cache.shape[2])
    for row in rows:
        lengths[row] += 1
    for block in range(len(matrices)):
        normal = normalised(states)
        probes = linear(normal, readers[block], reader_biases[block], NO_FLOOR)
        by_head = probes.reshape(len(rows), len(slopes), len(gain))
        for index, row in enumerate(rows):
            length = lengths[row]
            for column in range(len(gain)):
                cache[row, block, length - 1, column] = normal[index, column]
            attend_last(by_head[index], cache[row, block][:length], slopes, shares, counting, zeros)
        product(probes, writers[block], writer_biases[block], states, NO_FLOOR, ADD)
        feed_forward(states, matrices[block], biases[block])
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
def score_candidates(model: tuple, latest: Floats, last: Ints, candidates: Ints) -> Floats:
    embeddings, item_biases, shift = model[0], model[7], model[8]
    if len(candidates) != len(latest):
        raise IndexError("score takes one list of candidates for each row")
    scores, items = np.empty(candidates.shape, f32), np.empty(candidates.shape[1], np.int64)
    for row in range(len(candidates)):
        for place in range(len(items)):
            if candidates[row, place] >= len(item_biases):
                raise IndexError("a candidate is outside the vocabulary")
            items[place] = max(candidates[row, place], 0)
        dots(embeddings, items, latest[row], scores[row])
        for place, item in enumerate(items):
            scores[row, place] += item_biases[item] + f32(shift if candidates[row, place] == last[row] else 0)
    return scores
