"""The catalogue's statistics and the model's vocabulary, as arrays by catalogue row."""

import numpy as np

from slatepace.engine.arrays import Ints
from slatepace.engine.models.scorer import Model
from slatepace.engine.similar import Neighbours
from slatepace.state.cache import Memoised
from slatepace.state.catalogue import Catalogue
from slatepace.state.sums import Sums

# Logits have no zero of their own, so they are measured from the mean of this many fixed items.
REFERENCE_ITEMS = 64


class ItemArrays(Memoised):
    """What is known of every item as of one refresh.

    An item that came since has a spare row, where every array already holds what it says of an unknown item.

    `known_rows` are the rows of the model's items and `model_index` is the reverse, with −1 for an item
    that the model never saw. Such an item borrows from its `neighbours`, at row `neighbour_rows[item]`.
    """

    def __init__(
        self, catalogue: Catalogue, sums: Sums, model: Model | None, known_rows: Ints, neighbours: Neighbours
    ) -> None:
        super().__init__()
        self.catalogue, self.sums, self.model = catalogue, sums, model
        self.counts, self.clock = sums.counts(), sums.clock
        self.rows, self._basis = catalogue.rows, (catalogue.edits, sums.version)
        self.known_rows, self.model_index = known_rows, np.full(catalogue.rows, -1)
        self.model_index[known_rows] = np.arange(len(known_rows))
        self.is_new = self.model_index < 0
        self.neighbours, self.neighbour_rows = neighbours, np.full(catalogue.rows, -1)
        self.neighbour_rows[neighbours.items] = np.arange(len(neighbours.items))
        self.similar_indices = self.model_index[neighbours.similar]
        references = min(len(known_rows), REFERENCE_ITEMS)
        self.reference_items = np.linspace(0, len(known_rows) - 1, references, dtype=int)

    @property
    def is_old(self) -> bool:
        return self._basis != (self.catalogue.edits, self.sums.version)
