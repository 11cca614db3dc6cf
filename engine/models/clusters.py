"""Seeded k-means, in bounded memory."""

import numpy as np

from slatepace.engine.arrays import Floats, Ints

ROUNDS = 8
SAMPLE_PER_CLUSTER = 48
POINTS_AT_ONCE = 2048


def nearest(points: Floats, centres: Floats) -> Ints:
    half_norms = (centres**2).sum(axis=1) / 2
    parts = np.array_split(points, len(points) // POINTS_AT_ONCE + 1)
    return np.concatenate([(part @ centres.T - half_norms).argmax(axis=1) for part in parts])


def k_means(points: Floats, count: int, rng: np.random.Generator) -> Floats:
    """At most `count` centres, fitted to a sample of the points."""
    sample = points[rng.permutation(len(points))[: count * SAMPLE_PER_CLUSTER]]
    centres = sample[:count]
    for _ in range(ROUNDS):
        labels = nearest(sample, centres)
        sizes = np.bincount(labels, minlength=len(centres))
        sums = np.stack([np.bincount(labels, column, len(centres)) for column in sample.T], axis=1)
        centres = (sums[sizes > 0] / sizes[sizes > 0, None]).astype(points.dtype)
    return centres
