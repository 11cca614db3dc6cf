"""Reads tables as plain data, to compare a worker's with a replay's."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np

from slatepace.engine.preference.decay import fade
from slatepace.engine.preference.statistics import HALF_LIVES
from slatepace.state.records import ITEM_PREFIX, NEVER, USER_PREFIX, ItemSums, User, decode
from slatepace.state.tables import Store

# These record how messages arrived or what was served, not what the events said.
BUS_FIELDS = ("offset", "event_ids", "active_at", "forgotten_at", "barred_times", "times_ahead", "trials")


def read_state(stores: Iterable[Store]) -> dict[str, dict[str, Any]]:
    """Users' records, and the sums for items and groups as of the newest event."""
    users, parts = {}, []
    for store in stores:
        for key, stored in store.items():
            if key.startswith(ITEM_PREFIX):
                parts.append((key.removeprefix(ITEM_PREFIX), decode(ItemSums, stored)))
            elif key.startswith(USER_PREFIX) and (user := decode(User, stored)).user_id:
                fields = msgspec.to_builtins(user)
                users[user.user_id] = {
                    name: value for name, value in fields.items() if name not in BUS_FIELDS
                }
    clock = max((sums.last_at for _, sums in parts), default=NEVER)
    items: dict[str, Any] = defaultdict(float)
    groups: dict[str, Any] = defaultdict(lambda: defaultdict(float))
    for item_id, sums in parts:
        items[item_id] += sums.counts * fade(clock - sums.anchor, np.array(HALF_LIVES))
        for (group, half_life), total in sums.groups.items():
            faded = np.array([total.weight, total.amount, total.impressions]) * fade(
                clock - total.anchor, half_life
            )
            groups[group][item_id] += np.append(faded, total.interactions)
    return {
        "users": users,
        "items": {item_id: counts.tolist() for item_id, counts in items.items()},
        "groups": {
            name: {item: sums.tolist() for item, sums in totals.items()} for name, totals in groups.items()
        },
    }


def differences(one: Any, other: Any, tolerance: float = 1e-9, place: str = "") -> list[str]:
    if isinstance(one, dict) and isinstance(other, dict):
        pairs = [(key, one.get(key), other.get(key)) for key in sorted(one.keys() | other.keys())]
    elif isinstance(one, list | tuple) and isinstance(other, list | tuple) and len(one) == len(other):
        pairs = list(zip(range(len(one)), one, other, strict=True))
    else:
        are_numbers = isinstance(one, float) and isinstance(other, float)
        is_same = math.isclose(one, other, rel_tol=1e-13, abs_tol=tolerance) if are_numbers else one == other
        return [] if is_same else [f"{place}: {one!r:.100} against {other!r:.100}"]
    return [
        found for key, a, b in pairs if a != b for found in differences(a, b, tolerance, f"{place}/{key}")
    ]
