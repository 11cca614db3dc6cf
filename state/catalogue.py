"""Every item that anything has named, each with a row number."""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import repeat

import numpy as np

from slatepace.engine.arrays import Floats, Ints, Mask
from slatepace.engine.hashing import stable_fraction
from slatepace.schemas.fields import DAY
from slatepace.schemas.inputs import Item
from slatepace.state.availability import Availability
from slatepace.state.changes import ChangeLog
from slatepace.state.columns import Columns, Values
from slatepace.state.fields import Field, with_room
from slatepace.state.item_table import ItemTable
from slatepace.state.row_index import RowIndex
from slatepace.state.withdrawals import Withdrawals

NAMED, SEEN, LISTED, UNAVAILABLE, WITHDRAWN = range(5)
# Up to this size all is quickly worked out again, so no rows are kept spare and percentiles never wait.
SMALL = 1024
SPARE_SHARE = 1 / 16
# A withdrawn item keeps its row while its statistics still say something about the users who took it.
IDLE_BEFORE_FREED = 30 * DAY


def _description(item: Item | None) -> object:
    return item and (item.title, item.categories, item.tags, item.author)


@lru_cache(1024)
def _shared(names: frozenset[str]) -> set[str]:
    return set(names)


def looked_up(ids: Iterable[str], numbers: Mapping[str, int]) -> Ints:
    return np.fromiter(map(numbers.get, ids, repeat(-1)), np.int64)


class Catalogue(ItemTable):
    """The items by row. Arrays end with spare rows, which are blank, so −1 is the row of any unknown id.

    A new item takes a spare row or a freed one, so that no array has to grow. A freed row's id is "".
    """

    def __init__(self) -> None:
        self.ids: list[str] = []
        self.items: list[Item | None] = []
        self.has_listings = False
        self.redescribed: set[int] = set()
        self.withdrawals = Withdrawals()
        # Any change to an item raises `edits`. `changes` has the rows with a new id, status or first event.
        self.edits, self.changes = 0, ChangeLog()
        self._size, self._rows, self._index = 1, dict[str, int](), RowIndex(self.ids)
        self._freed: list[int] = []
        self._free: list[int] = []
        self._newly_withdrawn = self._rankings = 0
        self._relisted_from: dict[str, float] = {}
        self._columns, self._availability = Columns(self._values_at), Availability()
        self._status, self._precedence = np.full(1, NAMED, np.int8), np.zeros(1)
        self._first_seen, self._last_seen = np.full(1, np.nan), np.full(1, -np.inf)

    @property
    def rows(self) -> int:
        return self._size

    @property
    def version(self) -> tuple[int, int, int]:
        """Changes with anything that a rule may read."""
        return self.edits, self.changes.count, self._rankings

    @property
    def precedence(self) -> Floats:
        """Breaks ties alike on every worker, in whatever order items reached it."""
        return self._precedence[: self.rows]

    def intern(self, item_id: str, status: int = SEEN) -> int:
        if (row := self._rows.get(item_id)) is None:
            row = self._rows[item_id] = self._free.pop() if self._free else self._spare_row()
            self._columns.will_change(row)
            self.ids[row], self._precedence[row] = item_id, stable_fraction(item_id)
            self._index.add(row)
            if (since := self.withdrawals.relisted_from(item_id, take=True)) is not None:
                self._relisted_from[item_id], status = since, WITHDRAWN
        elif self._status[row] >= status:
            return row
        self._status[row] = status
        self.changes.note([row])
        return row

    def _spare_row(self) -> int:
        self.ids.append("")
        self.items.append(None)
        if (used := len(self.ids)) == self._size:
            size = self._size = used + 1 + (int(used * SPARE_SHARE) if used >= SMALL else 0)
            self._status, self._precedence = (
                with_room(self._status, size, NAMED),
                with_room(self._precedence, size, 0),
            )
            self._first_seen = with_room(self._first_seen, size, np.nan)
            self._last_seen = with_room(self._last_seen, size, -np.inf)
            self._columns.grow(size)
            self.changes.note_all()
        return used - 1

    def intern_each(self, ids: list[str]) -> Ints:
        rows = self.indices(ids)
        for index in np.flatnonzero(self._status[rows] < SEEN).tolist():
            rows[index] = self.intern(ids[index])
        return rows

    def oldest_accepted(self, item_id: str) -> float | None:
        """A version whose `updated_at` is before this is a late copy. Only a newer one ends a withdrawal."""
        if listed := self.get(item_id):
            return listed.updated_at
        since = self._relisted_from.get(item_id, self.withdrawals.relisted_from(item_id))
        return None if since == -math.inf else since

    def put(self, item: Item) -> None:
        oldest = self.oldest_accepted(item.item_id)
        if oldest is None or item.updated_at is None or item.updated_at >= oldest:
            # A set of its own is a third of an item's memory.
            object.__setattr__(item, "__pydantic_fields_set__", _shared(frozenset(item.model_fields_set)))
            self._replace(self.intern(item.item_id), item, UNAVAILABLE if item.available is False else LISTED)
            self._relisted_from.pop(item.item_id, None)
            if not self.has_listings:
                self.has_listings = True
                self.changes.note_all()

    def remove(self, item_id: str, updated_at: float | None = None) -> None:
        """`updated_at` is that of the withdrawn version, for a catalogue that never held it."""
        row = self.intern(item_id)
        if updated_at is None and (listed := self.items[row]):
            updated_at = listed.updated_at
        if updated_at is not None:
            self._relisted_from[item_id] = math.nextafter(updated_at, math.inf)
        self._replace(row, None, WITHDRAWN)
        self._newly_withdrawn += 1

    def _replace(self, row: int, item: Item | None, status: int) -> None:
        self._columns.will_change(row)
        if _description(item) != _description(self.items[row]):
            self.redescribed.add(row)
        if self._status[row] != status:
            self.changes.note([row])
        self.items[row], self._status[row], self.edits = item, status, self.edits + 1

    @property
    def has_many_to_free(self) -> bool:
        return self._newly_withdrawn > max(SMALL, self.rows * SPARE_SHARE / 2)

    def free_withdrawn(self, now: float, kept: Ints) -> Ints:
        """Blanks the rows of the withdrawn items that are idle and not `kept`, and returns them."""
        self._newly_withdrawn, withdrawn = 0, np.flatnonzero(self._status == WITHDRAWN)
        rows = withdrawn[self._last_seen[withdrawn] <= now - IDLE_BEFORE_FREED]
        if not len(rows) or not len(rows := rows[~np.isin(rows, kept)]):
            return rows
        ids = [self.ids[row] for row in rows.tolist()]
        self.withdrawals.add(ids, [self._relisted_from.pop(item_id, -math.inf) for item_id in ids])
        for row in rows.tolist():
            self._columns.will_change(row)
            del self._rows[self.ids[row]]
            self.ids[row] = ""
        self._status[rows], self._precedence[rows] = NAMED, 0
        self._first_seen[rows], self._last_seen[rows] = np.nan, -np.inf
        self._index.remove(rows)
        self.changes.note(rows.tolist())
        self._freed += rows.tolist()
        return rows

    def offer_freed_rows(self) -> None:
        """Lets new items take them, once no array of scores still holds their former items'."""
        self._free, self._freed = self._free + self._freed, []

    def note_first_events(self, rows: Ints, times: Floats) -> None:
        self.changes.note(rows[~(self._first_seen[rows] <= times)].tolist())
        np.fmin.at(self._first_seen, rows, times)

    def note_last_events(self, rows: Ints, times: Floats) -> None:
        np.maximum.at(self._last_seen, rows, times)

    def get(self, item_id: str) -> Item | None:
        row = self._rows.get(item_id)
        return None if row is None else self.items[row]

    def indices(self, ids: Iterable[str]) -> Ints:
        return looked_up(ids, self._rows)

    def indices_of_packed(self, packed_ids: bytes) -> Ints:
        return self._index.rows_of(packed_ids)

    def _values_at(self, row: int) -> Values:
        if row >= len(self.ids) or not self.ids[row]:
            return {}
        if (item := self.items[row]) is None:
            return {"item_id": self.ids[row]}
        given = (item.__pydantic_extra__ or {}) | item.__dict__
        return {
            name: each
            for name, each in given.items()
            if each is not None and (type(each) is not list or each)
        }

    def has_field(self, name: str) -> bool:
        return self._columns.has(name)

    def field(self, name: str) -> Field:
        return self._columns.field(name)

    def percentiles(self, name: str) -> Floats:
        field = self.field(name)
        return (field.rank() if field.percentiles is None or self.rows <= SMALL else field.percentiles)[
            : self.rows
        ]

    def rank_fields_in_steps(self) -> Iterator[None]:
        """Takes the percentiles anew, of the fields whose percentiles are in use."""
        for field in self._columns.in_use():
            if field.percentiles is not None:
                field.rank()
                self._rankings += 1
                yield

    def first_seen(self) -> Floats:
        return self._first_seen[: self.rows]

    def is_described(self) -> Mask:
        return np.asarray(self._status[: self.rows] >= LISTED)

    def is_member(self, item_id: str) -> bool:
        row = self._rows.get(item_id)
        return bool(self.withdrawals.contains([item_id])[0] if row is None else self.members(np.array(row)))

    def members(self, rows: Ints | slice = slice(None)) -> Mask:
        """What a request without candidates draws on: the listed items or, until there are any, all seen."""
        return np.asarray(self._status[: self.rows][rows] >= (LISTED if self.has_listings else SEEN))

    def is_off(self, rows: Ints | slice) -> Mask:
        """Whether each item is withdrawn or not `available`."""
        return np.asarray(self._status[: self.rows][rows] >= UNAVAILABLE)

    def availability(self, now: float) -> Availability:
        return self._availability.at(self, now)
