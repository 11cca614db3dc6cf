"""The preference agent: writes an event into its user's record."""

import zlib
from bisect import insort
from collections.abc import Mapping
from itertools import islice
from typing import Any

from msgspec import Struct

from slatepace.engine.hashing import stable_hash
from slatepace.engine.preference.signals import readings_of
from slatepace.schemas.fields import DAY
from slatepace.schemas.inputs import Event
from slatepace.schemas.learning import Signal
from slatepace.state.records import NEVER, Guests, Interaction, NegativeFeedback, User

# A dict is slow to lose its oldest key, so they go many at a time.
EVENT_IDS, EVENT_IDS_DROPPED = 1000, 100
MOST_REACTIONS = 300
MOST_IMPRESSIONS = 500
MOST_HISTORY = 200
MOST_TRIALS = 300
MOST_ITEMS = 5000
IMPRESSION_HALF_LIFE = 14 * DAY
REGULAR_FROM, HEAVY_FROM = 10, 50


class Observation(Struct, gc=False):
    """An event, with what the policy and the catalogue make of it."""

    event: Event
    is_positive: bool
    depth: float | None
    author: str | None


# A group, a trace, and whether the trace joins the group's sums (1) or leaves them (−1).
Change = tuple[str, Interaction, int]


def group_of(user: User) -> str:
    if user.stated_group:
        return user.stated_group[1]
    if user.positives < REGULAR_FROM:
        return "activity:light"
    return "activity:regular" if user.positives < HEAVY_FROM else "activity:heavy"


def is_repeat(record: Guests, event: Event, is_inline: bool) -> bool:
    """Without an id, only an event that also came inside a request is known by its content."""
    if event.event_id is not None:
        key = stable_hash(event.event_id)
        repeated = key in record.event_ids
    elif event.user_id is None:
        return False
    else:
        content = zlib.crc32(f"{event.type}{event.item_id}".encode())
        key = (content << 32 ^ round(event.timestamp * 1000)) & 0xFFFF_FFFF_FFFF_FFFF
        repeated = key in record.event_ids and (is_inline or record.event_ids[key])
    if not repeated:
        record.event_ids[key] = is_inline
        if len(record.event_ids) >= EVENT_IDS + EVENT_IDS_DROPPED:
            record.event_ids = dict(islice(record.event_ids.items(), EVENT_IDS_DROPPED, None))
    return repeated


def keep_latest(window: list[Any], entry: Any, size: int) -> Any:
    """Adds to a sorted window, and returns the entry that falls out of it, if any."""
    if window and entry < window[-1]:
        insort(window, entry)
    else:
        window.append(entry)
    return window.pop(0) if len(window) > size else None


def history_entry(time: float, item_id: str) -> tuple[float, int, str]:
    """Items of one basket have no order, and sorting them by id would teach a model a false one."""
    return time, zlib.crc32(item_id.encode(), int(time) & 0xFFFFFFFF), item_id


def withdrawal(user: User) -> list[Change]:
    group = group_of(user)
    return [(group, trace, -1) for trace in (*user.reactions, *user.impressions)]


def learn(user: User, observation: Observation, signals: Mapping[str, Signal]) -> list[Change]:
    event = observation.event
    changes: list[Change] = []
    time, item_id, old_group = event.timestamp, event.item_id, group_of(user)
    if event.group is not None and (stated_group := (time, event.group)) > (user.stated_group or (NEVER, "")):
        user.stated_group = stated_group
    user.positives += observation.is_positive
    if (group := group_of(user)) != old_group:
        for trace in (*user.reactions, *user.impressions):
            changes += (old_group, trace, -1), (group, trace, 1)
    if item_id is None or event.type == "preference":
        stated: list[tuple[str, float]] = sorted((event.weights or {}).items())
        user.stated_weights = max(user.stated_weights or (NEVER, []), (time, stated))
        return changes

    if event.type == "impression":
        window, size = user.impressions, MOST_IMPRESSIONS
        traces = [(time, item_id, 0.0, 0.0, 1.0, IMPRESSION_HALF_LIFE)]
    else:
        window, size = user.reactions, MOST_REACTIONS
        readings = readings_of(event, observation.depth, signals)
        traces = [(time, item_id, weight, amount, 0.0, half_life) for weight, amount, half_life in readings]
        _remember(user, observation, item_id)
    for trace in traces:
        changes.append((group, trace, 1))
        if oldest := keep_latest(window, trace, size):
            changes.append((group, oldest, -1))
    return changes


def _remember(user: User, observation: Observation, item_id: str) -> None:
    event, time = observation.event, observation.event.timestamp
    last_time, times = user.consumed.get(item_id, (NEVER, 0))
    if observation.is_positive:
        keep_latest(user.history, history_entry(time, item_id), MOST_HISTORY)
        user.consumed[item_id] = max(last_time, time), times + 1
        if event.request_id is not None:
            keep_latest(user.rewards, (time, event.request_id), MOST_TRIALS)
    elif event.type == "return":
        user.consumed[item_id] = last_time, times - 1
    elif event.type in ("dislike", "block_author", "undo"):
        verdict = user.verdicts.setdefault(item_id, NegativeFeedback())
        setattr(verdict, event.type, max(getattr(verdict, event.type), time))
        verdict.author = observation.author or verdict.author
    if len(user.consumed) > MOST_ITEMS:
        del user.consumed[min(user.consumed, key=lambda item: (user.consumed[item][0], item))]
    if len(user.verdicts) > MOST_ITEMS:
        times_of = {
            item: max(each.dislike, each.block_author, each.undo) for item, each in user.verdicts.items()
        }
        del user.verdicts[min(times_of, key=lambda item: (times_of[item], item))]


def history_of(user: User) -> list[str]:
    """Oldest first, without returned purchases, and with a click and its view as one."""
    items = [item for _, _, item in user.history if user.consumed.get(item, (NEVER, 1))[1] > 0]
    return without_echoes(items)


def without_echoes(items: list[str]) -> list[str]:
    return [item for item, before in zip(items, [None, *items], strict=False) if item != before]
