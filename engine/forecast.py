"""How much traffic to expect, from the hours of the days before."""

import math
from collections.abc import Mapping

import numpy as np

from slatepace.schemas.fields import HOUR

DAY_HOURS, WEEK_HOURS = 24, 168
REMEMBERED_HOURS = 4 * WEEK_HOURS
# An hour that has had no traffic is expected to have this share of the mean.
QUIETEST = 0.01
# A period's own traffic counts as much as the usual level once this share of it has passed.
LEVEL_PRIOR = 0.25
PRIOR_SLOTS = 20


class Forecast:
    """Slots served and to come, as of `now`. `hours` has those of each epoch hour since `first_at`.

    Traffic is taken to be flat until a day is known, then to repeat daily, and after a week weekly.
    """

    def __init__(self, hours: Mapping[int, int], first_at: float, now: float) -> None:
        last = int(now // HOUR)
        known = {hour: slots for hour, slots in hours.items() if last - REMEMBERED_HOURS <= hour <= last}
        first = min(known, default=last)
        counts = np.bincount(np.fromiter(known, int) - first, list(known.values()), last - first + 1)
        began = min(first_at if first_at // HOUR == first else first * HOUR, now - 1)
        self.now, self._times = now, np.array([began, *np.arange(first + 1, last + 1) * HOUR, now])
        self._totals = np.append(0, counts.cumsum())
        whole = np.arange(math.ceil(began / HOUR), last)
        cycle = WEEK_HOURS if len(whole) >= WEEK_HOURS else DAY_HOURS
        profile = np.array([counts.sum() / (now - began) * HOUR])
        if len(whole) >= DAY_HOURS:
            profile = np.bincount(whole % cycle, counts[whole - first]) / np.bincount(whole % cycle)
        self._cycle = np.append(0, np.maximum(profile, QUIETEST * profile.mean()).cumsum())

    def served(self, since: float) -> float:
        """The slots from then until now."""
        return float(self._totals[-1] - np.interp(since, self._times, self._totals))

    def usual(self, start: float, end: float) -> float:
        """The slots that such a span has had on the days before."""
        cycles, hours = np.divmod(np.array([start, max(start, end)]) / HOUR, len(self._cycle) - 1)
        within = np.interp(hours, np.arange(len(self._cycle)), self._cycle)
        return float((cycles[1] - cycles[0]) * self._cycle[-1] + within[1] - within[0])

    def left(self, seen: float, start: float, end: float) -> float:
        """The slots to come before `end` for a rule that has applied to `seen` slots since `start`."""
        share = (seen + PRIOR_SLOTS) / (self.served(start) + PRIOR_SLOTS)
        prior = LEVEL_PRIOR * self.usual(start, end) + 1e-9
        return self.usual(self.now, end) * (seen + share * prior) / (self.usual(start, self.now) + prior)
