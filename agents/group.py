"""The group agent: keeps one partition's part of the item and group aggregates.

Nobody reads them until they are published. So the agent only notes what it is given, adds the notes up as
columns, and changes an item's record once for all its events.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import chain, count, islice, product
from math import exp2
from typing import Any, TypeVar, get_args

import numpy as np

from slatepace.engine.arrays import Floats, Ints, Mask
from slatepace.engine.preference import statistics as counted
from slatepace.engine.preference.decay import HALF_LIVES_PER_ANCHOR
from slatepace.schemas.fields import EventType
from slatepace.state.fields import with_room
from slatepace.state.records import NEVER, GroupSums, ItemSums

# An item has one for each group and half-life. Its record travels as one message, so it needs a limit.
MOST_GROUP_SUMS = 5000
# Enough to be worth numpy's while, and few enough to be in the processor's cache still.
MOST_NOTES, NOTE = 2000, 4
MOST_ROWS, NOTES_PER_STEP, ITEM_BITS = 30_000, 80, 32
HALF_LIVES = np.array(counted.HALF_LIVES)

Key = TypeVar("Key", bound=Hashable)


def _plain_counts(kind: str, is_positive: bool, is_tied: bool) -> Floats:
    """What an event adds to its item's counts, apart from its depth and its value."""
    counts = np.zeros(len(HALF_LIVES))
    if is_positive or kind == "return":
        counts[[counted.HOURS, counted.DAYS, counted.WEEKS, counted.YEARS]] = 1 if is_positive else -1
    counts[[counted.IMPRESSIONS, counted.RECENT_IMPRESSIONS]] = kind == "impression"
    counts[counted.TIED_CLICKS if is_tied else counted.LOOSE_CLICKS] = kind == "click"
    return counts


# By type; then 2 is added for a positive event, and 1 for one that names a request.
PLAIN_ROW = {kind: 4 * number for number, kind in enumerate(get_args(EventType))}
PLAIN_COUNTS = np.array([_plain_counts(*case) for case in product(PLAIN_ROW, (False, True), (False, True))])


def _floats(values: list[Any]) -> Floats:
    return np.fromiter(values, float, len(values))


def _numbered(keys: Iterable[Key], numbers: dict[Key, int]) -> Ints:
    return np.fromiter(map(numbers.__getitem__, keys), np.int64)


class _Totals:
    """Rows of sums, each under a key and faded to a time. `half_lives_of` reads the keys."""

    def __init__(self, half_lives_of: Callable[[Ints], Floats]) -> None:
        self._half_lives_of = half_lives_of
        self.parts: list[tuple[Ints, Floats, Floats]] = []
        self._room = MOST_ROWS

    def add(self, keys: Ints, times: Floats, sums: Floats, kept: Mask | slice) -> None:
        self.parts.append((keys[kept], times[kept], sums[kept]))
        self._room -= len(keys)
        if self._room < 0:
            self.parts = [self.added_up()]
            self._room = max(MOST_ROWS, len(self.parts[0][0]))

    def added_up(self) -> tuple[Ints, Floats, Floats]:
        """One row for each key, in their order, at the latest of its times."""
        keys, times, sums = map(np.concatenate, zip(*self.parts, strict=True))
        distinct, rows = np.unique(keys, return_inverse=True)
        anchors, width = np.full(len(distinct), NEVER), sums.shape[1]
        np.maximum.at(anchors, rows, times)
        # `exp2` is slow where it underflows.
        sums *= np.exp2(np.maximum((times - anchors[rows])[:, None] / self._half_lives_of(keys), -1000))
        places = (rows[:, None] * width + np.arange(width)).ravel()
        return distinct, anchors, np.bincount(places, sums.ravel(), len(distinct) * width).reshape(-1, width)


class GroupAgent:
    """`record_of` gives an item's record for changing. The two lists take notes, flat, of NOTE entries each.

    `events`: an event that names an item, whether it is positive, its depth, and its inbox offset.
    `changes`: an interaction, a group, whether it joins that group's sums (1) or leaves (−1), and the offset.
    """

    def __init__(self, record_of: Callable[[str], ItemSums]) -> None:
        self._record_of = record_of
        self.events: list[Any] = []
        self.changes: list[Any] = []
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._items: dict[str, int] = defaultdict(count().__next__)
        # By item: the offset that its record is complete up to, and the time of its first event.
        self._complete_to: list[int] = []
        self._highest_complete, self._first_at = -1, np.zeros(0)
        self._counts = _Totals(lambda _: HALF_LIVES)
        # A group with a half-life. A key of `_group_sums` has its number above that of the item.
        self._kinds: dict[tuple[str, float], int] = defaultdict(count().__next__)
        self._group_sums = _Totals(self._half_lives_of)

    def _half_lives_of(self, keys: Ints) -> Floats:
        """Of the number of interactions, which never fades, and of weight, amount and impressions."""
        return np.array([(np.inf, each, each, each) for _, each in self._kinds])[keys >> ITEM_BITS]

    def __len__(self) -> int:
        """About how many records are waiting to be changed."""
        return len(self._items) + (len(self.events) + len(self.changes)) // NOTE

    def keep_up(self) -> None:
        if len(self.events) + len(self.changes) >= MOST_NOTES * NOTE:
            self._read_notes()

    def _read_notes(self, most: int | None = None) -> None:
        for notes, read in (self.events, self._read_events), (self.changes, self._read_changes):
            if notes:
                read(notes[:most])
                del notes[:most]

    def _items_of(self, item_ids: Iterable[Any], notes: list[Any]) -> tuple[Ints, Mask | slice]:
        """The items' numbers, and which notes are new to their records: a save may have been cut short."""
        items, complete_to = _numbered(item_ids, self._items), self._complete_to
        new = list(islice(reversed(self._items), len(self._items) - len(complete_to)))
        complete_to += (offsets := [self._record_of(item_id).offset for item_id in reversed(new)])
        self._highest_complete = max([self._highest_complete, *offsets])
        if notes[NOTE - 1] > self._highest_complete:
            return items, slice(None)
        return items, np.array(complete_to)[items] < np.array(notes[NOTE - 1 :: NOTE])

    def _read_events(self, notes: list[Any]) -> None:
        events, is_positive = notes[::NOTE], np.array(notes[1::NOTE], bool)
        cases = [PLAIN_ROW[event.type] + (event.request_id is not None) for event in events]
        counts = PLAIN_COUNTS[np.fromiter(cases, np.intp, len(events)) + 2 * is_positive]
        for column, given, is_counted in (
            (counted.DEPTH, notes[2::NOTE], True),
            (counted.VALUE, [event.value for event in events], is_positive),
        ):
            if given != [None] * len(given):
                values = np.array(given, float)
                # The next column counts the events that have one.
                counts[:, column + 1] = is_known = ~np.isnan(values) & is_counted
                counts[:, column] = np.where(is_known, values, 0)
        items, kept = self._items_of([event.item_id for event in events], notes)
        self._counts.add(items, times := _floats([event.timestamp for event in events]), counts, kept)
        self._first_at = with_room(self._first_at, len(self._items), np.inf)
        np.minimum.at(self._first_at, items[kept], times[kept])

    def _read_changes(self, notes: list[Any]) -> None:
        flat = list(chain.from_iterable(notes[::NOTE]))
        items, kept = self._items_of(flat[1::6], notes)
        kinds = _numbered(zip(notes[1::NOTE], flat[5::6], strict=True), self._kinds)
        # In each interaction, the sign takes the place of the item.
        flat[1::6] = notes[2::NOTE]
        columns = _floats(flat).reshape(-1, 6)
        columns[:, 2:5] *= columns[:, 1:2]
        self._group_sums.add(kinds << ITEM_BITS | items, columns[:, 0], columns[:, 1:5], kept)

    def settle(self) -> None:
        """Brings the items' records up to date."""
        self._read_notes()
        self._change_records()

    def settle_in_steps(self) -> Iterator[None]:
        """As `settle`, for the notes so far. More may come between the steps."""
        for _ in range(0, max(len(self.events), len(self.changes)), NOTES_PER_STEP * NOTE):
            self._read_notes(NOTES_PER_STEP * NOTE)
            self._change_records()
            yield

    def _change_records(self) -> None:
        if not self._items:
            return
        records, kinds = list(map(self._record_of, self._items)), list(self._kinds)
        if len(items := np.flatnonzero(self._first_at < np.inf)):
            self._settle_counts(items, [records[item] for item in items.tolist()])
        if kinds:
            keys, anchors, sums = self._group_sums.added_up()
            added = map(GroupSums, anchors.tolist(), sums[:, 0].astype(int).tolist(), *sums.T[1:].tolist())
            for key, own in zip(keys.tolist(), added, strict=True):
                _add_to_group(records[key % 2**ITEM_BITS], kinds[key >> ITEM_BITS], own)
        self._start_afresh()

    def _settle_counts(self, items: Ints, records: list[ItemSums]) -> None:
        stored = _floats([*chain.from_iterable([record.counts for record in records])]).reshape(
            len(items), -1
        )
        self._counts.parts.append((items, _floats([record.anchor for record in records]), stored))
        _, anchors, counts = self._counts.added_up()
        columns = anchors.tolist(), self._first_at[items].tolist(), counts.tolist()
        for record, anchor, first_at, own in zip(records, *columns, strict=True):
            record.anchor, record.counts = anchor, own
            if first_at < record.first_at:
                record.first_at = first_at
            if anchor > record.last_at:
                record.last_at = anchor


def _add_to_group(record: ItemSums, key: tuple[str, float], added: GroupSums) -> None:
    """`added` is what has joined the group's sums for the item, less what has left."""
    if (total := record.groups.get(key)) is None:
        if added.interactions > 0 and len(record.groups) < MOST_GROUP_SUMS:
            record.groups[key] = added
        return
    if added.anchor > total.anchor + HALF_LIVES_PER_ANCHOR * (half_life := key[1]):
        total, added = added, total
        record.groups[key] = total
    worth = exp2((added.anchor - total.anchor) / half_life)
    total.interactions += added.interactions
    total.weight += added.weight * worth
    total.amount += added.amount * worth
    total.impressions += added.impressions * worth
    if total.interactions <= 0:
        del record.groups[key]
