"""The diversity objective. It belongs to a whole slate, so the decoder measures it, from these categories."""

import numpy as np

from slatepace.engine.arrays import Ints
from slatepace.engine.decoding.pool import NO_CATEGORY, UNCATEGORISED
from slatepace.engine.labels import shared_labels
from slatepace.schemas.learning import USUAL_TASTE_FIELDS
from slatepace.state.item_arrays import ItemArrays
from slatepace.state.item_labels import labels_of
from slatepace.state.item_table import ItemTable

MOST_CATEGORIES, MOST_WORDS = 12, 8


def categories_of(items: ItemTable) -> Ints:
    """A row of category numbers for each item."""
    codes = items.field("categories").codes[: items.rows, :MOST_CATEGORIES]
    # The padding of −1 becomes NO_CATEGORY, or in the first column UNCATEGORISED.
    categories = np.add(codes, UNCATEGORISED + 1, dtype=np.int32, order="C")
    is_kept = codes >= 0
    is_kept[:, 0] = True
    categories *= is_kept
    return categories


def categories_or_words(items: ItemArrays) -> Ints:
    """In a catalogue with no categories, the words that titles share stand in for them."""
    categories = categories_of(items.catalogue)
    if (categories[:, 0] != UNCATEGORISED).any() or not items.catalogue.has_field("title"):
        return categories
    known = labels_of(items, USUAL_TASTE_FIELDS)
    words = np.full((len(categories), MOST_WORDS), NO_CATEGORY, np.int32)
    words[:, 0] = UNCATEGORISED
    width = shared_labels(known.matrix[:], known.fields.index("title"), words, UNCATEGORISED + 1)
    return np.ascontiguousarray(words[:, : max(width, 1)])
