"""Finds the catalogue rows of a request's packed ids."""

import numpy as np

from slatepace.engine.arrays import Ints
from slatepace.engine.id_index import IdIndex
from slatepace.schemas.candidates import pack_ids
from slatepace.state.fields import with_room


class RowIndex:
    """The row of each of `ids`. An `IdIndex` never drops an id, so it is made anew once most are gone."""

    def __init__(self, ids: list[str]) -> None:
        self._ids = ids
        self._clear()

    def _clear(self) -> None:
        # The row of each number, and −1 at the end for an id that has no number.
        self._numbers, self._rows = IdIndex(), np.full(1, -1)
        self._unindexed = {row for row, item_id in enumerate(self._ids) if item_id}

    def add(self, row: int) -> None:
        self._unindexed.add(row)

    def remove(self, rows: Ints) -> None:
        self._rows[np.isin(self._rows, rows)] = -1
        self._unindexed.difference_update(rows.tolist())
        if len(self._numbers) > 2 * len(self._ids):
            self._clear()

    def rows_of(self, packed_ids: bytes) -> Ints:
        """Each id's row, or −1."""
        if self._unindexed:
            rows, self._unindexed = np.fromiter(self._unindexed, np.int64), set()
            numbers = self._numbers.numbers(self._packed(rows))
            first, is_new = len(self._numbers), numbers < 0
            self._numbers.extend(self._packed(rows[is_new]))
            numbers[is_new] = np.arange(first, len(self._numbers))
            self._rows = with_room(self._rows, len(self._numbers) + 1, -1)
            self._rows[numbers] = rows
        return self._rows[self._numbers.numbers(packed_ids)]

    def _packed(self, rows: Ints) -> bytes:
        return pack_ids([self._ids[row] for row in rows.tolist()])
