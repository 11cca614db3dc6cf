"""The group agent: keeps one partition's part of the item and group aggregates.

Nobody reads them until they are published. So the agent only notes what it is given, adds the notes up as
columns, and changes an item's record once for all its events.
"""

from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, product
from math import exp2
from typing import Any, get_args

import numpy as np

from slatepace.engine.arrays import Floats
from slatepace.engine.preference import statistics as counted
from slatepace.engine.preference.decay import HALF_LIVES_PER_ANCHOR
from slatepace.engine.preference.totals import FadedTotals
from slatepace.schemas.fields import EventType
from slatepace.state.records import NEVER, GroupSums, ItemSums

# An item has one for each group and half-life. Its record travels as one message, so it needs a limit.
MOST_GROUP_SUMS = 5000
# Enough to be worth numpy's while, and few enough to be in the processor's cache still.
MOST_NOTES, NOTE = 2000, 4
NOTES_PER_STEP = 80
HALF_LIVES = np.array(counted.HALF_LIVES)
# In an interaction's half-lives: their number never fades, and weight, amount and impressions do.
GROUP_SPANS = np.array([np.inf, 1, 1, 1])

# A group and a half-life, and the same after an item.
Kind = tuple[str, float]
GroupKey = tuple[str, str, float]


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
    return np.frombuffer(array("d", values))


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
        # The offset that each item's record is complete up to.
        self._complete_to: dict[str, int] = {}
        self._highest_complete = -1
        self._counts, self._group_sums = FadedTotals[str](HALF_LIVES), FadedTotals[GroupKey](GROUP_SPANS)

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

    def _new_rows(self, notes: list[Any], item_ids: list[str], unseen: Iterable[str], *columns: Any) -> Any:
        """These columns, without the notes that a record has already, as after a save that was cut short."""
        complete_to = self._complete_to
        offsets = {each: self._record_of(each).offset for each in unseen if each not in complete_to}
        complete_to |= offsets
        self._highest_complete = max([self._highest_complete, *offsets.values()])
        if notes[NOTE - 1] > self._highest_complete:
            return columns
        is_new = np.array([complete_to[each] for each in item_ids]) < np.array(notes[NOTE - 1 :: NOTE])
        return [column[is_new] for column in columns]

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
        item_ids, times = [event.item_id for event in events], _floats([event.timestamp for event in events])
        numbers, unseen = self._counts.numbered(item_ids)
        self._counts.add(
            *self._new_rows(notes, item_ids, unseen, numbers, times, counts, np.ones(len(times)))
        )

    def _read_changes(self, notes: list[Any]) -> None:
        flat = list(chain.from_iterable(notes[::NOTE]))
        # In each interaction, the sign takes the place of the item.
        item_ids, flat[1::6] = flat[1::6], notes[2::NOTE]
        numbers, unseen = self._group_sums.numbered(zip(item_ids, notes[1::NOTE], flat[5::6], strict=True))
        table = _floats(flat).reshape(-1, 6)
        table[:, 2:5] *= table[:, 1:2]
        columns = numbers, table[:, 0].copy(), table[:, 1:5].copy(), table[:, 5].copy()
        self._group_sums.add(*self._new_rows(notes, item_ids, (key[0] for key in unseen), *columns))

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
        if self._complete_to:
            self._changing = self._change_records(self._counts, self._group_sums)
            self._start_afresh()

    def _change_records(self, counts: FadedTotals[str], group_sums: FadedTotals[GroupKey]) -> Iterator[None]:
        for item_id, first_at, last_at, sums in counts.rows():
            _add_to_counts(self._record_of(item_id), first_at, last_at, sums)
            yield
        for key, _, time, (interactions, weight, amount, impressions) in group_sums.rows():
            added = GroupSums(time, int(interactions), weight, amount, impressions)
            _add_to_group(self._record_of(key[0]), key[1:], added)
            yield


def add_record(record: ItemSums, added: ItemSums) -> None:
    """Adds the sums that another agent made of other users' events."""
    _add_to_counts(record, added.first_at, added.last_at, added.counts)
    for key, sums in added.groups.items():
        _add_to_group(record, key, sums)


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
