"""The preference agent: writes an event into its user's record."""

from bisect import insort
from itertools import islice
from typing import Any
from zlib import crc32

from msgspec import Struct

from slatepace.engine.hashing import stable_hash
from slatepace.engine.preference.signals import depth_of, readings_of
from slatepace.schemas.events import AnyEvent
from slatepace.schemas.fields import DAY
from slatepace.schemas.inputs import Item
from slatepace.state.records import NEVER, Guests, NegativeFeedback, User
from slatepace.state.snapshot import Snapshot
from slatepace.state.user import BANDS, MOST_HISTORY, group_of, keep_older_impression

# A dict is slow to find its oldest key, so they go many at a time.
EVENT_IDS, EVENT_IDS_DROPPED = 1000, 100
MOST_REACTIONS = 300
MOST_IMPRESSIONS = 500
MOST_TRIALS = 300
MOST_ITEMS = 5000
IMPRESSION_HALF_LIFE = 14 * DAY
SHOWN = [(0.0, 0.0, 1.0, IMPRESSION_HALF_LIFE)]


class Observation(Struct, gc=False):
    """What the policy and the catalogue make of an event. `readings` are the ends of its interactions."""

    is_positive: bool
    depth: float | None
    readings: list[tuple[float, float, float, float]]


def observe(event: AnyEvent, snapshot: Snapshot) -> Observation:
    """Events of one type that have no dwell and no scroll speed are all observed alike."""
    item = None if event.dwell_ms is None else snapshot.catalogue.get(event.item_id or "")
    depth, readings = depth_of(event, item.duration_ms if item else None), SHOWN
    if event.type != "impression":
        read = readings_of(event, depth, snapshot.signals)
        readings = [(weight, amount, 0.0, half_life) for weight, amount, half_life in read]
    return Observation(event.type in snapshot.positive_types, depth, readings)


def read_by_events(item: Item | None) -> object:
    """All that a user's record takes from an item."""
    return (item.duration_ms, item.author) if item else (None, None)


def is_repeat(record: Guests, event: AnyEvent, is_inline: bool) -> bool:
    """Whether the event was seen before. One without an id is known only if a copy came inside a request."""
    seen = record.event_ids
    if event.event_id is not None:
        if (key := stable_hash(event.event_id)) in seen:
            return True
    elif event.user_id is None:
        return False
    else:
        content = crc32(f"{event.type}{event.item_id}".encode())
        key = (content << 32 ^ round(event.timestamp * 1000)) & 0xFFFF_FFFF_FFFF_FFFF
        if key in seen and (is_inline or seen[key]):
            return True
    seen[key] = is_inline
    if len(seen) >= EVENT_IDS + EVENT_IDS_DROPPED:
        for oldest in list(islice(seen, EVENT_IDS_DROPPED)):
            del seen[oldest]
    return False


def keep_latest(window: list[Any], entry: Any, size: int) -> Any:
    """Adds to a sorted window, and returns the entry that falls out of it, if any."""
    if window and entry < window[-1]:
        insort(window, entry)
    else:
        window.append(entry)
    return window.pop(0) if len(window) > size else None


def history_entry(time: float, item_id: str) -> tuple[float, int, str]:
    """An entry of a user's history. A hash shuffles each basket, whose order by id would mislead a model."""
    return time, crc32(item_id.encode(), int(time) & 0xFFFFFFFF), item_id


def move_all(user: User, group: str, sign: int, offset: int, changes: list[Any]) -> None:
    """Notes for the group agent that all of a user's interactions join a group's sums, or leave them."""
    for interaction in (*user.reactions, *user.impressions):
        changes += interaction, group, sign, offset


def learn(
    user: User, event: AnyEvent, observation: Observation, snapshot: Snapshot, offset: int, changes: list[Any]
) -> str:
    """Writes an event into the user's record, and notes the groups' `changes`. Returns the user's group."""
    time, item_id, kind, group = event.timestamp, event.item_id, event.type, group_of(user)
    user.positives += observation.is_positive
    if event.group is not None or user.positives in BANDS:
        group = _regroup(user, event, group, offset, changes)
    if item_id is None or kind == "preference":
        stated: list[tuple[str, float]] = sorted((event.weights or {}).items())
        user.stated_weights = max(user.stated_weights or (NEVER, []), (time, stated))
        return group

    if kind == "impression":
        window, size = user.impressions, MOST_IMPRESSIONS
    else:
        window, size = user.reactions, MOST_REACTIONS
        if observation.is_positive:
            keep_latest(user.history, history_entry(time, item_id), MOST_HISTORY)
            _count_taking(user, item_id, kind, time, 1)
            if event.request_id is not None:
                keep_latest(user.rewards, (time, event.request_id), MOST_TRIALS)
        elif kind == "return":
            _count_taking(user, item_id, "purchase", NEVER, -1)
        elif kind == "skip":
            keep_latest(user.skips, (time, item_id), MOST_IMPRESSIONS)
        elif kind in ("dislike", "block_author", "undo"):
            _note_feedback(user, item_id, kind, time, snapshot.catalogue.get(item_id))
    for weight, amount, shown, half_life in observation.readings:
        interaction = time, item_id, weight, amount, shown, half_life
        changes += interaction, group, 1, offset
        if oldest := keep_latest(window, interaction, size):
            changes += oldest, group, -1, offset
            if shown and snapshot.longest_cap_period:
                keep_older_impression(user, oldest[0], oldest[1], snapshot.longest_cap_period)
    return group


def _regroup(user: User, event: AnyEvent, old_group: str, offset: int, changes: list[Any]) -> str:
    if event.group is not None and (stated := (event.timestamp, event.group)) > (
        user.stated_group or (NEVER, "")
    ):
        user.stated_group = stated
    if (group := group_of(user)) != old_group:
        move_all(user, old_group, -1, offset, changes)
        move_all(user, group, 1, offset, changes)
    return group


def _count_taking(user: User, item_id: str, kind: str, time: float, change: int) -> None:
    if (of_type := user.consumed_by_type.get(kind)) is None:
        of_type = user.consumed_by_type[kind] = {}
    first = time, change
    for consumed in user.consumed, of_type:
        if (before := consumed.setdefault(item_id, first)) is not first:
            consumed[item_id] = time if time > before[0] else before[0], before[1] + change
    if len(user.consumed) > MOST_ITEMS:
        _, oldest = min([(last_time, item) for item, (last_time, _) in user.consumed.items()])
        for consumed in (user.consumed, *user.consumed_by_type.values()):
            consumed.pop(oldest, None)


def _note_feedback(user: User, item_id: str, kind: str, time: float, item: Item | None) -> None:
    feedback = user.negative_feedback.setdefault(item_id, NegativeFeedback())
    setattr(feedback, kind, max(getattr(feedback, kind), time))
    feedback.author = (item.author if item else None) or feedback.author
    if len(user.negative_feedback) > MOST_ITEMS:
        times_of = {
            name: max(each.dislike, each.block_author, each.undo)
            for name, each in user.negative_feedback.items()
        }
        del user.negative_feedback[min(times_of, key=lambda name: (times_of[name], name))]


def note_trial(user: User, time: float, request_id: str, lean: str) -> None:
    """Records which objective the outcome learner tried for a slate, once for each request."""
    if all(tried != request_id for _, tried, _ in user.trials):
        keep_latest(user.trials, (time, request_id, lean), MOST_TRIALS)
