"""Every item that anything has named, each with a row number."""

import math
from collections.abc import Iterable, Mapping
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from slatepace.engine.arrays import Floats, Ints, Mask
from slatepace.engine.decoding.pool import BARRED, OPEN
from slatepace.engine.hashing import stable_fraction
from slatepace.engine.id_index import IdIndex
from slatepace.schemas.candidates import pack_ids
from slatepace.schemas.fields import plain_name
from slatepace.schemas.inputs import Item
from slatepace.state.fields import Field, with_room
from slatepace.state.item_table import ItemTable

DESCRIPTION = ("title", "categories", "tags", "author")
# Requests name fields in their filters, so the number kept as arrays needs a limit.
MOST_FIELDS = 128
NAMED, SEEN, LISTED, WITHDRAWN = range(4)


def value_of(item: Item | None, name: str) -> Any:
    """The field of that name or, failing that, one whose name differs only in case, spaces and marks."""
    if item is None:
        return None
    if name in item.__dict__:
        return item.__dict__[name]
    if name in (own := item.model_extra or {}):
        return own[name]
    wanted = plain_name(name)
    return next((value for key, value in (own | item.__dict__).items() if plain_name(key) == wanted), None)


def looked_up(ids: Iterable[str], numbers: Mapping[str, int]) -> Ints:
    return np.fromiter(map(numbers.get, ids, repeat(-1)), np.int64)


class Availability(NamedTuple):
    """`states` are for a request without candidates, which loses `members_out` items this way."""

    is_out: Mask
    states: Ints
    members_out: int
    basis: object
    since: float
    until: float


class Catalogue(ItemTable):
    """The items by row. Arrays have one blank row at the end, so −1 is the row of any unknown id."""

    def __init__(self) -> None:
        self.ids: list[str] = []
        self.items: list[Item | None] = []
        self.has_listings = False
        self.redescribed: set[int] = set()
        # A new row or status raises `version`; any change to an item raises `edits`.
        self.version, self.edits = 0, 0
        self._rows: dict[str, int] = {}
        self._relisted_from: dict[str, float] = {}
        self._index = IdIndex()
        self._fields: dict[str, Field] = {}
        self._status = np.full(1, NAMED, np.int8)
        self._precedence, self._first_seen = np.zeros(1), np.full(1, np.nan)
        self._availability: Availability | None = None

    @property
    def rows(self) -> int:
        return len(self.ids) + 1

    @property
    def precedence(self) -> Floats:
        """Breaks ties alike on every worker, in whatever order items reached it."""
        return self._precedence[: self.rows]

    def intern(self, item_id: str, status: int = SEEN) -> int:
        row = self._rows.setdefault(item_id, len(self.ids))
        if row == len(self.ids):
            self.ids.append(item_id)
            self.items.append(None)
            if self.rows > len(self._status):
                self._status = with_room(self._status, self.rows, NAMED)
                self._precedence = with_room(self._precedence, len(self._status), 0)
                self._first_seen = with_room(self._first_seen, len(self._status), np.nan)
                for field in self._fields.values():
                    field.make_room(len(self._status))
            self._precedence[row] = stable_fraction(item_id)
            if "item_id" in self._fields:
                self._fields["item_id"].set(row, item_id)
            self.version += 1
        if self._status[row] < status:
            self._status[row], self.version = status, self.version + 1
        return row

    def intern_each(self, ids: list[str]) -> Ints:
        rows = self.indices(ids)
        for index in np.flatnonzero(self._status[: self.rows][rows] < SEEN).tolist():
            rows[index] = self.intern(ids[index])
        return rows

    def oldest_accepted(self, item_id: str) -> float | None:
        """A version whose `updated_at` is before this is a late copy. Only a newer one ends a withdrawal."""
        listed = self.get(item_id)
        return listed.updated_at if listed else self._relisted_from.get(item_id)

    def put(self, item: Item) -> None:
        oldest = self.oldest_accepted(item.item_id)
        if oldest is None or item.updated_at is None or item.updated_at >= oldest:
            self._replace(self.intern(item.item_id), item, WITHDRAWN if item.available is False else LISTED)
            self._relisted_from.pop(item.item_id, None)
            self.has_listings = True

    def remove(self, item_id: str, updated_at: float | None = None) -> None:
        """`updated_at` is that of the withdrawn version, for a catalogue that never held it."""
        if updated_at is None and (listed := self.get(item_id)):
            updated_at = listed.updated_at
        if updated_at is not None:
            self._relisted_from[item_id] = math.nextafter(updated_at, math.inf)
        self._replace(self.intern(item_id), None, WITHDRAWN)

    def _replace(self, row: int, item: Item | None, status: int) -> None:
        self.version, self.edits = self.version + int(self._status[row] != status), self.edits + 1
        old, self.items[row], self._status[row] = self.items[row], item, status
        for name, field in self._fields.items():
            if name != "item_id" and (value := value_of(item, name)) != value_of(old, name):
                field.set(row, value)
        if any(value_of(item, name) != value_of(old, name) for name in DESCRIPTION):
            self.redescribed.add(row)

    def note_first_events(self, rows: Ints, times: Floats) -> None:
        np.fmin.at(self._first_seen, rows, times)

    def get(self, item_id: str) -> Item | None:
        row = self._rows.get(item_id)
        return None if row is None else self.items[row]

    def indices(self, ids: Iterable[str]) -> Ints:
        return looked_up(ids, self._rows)

    def indices_of_packed(self, packed_ids: bytes) -> Ints:
        if unindexed := self.ids[len(self._index) :]:
            self._index.extend(pack_ids(unindexed))
        return self._index.numbers(packed_ids)

    def field(self, name: str) -> Field:
        field = self._fields.pop(name, None)
        if field is None:
            field, self._availability = Field(), None
            field.make_room(len(self._status))
            for row, item in enumerate(self.items):
                if (value := self.ids[row] if name == "item_id" else value_of(item, name)) not in (None, []):
                    field.set(row, value)
            if len(self._fields) >= MOST_FIELDS:
                del self._fields[next(iter(self._fields))]
        self._fields[name] = field
        return field

    def first_seen(self) -> Floats:
        return self._first_seen[: self.rows]

    def is_described(self) -> Mask:
        return np.asarray(self._status[: self.rows] >= LISTED)

    def is_member(self, item_id: str) -> bool:
        return bool(self._status[self._rows.get(item_id, -1)] >= (LISTED if self.has_listings else SEEN))

    def members(self) -> Mask:
        """What a request without candidates draws on: the listed items or, until there are any, all seen."""
        return np.asarray(self._status[: self.rows] >= (LISTED if self.has_listings else SEEN))

    def availability(self, now: float) -> Availability:
        """Worked out again only when an item changes, expires or is published."""
        expiring, publishing = self.field("expires_at"), self.field("published_at")
        basis, known = (
            (self.version, self.has_listings, expiring.version, publishing.version),
            self._availability,
        )
        if known is None or known.basis != basis or not known.since <= now < known.until:
            expiries, publications = expiring.numbers[: self.rows], publishing.numbers[: self.rows]
            is_out = (self._status[: self.rows] == WITHDRAWN) | (expiries <= now) | (publications > now)
            members, changes = self.members(), np.concatenate([expiries, publications])
            known = self._availability = Availability(
                is_out,
                np.where(members & ~is_out, np.int8(OPEN), np.int8(BARRED)),
                int(np.count_nonzero(members & is_out)),
                basis,
                changes[changes <= now].max(initial=-np.inf),
                changes[changes > now].min(initial=np.inf),
            )
        return known
