"""Numbers integer keys from 0 in the order that they first come, through a hash table."""

import numpy as np

from slatepace.engine.arrays import Ints
from slatepace.engine.compiled import compiled, inlined

SCATTER = 2654435761
LARGEST_FIRST_TABLE = 1 << 14


@inlined
def _slot(numbers: Ints, originals: Ints, key: int) -> int:
    slot = (np.int64(key & 0x7FFFFFFF) * SCATTER >> 8) & (len(numbers) - 1)
    while numbers[slot] and originals[numbers[slot]] != key:
        slot = (slot + 1) & (len(numbers) - 1)
    return int(slot)


@compiled
def renumber(keys: Ints) -> Ints:
    """Replaces each key that is not negative with its number, and returns where each number first stands."""
    size = 4
    while size < min(2 * len(keys), LARGEST_FIRST_TABLE):
        size *= 2
    originals, firsts = np.empty(len(keys) + 1, np.int64), np.empty(len(keys), np.int64)
    count = index = 0
    while index < len(keys):
        numbers = np.zeros(size, np.int32)
        for number in range(1, count + 1):
            numbers[_slot(numbers, originals, originals[number])] = number
        while index < len(keys) and 2 * count <= size:
            if keys[index] >= 0:
                slot = _slot(numbers, originals, keys[index])
                if not numbers[slot]:
                    firsts[count], count = index, count + 1
                    numbers[slot], originals[count] = count, keys[index]
                keys[index] = numbers[slot] - 1
            index += 1
        size *= 4
    return firsts[:count]
