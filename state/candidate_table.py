"""A request's candidates as a table: their fields in the request, with those in the catalogue."""

import numpy as np

from slatepace.engine.arrays import Floats, Ints, Mask
from slatepace.schemas.candidates import OwnFields
from slatepace.schemas.fields import plain_name
from slatepace.state.catalogue import Catalogue
from slatepace.state.fields import Field
from slatepace.state.item_table import ItemTable


class CandidateTable(ItemTable):
    """A row for each candidate. `unknown` has the place of each id that the catalogue lacks.

    Where both the request and the catalogue give a field, `own_wins` says whose value counts.
    """

    def __init__(
        self, catalogue: Catalogue, rows: Ints, unknown: dict[str, int], own: OwnFields, own_wins: bool = True
    ) -> None:
        self._catalogue, self._rows, self._unknown = catalogue, rows, unknown
        self._own, self._own_wins = own, own_wins
        self._fields: dict[str, Field] = {}

    @property
    def rows(self) -> int:
        return len(self._rows)

    def with_catalogue_first(self) -> "CandidateTable":
        return CandidateTable(self._catalogue, self._rows, self._unknown, self._own, own_wins=False)

    def has_own(self, name: str) -> bool:
        return plain_name(name) in self._own

    def field(self, name: str) -> Field:
        if name not in self._fields:
            field = self._fields[name] = self._catalogue.field(name).part(self._rows)
            own = self._own.get(plain_name(name), {})
            if name == "item_id":
                own = dict(zip(self._unknown.values(), self._unknown, strict=True))
            elif not self._own_wins:
                own = {place: value for place, value in own.items() if field.codes[place, 0] < 0}
            field.set_many(list(own), own.values())
        return self._fields[name]

    def first_seen(self) -> Floats:
        return self._catalogue.first_seen()[self._rows]

    def is_described(self) -> Mask:
        is_described = self._catalogue.is_described()[self._rows]
        is_described[list(set().union(*self._own.values()))] = True
        return is_described

    def reference_numbers(self, name: str) -> Floats:
        listed = self._catalogue.reference_numbers(name)
        return listed if np.isfinite(listed).any() else self.numbers(name)

    def is_unavailable(self, now: float) -> Mask:
        is_off = self.field("available").has_any([False], self.rows)
        return is_off | (self.numbers("expires_at") <= now) | (self.numbers("published_at") > now)
