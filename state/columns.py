"""The catalogue's fields as columns, kept up with its items."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from typing import Any
from weakref import WeakValueDictionary

from slatepace.schemas.fields import plain_name
from slatepace.state.fields import Field

# A field is common once this many items have it, and this share of them.
LEAST_COMMON, COMMON_SHARE = 1000, 1 / 32
# The mean length of lists or objects, as text, past which a field is no label but, say, an embedding.
LONGEST_LABELS = 500
MOST_UNREAD, MOST_RECENT = 1000, 32

Values = dict[str, Any]


def value_of(values: Values, name: str) -> Any:
    """The field of that name or, failing that, one whose name differs only in case, spaces and marks."""
    if name in values:
        return values[name]
    wanted = plain_name(name)
    return next((value for key, value in values.items() if plain_name(key) == wanted), None)


class Columns:
    """A `Field` for each name, from `values_at(row)`.

    A common field's column is filled as items come, so that no request waits for it. A rare one's is filled
    from its few holders when it is asked for, and lasts while a rule uses it or it was asked for lately.
    """

    def __init__(self, values_at: Callable[[int], Values]) -> None:
        self._values_at, self._rows = values_at, 1
        self._fields: WeakValueDictionary[str, Field] = WeakValueDictionary()
        self._common: dict[str, Field] = {}
        self._recent: deque[Field] = deque(maxlen=MOST_RECENT)
        # By plain name: how items spell it and, unless it is common, their rows.
        self._spellings: dict[str, list[str]] = {}
        self._holders: dict[str, set[int]] = {}
        # The values that the columns still have, at rows that have changed.
        self._unread: dict[int, Values] = {}

    def grow(self, rows: int) -> None:
        self._rows = rows
        for field in self._fields.values():
            field.make_room(rows)
            field.forget_percentiles()

    def will_change(self, row: int) -> None:
        if row not in self._unread:
            if len(self._unread) >= MOST_UNREAD:
                self._read_changes()
            self._unread[row] = self._values_at(row)

    def has(self, name: str) -> bool:
        """False only if no item has the field."""
        self._read_changes()
        return plain_name(name) in self._spellings

    def field(self, name: str) -> Field:
        self._read_changes()
        if name in self._common:
            return self._common[name]
        # Every spelling that no item uses reads alike, and requests can make up any number of them.
        if (spellings := self._spellings.get(plain_name(name))) and name not in spellings:
            name = spellings[0]
        if (field := self._fields.get(name)) is None:
            self._recent.append(field := self._built(name))
        return field

    def in_use(self) -> list[Field]:
        self._read_changes()
        return list(self._fields.values())

    def _built(self, name: str) -> Field:
        field = self._fields[name] = Field()
        field.make_room(self._rows)
        if (plain := plain_name(name)) in self._spellings:
            rows = list(self._holders.get(plain, range(self._rows)))
            field.set_many(rows, [value_of(self._values_at(row), name) for row in rows])
        return field

    def _read_changes(self) -> None:
        if not self._unread:
            return
        unread, self._unread = self._unread, {}
        values, changed = {row: self._values_at(row) for row in unread}, defaultdict[str, list[int]](list)
        for row, old in unread.items():
            for name in _differing(old, values[row]) if old else values[row]:
                changed[name].append(row)
        for name, rows in changed.items():
            self._note_holders(name, {row: value_of(values[row], name) for row in rows})
        names = defaultdict[str, list[str]](list)
        for name in self._fields:
            names[plain_name(name)].append(name)
        for name, rows in changed.items():
            for spelling in names.get(plain_name(name), ()):
                if field := self._fields.get(spelling):
                    field.set_many(rows, [value_of(values[row], spelling) for row in rows])
                    field.drop_unused_labels()

    def _note_holders(self, name: str, values: dict[int, Any]) -> None:
        if (plain := plain_name(name)) not in self._spellings:
            self._spellings[plain], self._holders[plain] = [], set()
        spellings, holders = self._spellings[plain], self._holders.get(plain)
        unbuilt = [] if name in spellings else [name]
        spellings += unbuilt
        if holders is not None:
            holders.difference_update(values)
            holders.update(row for row, value in values.items() if value is not None)
            if not holders:
                del self._spellings[plain], self._holders[plain]
            if len(holders) < max(LEAST_COMMON, COMMON_SHARE * self._rows):
                return
            unbuilt = spellings
        if unbuilt and _are_labels(values.values()):
            self._common |= {each: self._fields.get(each) or self._built(each) for each in unbuilt}
        self._holders.pop(plain, None)


def _differing(old: Values, new: Values) -> Iterable[str]:
    """By `repr`, since 1 equals True and has another label."""
    pairs = ((name, old.get(name), new.get(name)) for name in old | new)
    return (name for name, before, after in pairs if before is not after and repr(before) != repr(after))


def _are_labels(values: Iterable[Any]) -> bool:
    lengths = [len(repr(value)) for value in values if not isinstance(value, str)]
    return sum(lengths) <= LONGEST_LABELS * len(lengths)
