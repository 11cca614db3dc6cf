"""Evidence that fades as exp(−ln 2 · age ÷ half-life)."""

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.compiled import compiled, inlined

# A sum is kept at the worth it had at an anchor time, which moves only when floats would run short.
HALF_LIVES_PER_ANCHOR = 32
# After this many half-lives no float is left, and `exp2` is slow to say so.
LAST_HALF_LIFE = 1075


def fade(age: Floats | float, half_life: Floats | float) -> Floats:
    """What is left after `age`.

    >>> float(fade(20, half_life=10))
    0.25
    """
    return np.asarray(np.exp2(-np.divide(age, half_life)))


@inlined
def left_after(age: float, half_life: float) -> float:
    """`fade`, for compiled code."""
    return np.exp2(-(age / half_life)) if age < LAST_HALF_LIFE * half_life else 0.0


@compiled
def aged(numbers: Floats, now: float) -> Floats:
    """From each interaction's time, three sums and half-life: rows of time, age, weight and faded sums."""
    table = np.empty((6, len(numbers) // 5))
    for column in range(table.shape[1]):
        own = numbers[5 * column :]
        table[0, column], table[1, column], table[2, column] = own[0], max(now - own[0], 0.0), own[1]
        left = left_after(table[1, column], own[4])
        for part in range(3):
            table[3 + part, column] = own[1 + part] * left
    return table


@compiled
def scaled_counts(counts: Floats, scales: Floats, items: int, decimals: int) -> Floats:
    """The first `items` of each row of counts, times the row's scale, rounded and at least 0."""
    scaled, step = np.empty((len(counts), items)), 10.0**decimals
    for row in range(len(counts)):
        scale = scales[row] * step
        for item in range(items):
            scaled[row, item] = np.rint(max(counts[row, item] * scale, 0.0)) / step
    return scaled


@compiled
def add_faded(totals: Floats, keys: Ints, entries: Floats, revisions: Ints, group: int, now: float) -> None:
    """Adds the current entries of one group, or with −1 of all, to their rows of `totals` as of `now`.

    An entry's keys are its row, its group and the row's revision when it was made. Its values are a
    half-life, an anchor and then its sums.
    """
    for entry in range(len(keys)):
        row = np.uint32(keys[entry, 0])
        if (group < 0 or keys[entry, 1] == group) and keys[entry, 2] == revisions[row]:
            left = left_after(now - entries[entry, 1], entries[entry, 0])
            for column in range(3):
                totals[row, column] += entries[entry, 2 + column] * left
