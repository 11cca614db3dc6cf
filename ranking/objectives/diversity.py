"""The diversity objective. It belongs to a whole slate, so the decoder measures it, from these categories."""

import numpy as np

from slatepace.engine.arrays import Ints
from slatepace.engine.decoding.pool import NO_CATEGORY, UNCATEGORISED
from slatepace.state.item_table import ItemTable

MOST_CATEGORIES = 12


def categories_of(items: ItemTable) -> Ints:
    """A row of category numbers for each item."""
    codes = items.field("categories").codes[: items.rows, :MOST_CATEGORIES]
    categories = np.where(codes < 0, NO_CATEGORY, codes + UNCATEGORISED + 1).astype(np.int32)
    categories[codes[:, 0] < 0, 0] = UNCATEGORISED
    return categories
