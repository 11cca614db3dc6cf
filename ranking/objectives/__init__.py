"""The objectives, one in each file. To add one, write its file, name it in `ObjectiveName`, and import it."""

import numpy as np

import slatepace.ranking.objectives.click
import slatepace.ranking.objectives.depth
import slatepace.ranking.objectives.novelty
import slatepace.ranking.objectives.value
from slatepace.engine.arrays import Ints
from slatepace.engine.decoding.pool import Features
from slatepace.ranking.objectives.base import Objective
from slatepace.ranking.objectives.diversity import categories_of, categories_or_words
from slatepace.state.candidate_table import CandidateTable
from slatepace.state.item_arrays import ItemArrays
from slatepace.state.snapshot import Variant

# The order of prices and measures in arrays. Whatever is stored or sent goes by name.
OBJECTIVES = (*(objective.name for objective in Objective.kinds), "diversity")
MEASURES = (*OBJECTIVES, "relevance")


def item_features(items: ItemArrays) -> Features:
    """What the objectives see of each catalogue row."""
    traits = np.stack([objective.rate(items) for objective in Objective.kinds], axis=1)
    return Features(traits, categories_or_words(items), items.catalogue.precedence)


def own_features(items: ItemArrays, table: CandidateTable, listed: Features) -> Features:
    """The same for candidates with fields of their own, given their features in the catalogue."""
    traits = [
        each.rate_own(items, table, column)
        for each, column in zip(Objective.kinds, listed.traits.T, strict=True)
    ]
    categories = categories_of(table) if table.has_own("categories") else listed.categories
    return Features(np.stack(traits, axis=1), categories, listed.precedence)


def objective_columns(variant: Variant) -> Ints:
    """Where the policy's objectives stand in OBJECTIVES."""
    return np.array([OBJECTIVES.index(name) for name in variant.policy.objectives])
