"""The exploration slot: a new item is drawn, and pinned by a rule that every quota outranks."""

from typing import NamedTuple

import numpy as np

from slatepace.engine.arrays import Ints, Mask
from slatepace.engine.decoding.pool import OPEN
from slatepace.engine.decoding.quota_classes import QuotaClasses
from slatepace.engine.decoding.rules import Bound, LimitsAt, RuleArrays, limits_of
from slatepace.engine.hashing import stable_generator
from slatepace.engine.preference.statistics import YEARS, exposures
from slatepace.ranking.score import ScoredCandidates
from slatepace.state.item_arrays import ItemArrays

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
    settings, items, candidates = scored.query.policy.new_items, scored.items, scored.candidates
    if not settings.explore_share or settings.explore_position > scored.k:
        return None
    rng = stable_generator(EXPLORATION, scored.query.request.request_id)
    if rng.random() >= settings.explore_share:
        return None
    is_young, young_rows = items.derived(_young_items, settings.until_exposures)
    places = young_rows if candidates.rows is None else np.flatnonzero(candidates.take(is_young))
    if not len(places := places[scored.states.take(places) == OPEN]):
        return None
    # The draw must not depend on the order in which items came.
    precedence = items.catalogue.precedence.take(candidates.rows_at(places))
    if (precedence[1:] < precedence[:-1]).any():
        places = places[np.argsort(precedence, kind="stable")]
    own = scored.scores.take(places)
    odds = np.exp((own - own.max()) / (TEMPERATURE * own.std() or 1.0))
    randomness = settings.explore_randomness
    chances = (1 - randomness) * odds / odds.sum() + randomness / len(places)
    totals = chances.cumsum(dtype=float)
    drawn = totals[:-1].searchsorted(rng.random() * totals[-1], "right")
    return Exploration(int(places[drawn]), settings.explore_position, settings.explore_share * chances[drawn])


def _young_items(items: ItemArrays, until_exposures: float) -> tuple[Mask, Ints]:
    """Whether each item may be explored, and the rows of those that may, by their precedence so far."""
    is_young = items.is_new & (np.maximum(exposures(items.counts), items.counts[:, YEARS]) < until_exposures)
    rows = np.flatnonzero(is_young)
    return is_young, rows[np.argsort(items.catalogue.precedence[rows], kind="stable")]
