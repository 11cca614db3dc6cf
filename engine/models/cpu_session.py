"""Slates in progress on the CPU, without torch."""

import math

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.models import kernels
from slatepace.engine.models.products import STRIP_COLUMNS
from slatepace.engine.models.weights import (
    KEY,
    MERGE,
    NORM_EPSILON,
    QUERY,
    REPEAT_SCALE,
    VALUE,
    Weights,
    recency_slopes,
)

# Up to here the embeddings are copied and tabulated, which takes five times their memory again.
TABULATE_UP_TO = 50_000
CACHE_LINE = 64


def _aligned(shape: tuple[int, ...]) -> Floats:
    """An empty array that starts on a cache line, so that no vector is read across two."""
    room = np.empty(math.prod(shape) + CACHE_LINE // 4, np.float32)
    return room[-room.ctypes.data % CACHE_LINE // 4 :][: math.prod(shape)].reshape(shape)


def _aligned_copy(array: Floats) -> Floats:
    copy = _aligned(array.shape)
    copy[:] = array
    return copy


def _normalised(states: Floats) -> Floats:
    centred = states - states.mean(axis=1, keepdims=True)
    return centred / np.sqrt(centred.var(axis=1, keepdims=True) + NORM_EPSILON)


def _folded_attention(matrices: Floats, biases: Floats, heads: int) -> tuple[Floats, ...]:
    """Each head's query times its keys, and its values times the merge, as matrices and biases.

    A key's bias adds the same to every logit, so it drops out.
    """
    blocks, _, width = biases.shape
    queries, keys, values = (
        matrices[:, layer].reshape(blocks, width, heads, -1).astype(float) for layer in (QUERY, KEY, VALUE)
    )
    keys /= (width / heads) ** 0.5
    merges = matrices[:, MERGE].reshape(blocks, heads, -1, width)
    return (
        np.einsum("bihd,bjhd->bihj", queries, keys).reshape(blocks, width, -1),
        np.einsum("bhd,bjhd->bhj", biases[:, QUERY].reshape(blocks, heads, -1), keys).reshape(blocks, -1),
        np.einsum("bihd,bhdj->bhij", values, merges).reshape(blocks, -1, width),
        np.einsum("bi,bij->bj", biases[:, VALUE], matrices[:, MERGE]) + biases[:, MERGE],
    )


def _panels(embeddings: Floats) -> Floats:
    filled = np.pad(embeddings, ((0, -len(embeddings) % STRIP_COLUMNS), (0, 0)))
    return filled.reshape(-1, STRIP_COLUMNS, filled.shape[1]).transpose(0, 2, 1)


def cpu_model(weights: Weights, heads: int) -> kernels.CpuModel:
    embeddings, item_biases, matrices, biases, gain, repeat = weights
    projectors = np.concatenate([matrices[:, layer] for layer in (QUERY, KEY, VALUE)], axis=2)
    projector_biases = np.concatenate([biases[:, layer] for layer in (QUERY, KEY, VALUE)], axis=1)
    is_small = len(item_biases) <= TABULATE_UP_TO
    first_inputs = _normalised(embeddings[: None if is_small else 0] * len(gain) ** 0.5)
    tabulated = first_inputs @ projectors[0] + projector_biases[0]
    arrays = (
        tabulated,
        _panels(embeddings[: -1 if is_small else 0]),
        matrices,
        biases,
        projectors,
        projector_biases,
        *_folded_attention(matrices, biases, heads),
    )
    embeddings = _aligned_copy(embeddings) if is_small else embeddings
    rest = gain, recency_slopes(heads), float(repeat[0]) * REPEAT_SCALE
    return kernels.CpuModel._make([embeddings, item_biases, *map(_aligned_copy, arrays), *rest])


class CpuSession:
    """A `Session` on compiled kernels. `compiled_arrays` lets the decoder step it without Python."""

    def __init__(self, model: kernels.CpuModel, windows: Ints, slots: int) -> None:
        (count, length), (blocks, _, width) = windows.shape, model.biases.shape
        cache, latest = _aligned((count, blocks, length + slots, width)), np.empty((count, width), np.float32)
        self._rows = kernels.Rows(cache, np.empty(count, np.int64), latest, np.empty(count, np.int64))
        self._model, self.compiled_arrays = model, (model[:], self._rows[:])
        kernels.prefill(model, self._rows, windows)

    def state(self, row: int) -> Floats:
        return self._rows.latest[row]

    def score(self, candidates: Ints | None) -> Floats:
        model, rows, items = self._model, self._rows, len(self._model.item_biases)
        if candidates is not None:
            return kernels.score_candidates(model, rows, np.ascontiguousarray(candidates, np.int64))
        if len(model.panels):
            # An odd number of cache lines to a row, or the rows would compete for the same places in it.
            room = _aligned((len(rows.last), len(model.panels) * STRIP_COLUMNS + CACHE_LINE // 4))
            kernels.score_panels(model, rows, room)
            scores = room[:, :items]
        else:
            scores = rows.latest @ model.embeddings[:-1].T
            scores += model.item_biases
        kernels.shift_repeats(scores, rows.last, model.repeat_shift)
        return scores

    def advance(self, chosen: Ints) -> None:
        kernels.advance(self._model, self._rows, np.ascontiguousarray(chosen, np.int64))
