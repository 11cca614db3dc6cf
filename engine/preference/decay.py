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
def _left(age: float, half_life: float) -> float:
    return np.exp2(-(age / half_life)) if age < LAST_HALF_LIFE * half_life else 0.0


@compiled
def faded_counts(counts: Floats, anchors: Floats, half_lives: Floats, now: float, decimals: int) -> Floats:
    """Each row's counts as of `now`, rounded and at least 0. A column has one of `half_lives`."""
    faded, scale = np.zeros(counts.shape), 10.0**decimals
    for row in range(len(counts)):
        half_life, left = 0.0, 0.0
        for column in range(len(half_lives)):
            if counts[row, column] > 0:
                if half_lives[column] != half_life:
                    half_life = half_lives[column]
                    left = _left(now - anchors[row], half_life)
                faded[row, column] = np.rint(counts[row, column] * left * scale) / scale
    return faded


@compiled
def add_faded(totals: Floats, keys: Ints, entries: Floats, group: int, now: float) -> None:
    """Adds the entries of one group, or with −1 of all, to their rows of `totals` as of `now`.

    An entry's keys are its row and its group, and its values a half-life, an anchor and then its sums.
    """
    for entry in range(len(keys)):
        if group < 0 or keys[entry, 1] == group:
            left = _left(now - entries[entry, 1], entries[entry, 0])
            for column in range(totals.shape[1]):
                totals[keys[entry, 0], column] += entries[entry, 2 + column] * left
