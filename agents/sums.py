"""Adds up the parts of the aggregates that the partitions publish."""

from collections import defaultdict

import numpy as np

from slatepace.agents.catalogue import Catalogue
from slatepace.agents.fields import with_room
from slatepace.agents.records import NEVER, ItemSums, Served, decode
from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.preference.decay import fade
from slatepace.engine.preference.evidence import Tally
from slatepace.engine.preference.objectives import MEASURES
from slatepace.engine.preference.statistics import HALF_LIVES

LEAST_SLATES_A_DAY = 20
# Sums in another order differ in their last bits, which must not decide a tie.
DECIMALS = 9


def item_sums_key(partition: int, item_id: str) -> str:
    return f"{partition}|{item_id}"


def served_key(partition: int) -> str:
    return f"{partition}|"


class _Part:
    """One partition's counts by catalogue row, and its cells in a table that is appended to."""

    def __init__(self) -> None:
        self.counts = np.zeros((0, len(HALF_LIVES)))
        self.anchors = np.zeros(0)
        self.revisions = np.zeros(0, np.int32)
        # Row, group and revision; then half-life, anchor and the three sums.
        self.cell_keys, self.cells = np.zeros((0, 3), np.int32), np.zeros((0, 5))

    def make_room(self, rows: int) -> None:
        self.counts, self.revisions = with_room(self.counts, rows, 0), with_room(self.revisions, rows, 0)
        self.anchors = with_room(self.anchors, rows, NEVER)

    def put(self, rows: Ints, records: list[ItemSums], groups: dict[str, int]) -> None:
        self.counts[rows] = [record.counts for record in records]
        self.anchors[rows] = [record.anchor for record in records]
        self.revisions[rows] += 1
        keys, cells = [], []
        for row, revision, record in zip(rows.tolist(), self.revisions[rows].tolist(), records, strict=True):
            for (group, half_life), cell in record.cells.items():
                keys.append((row, groups.setdefault(group, len(groups)), revision))
                cells.append((half_life, cell.anchor, cell.weight, cell.amount, cell.impressions))
        is_current = self.cell_keys[:, 2] == self.revisions[self.cell_keys[:, 0]]
        new_keys = np.array(keys, np.int32).reshape(-1, 3)
        self.cell_keys = np.concatenate([self.cell_keys.compress(is_current, axis=0), new_keys])
        self.cells = np.concatenate([self.cells.compress(is_current, axis=0), np.reshape(cells, (-1, 5))])


class Sums:
    """Everything is read as of `clock`, the time of the newest event, so equal parts give equal answers."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.clock = NEVER
        self.pending: dict[str, bytes] = {}
        self._catalogue = catalogue
        self._parts: dict[int, _Part] = defaultdict(_Part)
        # By partition and variant: rows of a day, its number of slates and its sums.
        self._served: dict[int, dict[str, Floats]] = {}
        self._groups: dict[str, int] = {}
        self._totals = _Part()
        self._daily_means: dict[tuple[str, int], Floats] = {}
        self._faded_cells: tuple[Ints, Floats] | None = None

    def refresh(self) -> bool:
        """Takes in what is pending, and says whether any item's sums changed."""
        arrived: dict[int, dict[int, ItemSums]] = defaultdict(dict)
        pending, self.pending, self._faded_cells = self.pending, {}, None
        self._daily_means.clear()
        for key, value in pending.items():
            partition, _, item_id = key.partition("|")
            if item_id:
                arrived[int(partition)][self._catalogue.intern(item_id)] = decode(ItemSums, value)
            else:
                self._served[int(partition)] = {
                    variant: np.column_stack([list(days), list(days.values())])
                    for variant, days in decode(Served, value).days.items()
                }
        for number, records in arrived.items():
            rows = np.fromiter(records, np.int64)
            self._parts[number].make_room(self._catalogue.rows)
            self._parts[number].put(rows, list(records.values()), self._groups)
            self._catalogue.note_first_events(
                rows, np.array([record.first_at for record in records.values()])
            )
            self.clock = max(self.clock, *(record.last_at for record in records.values()))
        if arrived:
            self._add_up(np.fromiter({row for records in arrived.values() for row in records}, np.int64))
        return bool(arrived)

    def _add_up(self, rows: Ints) -> None:
        parts = [self._parts[number] for number in sorted(self._parts)]
        for part in (*parts, self._totals):
            part.make_room(self._catalogue.rows)
        self._totals.counts[rows] = sum(self._faded(part, rows) for part in parts)
        self._totals.anchors[rows] = self.clock

    def _faded(self, part: _Part, rows: Ints | slice) -> Floats:
        return part.counts[rows] * fade(self.clock - part.anchors[rows, None], np.array(HALF_LIVES))

    def counts(self) -> Floats:
        self._totals.make_room(rows := self._catalogue.rows)
        if self.clock == NEVER:
            return self._totals.counts[:rows]
        return np.maximum(self._faded(self._totals, slice(rows)), 0).round(DECIMALS)

    def tally(self, group: str | None) -> Tally:
        """A group's evidence, or with None everyone's."""
        if self._faded_cells is None:
            parts = [self._totals, *self._parts.values()]
            cells = np.concatenate([part.cells for part in parts])
            faded = cells[:, 2:].T * fade(self.clock - cells[:, 1], cells[:, 0])
            self._faded_cells = np.concatenate([part.cell_keys for part in parts]), faded
        keys, sums = self._faded_cells
        if group is not None:
            members = np.flatnonzero(keys[:, 1] == self._groups.get(group, -1))
            keys, sums = keys[members], sums[:, members]
        rows = keys[:, 0].astype(np.intp)
        totals = np.stack([np.bincount(rows, column) for column in sums], axis=1, dtype=float)
        items = np.flatnonzero(np.abs(totals[:, 1]) + totals[:, 2] > 10**-DECIMALS)
        return Tally(items, totals[items])

    def daily_means(self, variant: str, before_day: int) -> Floats:
        """A row of mean measures for each earlier day with enough slates."""
        if (variant, before_day) not in self._daily_means:
            parts = [days[variant] for _, days in sorted(self._served.items()) if variant in days]
            rows = np.concatenate([np.zeros((0, len(MEASURES) + 2)), *parts])
            rows = rows[rows[:, 0] < before_day]
            days, places = np.unique(rows[:, 0], return_inverse=True)
            totals = np.zeros((len(days), len(MEASURES) + 1))
            np.add.at(totals, places, rows[:, 1:])
            totals = totals[totals[:, 0] >= LEAST_SLATES_A_DAY]
            self._daily_means[variant, before_day] = totals[:, 1:] / totals[:, :1]
        return self._daily_means[variant, before_day]
