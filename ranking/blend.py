"""The weights of a score's terms, fitted or by default, and the part of it that is the same for everyone."""

import numpy as np

from slatepace.engine import relevance
from slatepace.engine.arrays import Floats
from slatepace.engine.relevance import Setting
from slatepace.engine.tastes import WEIGHT_ALONE, WEIGHT_BESIDE_A_MODEL, taste_weights
from slatepace.state.item_arrays import ItemArrays


def trends_of(items: ItemArrays) -> Floats:
    return relevance.trends_of(items.counts.T, items.catalogue.ages(items.clock))


def arrivals(items: ItemArrays) -> Floats:
    """When each item was published, or else first seen."""
    clock = max(items.clock, 0)
    return clock - items.catalogue.ages(clock)


def prior_of(items: ItemArrays, setting: Setting) -> tuple[Floats, Floats]:
    """The part of each item's score that is the same for everyone, and the weights of all TERMS."""
    weights = relevance.weights_of(items.model.card.blend if items.model else {}, setting)
    return relevance.item_scores(items.derived(trends_of), items.is_new, weights), weights


def usual_taste_weight(items: ItemArrays, setting: Setting) -> float:
    """The weight of a taste that none was fitted for."""
    if setting.endswith("newcomer"):
        return WEIGHT_ALONE * max(float(np.ptp(items.derived(prior_of, setting)[0])), 1.0)
    return 0.0 if setting == "scored" else WEIGHT_BESIDE_A_MODEL


def taste_weights_of(items: ItemArrays, setting: Setting, fields: tuple[str, ...], strength: float) -> Floats:
    """A row for each field, and a column for each of TASTE_TERMS."""
    blend = items.model.card.blend if items.model else {}
    fitted = relevance.fitted_setting(blend, setting) or setting
    return strength * taste_weights(blend, fitted, fields, items.derived(usual_taste_weight, setting))
