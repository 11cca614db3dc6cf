"""Reads a user's stored record: their group, their history, and what they were shown."""

import struct
from bisect import bisect_right
from collections.abc import Collection
from operator import itemgetter

import numpy as np

from slatepace.engine.arrays import Floats
from slatepace.engine.hashing import stable_fraction
from slatepace.state.records import NEVER, User

BANDS = REGULAR_FROM, HEAVY_FROM = 10, 50
MOST_HISTORY = 200
MOST_OLDER_IMPRESSIONS = 50_000
OLDER_IMPRESSION = struct.Struct("<dd")


def group_of(user: User) -> str:
    """The group that the user's events named, or else their band of activity."""
    if user.stated_group:
        return user.stated_group[1]
    if user.positives < REGULAR_FROM:
        return "activity:light"
    return "activity:regular" if user.positives < HEAVY_FROM else "activity:heavy"


def history_of(user: User) -> list[str]:
    """The items that the user took, oldest first, without returned purchases."""
    items = [item for _, _, item in user.history if user.consumed.get(item, (NEVER, 1))[1] > 0]
    return without_echoes(items)


def without_echoes(items: list[str]) -> list[str]:
    """Drops an item that repeats the one before it, so that a click and its view are one."""
    return [item for item, before in zip(items, [None, *items], strict=False) if item != before]


def shown_since(user: User, since: float) -> list[str]:
    """The item of each impression after this time."""
    first = bisect_right(user.impressions, since, key=itemgetter(0))
    return [impression[1] for impression in user.impressions[first:]]


def skipped_since(user: User, since: float) -> list[str]:
    return [item_id for _, item_id in user.skips[bisect_right(user.skips, since, key=itemgetter(0)) :]]


def _older_up_to(user: User, time: float) -> int:
    """How many of the older impressions are no later than this."""
    count, size = len(user.older_impressions) // OLDER_IMPRESSION.size, OLDER_IMPRESSION.size
    return bisect_right(
        range(count), time, key=lambda n: OLDER_IMPRESSION.unpack_from(user.older_impressions, n * size)[0]
    )


def older_shown_since(user: User, since: float) -> Floats:
    """The `stable_fraction` of the item of each older impression after this time."""
    later = user.older_impressions[_older_up_to(user, since) * OLDER_IMPRESSION.size :]
    return np.frombuffer(later, "<f8")[1::2]


def keep_older_impression(user: User, time: float, item_id: str, period: float) -> None:
    """Keeps an impression that the record has no more room for, until it is `period` behind the newest."""
    older, size = user.older_impressions, OLDER_IMPRESSION.size
    entry, place = (time, stable_fraction(item_id)), _older_up_to(user, time)
    while place and OLDER_IMPRESSION.unpack_from(older, (place - 1) * size) > entry:
        place -= 1
    older[place * size : place * size] = OLDER_IMPRESSION.pack(*entry)
    expired = _older_up_to(user, user.impressions[-1][0] - period)
    del older[: max(expired * size, len(older) - MOST_OLDER_IMPRESSIONS * size)]


def taken_since(user: User, since: float, types: Collection[str] | None) -> list[str]:
    """The items that the user took after this time and did not return, by events of these types or of any."""
    if types is None:
        return [item for item, (time, count) in user.consumed.items() if count > 0 and time > since]
    taken, untyped = [], {item: count for item, (time, count) in user.consumed.items() if time > since}
    for kind, consumed in user.consumed_by_type.items():
        for item, (time, count) in consumed.items():
            if item in untyped:
                untyped[item] -= count
            if kind in types and count > 0 and time > since:
                taken.append(item)
    # A taking that was stored without its type may have been of any.
    return taken + [item for item, count in untyped.items() if count > 0]
