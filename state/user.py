"""Reads a user's stored record: their group, their history, and what they were shown."""

from bisect import bisect_right
from operator import itemgetter

from slatepace.state.records import NEVER, User

REGULAR_FROM, HEAVY_FROM = 10, 50
MOST_HISTORY = 200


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
