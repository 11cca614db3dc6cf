"""Draws a new item for the exploration slot, and pins it there with the lowest rank."""

from typing import NamedTuple

import numpy as np

from slatepace.agents.offer import Offer
from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.decoding.pool import OPEN
from slatepace.engine.decoding.quota_classes import QuotaClasses
from slatepace.engine.decoding.rules import Bound, RuleArrays, limits_of
from slatepace.engine.hashing import stable_generator
from slatepace.engine.preference.statistics import YEARS, exposures
from slatepace.schemas.learning import NewItems
from slatepace.state.item_arrays import ItemArrays

EXPLORATION = "exploration"
# In deviations of the new items' scores. Low, since a slot should mostly go to a likely item.
TEMPERATURE = 0.25


class Exploration(NamedTuple):
    place: int
    position: int
    propensity: float

    def pinned(self, columns: RuleArrays, limits: Floats, k: int) -> tuple[RuleArrays, Floats]:
        is_drawn = np.arange(len(columns.amounts)) == self.place
        columns = columns._replace(
            amounts=np.column_stack([columns.amounts, is_drawn]),
            kinds=QuotaClasses.of(np.where(is_drawn, columns.kinds.size, columns.kinds.labels)),
            is_count=np.append(columns.is_count, True),
        )
        pin = Bound(is_drawn, at_least=1, first=self.position, last=self.position)
        return columns, np.vstack([limits, limits_of([pin], k)])


def draw(
    settings: NewItems, request_id: str, view: ItemArrays, offer: Offer, scores: Floats, states: Ints, k: int
) -> Exploration | None:
    if not settings.explore_share or settings.explore_position > k:
        return None
    rng = stable_generator(EXPLORATION, request_id)
    if rng.random() >= settings.explore_share:
        return None
    places = np.flatnonzero(offer.take(view.is_new) & (states == OPEN))
    counts = view.counts[offer.rows_at(places)]
    places = places[np.maximum(exposures(counts), counts[:, YEARS]) < settings.until_exposures]
    if not len(places):
        return None
    places = places[np.argsort(offer.take(view.features.precedence)[places], kind="stable")]
    odds = np.exp((scores[places] - scores[places].max()) / (TEMPERATURE * scores[places].std() or 1.0))
    chances = (1 - settings.explore_randomness) * odds / odds.sum() + settings.explore_randomness / len(
        places
    )
    drawn = rng.choice(len(places), p=chances)
    return Exploration(int(places[drawn]), settings.explore_position, settings.explore_share * chances[drawn])
