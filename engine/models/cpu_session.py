"""Slates in progress on the CPU, without torch."""

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.models import kernels
from slatepace.engine.models.weights import Weights


class CpuSession:
    def __init__(self, weights: Weights, slopes: Floats, windows: Ints, slots: int) -> None:
        (rows, length), heads, width = windows.shape, len(slopes), len(weights.gain)
        self._weights = weights
        self._latest = np.empty((rows, width), np.float32)
        # Plain tuples, because numba takes far longer to recognise a named one on each call.
        self._state = (
            (weights.embeddings, weights.matrices, weights.biases, weights.gain, slopes),
            np.empty((rows, len(weights.matrices), heads, 2, length + slots, width // heads), np.float32),
            np.zeros(rows, np.int64),
            self._latest,
        )
        kernels.prefill(*self._state, windows)

    def state(self, row: int) -> Floats:
        return self._latest[row]

    def score(self, candidates: Ints | None) -> Floats:
        embeddings, item_biases = self._weights[:2]
        if candidates is None:
            scores = self._latest @ embeddings[:-1].T
            scores += item_biases
            return scores
        candidates = np.ascontiguousarray(candidates, np.int64)
        return kernels.score_candidates(embeddings, item_biases, self._latest, candidates)

    def advance(self, chosen: Ints) -> None:
        kernels.advance(*self._state, np.ascontiguousarray(chosen, np.int64))
