"""The exploration slot: a new item is drawn, and pinned by a rule that every quota outranks."""

from typing import NamedTuple

import numpy as np

from slatepace.engine.decoding.pool import OPEN
from slatepace.engine.decoding.quota_classes import QuotaClasses
from slatepace.engine.decoding.rules import Bound, LimitsAt, RuleArrays, limits_of
from slatepace.engine.hashing import stable_generator
from slatepace.engine.preference.statistics import YEARS, exposures
from slatepace.ranking.score import ScoredCandidates

EXPLORATION = "exploration"
# In deviations of the new items' scores. Low, since a slot should mostly go to a likely item.
TEMPERATURE = 0.25


class Exploration(NamedTuple):
    """The candidate drawn, the position that it should take, and the chance of that draw."""

    place: int
    position: int
    propensity: float

    def pinned(self, arrays: RuleArrays, limits_at: LimitsAt) -> tuple[RuleArrays, LimitsAt]:
        """The rules with the pin as their last."""
        is_drawn = np.arange(len(arrays.amounts)) == self.place
        arrays = arrays._replace(
            amounts=np.column_stack([arrays.amounts, is_drawn]),
            classes=QuotaClasses.of(np.where(is_drawn, arrays.classes.size, arrays.classes.labels)),
            is_count=np.append(arrays.is_count, True),
        )
        pin = Bound(is_drawn, at_least=1, first=self.position, last=self.position)
        return arrays, lambda k: np.vstack([limits_at(k), limits_of([pin], k)])


def draw_new_item(scored: ScoredCandidates) -> Exploration | None:
    """None if this slate gets no slot, or no new item is eligible."""
    settings, items, candidates, scores = (
        scored.query.policy.new_items,
        scored.items,
        scored.candidates,
        scored.scores,
    )
    if not settings.explore_share or settings.explore_position > scored.k:
        return None
    rng = stable_generator(EXPLORATION, scored.query.request.request_id)
    if rng.random() >= settings.explore_share:
        return None
    places = np.flatnonzero(candidates.take(items.is_new) & (scored.states == OPEN))
    counts = items.counts[candidates.rows_at(places)]
    places = places[np.maximum(exposures(counts), counts[:, YEARS]) < settings.until_exposures]
    if not len(places):
        return None
    places = places[np.argsort(candidates.take(items.catalogue.precedence)[places], kind="stable")]
    odds = np.exp((scores[places] - scores[places].max()) / (TEMPERATURE * scores[places].std() or 1.0))
    chances = (1 - settings.explore_randomness) * odds / odds.sum() + settings.explore_randomness / len(
        places
    )
    drawn = rng.choice(len(places), p=chances)
    return Exploration(int(places[drawn]), settings.explore_position, settings.explore_share * chances[drawn])
