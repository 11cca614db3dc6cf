"""Decides from daily means whether a served metric has fallen."""

from functools import lru_cache
from statistics import fmean

BASELINE_DAYS = 28


@lru_cache(256)
def has_fallen(daily_means: tuple[float, ...], drop: float, days: int) -> bool:
    """True after `days` in a row more than `drop` below the mean of earlier sound days, until one recovers.

    >>> has_fallen((0.8, 0.8, 0.7, 0.7), 0.05, days=2), has_fallen((0.8, 0.7, 0.7, 0.79), 0.05, days=2)
    (True, False)
    """
    sound: list[float] = []
    low_days = 0
    for mean in daily_means:
        if sound and mean < (1 - drop) * fmean(sound[-BASELINE_DAYS:]):
            low_days += 1
        else:
            sound.append(mean)
            low_days = 0
    return low_days >= days
