"""Slates in progress on the CPU, without torch."""

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.models import kernels
from slatepace.engine.models.weights import REPEAT_SCALE, Weights, recency_slopes

# Tabulating triples the memory that embeddings take.
TABULATE_UP_TO = 50_000


class CpuModel:
    def __init__(self, weights: Weights, heads: int) -> None:
        embeddings, item_biases, matrices, biases, gain, repeat = self.weights = weights
        tabulated = embeddings if len(item_biases) <= TABULATE_UP_TO else embeddings[:0]
        projections = kernels.first_projections(tabulated, matrices, biases)
        # A plain tuple, because numba takes longer to recognise a named one on each call.
        self.arrays = embeddings, projections, matrices, biases, gain, recency_slopes(heads)
        self.heads, self.repeat_shift = heads, float(repeat[0]) * REPEAT_SCALE


class CpuSession:
    def __init__(self, model: CpuModel, windows: Ints, slots: int) -> None:
        (rows, length), (blocks, _, width) = windows.shape, model.weights.biases.shape
        self._weights, self._shift, self._last = model.weights, model.repeat_shift, windows[:, -1].copy()
        self._latest = np.empty((rows, width), np.float32)
        cache = np.empty((rows, blocks, model.heads, 2, length + slots, width // model.heads), np.float32)
        self._state = model.arrays, cache, np.zeros(rows, np.int64), self._latest
        kernels.prefill(*self._state, windows)

    def state(self, row: int) -> Floats:
        return self._latest[row]

    def score(self, candidates: Ints | None) -> Floats:
        embeddings, item_biases = self._weights[:2]
        if candidates is None:
            scores = self._latest @ embeddings[:-1].T
            scores += item_biases
            rows = np.flatnonzero(self._last < len(item_biases))
            scores[rows, self._last[rows]] += self._shift
            return scores
        candidates = np.ascontiguousarray(candidates, np.int64)
        return kernels.score_candidates(
            embeddings, item_biases, self._latest, candidates, self._last, self._shift
        )

    def advance(self, chosen: Ints) -> None:
        kernels.advance(*self._state, np.ascontiguousarray(chosen, np.int64))
        np.copyto(self._last, chosen, where=chosen >= 0)
