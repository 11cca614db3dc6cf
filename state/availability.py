"""Which of the catalogue's items may be served at a time."""

from typing import TYPE_CHECKING, Self

import numpy as np

from slatepace.engine.arrays import Ints
from slatepace.engine.decoding.pool import BARRED, OPEN
from slatepace.state.changes import ChangeReader

if TYPE_CHECKING:
    from slatepace.state.catalogue import Catalogue


class Availability:
    """`is_out` marks the items that are withdrawn, unavailable, expired or not yet published.

    `states` are for a request without candidates, which loses `members_out` items this way. An edit is
    patched in, and all is worked out again only when some item expires or is published.
    """

    def __init__(self) -> None:
        self._reader, self._since, self._until = ChangeReader(), np.inf, -np.inf
        self.is_out, self._is_member_out, self.states = (
            np.zeros(0, bool),
            np.zeros(0, bool),
            np.zeros(0, np.int8),
        )
        self.members_out = self._rows_out = 0
        self._version: object = None

    def at(self, catalogue: "Catalogue", now: float) -> Self:
        if self._version == catalogue.version and self._since <= now < self._until:
            return self
        self._version = catalogue.version
        self._fields = catalogue.field("expires_at"), catalogue.field("published_at")
        rows = self._reader.changed_rows([catalogue.changes, *(field.changes for field in self._fields)])
        if rows is None or not self._since <= now < self._until:
            self.is_out, self._is_member_out = np.zeros((2, catalogue.rows), bool)
            self.states = np.zeros(catalogue.rows, np.int8)
            self._since, self._until, self._rows_out = -np.inf, np.inf, 0
            self._fill(catalogue, slice(catalogue.rows), now)
        elif len(rows):
            self._fill(catalogue, rows, now)
        self.members_out = self._rows_out + catalogue.withdrawals.count
        return self

    def _fill(self, catalogue: "Catalogue", rows: Ints | slice, now: float) -> None:
        expiries, publications = (field.numbers[rows] for field in self._fields)
        is_out, members = (
            catalogue.is_off(rows) | (expiries <= now) | (publications > now),
            catalogue.members(rows),
        )
        self._rows_out += int(
            np.count_nonzero(members & is_out) - np.count_nonzero(self._is_member_out[rows])
        )
        self.is_out[rows], self._is_member_out[rows] = is_out, members & is_out
        self.states[rows] = np.where(members & ~is_out, np.int8(OPEN), np.int8(BARRED))
        times = np.concatenate([expiries, publications])
        self._since = times[times <= now].max(initial=self._since)
        self._until = times[times > now].min(initial=self._until)
