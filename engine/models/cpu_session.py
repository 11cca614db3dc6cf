"""Slates in progress on the CPU, without torch."""

import math

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.models import kernels
from slatepace.engine.models.layers import normalised
from slatepace.engine.models.weights import KEY, MERGE, QUERY, REPEAT_SCALE, VALUE, Weights, recency_slopes

# Tabulating triples the memory that embeddings take.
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


def _first_projections(embeddings: Floats, matrices: Floats, biases: Floats) -> Floats:
    """The first block's query, key and value of each token, which depend on nothing else."""
    normal = normalised(embeddings * embeddings.shape[1] ** 0.5)
    return normal @ matrices[0, :MERGE] + biases[0, :MERGE, None]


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
    folded = (
        np.einsum("bihd,bjhd->bihj", queries, keys).reshape(blocks, width, -1),
        np.einsum("bhd,bjhd->bhj", biases[:, QUERY].reshape(blocks, heads, -1), keys).reshape(blocks, -1),
        np.einsum("bihd,bhdj->bhij", values, merges).reshape(blocks, -1, width),
        np.einsum("bi,bij->bj", biases[:, VALUE], matrices[:, MERGE]) + biases[:, MERGE],
    )
    return tuple(map(_aligned_copy, folded))


class CpuModel:
    def __init__(self, weights: Weights, heads: int) -> None:
        embeddings, item_biases, matrices, biases, gain, repeat = self.weights = weights
        tabulated = embeddings if len(item_biases) <= TABULATE_UP_TO else embeddings[:0]
        projections, matrices = (
            _aligned_copy(_first_projections(tabulated, matrices, biases)),
            _aligned_copy(matrices),
        )
        folded = _folded_attention(matrices, biases, heads)
        self.repeat_shift = float(repeat[0]) * REPEAT_SCALE
        # A plain tuple, because numba takes longer to recognise a named one on each call.
        network = embeddings, projections, matrices, biases, folded, gain, recency_slopes(heads)
        self.arrays = *network, item_biases, self.repeat_shift


class CpuSession:
    def __init__(self, model: CpuModel, windows: Ints, slots: int) -> None:
        (rows, length), (blocks, _, width) = windows.shape, model.weights.biases.shape
        self._embeddings, self._item_biases = model.weights[:2]
        self._shift, self._last = model.repeat_shift, np.empty(rows, np.int64)
        self._latest = np.empty((rows, width), np.float32)
        cache = _aligned((rows, blocks, length + slots, width))
        self.compiled_arrays = model.arrays, cache, np.empty(rows, np.int64), self._latest, self._last
        kernels.prefill(*self.compiled_arrays, windows)

    def state(self, row: int) -> Floats:
        return self._latest[row]

    def score(self, candidates: Ints | None) -> Floats:
        if candidates is None:
            scores = self._latest @ self._embeddings[:-1].T
            kernels.add_biases(scores, self._item_biases, self._last, self._shift)
            return scores
        candidates = np.ascontiguousarray(candidates, np.int64)
        return kernels.score_candidates(self.compiled_arrays[0], self._latest, self._last, candidates)

    def advance(self, chosen: Ints) -> None:
        kernels.advance(*self.compiled_arrays, np.ascontiguousarray(chosen, np.int64))
