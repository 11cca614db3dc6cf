"""Numbers ids without making a Python object of each. They come packed: each is a line of bytes.

A dict takes several times as long over a request's candidates, since its keys lie all over the heap.
"""

import secrets

import numpy as np

from slatepace.engine.arrays import Ints
from slatepace.engine.compiled import compiled, inlined

NEWLINE = ord("\n")
MIXER = np.uint64(0x9E3779B97F4A7C15)
SLOTS_PER_ID = 2
# A slot holds where an id starts among the known lines, and its number.
START, NUMBER = range(2)


@inlined
def _is_same(text: Ints, start: int, other: Ints, other_start: int) -> bool:
    while text[start] == other[other_start]:
        if text[start] == NEWLINE:
            return True
        start, other_start = start + 1, other_start + 1
    return False


@inlined
def _slot_of(slots: Ints, known: Ints, seed: int, lines: Ints, start: int) -> tuple[int, int]:
    """The slot that holds the line at `start`, or else is free for it; and where the next line starts."""
    mixed, end = np.uint64(seed), start
    while lines[end] != NEWLINE:
        mixed, end = (mixed ^ np.uint64(lines[end])) * MIXER, end + 1
    slot = int(np.int64(mixed * MIXER >> np.uint64(32))) & (len(slots) - 1)
    while slots[slot, NUMBER] >= 0 and not _is_same(known, slots[slot, START], lines, start):
        slot = (slot + 1) & (len(slots) - 1)
    return slot, end + 1


@compiled
def _add(slots: Ints, known: Ints, seed: int, start: int, number: int) -> None:
    while start < len(known):
        slot, following = _slot_of(slots, known, seed, known, start)
        slots[slot, START], slots[slot, NUMBER] = start, number
        start, number = following, number + 1


@compiled
def _find(slots: Ints, known: Ints, seed: int, lines: Ints) -> Ints:
    count = 0
    for place in range(len(lines)):
        count += lines[place] == NEWLINE
    numbers, start = np.empty(count, np.int64), 0
    for line in range(count):
        slot, start = _slot_of(slots, known, seed, lines, start)
        numbers[line] = slots[slot, NUMBER]
    return numbers


class IdIndex:
    """A hash table. Every line, the last too, ends with a newline."""

    def __init__(self) -> None:
        self._known, self._count = bytearray(), 0
        self._slots = np.full((1, 2), -1)
        # Random, so that nobody can send ids that all fall into one slot.
        self._seed = secrets.randbits(63)

    def __len__(self) -> int:
        return self._count

    def extend(self, lines: bytes) -> None:
        """Numbers these new, distinct ids in turn."""
        first, number = len(self._known), self._count
        self._known += lines
        self._count += lines.count(NEWLINE)
        if SLOTS_PER_ID * self._count > len(self._slots):
            size = 1 << (SLOTS_PER_ID * self._count).bit_length()
            self._slots, first, number = np.full((size, 2), -1), 0, 0
        _add(self._slots, np.frombuffer(self._known, np.uint8), self._seed, first, number)

    def numbers(self, lines: bytes) -> Ints:
        """−1 for an id that is not known."""
        return _find(
            self._slots, np.frombuffer(self._known, np.uint8), self._seed, np.frombuffer(lines, np.uint8)
        )
