"""Adds up the parts of the aggregates that the partitions publish."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.preference.decay import add_faded, fade, faded_counts
from slatepace.engine.preference.evidence import Tally
from slatepace.engine.preference.statistics import HALF_LIVES
from slatepace.state.catalogue import Catalogue
from slatepace.state.fields import with_room
from slatepace.state.records import NEVER, ItemSums, Served, decode

LEAST_SLATES_A_DAY = 20
# Sums in another order differ in their last bits, which must not decide a tie.
DECIMALS = 9
RECORDS_PER_STEP, ROWS_PER_STEP = 100, 2000


def item_sums_key(partition: int, item_id: str) -> str:
    return f"{partition}|{item_id}"


def served_key(partition: int) -> str:
    return f"{partition}|"


class _Arrivals:
    """Records that have been read and not yet taken in, flattened. An item may come more than once."""

    def __init__(self) -> None:
        self.item_ids: list[str] = []
        # Anchor, first and last time, and counts.
        self.records = array("d")
        # The record's number and the group; then half-life, anchor and the three sums.
        self.group_sums = array("d")

    def add(self, item_id: str, record: ItemSums, groups: dict[str, int]) -> None:
        place = len(self.item_ids)
        for (group, half_life), own in record.groups.items():
            number = groups.setdefault(group, len(groups))
            self.group_sums.fromlist(
                [place, number, half_life, own.anchor, own.weight, own.amount, own.impressions]
            )
        self.records.fromlist([record.anchor, record.first_at, record.last_at, *record.counts])
        self.item_ids.append(item_id)


class _Part:
    """One partition's counts by catalogue row, and its groups' sums in a table that is appended to."""

    def __init__(self) -> None:
        self.counts = np.zeros((0, len(HALF_LIVES)))
        self.anchors = np.zeros(0)
        self.revisions = np.zeros(0, np.int32)
        # Row, group and revision; then half-life, anchor and the three sums.
        self.group_keys, self.group_sums = np.zeros((0, 3), np.int32), np.zeros((0, 5))

    def make_room(self, rows: int) -> None:
        self.counts, self.revisions = with_room(self.counts, rows, 0), with_room(self.revisions, rows, 0)
        self.anchors = with_room(self.anchors, rows, NEVER)

    def put(self, rows: Ints, records: Floats, group_sums: Floats) -> None:
        """Tables laid out as in `_Arrivals`. An item's last record counts."""
        latest = len(rows) - 1 - np.unique(rows[::-1], return_index=True)[1]
        self.anchors[rows[latest]], self.counts[rows[latest]] = records[latest, 0], records[latest, 3:]
        self.revisions[rows[latest]] += 1
        group_sums = group_sums[np.isin(group_sums[:, 0].astype(int), latest)]
        owners = rows[group_sums[:, 0].astype(int)]
        new_keys = np.column_stack([owners, group_sums[:, 1], self.revisions[owners]]).astype(np.int32)
        is_current = self.group_keys[:, 2] == self.revisions[self.group_keys[:, 0]]
        self.group_keys = np.concatenate([self.group_keys.compress(is_current, axis=0), new_keys])
        self.group_sums = np.concatenate([self.group_sums.compress(is_current, axis=0), group_sums[:, 2:]])

    def clear(self, rows: Ints) -> None:
        rows = rows[rows < len(self.counts)]
        self.put(rows, np.tile([NEVER, 0, 0, *[0] * len(HALF_LIVES)], (len(rows), 1)), np.zeros((0, 7)))


class Sums:
    """The item counts and group sums of all partitions together.

    Everything is read as of `clock`, the time of the newest event, so equal parts give equal answers.
    """

    def __init__(self, catalogue: Catalogue) -> None:
        self.clock, self.version = NEVER, 0
        self.pending: dict[str, bytes] = {}
        self._arrivals: dict[int, _Arrivals] = defaultdict(_Arrivals)
        self._newly_served: dict[int, Served] = {}
        # Rows whose parts have changed since their totals were added up.
        self._unadded: Ints = np.zeros(0, np.int64)
        self._catalogue = catalogue
        self._parts: dict[int, _Part] = defaultdict(_Part)
        self._served: dict[int, Served] = {}
        self._groups: dict[str, int] = {}
        self._totals = _Part()
        self._daily_means: dict[tuple[str, str, int], tuple[float, ...]] = {}

    def _read(self, count: int) -> None:
        for key in list(islice(self.pending, count)):
            (partition, _, item_id), value = key.partition("|"), self.pending.pop(key)
            if item_id:
                self._arrivals[int(partition)].add(item_id, decode(ItemSums, value), self._groups)
            else:
                self._newly_served[int(partition)] = decode(Served, value)

    def refresh_in_steps(self) -> Iterator[None]:
        """Takes in what is pending. Another refresh may begin between two steps, and finishes this one."""
        for _ in range(0, len(self.pending), RECORDS_PER_STEP):
            self._read(RECORDS_PER_STEP)
            yield
        if self._newly_served:
            self._served, self._newly_served, self._daily_means = self._served | self._newly_served, {}, {}
        while self._arrivals:
            partition = next(iter(self._arrivals))
            self._unadded = np.union1d(self._unadded, self._take_in(partition, self._arrivals.pop(partition)))
            yield
        while len(self._unadded):
            rows, self._unadded = np.split(self._unadded, [ROWS_PER_STEP])
            self._add_up(rows)
            self.version += 1
            yield

    def _take_in(self, partition: int, arrivals: _Arrivals) -> Ints:
        rows = self._catalogue.intern_each(arrivals.item_ids)
        records = np.reshape(arrivals.records, (len(rows), -1))
        self._parts[partition].make_room(self._catalogue.rows)
        self._parts[partition].put(rows, records, np.reshape(arrivals.group_sums, (-1, 7)))
        self._catalogue.note_first_events(rows, records[:, 1])
        self._catalogue.note_last_events(rows, records[:, 2])
        self.clock = max(self.clock, float(records[:, 2].max()))
        return rows

    def _add_up(self, rows: Ints) -> None:
        parts = [self._parts[number] for number in sorted(self._parts)]
        for part in (*parts, self._totals):
            part.make_room(self._catalogue.rows)
        self._totals.counts[rows] = sum(self._faded(part, rows) for part in parts)
        self._totals.anchors[rows] = self.clock

    def forget(self, rows: Ints) -> None:
        """Clears rows that the catalogue has freed."""
        for part in (*self._parts.values(), self._totals):
            part.clear(rows)
        self.version += 1

    def _faded(self, part: _Part, rows: Ints) -> Floats:
        return part.counts[rows] * fade(self.clock - part.anchors[rows, None], np.array(HALF_LIVES))

    def counts(self) -> Floats:
        self._totals.make_room(rows := self._catalogue.rows)
        counts, anchors = self._totals.counts[:rows], self._totals.anchors[:rows]
        return faded_counts(counts, anchors, np.array(HALF_LIVES, float), self.clock, DECIMALS)

    def has_group(self, group: str) -> bool:
        return group in self._groups

    def tally(self, group: str | None) -> Tally:
        """A group's evidence, or with None everyone's."""
        totals = np.zeros((self._catalogue.rows, 3))
        number = -1 if group is None else self._groups.get(group, len(self._groups))
        for part in self._parts.values():
            add_faded(totals, part.group_keys, part.group_sums, number, self.clock)
        items = np.flatnonzero(np.abs(totals[:, 1]) + totals[:, 2] > 10**-DECIMALS)
        return Tally(items, totals.take(items, axis=0))

    def daily_means(self, variant: str, measure: str, before_day: int) -> tuple[float, ...]:
        """A served measure's mean on each earlier day that had enough slates."""
        if (key := (variant, measure, before_day)) not in self._daily_means:
            days: dict[int, tuple[float, float]] = {}
            for _, served in sorted(self._served.items()):
                for day, totals in served.totals.get(variant, {}).items():
                    if day < before_day and (own := totals.get(measure)):
                        slates, total = days.get(day, (0.0, 0.0))
                        days[day] = slates + own[0], total + own[1]
            earlier = (days[day] for day in sorted(days))
            self._daily_means[key] = tuple(
                total / slates for slates, total in earlier if slates >= LEAST_SLATES_A_DAY
            )
        return self._daily_means[key]
