"""Intervals from a bootstrap over users, since one user's rows are not independent."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from slatepace.engine.arrays import Floats

LEVEL = 0.95
BLOCK_CELLS = 1 << 22
KEPT_CELLS = 1 << 26
LEAST_DEFINED_SHARE = 0.9


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class UserBootstrap:
    """`users` has one entry for each row. Every call sees the same draws, so differences are paired.

    >>> clicks = UserBootstrap(["ann", "ann", "bo", "cy"]).ratio([1, 1, 0, 0])
    >>> estimate(clicks)
    Estimate(value=0.5, low=0.0, high=1.0)
    """

    def __init__(self, users: Sequence[str], seed: int = 0, draws: int = 1000) -> None:
        index = {user: number for number, user in enumerate(sorted(set(users)))}
        self._user_of_row = np.array([index[user] for user in users], dtype=np.intp)
        self.users, self._seed, self._draws = len(index), seed, draws
        # Too many users' draws to keep are made again from the seed.
        self._kept = list(self._blocks()) if 1 < self.users <= KEPT_CELLS // max(draws, 1) else None

    def ratio(self, numerators: ArrayLike, denominators: ArrayLike | None = None) -> Floats:
        """Sum over sum: element 0 on the data, and the rest on each draw. NaN where nothing is summed."""
        rows = np.ones(len(self._user_of_row)) if denominators is None else denominators
        return self.ratios([(numerators, rows)])[0]

    def ratios(self, pairs: Sequence[tuple[ArrayLike, ArrayLike]]) -> list[Floats]:
        """`ratio` for each numerator and denominator, in one pass over the draws."""
        columns = (np.asarray(column, float) for pair in pairs for column in pair)
        sums = np.stack([np.bincount(self._user_of_row, column, self.users) for column in columns], axis=1)
        totals = np.full((self._draws + 1, sums.shape[1]), np.nan)
        totals[0] = sums.sum(axis=0)
        # One user's draws are all alike, which would pass for certainty.
        if (varies := np.repeat(np.count_nonzero(sums[:, 1::2], axis=0) > 1, 2)).any():
            totals[1:, varies] = np.concatenate([b @ sums[:, varies] for b in self._kept or self._blocks()])
        above, below = totals[:, ::2].T, totals[:, 1::2].T
        return list(np.divide(above, below, out=np.full(above.shape, np.nan), where=below != 0))

    def _blocks(self) -> Iterator[np.ndarray]:
        """How many times each draw takes each user."""
        random, step = np.random.default_rng(self._seed), max(1, BLOCK_CELLS // self.users)
        for start in range(0, self._draws, step):
            picks = random.integers(self.users, size=(min(step, self._draws - start), self.users))
            yield np.array([np.bincount(row, minlength=self.users) for row in picks], dtype=np.uint8)


def estimate(draws: Floats) -> Estimate | None:
    """The value and its 95% percentile interval, or None when it or too many of its draws are undefined."""
    defined = draws[1:][np.isfinite(draws[1:])]
    if not np.isfinite(draws[0]) or len(defined) < max(1, LEAST_DEFINED_SHARE * (len(draws) - 1)):
        return None
    low, high = np.quantile(defined, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    return Estimate(float(draws[0]), float(low), float(high))
