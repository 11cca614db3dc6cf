"""The preference agent: writes an event into its user's record."""

import zlib
from bisect import insort
from itertools import islice
from typing import Any

from msgspec import Struct

from slatepace.engine.hashing import stable_hash
from slatepace.engine.preference.signals import depth_of, readings_of
from slatepace.schemas.fields import DAY
from slatepace.schemas.inputs import Event
from slatepace.state.records import NEVER, Guests, Interaction, NegativeFeedback, User
from slatepace.state.snapshot import Snapshot
from slatepace.state.user import MOST_HISTORY, group_of, keep_older_impression

# A dict is slow to lose its oldest key, so they go many at a time.
EVENT_IDS, EVENT_IDS_DROPPED = 1000, 100
MOST_REACTIONS = 300
MOST_IMPRESSIONS = 500
MOST_TRIALS = 300
MOST_ITEMS = 5000
IMPRESSION_HALF_LIFE = 14 * DAY


class Observation(Struct, gc=False):
    """An event, with what the policy and the catalogue make of it."""

    event: Event
    is_positive: bool
    depth: float | None
    author: str | None


def observe(event: Event, snapshot: Snapshot) -> Observation:
    item = snapshot.catalogue.get(event.item_id or "")
    depth = depth_of(event, item.duration_ms if item else None)
    return Observation(event, event.type in snapshot.positive_types, depth, item.author if item else None)


# A group, an interaction, and whether the interaction joins the group's sums (1) or leaves them (−1).
Change = tuple[str, Interaction, int]


def is_repeat(record: Guests, event: Event, is_inline: bool) -> bool:
    """Whether the event was seen before. One without an id is known only if a copy came inside a request."""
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
    """An entry of a user's history. A hash shuffles each basket, whose order by id would mislead a model."""
    return time, zlib.crc32(item_id.encode(), int(time) & 0xFFFFFFFF), item_id


def withdrawal(user: User) -> list[Change]:
    """The changes that take a user out of their group's sums."""
    group = group_of(user)
    return [(group, interaction, -1) for interaction in (*user.reactions, *user.impressions)]


def learn(user: User, observation: Observation, snapshot: Snapshot) -> list[Change]:
    """Writes an event into the user's record, and returns what that changes in the groups' sums."""
    event = observation.event
    changes: list[Change] = []
    time, item_id, old_group = event.timestamp, event.item_id, group_of(user)
    if event.group is not None and (stated_group := (time, event.group)) > (user.stated_group or (NEVER, "")):
        user.stated_group = stated_group
    user.positives += observation.is_positive
    if (group := group_of(user)) != old_group:
        for interaction in (*user.reactions, *user.impressions):
            changes += (old_group, interaction, -1), (group, interaction, 1)
    if item_id is None or event.type == "preference":
        stated: list[tuple[str, float]] = sorted((event.weights or {}).items())
        user.stated_weights = max(user.stated_weights or (NEVER, []), (time, stated))
        return changes

    if event.type == "impression":
        window, size = user.impressions, MOST_IMPRESSIONS
        interactions = [(time, item_id, 0.0, 0.0, 1.0, IMPRESSION_HALF_LIFE)]
    else:
        window, size = user.reactions, MOST_REACTIONS
        readings = readings_of(event, observation.depth, snapshot.signals)
        interactions = [
            (time, item_id, weight, amount, 0.0, half_life) for weight, amount, half_life in readings
        ]
        _remember(user, observation, item_id)
    for interaction in interactions:
        changes.append((group, interaction, 1))
        if oldest := keep_latest(window, interaction, size):
            changes.append((group, oldest, -1))
            if event.type == "impression" and snapshot.longest_cap_period:
                keep_older_impression(user, oldest[0], oldest[1], snapshot.longest_cap_period)
    return changes


def _count_taking(user: User, item_id: str, kind: str, time: float, change: int) -> None:
    for consumed in (user.consumed, user.consumed_by_type.setdefault(kind, {})):
        last_time, count = consumed.get(item_id, (NEVER, 0))
        consumed[item_id] = max(last_time, time), count + change


def _remember(user: User, observation: Observation, item_id: str) -> None:
    event, time = observation.event, observation.event.timestamp
    if observation.is_positive:
        keep_latest(user.history, history_entry(time, item_id), MOST_HISTORY)
        _count_taking(user, item_id, event.type, time, 1)
        if event.request_id is not None:
            keep_latest(user.rewards, (time, event.request_id), MOST_TRIALS)
    elif event.type == "return":
        _count_taking(user, item_id, "purchase", NEVER, -1)
    elif event.type == "skip":
        keep_latest(user.skips, (time, item_id), MOST_IMPRESSIONS)
    elif event.type in ("dislike", "block_author", "undo"):
        feedback = user.negative_feedback.setdefault(item_id, NegativeFeedback())
        setattr(feedback, event.type, max(getattr(feedback, event.type), time))
        feedback.author = observation.author or feedback.author
    if len(user.consumed) > MOST_ITEMS:
        oldest = min(user.consumed, key=lambda item: (user.consumed[item][0], item))
        for consumed in (user.consumed, *user.consumed_by_type.values()):
            consumed.pop(oldest, None)
    if len(user.negative_feedback) > MOST_ITEMS:
        times_of = {
            item: max(each.dislike, each.block_author, each.undo)
            for item, each in user.negative_feedback.items()
        }
        del user.negative_feedback[min(times_of, key=lambda item: (times_of[item], item))]


def note_trial(user: User, time: float, request_id: str, lean: str) -> None:
    """Records which objective the outcome learner tried for a slate, once for each request."""
    if all(tried != request_id for _, tried, _ in user.trials):
        keep_latest(user.trials, (time, request_id, lean), MOST_TRIALS)
