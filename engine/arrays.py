"""The array types that the engine passes around."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]


def padded(rows: Sequence[np.ndarray], blank: float) -> np.ndarray:
    """Rows of unequal length as one table, filled out with `blank`."""
    table = np.full((len(rows), max(map(len, rows))), blank)
    for into, row in zip(table, rows, strict=True):
        into[: len(row)] = row
    return table
