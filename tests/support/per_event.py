"""What events leave in the tables, worked out one event at a time and from the definitions."""

from collections import defaultdict

import numpy as np

from slatepace.agents import preference
from slatepace.engine.preference import statistics as counted
from slatepace.engine.preference.signals import depth_of, readings_of
from slatepace.schemas.inputs import Forget, Item
from slatepace.state.user import MOST_HISTORY


def kept_events(messages):
    """The events that count toward items, and those still in each user's record, with their depths."""
    durations, forgotten, seen, everyone, by_user = {}, {}, defaultdict(set), [], defaultdict(list)
    for message in messages:
        if type(message) is Item:
            durations[message.item_id] = message.duration_ms
        elif type(message) is Forget:
            forgotten[message.user_id] = message.timestamp
            by_user.pop(message.user_id, None)
            seen.pop(message.user_id, None)
        elif message.timestamp > forgotten.get(message.user_id, 0):
            own = seen[message.user_id or message.item_id]
            if message.event_id is None or message.event_id not in own:
                own.add(message.event_id)
                everyone.append(entry := (message, depth_of(message, durations.get(message.item_id))))
                if message.user_id:
                    by_user[message.user_id].append(entry)
    return everyone, by_user


def item_counts(event, depth, is_positive):
    counts = np.zeros(len(counted.HALF_LIVES))
    counts[:4] = is_positive - (event.type == "return")
    if event.type == "impression":
        counts[counted.IMPRESSIONS] = counts[counted.RECENT_IMPRESSIONS] = 1
    if event.type == "click":
        counts[counted.TIED_CLICKS if event.request_id else counted.LOOSE_CLICKS] = 1
    if depth is not None:
        counts[counted.DEPTH], counts[counted.DEPTHS] = depth, 1
    if is_positive and event.value is not None:
        counts[counted.VALUE], counts[counted.VALUES] = event.value, 1
    return counts


def user_of(entries, snapshot):
    events = [event for event, _ in entries]
    taken = [event for event in events if event.type in snapshot.positive_types]
    shown = [event for event in events if event.type == "impression"]
    reactions = [
        (event.timestamp, event.item_id, weight, amount, 0.0, half_life)
        for event, depth in entries
        if event.type != "impression"
        for weight, amount, half_life in readings_of(event, depth, snapshot.signals)
    ]
    impressions = [(e.timestamp, e.item_id, 0.0, 0.0, 1.0, preference.IMPRESSION_HALF_LIFE) for e in shown]
    consumed = defaultdict(lambda: (-np.inf, 0))
    for event in events:
        if event.type == "return":
            time, count = consumed[event.item_id]
            consumed[event.item_id] = time, count - 1
        elif event.type in snapshot.positive_types:
            time, count = consumed[event.item_id]
            consumed[event.item_id] = max(time, event.timestamp), count + 1
    band = "light" if len(taken) < 10 else "regular" if len(taken) < 50 else "heavy"
    stated = [(event.timestamp, event.group) for event in events if event.group]
    return max(stated)[1] if stated else f"activity:{band}", {
        "positives": len(taken),
        "reactions": sorted(reactions)[-preference.MOST_REACTIONS :],
        "impressions": sorted(impressions)[-preference.MOST_IMPRESSIONS :],
        "history": sorted(preference.history_entry(e.timestamp, e.item_id) for e in taken)[-MOST_HISTORY:],
        "consumed": dict(consumed),
    }


def expected_state(messages, snapshot):
    """As `read_state` gives it, with some of each user's fields."""
    everyone, by_user = kept_events(messages)
    clock = max(event.timestamp for event, _ in everyone)
    items, groups, users = defaultdict(float), defaultdict(lambda: defaultdict(float)), {}
    for event, depth in everyone:
        left = 0.5 ** ((clock - event.timestamp) / np.array(counted.HALF_LIVES))
        items[event.item_id] += left * item_counts(event, depth, event.type in snapshot.positive_types)
    for user_id, entries in by_user.items():
        group, users[user_id] = user_of(entries, snapshot)
        for time, item_id, *sums, half_life in users[user_id]["reactions"] + users[user_id]["impressions"]:
            groups[group][item_id] += np.append(np.array(sums) * 0.5 ** ((clock - time) / half_life), 1)
    return {
        "users": users,
        "items": {item_id: counts.tolist() for item_id, counts in items.items()},
        "groups": {name: {item: sums.tolist() for item, sums in own.items()} for name, own in groups.items()},
    }
