"""Adds up fading sums by key, as columns."""

from collections.abc import Callable, Iterator

import numpy as np

from slatepace.engine.arrays import Floats, Ints

# Rows are added up when they take much memory, and before they are read unless they are few.
MOST_ROWS, FEW_ROWS = 30_000, 40


class FadedTotals:
    """Rows of sums, each under a key and faded to a time. `half_lives_of` gives their half-lives by key."""

    def __init__(self, half_lives_of: Callable[[Ints], Floats]) -> None:
        self._half_lives_of = half_lives_of
        self._parts: list[tuple[Ints, Floats, Floats]] = []
        self._count, self._limit = 0, MOST_ROWS

    def add(self, keys: Ints, times: Floats, sums: Floats) -> None:
        self._parts.append((keys, times, sums))
        self._count += len(keys)
        if self._count > self._limit:
            self._add_up()
            self._limit = self._count + max(MOST_ROWS, self._count)

    def rows(self) -> Iterator[tuple[int, float, list[float]]]:
        """Each key, time and sums. A key may come more than once."""
        if self._count > FEW_ROWS:
            self._add_up()
        for keys, times, sums in self._parts:
            yield from zip(keys.tolist(), times.tolist(), sums.tolist(), strict=True)

    def _add_up(self) -> None:
        """Leaves one row for each key, at the latest of its times."""
        keys, times, sums = map(np.concatenate, zip(*self._parts, strict=True))
        distinct, rows = np.unique(keys, return_inverse=True)
        anchors, width = np.full(len(distinct), -np.inf), sums.shape[1]
        np.maximum.at(anchors, rows, times)
        # `exp2` is slow where it underflows.
        sums *= np.exp2(np.maximum((times - anchors[rows])[:, None] / self._half_lives_of(keys), -1000))
        places = (rows[:, None] * width + np.arange(width)).ravel()
        totals = np.bincount(places, sums.ravel(), len(distinct) * width)
        self._parts = [(distinct, anchors, np.asarray(totals, float).reshape(-1, width))]
        self._count = len(distinct)
