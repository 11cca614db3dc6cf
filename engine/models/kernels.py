"""SASRec's forward pass over a KV cache, compiled for the CPU. `network.py` is its plain twin."""

from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import intrinsic

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.models.weights import LAYERS, NORM_EPSILON

compiled = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz", "arcp"})
f32 = np.float32
# numba would compile a function again for each plain constant that it is called with.
QUERY, KEY, VALUE, MERGE, HIDDEN, OUTPUT = np.array(LAYERS)
# Histories are encoded a few at a time, so that their activations stay in the processor's cache.
PREFILL_ROWS = 4


def _bit_cast(_context: Any, _bits: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(types.float32))

    return types.float32(types.int32), generate


_float_from_bits: Any = intrinsic(_bit_cast)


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
def _linear(states: Floats, matrices: Floats, biases: Floats, layer: int) -> Floats:
    result = np.empty(states.shape, f32)
    floor = f32(0 if layer == HIDDEN else -np.inf)
    if len(states) == 1:
        np.dot(states[0], matrices[layer], result[0])
    else:
        np.dot(states, matrices[layer], result)
    for token in range(len(result)):
        for column in range(states.shape[1]):
            result[token, column] = max(result[token, column] + biases[layer, column], floor)
    return result


@compiled
def _add(states: Floats, change: Floats) -> None:
    flat, flat_change = states.ravel(), change.ravel()
    for index in range(len(flat)):
        flat[index] += flat_change[index]


@compiled
def _normalised(states: Floats) -> Floats:
    normal = np.empty(states.shape, f32)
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
def _attend_many(queries: Floats, head: int, keys: Floats, values: Floats, slope: np.float32) -> None:
    """Replaces one head's queries for a whole history by what they attend to."""
    compact, shares = np.empty(keys.shape, f32), np.empty((len(keys), len(keys)), f32)
    for query in range(len(keys)):
        for column in range(keys.shape[1]):
            compact[query, column] = queries[query, head, column]
    np.dot(compact, keys.T, shares)
    scale = f32(1 / np.sqrt(keys.shape[1]))
    for query in range(len(keys)):
        top = f32(-np.inf)
        for key in range(len(keys)):
            logit = shares[query, key] * scale - slope * f32(np.int32(query - key))
            shares[query, key] = logit if key <= query else f32(-np.inf)
        for key in range(query + 1):
            top = max(top, shares[query, key])
        for key in range(len(keys)):
            shares[query, key] -= top
    _exponentiate(shares.ravel())
    np.dot(shares, values, compact)
    for query in range(len(keys)):
        total = f32(0)
        for key in range(len(keys)):
            total += shares[query, key]
        for column in range(keys.shape[1]):
            queries[query, head, column] = compact[query, column] / total


@compiled
def _attend_last(query: Floats, keys: Floats, values: Floats, slope: np.float32, shares: Floats) -> None:
    """The same for the newest token alone, with `shares` as scratch space."""
    np.dot(keys, query, shares)
    scale, top, total = f32(1 / np.sqrt(len(query))), f32(-np.inf), f32(0)
    for key in range(len(shares)):
        shares[key] = shares[key] * scale - slope * f32(np.int32(len(shares) - 1 - key))
    for key in range(len(shares)):
        top = max(top, shares[key])
    for key in range(len(shares)):
        shares[key] -= top
    _exponentiate(shares)
    for key in range(len(shares)):
        total += shares[key]
    np.dot(shares, values, query)
    for column in range(len(query)):
        query[column] /= total


@compiled
def _gathered(table: Floats, rows: Ints, scale: float) -> Floats:
    picked = np.empty((len(rows), table.shape[1]), f32)
    for place, row in enumerate(rows):
        for column in range(table.shape[1]):
            picked[place, column] = table[row, column] * f32(scale)
    return picked


def first_projections(embeddings: Floats, matrices: Floats, biases: Floats) -> Floats:
    """The first block's query, key and value of each token, which depend on nothing else."""
    normal = _normalised(embeddings * embeddings.shape[1] ** 0.5)
    return normal @ matrices[0, :MERGE] + biases[0, :MERGE, None]


@compiled
def _project(model: tuple, block: int, layer: int, tokens: Ints, normal: Floats) -> Floats:
    _, projections, matrices, biases, _, slopes = model
    if block == 0 and projections.size:
        projected = _gathered(projections[layer], tokens, 1.0)
    else:
        projected = _linear(normal, matrices[block], biases[block], layer)
    return projected.reshape(len(tokens), len(slopes), -1)


@compiled
def _extend(
    model: tuple, cache: Floats, lengths: Ints, latest: Floats, rows: Ints, tokens: Ints, bounds: Ints
) -> None:
    """Gives `rows[i]` its history or one more token, `tokens[bounds[i]:bounds[i + 1]]`."""
    embeddings, _, matrices, biases, gain, slopes = model
    states = _gathered(embeddings, tokens, np.sqrt(len(gain)))
    scratch = np.empty(cache.shape[-2], f32)
    for index, row in enumerate(rows):
        lengths[row] += bounds[index + 1] - bounds[index]

    for block in range(len(matrices)):
        layers = matrices[block], biases[block]
        normal = _normalised(states)
        for part, layer in enumerate((KEY, VALUE)):
            fresh = _project(model, block, layer, tokens, normal)
            for index, row in enumerate(rows):
                for token in range(bounds[index], bounds[index + 1]):
                    place = lengths[row] - bounds[index + 1] + token
                    for head in range(len(slopes)):
                        for column in range(fresh.shape[2]):
                            cache[row, block, head, part, place, column] = fresh[token, head, column]
        if block == len(matrices) - 1 and len(tokens) > len(rows):
            # Beyond its keys and values, the last block is needed only for each row's last token.
            for index in range(len(rows)):
                last = bounds[index + 1] - 1
                tokens[index], bounds[index + 1] = tokens[last], index + 1
                for column in range(len(gain)):
                    states[index, column] = states[last, column]
            tokens, states = tokens[: len(rows)], states[: len(rows)]
            normal = _normalised(states)

        mixed = _project(model, block, QUERY, tokens, normal)
        for index, row in enumerate(rows):
            first, end, length = bounds[index], bounds[index + 1], lengths[row]
            for head in range(len(slopes)):
                keys, values = cache[row, block, head, 0][:length], cache[row, block, head, 1][:length]
                if end - first == 1:
                    _attend_last(mixed[first, head], keys, values, slopes[head], scratch[:length])
                else:
                    _attend_many(mixed[first:end], head, keys, values, slopes[head])
        _add(states, _linear(mixed.reshape(states.shape), *layers, MERGE))
        hidden = _linear(_normalised(states), *layers, HIDDEN)
        _add(states, _linear(hidden, *layers, OUTPUT))

    normal = _normalised(states)
    for index, row in enumerate(rows):
        for column in range(len(gain)):
            latest[row, column] = normal[index, column] * gain[column]


@compiled
def prefill(model: tuple, cache: Floats, lengths: Ints, latest: Floats, windows: Ints) -> None:
    opening = len(model[0]) - 1
    tokens = np.empty(PREFILL_ROWS * windows.shape[1], np.int64)
    for first in range(0, len(windows), PREFILL_ROWS):
        rows = np.arange(first, min(first + PREFILL_ROWS, len(windows)))
        bounds = np.arange(0, len(rows) + 1)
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
    rows, tokens, count = np.empty(len(chosen), np.int64), np.empty(len(chosen), np.int64), 0
    for row in range(len(chosen)):
        if chosen[row] < 0:
            continue
        if chosen[row] >= len(model[0]) - 1:
            raise IndexError("a chosen item is outside the vocabulary")
        if lengths[row] == cache.shape[-2]:
            raise IndexError("the session has no slot left")
        rows[count], tokens[count] = row, chosen[row]
        count += 1
    if count:
        _extend(model, cache, lengths, latest, rows[:count], tokens[:count], np.arange(0, count + 1))


@compiled
def score_candidates(
    embeddings: Floats, item_biases: Floats, latest: Floats, candidates: Ints, last: Ints, shift: float
) -> Floats:
    if len(candidates) != len(latest):
        raise IndexError("score takes one list of candidates for each row")
    scores = np.empty(candidates.shape, f32)
    for row in range(len(candidates)):
        for place in range(candidates.shape[1]):
            item = max(candidates[row, place], 0)
            if item >= len(item_biases):
                raise IndexError("a candidate is outside the vocabulary")
            total = item_biases[item] + f32(shift if item == last[row] else 0)
            for column in range(latest.shape[1]):
                total += latest[row, column] * embeddings[item, column]
            scores[row, place] = total
    return scores
