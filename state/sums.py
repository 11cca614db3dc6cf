"""Adds up the parts of the aggregates that the partitions publish."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from itertools import count, islice

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.preference.decay import HALF_LIVES_PER_ANCHOR, add_faded, fade, scaled_counts
from slatepace.engine.preference.evidence import Tally
from slatepace.engine.preference.statistics import HALF_LIVES
from slatepace.schemas.fields import LARGEST_NUMBER
from slatepace.state.catalogue import Catalogue
from slatepace.state.fields import with_room
from slatepace.state.records import NEVER, ItemSums, Served, decode

LEAST_SLATES_A_DAY = 20
# Sums in another order differ in their last bits, which must not decide a tie.
DECIMALS = 9
SPANS = np.array(HALF_LIVES)
# Of a table of group sums, for those that later ones will supersede.
SPARE_SHARE = 1 / 4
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
        self._revisions = np.zeros(0, np.int32)
        # Row, group and revision; then half-life, anchor and the three sums.
        self._keys, self._sums = np.zeros((0, 3), np.int32), np.zeros((0, 5))
        self._size = 0

    def make_room(self, rows: int) -> None:
        self.counts, self._revisions = with_room(self.counts, rows, 0), with_room(self._revisions, rows, 0)
        self.anchors = with_room(self.anchors, rows, NEVER)

    def put(self, rows: Ints, records: Floats, group_sums: Floats) -> None:
        """Tables laid out as in `_Arrivals`. An item's last record counts."""
        latest = np.fromiter(dict(zip(rows.tolist(), count(), strict=False)).values(), np.int64)
        changed, revisions = rows[latest], np.full(len(rows), -1)
        self.anchors[changed], self.counts[changed] = records[latest, 0], records[latest, 3:]
        revisions[latest] = self._revisions[changed] = self._revisions[changed] + 1
        if self._size + len(group_sums) > len(self._keys):
            self._drop_superseded(len(group_sums))
        new, owners = slice(self._size, self._size + len(group_sums)), group_sums[:, 0].astype(int)
        self._keys[new].T[:] = rows[owners], group_sums[:, 1], revisions[owners]
        self._sums[new], self._size = group_sums[:, 2:], new.stop

    def _drop_superseded(self, coming: int) -> None:
        keys = self._keys[: self._size]
        is_current = keys[:, 2] == self._revisions[keys[:, 0]]
        self._size = int(np.count_nonzero(is_current))
        room = (0, coming + int(self._size * SPARE_SHARE)), (0, 0)
        self._keys = np.pad(self._keys.compress(is_current, axis=0), room)
        self._sums = np.pad(self._sums.compress(is_current, axis=0), room)

    def add_to(self, totals: Floats, group: int, now: float) -> None:
        add_faded(totals, self._keys[: self._size], self._sums, self._revisions, group, now)

    def clear(self, rows: Ints) -> None:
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
        # A row for each statistic, at the worth that it had at its anchor, so that one factor fades it all.
        self._totals, self._anchors = np.zeros((len(SPANS), 0)), np.full(len(SPANS), -LARGEST_NUMBER)
        self._daily_means: dict[tuple[str, str, int], tuple[float, ...]] = {}

    def _read(self, most: int) -> None:
        for key in list(islice(self.pending, most)):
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
        self._make_room()
        for column in np.flatnonzero(self.clock > self._anchors + HALF_LIVES_PER_ANCHOR * SPANS):
            self._totals[column] *= fade(self.clock - self._anchors[column], SPANS[column])
            self._anchors[column] = self.clock
        parts = (self._parts[number] for number in sorted(self._parts))
        self._totals.T[rows] = sum(
            part.counts[rows] * fade(self._anchors - part.anchors[rows, None], SPANS) for part in parts
        )

    def _make_room(self) -> None:
        for part in self._parts.values():
            part.make_room(self._catalogue.rows)
        if self._totals.shape[1] < self._catalogue.rows:
            self._totals = with_room(self._totals.T, self._catalogue.rows, 0).T.copy()

    def forget(self, rows: Ints) -> None:
        """Clears rows that the catalogue has freed."""
        self._make_room()
        for part in self._parts.values():
            part.clear(rows)
        self._totals[:, rows] = 0
        self.version += 1

    def counts(self) -> Floats:
        """A row for each item. Each statistic's column lies together in memory."""
        self._make_room()
        left = fade(np.maximum(self.clock - self._anchors, 0), SPANS)
        return scaled_counts(self._totals, left, self._catalogue.rows, DECIMALS).T

    def has_group(self, group: str) -> bool:
        return group in self._groups

    def tally(self, group: str | None) -> Tally:
        """A group's evidence, or with None everyone's."""
        totals = np.zeros((self._catalogue.rows, 3))
        number = -1 if group is None else self._groups.get(group, len(self._groups))
        for part in self._parts.values():
            part.add_to(totals, number, self.clock)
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
