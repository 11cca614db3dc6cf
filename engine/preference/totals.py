"""Adds up fading sums by key, as columns."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import count, islice
from typing import Generic, TypeVar

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.compiled import compiled
from slatepace.engine.preference.decay import left_after

Key = TypeVar("Key", bound=Hashable)

# The columns of a total, before its sums.
FIRST_AT, LAST_AT, SUMS = range(3)


@compiled
def _add(totals: Floats, numbers: Ints, times: Floats, sums: Floats, spans: Floats, scales: Floats) -> None:
    for row, number in enumerate(numbers):
        total, time, span, left = totals[number], times[row], 0.0, 0.0
        gap, is_later = abs(time - total[LAST_AT]), time > total[LAST_AT]
        total[FIRST_AT], total[LAST_AT] = min(total[FIRST_AT], time), max(total[LAST_AT], time)
        for column in range(len(spans)):
            old, new = total[SUMS + column], sums[row, column]
            earlier, later = (old, new) if is_later else (new, old)
            if earlier and spans[column] != span:
                span = spans[column]
                left = left_after(gap, span * scales[row])
            total[SUMS + column] = later + earlier * left


class FadedTotals(Generic[Key]):
    """A row of sums for each key, faded to the latest of its times. A column's half-life is in `spans`."""

    def __init__(self, spans: Floats) -> None:
        self._spans, self._numbers = spans, defaultdict[Key, int](count().__next__)
        self._totals = np.zeros((0, SUMS + len(spans)))

    def __len__(self) -> int:
        return len(self._numbers)

    def numbered(self, keys: Iterable[Key]) -> tuple[Ints, list[Key]]:
        """Each key's number, and the keys that are new."""
        known = len(self)
        numbers = np.fromiter(map(self._numbers.__getitem__, keys), np.int64)
        if len(self) > (size := len(self._totals)):
            old, self._totals = self._totals, np.zeros((len(self) + size, self._totals.shape[1]))
            self._totals[:size], self._totals[size:, :SUMS] = old, (np.inf, -np.inf)
        return numbers, list(islice(reversed(self._numbers), len(self) - known))

    def add(self, numbers: Ints, times: Floats, sums: Floats, scales: Floats) -> None:
        """A row's half-lives are the `spans` times its scale."""
        _add(self._totals, numbers, times, sums, self._spans, scales)

    def rows(self) -> Iterator[tuple[Key, float, float, list[float]]]:
        """Each key that was added to, its first and last time, and its sums."""
        totals = self._totals[: len(self)]
        times = totals[:, FIRST_AT].tolist(), totals[:, LAST_AT].tolist()
        rows = zip(self._numbers, *times, map(np.ndarray.tolist, totals[:, SUMS:]), strict=True)
        return (row for row in rows if row[1] <= row[2])
