"""A request's candidates as a table: their fields in the request, with those in the catalogue."""

from typing import Any

import numpy as np

from slatepace.engine.arrays import Floats, Ints, Mask
from slatepace.schemas.candidates import OwnFields
from slatepace.schemas.fields import plain_name
from slatepace.state.catalogue import Catalogue
from slatepace.state.fields import Field, number_of, percentiles_of
from slatepace.state.item_table import ItemTable


class CandidateTable(ItemTable):
    """A row for each candidate. `unknown` has the place of each id that the catalogue lacks.

    Where both the request and the catalogue give a field, `own_wins` says whose value counts.
    `fields_read` has the plain names of the fields asked for so far, and `compares_rows` says whether some
    row's figure has depended on the other rows.
    """

    def __init__(
        self, catalogue: Catalogue, rows: Ints, unknown: dict[str, int], own: OwnFields, own_wins: bool = True
    ) -> None:
        self._catalogue, self._rows, self._unknown = catalogue, rows, unknown
        self._own, self._own_wins = own, own_wins
        self._fields: dict[str, Field] = {}
        self._numbers: dict[str, Floats] = {}
        self.fields_read, self.compares_rows = set[str](), False

    @property
    def rows(self) -> int:
        return len(self._rows)

    def with_catalogue_first(self) -> "CandidateTable":
        return CandidateTable(self._catalogue, self._rows, self._unknown, self._own, own_wins=False)

    def has_own(self, name: str) -> bool:
        self.fields_read.add(plain := plain_name(name))
        return plain in self._own

    def has_field(self, name: str) -> bool:
        return name == "item_id" or self.has_own(name) or self._catalogue.has_field(name)

    def _own_values(self, name: str) -> dict[int, Any]:
        """The values that replace the catalogue's, by place."""
        if name == "item_id":
            return dict(zip(self._unknown.values(), self._unknown, strict=True))
        own = self._own[plain_name(name)] if self.has_own(name) else {}
        if self._own_wins or not own:
            return own
        lacking = np.flatnonzero(self._catalogue.field(name).codes[self._rows, 0] < 0).tolist()
        return {place: own[place] for place in lacking if place in own}

    def field(self, name: str) -> Field:
        if name not in self._fields:
            own = self._own_values(name)
            field = self._fields[name] = self._catalogue.field(name).part(self._rows, bool(own))
            field.set_many(list(own), list(own.values()))
        return self._fields[name]

    def numbers(self, name: str) -> Floats:
        """Spares plain numbers the making of labels."""
        if name not in self._numbers:
            own, numbers = self._own_values(name), self._catalogue.field(name).numbers[self._rows]
            if not set(map(type, own.values())) <= {int, float}:
                numbers = super().numbers(name)
            elif own:
                numbers[list(own)] = list(map(number_of, own.values()))
            self._numbers[name] = numbers
        return self._numbers[name]

    def first_seen(self) -> Floats:
        return self._catalogue.first_seen()[self._rows]

    def is_described(self) -> Mask:
        is_described = self._catalogue.is_described()[self._rows]
        is_described[list(set().union(*self._own.values()))] = True
        return is_described

    def percentiles(self, name: str) -> Floats:
        """Among the candidates, if the catalogue has no numbers in the field."""
        listed = self._catalogue.percentiles(name)[self._rows]
        if not self.has_own(name):
            return listed
        ordered = self._catalogue.field(name).ordered
        return percentiles_of(self.numbers(name), ordered) if len(ordered) else self.compared(name).rank()

    def compared(self, name: str) -> Field:
        """A field, for a figure that depends on what the other candidates have."""
        self.compares_rows = True
        return self.field(name)

    def is_unavailable(self, now: float) -> Mask:
        """By their own fields. Where they have none of these, the catalogue's `availability` has it all."""
        if not any(list(map(self.has_own, ("available", "expires_at", "published_at")))):
            return np.zeros(0, bool)
        is_off = self.field("available").has_any([False], self.rows)
        return is_off | (self.numbers("expires_at") <= now) | (self.numbers("published_at") > now)
