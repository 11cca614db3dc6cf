"""A hash table from catalogue rows to their places in a list of candidates."""

import numpy as np

from slatepace.engine.arrays import Ints
from slatepace.engine.compiled import compiled, inlined

FREE, SLOTS_PER_ROW = -1, 3
# An odd number near 2³¹ ÷ φ, which scatters rows that are evenly spaced.
MIXER = 1_327_217_885


@inlined
def _slot_of(table: Ints, listed: Ints, row: int) -> int:
    """The slot that holds this row's place, or else the free one where it belongs."""
    slot = ((row * MIXER & 0x7FFF_FFFF) * len(table)) >> 31
    while table[slot] != FREE and listed[table[slot]] != row:
        slot = slot + 1 if slot + 1 < len(table) else 0
    return slot


@compiled
def table_of(listed: Ints) -> tuple[Ints, int, int]:
    """The table, the number of distinct rows in it, and how many of the listed are −1."""
    table, distinct, unknown = np.full(SLOTS_PER_ROW * len(listed) + 1, FREE, np.int32), 0, 0
    for place, row in enumerate(listed):
        if row < 0:
            unknown += 1
            continue
        slot = _slot_of(table, listed, row)
        if table[slot] == FREE:
            table[slot], distinct = place, distinct + 1
    return table, distinct, unknown


@compiled
def places_in(table: Ints, listed: Ints, rows: Ints) -> Ints:
    """The place of each row, or −1."""
    places = np.full(len(rows), FREE, np.int64)
    for index, row in enumerate(rows):
        if row >= 0:
            places[index] = table[_slot_of(table, listed, row)]
    return places
