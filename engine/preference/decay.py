"""Evidence that fades as exp(−ln 2 · age ÷ half-life)."""

import numpy as np

from slatepace.engine.arrays import Floats

# A sum is kept at the worth it had at an anchor time, which moves only when floats would run short.
HALF_LIVES_PER_ANCHOR = 32


def fade(age: Floats | float, half_life: Floats | float) -> Floats:
    """What is left after `age`.

    >>> float(fade(20, half_life=10))
    0.25
    """
    return np.asarray(np.exp2(-np.divide(age, half_life)))
