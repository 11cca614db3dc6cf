"""SASRec's forward pass over a KV cache, compiled for the CPU. `network.py` is its plain twin."""

from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import intrinsic

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.models.weights import HIDDEN, KEY, MERGE, NORM_EPSILON, OUTPUT, QUERY, VALUE

compiled = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz", "arcp"})
f32 = np.float32
# Histories are encoded a few at a time, so that their activations stay in the processor's cache.
PREFILL_ROWS = 4


@intrinsic
def _float_from_bits(_context: Any, _bits: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(types.float32))

    return types.float32(types.int32), generate


@compiled
def _exponentiate(logits: Floats) -> None:
    """exp of values up to 0, to float32 rounding. Unlike the C library's, this loop vectorises."""
    for index in range(len(logits)):
        power = max(logits[index], f32(-60)) * f32(1.4426950408889634)
        whole = np.floor(power + f32(0.5))
        x = (power - whole) * f32(0.6931471805599453)
        tail = f32(1 / 6) + x * (f32(1 / 24) + x * (f32(1 / 120) + x * f32(1 / 720)))
        series = f32(1) + x * (f32(1) + x * (f32(0.5) + x * tail))
        logits[index] = series * _float_from_bits(np.int32((np.int32(whole) + 127) << 23))


@compiled
def _product(left: Floats, right: Floats) -> Floats:
    product = np.empty((len(left), right.shape[1]), f32)
    if len(left) == 1:
        np.dot(left[0], right, product[0])
    else:
        np.dot(left, right, product)
    return product


@compiled
def _linear(states: Floats, matrices: Floats, biases: Floats, layer: int) -> Floats:
    result = _product(states, matrices[layer])
    for token in range(len(result)):
        for column in range(result.shape[1]):
            result[token, column] += biases[layer, column]
    return result


@compiled
def _add(states: Floats, change: Floats) -> None:
    flat, flat_change = states.ravel(), change.ravel()
    for index in range(len(flat)):
        flat[index] += flat_change[index]


@compiled
def _normalised(states: Floats) -> Floats:
    normal = np.empty_like(states)
    width = states.shape[1]
    for token in range(len(states)):
        total, squares = f32(0), f32(0)
        for column in range(width):
            total += states[token, column]
        mean = total / f32(width)
        for column in range(width):
            squares += (states[token, column] - mean) * (states[token, column] - mean)
        scale = f32(1) / np.sqrt(squares / f32(width) + f32(NORM_EPSILON))
        for column in range(width):
            normal[token, column] = (states[token, column] - mean) * scale
    return normal


@compiled
def _copy(source: Floats, target: Floats) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@compiled
def _attend(queries: Floats, keys: Floats, values: Floats, slope: np.float32) -> Floats:
    """One head's attention for the last `len(queries)` tokens of one row."""
    shares = _product(queries, keys.T)
    count, length = shares.shape
    scale = f32(1 / np.sqrt(keys.shape[1]))
    for query in range(count):
        own, top = length - count + query, f32(-np.inf)
        for key in range(own + 1):
            shares[query, key] = shares[query, key] * scale - slope * f32(own - key)
            top = max(top, shares[query, key])
        for key in range(length):
            shares[query, key] = shares[query, key] - top if key <= own else f32(-np.inf)
    _exponentiate(shares.ravel())
    attended = _product(shares, values)
    for query in range(count):
        total = f32(0)
        for key in range(length):
            total += shares[query, key]
        for column in range(attended.shape[1]):
            attended[query, column] /= total
    return attended


@compiled
def _extend(
    model: tuple, cache: Floats, lengths: Ints, latest: Floats, rows: Ints, tokens: Ints, bounds: Ints
) -> None:
    """Appends `tokens[bounds[i]:bounds[i + 1]]` to `rows[i]`, and leaves its last state in `latest`."""
    embeddings, matrices, biases, gain, slopes = model
    width, size = len(gain), cache.shape[-1]
    states = np.empty((len(tokens), width), f32)
    for token in range(len(tokens)):
        for column in range(width):
            states[token, column] = embeddings[tokens[token], column] * f32(np.sqrt(width))
    for index, row in enumerate(rows):
        lengths[row] += bounds[index + 1] - bounds[index]

    for block in range(len(matrices)):
        layers = matrices[block], biases[block]
        normal = _normalised(states)
        for part, layer in enumerate((KEY, VALUE)):
            fresh = _linear(normal, *layers, layer)
            for index, row in enumerate(rows):
                for head in range(len(slopes)):
                    kept = cache[row, block, head, part]
                    for token in range(bounds[index], bounds[index + 1]):
                        place = lengths[row] - bounds[index + 1] + token
                        _copy(fresh[token, head * size : (head + 1) * size], kept[place])
        if block == len(matrices) - 1 and len(tokens) > len(rows):
            # Beyond its keys and values, the last block is needed only for each row's last token.
            states, normal = states[bounds[1:] - 1], normal[bounds[1:] - 1]
            bounds = np.arange(len(rows) + 1)

        mixed = _linear(normal, *layers, QUERY)
        for index, row in enumerate(rows):
            first = bounds[index]
            queries = np.empty((bounds[index + 1] - first, size), f32)
            for head in range(len(slopes)):
                for query in range(len(queries)):
                    _copy(mixed[first + query, head * size : (head + 1) * size], queries[query])
                keys, values = cache[row, block, head, 0], cache[row, block, head, 1]
                attended = _attend(queries, keys[: lengths[row]], values[: lengths[row]], slopes[head])
                for query in range(len(queries)):
                    _copy(attended[query], mixed[first + query, head * size : (head + 1) * size])
        _add(states, _linear(mixed, *layers, MERGE))
        hidden = np.maximum(_linear(_normalised(states), *layers, HIDDEN), f32(0))
        _add(states, _linear(hidden, *layers, OUTPUT))

    normal = _normalised(states)
    for index, row in enumerate(rows):
        for column in range(width):
            latest[row, column] = normal[index, column] * gain[column]


@compiled
def prefill(model: tuple, cache: Floats, lengths: Ints, latest: Floats, windows: Ints) -> None:
    opening = len(model[0]) - 1
    tokens = np.empty(PREFILL_ROWS * windows.shape[1], np.int64)
    for first in range(0, len(windows), PREFILL_ROWS):
        rows = np.arange(first, min(first + PREFILL_ROWS, len(windows)))
        bounds = np.zeros(len(rows) + 1, np.int64)
        for index, row in enumerate(rows):
            end = bounds[index]
            for token in windows[row]:
                if not 0 <= token <= opening:
                    raise IndexError("a history holds an item outside the vocabulary")
                if token == opening:
                    end = bounds[index]
                tokens[end] = token
                end += 1
            bounds[index + 1] = end
        _extend(model, cache, lengths, latest, rows, tokens[: bounds[-1]], bounds)


@compiled
def advance(model: tuple, cache: Floats, lengths: Ints, latest: Floats, chosen: Ints) -> None:
    if len(chosen) != len(lengths):
        raise IndexError("advance takes one item for each row")
    rows = np.flatnonzero(chosen >= 0)
    for row in rows:
        if chosen[row] >= len(model[0]) - 1:
            raise IndexError("a chosen item is outside the vocabulary")
        if lengths[row] == cache.shape[-2]:
            raise IndexError("the session has no slot left")
    if len(rows):
        _extend(model, cache, lengths, latest, rows, chosen[rows], np.arange(len(rows) + 1))


@compiled
def score_candidates(embeddings: Floats, item_biases: Floats, latest: Floats, candidates: Ints) -> Floats:
    if len(candidates) != len(latest):
        raise IndexError("score takes one list of candidates for each row")
    scores = np.empty(candidates.shape, f32)
    for row in range(len(candidates)):
        for place in range(candidates.shape[1]):
            item = max(candidates[row, place], 0)
            if item >= len(item_biases):
                raise IndexError("a candidate is outside the vocabulary")
            total = item_biases[item]
            for column in range(latest.shape[1]):
                total += latest[row, column] * embeddings[item, column]
            scores[row, place] = total
    return scores
