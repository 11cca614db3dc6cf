"""SASRec's forward pass over a cache, compiled for the CPU. `network.py` is its plain twin.

The cache holds each block's normalised inputs, which are half the size of its keys and values. A new token
attends to them directly, through matrices that have the key and value projections folded in.
"""

from typing import NamedTuple

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.compiled import compiled, vectorised, vectorised_in_place
from slatepace.engine.models.attention import attend_each, attend_last, padded_length
from slatepace.engine.models.layers import feed_forward, gather, normalise
from slatepace.engine.models.products import (
    ADD,
    NO_FLOOR,
    REPLACE,
    STRIP_COLUMNS,
    TILE_ROWS,
    dots,
    f32,
    product,
)
from slatepace.engine.models.weights import MERGE

# Histories are encoded a few at a time, so that their activations stay in the processor's cache.
PREFILL_ROWS = 4


class CpuModel(NamedTuple):
    """SASRec's weights, laid out for these kernels.

    `projectors` give a token's query, key and value side by side, and `tabulated` has the first block's for
    every token, or for none. `readers` and `writers` are the folded matrices. `panels` are the embeddings
    of a few items at a time, transposed; there are none where nothing is tabulated.
    """

    embeddings: Floats
    item_biases: Floats
    tabulated: Floats
    panels: Floats
    matrices: Floats
    biases: Floats
    projectors: Floats
    projector_biases: Floats
    readers: Floats
    reader_biases: Floats
    writers: Floats
    writer_biases: Floats
    gain: Floats
    slopes: Floats
    repeat_shift: float


class Rows(NamedTuple):
    """For each history: its cache and how much of it is filled, and its last state and token."""

    cache: Floats
    lengths: Ints
    latest: Floats
    last: Ints


@vectorised
def _encode(model: CpuModel, cache: Floats, tokens: Ints, bounds: Ints) -> None:
    """Fills `cache[i]` from `tokens[bounds[i]:bounds[i + 1]]`. Of the last block it takes only the input."""
    width, size = len(model.gain), len(model.gain) // len(model.slopes)
    states, normal = np.empty((len(tokens), width), f32), np.empty((len(tokens), width), f32)
    projected, zeros = np.empty((len(tokens), 3 * width), f32), np.zeros(size, f32)
    scratch = np.zeros((size + TILE_ROWS + 1, padded_length(cache.shape[2])), f32)
    gather(model.embeddings, tokens, np.sqrt(width), states)
    for block in range(len(model.matrices)):
        normalise(states, normal)
        for row in range(len(cache)):
            kept, own = cache[row, block].ravel(), normal[bounds[row] : bounds[row + 1]].ravel()
            for index in range(len(own)):
                kept[index] = own[index]
        if block == len(model.matrices) - 1:
            return
        if block == 0 and len(model.tabulated):
            gather(model.tabulated, tokens, 1.0, projected)
        else:
            product(
                normal, model.projectors[block], model.projector_biases[block], projected, NO_FLOOR, REPLACE
            )
        for row in range(len(cache)):
            own_rows = slice(bounds[row], bounds[row + 1])
            for head, slope in enumerate(model.slopes):
                queries = projected[own_rows, head * size :]
                keys, values = queries[:, width : width + size], queries[:, 2 * width :]
                attend_each(queries, keys, values, slope, normal[own_rows, head * size :], scratch, zeros)
        product(normal, model.matrices[block, MERGE], model.biases[block, MERGE], states, NO_FLOOR, ADD)
        feed_forward(states, model.matrices[block], model.biases[block], normal, projected)


@compiled
def room_to_step(model: CpuModel, rows: Rows, count: int) -> tuple:
    """Scratch space for `step` on this many rows."""
    width, heads, places = len(model.gain), len(model.slopes), rows.cache.shape[2]
    states, probes = np.empty((2, count, width), f32), np.empty((count, heads * width), f32)
    attending = np.empty((heads, padded_length(places)), f32), np.arange(places), np.zeros(width, f32)
    return states[0], states[1], probes, probes.reshape(count, heads, width), attending


@vectorised_in_place
def step(model: CpuModel, rows: Rows, moving: Ints, tokens: Ints, room: tuple) -> None:
    """Gives each of the `moving` rows one more token, which must be in the vocabulary."""
    states, normal, probes, by_head, (shares, counting, zeros) = room
    for index, row in enumerate(moving):
        if rows.lengths[row] == rows.cache.shape[2]:
            raise IndexError("the session has no slot left")
        rows.lengths[row], rows.last[row] = rows.lengths[row] + 1, tokens[index]
    gather(model.embeddings, tokens, np.sqrt(len(model.gain)), states)
    for block in range(len(model.matrices)):
        normalise(states, normal)
        product(normal, model.readers[block], model.reader_biases[block], probes, NO_FLOOR, REPLACE)
        for index, row in enumerate(moving):
            past = rows.cache[row, block][: rows.lengths[row]]
            for column in range(len(model.gain)):
                past[len(past) - 1, column] = normal[index, column]
            attend_last(by_head[index], past, model.slopes, shares, counting, zeros)
        product(probes, model.writers[block], model.writer_biases[block], states, NO_FLOOR, ADD)
        feed_forward(states, model.matrices[block], model.biases[block], normal, probes)
    normalise(states, normal)
    for index, row in enumerate(moving):
        for column in range(len(model.gain)):
            rows.latest[row, column] = normal[index, column] * model.gain[column]


@compiled
def prefill(model: CpuModel, rows: Rows, windows: Ints) -> None:
    opening = len(model.item_biases)
    tokens, bounds = np.empty(PREFILL_ROWS * windows.shape[1], np.int64), np.zeros(PREFILL_ROWS + 1, np.int64)
    for first in range(0, len(windows), PREFILL_ROWS):
        moving = np.arange(first, min(first + PREFILL_ROWS, len(windows)))
        for index, row in enumerate(moving):
            end = bounds[index]
            for token in windows[row]:
                if not 0 <= token <= opening:
                    raise IndexError("a history holds an item outside the vocabulary")
                if token == opening:
                    end = bounds[index]
                tokens[end] = token
                end += 1
            # The last token takes an ordinary step.
            rows.last[row], bounds[index + 1] = tokens[end - 1], end - 1
            rows.lengths[row] = end - 1 - bounds[index]
        own = slice(first, first + len(moving))
        _encode(model, rows.cache[own], tokens[: bounds[len(moving)]], bounds)
        step(model, rows, moving, rows.last[own], room_to_step(model, rows, len(moving)))


@compiled
def advance(model: CpuModel, rows: Rows, chosen: Ints) -> None:
    if len(chosen) != len(rows.last):
        raise IndexError("advance takes one item for each row")
    moving, tokens, count = np.empty(len(chosen), np.int64), np.empty(len(chosen), np.int64), 0
    for row, item in enumerate(chosen):
        if item >= len(model.item_biases):
            raise IndexError("a chosen item is outside the vocabulary")
        moving[count], tokens[count] = row, item
        count += item >= 0
    step(model, rows, moving[:count], tokens[:count], room_to_step(model, rows, count))


@compiled
def score_panels(model: CpuModel, rows: Rows, scores: Floats) -> None:
    """Fills in the items' logits, but for the shift of a repeat. `scores` may be wider than they are many."""
    for panel, embeddings in enumerate(model.panels):
        first = panel * STRIP_COLUMNS
        biases = model.item_biases[first : first + STRIP_COLUMNS]
        product(rows.latest, embeddings, biases, scores[:, first:], NO_FLOOR, REPLACE)


@compiled
def shift_repeats(scores: Floats, last: Ints, shift: float) -> None:
    for row, item in enumerate(last):
        if item < scores.shape[1]:
            scores[row, item] += shift


@compiled
def checked_items(model: CpuModel, candidates: Ints) -> Ints:
    """Indices for `score`. Padding is scored as item 0."""
    items = np.empty(len(candidates), np.int64)
    for place, item in enumerate(candidates):
        if item >= len(model.item_biases):
            raise IndexError("a candidate is outside the vocabulary")
        items[place] = max(item, 0)
    return items


@vectorised_in_place
def score(model: CpuModel, rows: Rows, row: int, items: Ints, scores: Floats) -> None:
    dots(model.embeddings, items, rows.latest[row], scores)
    last, shift = rows.last[row], f32(model.repeat_shift)
    for place, item in enumerate(items):
        scores[place] += model.item_biases[np.uint64(item)] + (shift if item == last else f32(0))


@compiled
def score_candidates(model: CpuModel, rows: Rows, candidates: Ints) -> Floats:
    if len(candidates) != len(rows.last):
        raise IndexError("score takes one list of candidates for each row")
    scores = np.empty(candidates.shape, f32)
    for row in range(len(candidates)):
        score(model, rows, row, checked_items(model, candidates[row]), scores[row])
    return scores
