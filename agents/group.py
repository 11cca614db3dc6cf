"""The group agent: keeps one partition's part of the item and group aggregates.

Nobody reads them until they are published. So the agent only notes what it is given, adds the notes up as
columns, and changes an item's record once for all its events.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from itertools import chain, compress, count, product
from math import exp2
from typing import Any, Generic, TypeVar, get_args

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.preference import statistics as counted
from slatepace.engine.preference.decay import HALF_LIVES_PER_ANCHOR
from slatepace.schemas.fields import EventType
from slatepace.state.fields import with_room
from slatepace.state.records import NEVER, GroupSums, ItemSums

# An item has one for each group and half-life. Its record travels as one message, so it needs a limit.
MOST_GROUP_SUMS = 5000
# Enough to be worth numpy's while, and few enough to be in the processor's cache still.
MOST_NOTES, NOTE = 4000, 4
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


class _Totals(Generic[Key]):
    """A row of sums for each key, faded to the latest time that was added to it."""

    def __init__(self, width: int) -> None:
        self.rows: dict[Key, int] = defaultdict(count().__next__)
        self.anchors, self.sums = np.zeros(0), np.zeros((0, width))

    def rows_of(self, keys: Iterable[Key]) -> Ints:
        rows = np.fromiter(map(self.rows.__getitem__, keys), np.intp)
        self.anchors = with_room(self.anchors, len(self.rows), NEVER)
        self.sums = with_room(self.sums, len(self.rows), 0)
        return rows

    def add(self, rows: Ints, times: Floats, amounts: Floats, half_lives: Floats) -> None:
        before, width = self.anchors[rows], self.sums.shape[1]
        np.maximum.at(self.anchors, rows, times)
        anchors = self.anchors[rows]
        self.sums[rows] *= np.exp2((before - anchors)[:, None] / half_lives)
        worth = amounts * np.exp2((times - anchors)[:, None] / half_lives)
        np.add.at(self.sums.ravel(), (rows[:, None] * width + np.arange(width)).ravel(), worth.ravel())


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
        self._items = _Totals[str](len(HALF_LIVES))
        self._first_at = np.zeros(0)
        # By item, group and half-life: weight, amount and impressions, and the number of interactions.
        self._groups = _Totals[tuple[str, str, float]](3)
        self._interactions = np.zeros(0)
        self._complete_to: dict[str, int] = {}
        self._highest_complete = -1

    def __len__(self) -> int:
        """About how many records are waiting to be changed."""
        return len(self._complete_to) + (len(self.events) + len(self.changes)) // NOTE

    def keep_up(self) -> None:
        if len(self.events) + len(self.changes) >= MOST_NOTES * NOTE:
            self._add_up_notes()

    def _add_up_notes(self) -> None:
        if self.events:
            self._add_events(self.events)
            self.events.clear()
        if self.changes:
            self._add_changes(self.changes)
            self.changes.clear()

    def _uncounted(self, notes: list[Any], item_ids: list[str]) -> list[Any]:
        """Without the notes that their item's record has already, as after a save that was cut short."""
        complete_to = self._complete_to
        for item_id in set(item_ids).difference(complete_to):
            complete_to[item_id] = offset = self._record_of(item_id).offset
            self._highest_complete = max(self._highest_complete, offset)
        if notes[NOTE - 1] > self._highest_complete:
            return notes
        is_new = [complete_to[item] < at for item, at in zip(item_ids, notes[NOTE - 1 :: NOTE], strict=True)]
        item_ids[:] = compress(item_ids, is_new)
        return list(compress(notes, np.repeat(is_new, NOTE)))

    def _add_events(self, notes: list[Any]) -> None:
        item_ids = [event.item_id for event in notes[::NOTE]]
        notes = self._uncounted(notes, item_ids)
        events, are_positive, depths = notes[::NOTE], notes[1::NOTE], notes[2::NOTE]
        cases = [PLAIN_ROW[event.type] + (event.request_id is not None) for event in events]
        is_positive = np.fromiter(are_positive, bool, len(events))
        amounts = PLAIN_COUNTS[np.fromiter(cases, np.intp, len(events)) + 2 * is_positive]
        for column, given, is_counted in (
            (counted.DEPTH, depths, True),
            (counted.VALUE, [event.value for event in events], is_positive),
        ):
            if given.count(None) < len(given):
                values = np.array(given, float)
                # The next column counts the events that have one.
                amounts[:, column + 1] = is_known = (values == values) & is_counted
                amounts[:, column] = np.where(is_known, values, 0)
        rows, times = self._items.rows_of(item_ids), _floats([event.timestamp for event in events])
        self._items.add(rows, times, amounts, HALF_LIVES)
        self._first_at = with_room(self._first_at, len(self._items.rows), np.inf)
        np.minimum.at(self._first_at, rows, times)

    def _add_changes(self, notes: list[Any]) -> None:
        notes = self._uncounted(notes, [interaction[1] for interaction in notes[::NOTE]])
        flat = list(chain.from_iterable(notes[::NOTE]))
        rows = self._groups.rows_of(zip(flat[1::6], notes[1::NOTE], flat[5::6], strict=True))
        flat[1::6] = notes[2::NOTE]
        columns = _floats(flat).reshape(-1, 6)
        self._groups.add(rows, columns[:, 0], columns[:, 2:5] * columns[:, 1:2], columns[:, 5:])
        self._interactions = with_room(self._interactions, len(self._groups.rows), 0)
        np.add.at(self._interactions, rows, columns[:, 1])

    def settle(self) -> None:
        """Brings the items' records up to date."""
        self._add_up_notes()
        if not self._complete_to:
            return
        records = {item_id: self._record_of(item_id) for item_id in self._complete_to}
        if self._items.rows:
            self._settle_counts([records[item_id] for item_id in self._items.rows])
        groups = self._groups
        added = zip(groups.anchors.tolist(), self._interactions.tolist(), groups.sums.tolist(), strict=False)
        for (item_id, group, half_life), (time, interactions, sums) in zip(groups.rows, added, strict=False):
            _add_to_group(records[item_id], group, half_life, GroupSums(time, int(interactions), *sums))
        self._start_afresh()

    def _settle_counts(self, records: list[ItemSums]) -> None:
        items, size = self._items, len(records)
        last_times = items.anchors.tolist()
        stored = _floats([*chain.from_iterable([record.counts for record in records])]).reshape(size, -1)
        items.add(np.arange(size), _floats([record.anchor for record in records]), stored, HALF_LIVES)
        columns = items.anchors.tolist(), self._first_at.tolist(), last_times, items.sums[:size].tolist()
        for record, anchor, first_at, last_at, counts in zip(records, *columns, strict=False):
            record.anchor, record.counts = anchor, counts
            if first_at < record.first_at:
                record.first_at = first_at
            if last_at > record.last_at:
                record.last_at = last_at


def _add_to_group(record: ItemSums, group: str, half_life: float, added: GroupSums) -> None:
    """`added` is what has joined the group's sums for the item, less what has left."""
    if (total := record.groups.get(key := (group, half_life))) is None:
        if added.interactions > 0 and len(record.groups) < MOST_GROUP_SUMS:
            record.groups[key] = added
        return
    if added.anchor > total.anchor + HALF_LIVES_PER_ANCHOR * half_life:
        total, added = added, total
        record.groups[key] = total
    worth = exp2((added.anchor - total.anchor) / half_life)
    total.interactions += added.interactions
    total.weight += added.weight * worth
    total.amount += added.amount * worth
    total.impressions += added.impressions * worth
    if total.interactions <= 0:
        del record.groups[key]
