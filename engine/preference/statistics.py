"""What is counted about each item. Every count fades, and the counts of different users add."""

import numpy as np

from slatepace.schemas.fields import DAY, HOUR

POPULARITY_SPANS = {"hours": 3 * HOUR, "days": 2 * DAY, "weeks": 21 * DAY, "years": 365 * DAY}
LASTING = 90 * DAY

HOURS, DAYS, WEEKS, YEARS = range(4)
RECENT_IMPRESSIONS, IMPRESSIONS, TIED_CLICKS, LOOSE_CLICKS, DEPTH, DEPTHS, VALUE, VALUES = range(4, 12)
HALF_LIVES = (*POPULARITY_SPANS.values(), POPULARITY_SPANS["hours"], *[LASTING] * 7)


def exposures(counts: np.ndarray) -> np.ndarray:
    """An impression and a click that share a request are one exposure, in whatever order they came."""
    return np.maximum(counts[:, IMPRESSIONS], counts[:, TIED_CLICKS]) + counts[:, LOOSE_CLICKS]
