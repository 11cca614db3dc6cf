"""A hash table from ids to row numbers, which makes no Python object of an id. Each is a line of bytes.

A dict takes several times as long over a request's candidates, since its keys lie all over the heap.
"""

import secrets
from array import array

import numpy as np

from slatepace.engine.arrays import Ints
from slatepace.engine.compiled import compiled, inlined

NEWLINE = ord("\n")
MIXER = np.uint64(0x9E3779B97F4A7C15)
SLOTS_PER_ID = 3
FREE = -1


@compiled
def _line_bounds(lines: Ints) -> Ints:
    """Where each line starts, and where the last one ends."""
    count = 0
    for place in range(len(lines)):
        count += lines[place] == NEWLINE
    bounds, line = np.zeros(count + 2, np.int64), np.uint64(1)
    for place in range(len(lines)):
        bounds[line] = place + 1
        line += np.uint64(lines[place] == NEWLINE)
    return bounds[:-1]


@inlined
def _first_slot(lines: Ints, start: int, end: int, seed: int, size: int) -> int:
    mixed = np.uint64(seed)
    for place in range(start, end):
        mixed = (mixed ^ np.uint64(lines[np.uint64(place)])) * MIXER
    return int(np.int64(mixed >> np.uint64(32))) & (size - 1)


@inlined
def _is_same(text: Ints, start: int, end: int, other: Ints, other_start: int, other_end: int) -> bool:
    if end - start != other_end - other_start:
        return False
    differences = 0
    for place in range(end - start):
        differences |= text[np.uint64(start + place)] ^ other[np.uint64(other_start + place)]
    return differences == 0


@compiled
def _add(slots: Ints, known: Ints, bounds: Ints, seed: int, first: int) -> None:
    for number in range(first, len(bounds) - 1):
        slot = _first_slot(known, bounds[number], bounds[number + 1], seed, len(slots))
        while slots[slot] != FREE:
            slot = (slot + 1) & (len(slots) - 1)
        slots[slot] = number


@compiled
def _find(slots: Ints, known: Ints, known_bounds: Ints, seed: int, lines: Ints) -> Ints:
    bounds = _line_bounds(lines)
    firsts, numbers = np.empty(len(bounds) - 1, np.int64), np.empty(len(bounds) - 1, np.int64)
    for line in range(len(firsts)):
        firsts[line] = _first_slot(lines, bounds[line], bounds[line + 1], seed, len(slots))
    # With no branch between them, these reads wait for memory together.
    for line, slot in enumerate(firsts):
        numbers[line] = slots[slot]
    for line in range(len(firsts)):
        slot, number = firsts[line], numbers[line]
        while number != FREE and not _is_same(
            known, known_bounds[number], known_bounds[number + 1], lines, bounds[line], bounds[line + 1]
        ):
            slot = (slot + 1) & (len(slots) - 1)
            number = np.int64(slots[slot])
        numbers[line] = number
    return numbers


class IdIndex:
    """Ids numbered in the order they were added. Every line, the last too, ends with a newline."""

    def __init__(self) -> None:
        self._known, self._bounds = bytearray(), array("q", [0])
        self._slots = np.full(1, FREE, np.int32)
        # Random, so that nobody can send ids that all fall into one slot.
        self._seed = secrets.randbits(63)

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def _arrays(self) -> tuple[Ints, Ints, Ints, int]:
        known, bounds = np.frombuffer(self._known, np.uint8), np.frombuffer(self._bounds, np.int64)
        return self._slots, known, bounds, self._seed

    def extend(self, lines: bytes) -> None:
        """Numbers these new, distinct ids in turn."""
        first, ends = len(self), _line_bounds(np.frombuffer(lines, np.uint8))[1:] + len(self._known)
        self._known += lines
        self._bounds.frombytes(ends.tobytes())
        if SLOTS_PER_ID * len(self) > len(self._slots):
            self._slots, first = np.full(1 << (SLOTS_PER_ID * len(self)).bit_length(), FREE, np.int32), 0
        _add(*self._arrays(), first)

    def numbers(self, lines: bytes) -> Ints:
        """Each id's number, or −1 for one that is not known."""
        return _find(*self._arrays(), np.frombuffer(lines, np.uint8))
