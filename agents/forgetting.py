"""Erases a user, and keeps their old events from bringing them back."""

from bisect import bisect_right, insort

from slatepace.state.records import User

MOST_TIMES = 1000


def note_time_ahead(user: User, timestamp: float, received_at: float) -> None:
    """Remembers the time of an event that is dated after its arrival."""
    times = user.times_ahead
    del times[: bisect_right(times, received_at)]
    if timestamp not in times:
        insort(times, timestamp)
    del times[:-MOST_TIMES]


def is_barred(user: User, timestamp: float, received_at: float) -> bool:
    """Whether an event was dated, or had been received, before the user was forgotten."""
    return min(timestamp, received_at) <= user.forgotten_at or timestamp in user.barred_times


def bar_time(user: User, timestamp: float) -> None:
    """Bars events of this exact time. Past `MOST_TIMES`, all up to the oldest such time are barred."""
    if timestamp > user.forgotten_at and timestamp not in user.barred_times:
        insort(user.barred_times, timestamp)
        if len(user.barred_times) >= MOST_TIMES:
            user.forgotten_at = user.barred_times.pop(0)


def forgotten(user: User, ordered_at: float) -> User:
    """What remains of a user after an order to forget them."""
    remains = User(forgotten_at=max(user.forgotten_at, ordered_at))
    # A record of an earlier release, or one from a log, has no `times_ahead`.
    dated = (*user.reactions, *user.impressions, *user.history, user.stated_group, user.stated_weights)
    for time in (*user.barred_times, *user.times_ahead, *(entry[0] for entry in dated if entry)):
        bar_time(remains, time)
    return remains
