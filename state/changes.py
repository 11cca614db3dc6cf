"""Logs of the rows that changed, by which arrays over the catalogue are patched and not built again."""

from array import array
from collections.abc import Sequence

import numpy as np

from slatepace.engine.arrays import Ints

# A reader that is further behind builds its arrays again, which by then costs about as much.
MOST_LOGGED = 16_384
NO_ROWS = np.zeros(0, np.int64)


class ChangeLog:
    """The latest rows at which something changed. `count` rises with each."""

    def __init__(self) -> None:
        self.count, self._rows = 0, array("i")

    def note(self, rows: Sequence[int]) -> None:
        self.count += len(rows)
        self._rows.extend(rows)
        if len(self._rows) > 2 * MOST_LOGGED:
            del self._rows[:-MOST_LOGGED]

    def note_many(self, rows: Ints) -> None:
        if len(rows) > MOST_LOGGED:
            self.note_all()
        else:
            self.note(rows.tolist())

    def note_all(self) -> None:
        self.count, self._rows = self.count + 1, array("i")

    def since(self, count: int) -> Sequence[int] | None:
        start = len(self._rows) - (self.count - count)
        return self._rows[start:] if start >= 0 else None


class ChangeReader:
    """One reader's place in the logs of what it is worked out from."""

    def __init__(self) -> None:
        self._logs: Sequence[ChangeLog] | None = None
        self._counts: list[int] = []

    @property
    def is_behind(self) -> bool:
        return self._counts != [log.count for log in self._logs or ()]

    def changed_rows(self, logs: Sequence[ChangeLog]) -> Ints | None:
        """The distinct rows that changed since the last call, or None if any row may have."""
        is_same, known = logs == self._logs, self._counts
        self._logs, self._counts = logs, [log.count for log in logs]
        if not is_same:
            return None
        if known == self._counts:
            return NO_ROWS
        rows: set[int] = set()
        for log, count in zip(logs, known, strict=True):
            if (own := log.since(count)) is None:
                return None
            rows.update(own)
        return np.fromiter(rows, np.int64, len(rows))
