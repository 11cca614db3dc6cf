"""Items as sparse TF-IDF vectors of their labels, and the products that tastes need of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.compiled import compiled

# Values and weights are multiples of 1 ÷ GRID, so that sums of their products are exact in any order.
GRID = 2.0**16
NO_LABELS = np.zeros(0, np.int32)


class LabelMatrix(NamedTuple):
    """A row for each item and a column for each label, kept both by row and by column.

    A label belongs to the field `fields[label]`. An item's values in each field have length 1.
    """

    fields: Ints
    row_starts: Ints
    labels: Ints
    row_values: Floats
    column_starts: Ints
    rows: Ints
    column_values: Floats

    @classmethod
    def of(cls, tables: Sequence[Ints], sizes: Sequence[int]) -> "LabelMatrix":
        """From each field's label numbers, a row for each item padded with −1, and its number of labels."""
        fields = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        row_starts = np.zeros(len(tables[0]) + 1, np.int64)
        column_starts, offsets = np.zeros(len(fields) + 1, np.int64), np.cumsum([0, *sizes]).tolist()
        rarities = []
        for table, start, end in zip(tables, offsets, offsets[1:], strict=False):
            holders = column_starts[start + 1 : end + 1]
            described = _count(table, row_starts[1:], holders)
            rarities.append(np.log1p(described / np.maximum(holders, 1)))
        row_starts, column_starts = row_starts.cumsum(), column_starts.cumsum()
        by_row, by_column = (
            (np.empty(row_starts[-1], np.int32), np.empty(row_starts[-1], np.float32)) for _ in range(2)
        )
        row_ends, column_ends = row_starts.copy(), column_starts.copy()
        for table, rarity, offset in zip(tables, rarities, offsets, strict=False):
            _fill(table, rarity, offset, row_ends, *by_row, column_ends, *by_column)
        return cls(fields, row_starts, *by_row, column_starts, *by_column)


@compiled
def _count(table: Ints, lengths: Ints, holders: Ints) -> int:
    """Adds up each row's labels and each label's rows, and returns how many rows have any."""
    described = 0
    for row in range(len(table)):
        described += table[row, 0] >= 0
        for column in range(table.shape[1]):
            if table[row, column] < 0:
                break
            lengths[row] += 1
            holders[table[row, column]] += 1
    return described


@compiled
def _fill(
    table: Ints,
    rarity: Floats,
    offset: int,
    row_ends: Ints,
    labels: Ints,
    row_values: Floats,
    column_ends: Ints,
    rows: Ints,
    column_values: Floats,
) -> None:
    for row in range(len(table)):
        squares, count = 0.0, 0
        while count < table.shape[1] and table[row, count] >= 0:
            squares, count = squares + rarity[table[row, count]] ** 2, count + 1
        start, length = row_ends[row], np.sqrt(squares)
        row_ends[row] = start + count
        for column in range(count):
            own = np.uint32(table[row, column])
            label, value = np.uint32(own + offset), np.rint(GRID * rarity[own] / length) / GRID
            entry, end = np.uint64(start + column), column_ends[label]
            labels[entry], row_values[entry] = label, value
            rows[np.uint64(end)], column_values[np.uint64(end)], column_ends[label] = row, value, end + 1


@compiled
def sum_rows(matrix: tuple, rows: Ints, weights: Floats, first: Ints) -> tuple[Ints, Floats]:
    """The labels `first`, then the others of these rows, and each one's sum by every column of `weights`.

    Here and below, a row that the matrix lacks has no labels. A plain tuple passes quicker than a named one.
    """
    fields, starts, labels, values = matrix[:4]
    entries = len(first)
    for row in rows:
        entries += starts[row + 1] - starts[row] if 0 <= row < len(starts) - 1 else 0
    slots, found = np.zeros(len(fields), np.int32), np.empty(min(entries, len(fields)) + 1, np.int32)
    count = 0
    for label in first:
        found[count], slots[label], count = label, count + 1, count + 1
    sums = np.zeros((len(found), weights.shape[1]))
    for index, row in enumerate(rows):
        if 0 <= row < len(starts) - 1:
            for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                # Whether a label is new cannot be predicted, so nothing branches on it.
                label, value = np.uint32(labels[entry]), float(values[entry])
                found[count], is_new = label, int(slots[label] == 0)
                count += is_new
                slots[label] += is_new * count
                slot = np.uint32(slots[label] - 1)
                for column in range(weights.shape[1]):
                    sums[slot, column] += value * weights[index, column]
    return found[:count], sums[:count]


@compiled
def add_to_all(matrix: tuple, labels: Ints, weights: Floats, scores: Floats) -> None:
    """Adds each item's product with these labels' weights to its score. Only their holders are visited."""
    starts, rows, values = matrix[4:]
    products = np.zeros(max(len(scores), len(matrix[1])))
    for index, label in enumerate(labels):
        weight = weights[index]
        for entry in range(np.uint64(starts[label]), np.uint64(starts[label + 1])):
            products[np.uint32(rows[entry])] += weight * float(values[entry])
    for row in range(len(scores)):
        scores[row] += products[row]


@compiled
def products_by_field(matrix: tuple, labels: Ints, weights: Floats, rows: Ints, field_count: int) -> Floats:
    """For each of these rows and each field, its product with every column of the labels' weights."""
    fields, starts, own, values = matrix[:4]
    slots, products = np.zeros(len(fields), np.int32), np.zeros((len(rows), field_count, weights.shape[1]))
    for index, label in enumerate(labels):
        slots[label] = index + 1
    for place, row in enumerate(rows):
        if 0 <= row < len(starts) - 1:
            for entry in range(starts[row], starts[row + 1]):
                slot, field, value = slots[own[entry]] - 1, fields[own[entry]], float(values[entry])
                if slot >= 0:
                    for column in range(weights.shape[1]):
                        products[place, field, column] += value * weights[slot, column]
    return products


@compiled
def strongest_labels(
    matrix: tuple, labels: Ints, weights: Floats, rows: Ints, count: int
) -> tuple[Ints, Floats]:
    """For each of these rows, the labels that add or take most, and how much to six places, or else 0."""
    fields, starts, own, values = matrix[:4]
    by_label = np.zeros(len(fields))
    for index, label in enumerate(labels):
        by_label[label] = weights[index]
    strongest, amounts = np.zeros((len(rows), count), np.int64), np.zeros((len(rows), count))
    for place, row in enumerate(rows):
        if 0 <= row < len(starts) - 1:
            for entry in range(starts[row], starts[row + 1]):
                label, amount = int(own[entry]), float(values[entry]) * by_label[own[entry]]
                for rank in range(count):
                    if abs(amount) > abs(amounts[place, rank]):
                        label, strongest[place, rank] = strongest[place, rank], label
                        amount, amounts[place, rank] = amounts[place, rank], amount
    return strongest, np.rint(amounts * 1e6) / 1e6


@compiled
def shared_labels(matrix: tuple, field: int, table: Ints, first: int) -> int:
    """Fills each row of the table with the item's labels in this field that another item has too.

    They are numbered anew from `first`. Returns the most that a row holds.
    """
    fields, starts, labels, _, holders = matrix[:5]
    numbers, widest = np.full(len(fields), -1, np.int32), 0
    for label in range(len(fields)):
        if fields[label] == field and holders[label + 1] - holders[label] > 1:
            numbers[label], first = first, first + 1
    for row in range(min(len(table), len(starts) - 1)):
        count = 0
        for entry in range(starts[row], starts[row + 1]):
            if numbers[labels[entry]] >= 0 and count < table.shape[1]:
                table[row, count], count = numbers[labels[entry]], count + 1
        widest = max(widest, count)
    return widest
