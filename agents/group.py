"""The group agent: keeps one partition's part of the item and group aggregates.

Nobody reads them until they are published. So the agent only notes what it is given, adds the notes up as
columns, and changes an item's record once for all its events.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from itertools import chain, count, islice, product
from math import exp2
from typing import Any, TypeVar, get_args

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.preference import statistics as counted
from slatepace.engine.preference.decay import HALF_LIVES_PER_ANCHOR
from slatepace.engine.preference.totals import FadedTotals
from slatepace.schemas.fields import EventType
from slatepace.state.fields import with_room
from slatepace.state.records import NEVER, GroupSums, ItemSums

# An item has one for each group and half-life. Its record travels as one message, so it needs a limit.
MOST_GROUP_SUMS = 5000
# Enough to be worth numpy's while, and few enough to be in the processor's cache still.
MOST_NOTES, NOTE = 2000, 4
NOTES_PER_STEP, ITEM_BITS = 80, 32
HALF_LIVES, NO_TIMES = np.array(counted.HALF_LIVES), np.zeros(0)

Key = TypeVar("Key", bound=Hashable)
# A group and a half-life.
Kind = tuple[str, float]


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


def _half_lives_of(kinds: Iterable[Kind], keys: Ints) -> Floats:
    """Of the number of interactions, which never fades, and of weight, amount and impressions."""
    return np.array([(np.inf, each, each, each) for _, each in kinds])[keys >> ITEM_BITS]


class GroupAgent:
    """`record_of` gives an item's record for changing. The two lists take notes, flat, of NOTE entries each.

    `events`: an event that names an item, whether it is positive, its depth, and its inbox offset.
    `changes`: an interaction, a group, whether it joins that group's sums (1) or leaves (−1), and the offset.
    """

    def __init__(self, record_of: Callable[[str], ItemSums]) -> None:
        self._record_of = record_of
        self.events: list[Any] = []
        self.changes: list[Any] = []
        self._changing: Iterator[None] = iter(())
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._items: dict[str, int] = defaultdict(count().__next__)
        # By item: the offset that its record is complete up to, and the time of its first event.
        self._complete_to: list[int] = []
        self._highest_complete, self._first_at = -1, NO_TIMES
        self._counts = FadedTotals(lambda _: HALF_LIVES)
        # A key of `_group_sums` has the number of its kind above that of its item.
        self._kinds: dict[Kind, int] = defaultdict(count().__next__)
        self._group_sums = FadedTotals(partial(_half_lives_of, self._kinds))

    def __len__(self) -> int:
        """The notes that are unread. The records of the others have been asked for."""
        return (len(self.events) + len(self.changes)) // NOTE

    def keep_up(self) -> None:
        if len(self.events) + len(self.changes) >= MOST_NOTES * NOTE:
            self._read_notes()

    def _read_notes(self, most: int | None = None) -> None:
        for notes, read in (self.events, self._read_events), (self.changes, self._read_changes):
            if notes:
                read(notes[:most])
                del notes[:most]

    def _new_rows(self, notes: list[Any], items: Ints, *columns: Any) -> Iterable[Any]:
        """These columns, without the notes that a record has already, as after a save that was cut short."""
        complete_to = self._complete_to
        new = list(islice(reversed(self._items), len(self._items) - len(complete_to)))
        complete_to += (offsets := [self._record_of(item_id).offset for item_id in reversed(new)])
        self._highest_complete = max([self._highest_complete, *offsets])
        if notes[NOTE - 1] > self._highest_complete:
            return items, *columns
        is_new = np.array(complete_to)[items] < np.array(notes[NOTE - 1 :: NOTE])
        return (column[is_new] for column in (items, *columns))

    def _read_events(self, notes: list[Any]) -> None:
        events, are_positive = notes[::NOTE], notes[1::NOTE]
        cases = [
            PLAIN_ROW[event.type] + 2 * is_positive + (event.request_id is not None)
            for event, is_positive in zip(events, are_positive, strict=True)
        ]
        counts, nothing = PLAIN_COUNTS.take(cases, axis=0), [None] * len(events)
        for column, given, is_counted in (
            (counted.DEPTH, notes[2::NOTE], True),
            (counted.VALUE, [event.value for event in events], are_positive),
        ):
            if given != nothing:
                values = np.array(given, float)
                # The next column counts the events that have one.
                counts[:, column + 1] = is_known = ~np.isnan(values) & np.array(is_counted)
                counts[:, column] = np.where(is_known, values, 0)
        items = _numbered([event.item_id for event in events], self._items)
        items, times, counts = self._new_rows(
            notes, items, _floats([event.timestamp for event in events]), counts
        )
        self._counts.add(items, times, counts)
        self._first_at = with_room(self._first_at, len(self._items), np.inf)
        np.minimum.at(self._first_at, items, times)

    def _read_changes(self, notes: list[Any]) -> None:
        flat = list(chain.from_iterable(notes[::NOTE]))
        items = _numbered(flat[1::6], self._items)
        kinds = _numbered(zip(notes[1::NOTE], flat[5::6], strict=True), self._kinds)
        # In each interaction, the sign takes the place of the item.
        flat[1::6] = notes[2::NOTE]
        items, kinds, columns = self._new_rows(notes, items, kinds, _floats(flat).reshape(-1, 6))
        columns[:, 2:5] *= columns[:, 1:2]
        self._group_sums.add(kinds << ITEM_BITS | items, columns[:, 0], columns[:, 1:5])

    def settle(self) -> None:
        """Brings the items' records up to date."""
        self._read_notes()
        self._begin_changing()
        deque(self._changing, 0)

    def settle_in_steps(self) -> Iterator[None]:
        """As `settle`, for the notes so far. More may come between the steps, and so may `settle`."""
        for _ in range(0, max(len(self.events), len(self.changes)), NOTES_PER_STEP * NOTE):
            self._read_notes(NOTES_PER_STEP * NOTE)
            yield
        self._begin_changing()
        # `yield from` would drop the rest, if the caller gave up.
        for _ in self._changing:
            yield

    def _begin_changing(self) -> None:
        deque(self._changing, 0)
        if self._items:
            self._changing = self._change_records(
                [*self._items], [*self._kinds], self._first_at.tolist(), self._counts, self._group_sums
            )
            self._start_afresh()

    def _change_records(
        self,
        item_ids: list[str],
        kinds: list[Kind],
        first_at: list[float],
        counts: FadedTotals,
        group_sums: FadedTotals,
    ) -> Iterator[None]:
        for item, time, sums in counts.rows():
            _add_to_counts(self._record_of(item_ids[item]), first_at[item], time, sums)
            yield
        for key, time, (interactions, weight, amount, impressions) in group_sums.rows():
            added = GroupSums(time, int(interactions), weight, amount, impressions)
            _add_to_group(self._record_of(item_ids[key % 2**ITEM_BITS]), kinds[key >> ITEM_BITS], added)
            yield


def _add_to_counts(record: ItemSums, first_at: float, last_at: float, added: list[float]) -> None:
    """`added` is faded to the time of the last of its events."""
    if first_at < record.first_at:
        record.first_at = first_at
    if last_at > record.last_at:
        record.last_at = last_at
    time = last_at
    # The earlier of the two is faded to the later.
    if time > record.anchor:
        record.anchor, time, record.counts, added = time, record.anchor, added, record.counts
    if time > NEVER:
        ahead, parts = time - record.anchor, zip(record.counts, added, counted.HALF_LIVES, strict=True)
        record.counts = [
            total + own * exp2(ahead / half_life) if own else total for total, own, half_life in parts
        ]


def _add_to_group(record: ItemSums, key: Kind, added: GroupSums) -> None:
    """`added` is what has joined the group's sums for the item, less what has left."""
    if (total := record.groups.get(key)) is None:
        if added.interactions > 0 and len(record.groups) < MOST_GROUP_SUMS:
            record.groups[key] = added
        return
    if added.anchor > total.anchor + HALF_LIVES_PER_ANCHOR * key[1]:
        total, added = added, total
        record.groups[key] = total
    worth = exp2((added.anchor - total.anchor) / key[1])
    total.interactions += added.interactions
    total.weight += added.weight * worth
    total.amount += added.amount * worth
    total.impressions += added.impressions * worth
    if total.interactions <= 0:
        del record.groups[key]
