"""The click objective: an item's click rate, or its popularity where impressions are not logged."""

from slatepace.engine.arrays import Floats
from slatepace.engine.preference import statistics as counted
from slatepace.ranking.objectives.base import Objective, popularity, smoothed_rate
from slatepace.state.item_arrays import ItemArrays

PRIOR_EXPOSURES = 20.0


class Click(Objective):
    name = "click"

    def rate(self, items: ItemArrays) -> Floats:
        counts = items.counts
        was_shown = counts[:, counted.IMPRESSIONS] > 0
        clicks = (counts[:, counted.TIED_CLICKS] + counts[:, counted.LOOSE_CLICKS]) * was_shown
        if not clicks.any():
            return popularity(counts[:, counted.WEEKS])
        return smoothed_rate(items, clicks, counted.exposures(counts) * was_shown, PRIOR_EXPOSURES)
