"""All that is kept about one user, as a JSON object that a person can read."""

import math
from typing import Any

from slatepace.state.records import User
from slatepace.state.snapshot import Snapshot
from slatepace.state.user import group_of

# The names of the parts of the record's tuples.
PARTS = {
    "stated_group": ("timestamp", "group"),
    "stated_weights": ("timestamp", "weights"),
    "reactions": ("timestamp", "item_id", "weight", "evidence", None, "half_life"),
    "impressions": ("timestamp", "item_id"),
    "history": ("timestamp", None, "item_id"),
    "consumed": ("timestamp", "times"),
    "skips": ("timestamp", "item_id"),
    "trials": ("timestamp", "request_id", "lean"),
    "rewards": ("timestamp", "request_id"),
}


def export_user(user_id: str, user: User, snapshot: Snapshot, now: float) -> dict[str, Any]:
    """Every field of the user's record, and what is worked out from it at `now`. Times are epoch seconds."""
    stored = {name: _plain(getattr(user, name), PARTS.get(name, ())) for name in user.__struct_fields__}
    # Few readers of JSON keep all 64 bits of a number.
    stored["event_ids"] = [f"{key:016x}" for key in user.event_ids]
    del stored["offset"], stored["user_id"]
    return {"user_id": user_id, "exported_at": now, "group": group_of(user), **stored}


def _plain(value: Any, parts: tuple[str | None, ...]) -> Any:
    if isinstance(value, tuple):
        if not parts:
            return list(value)
        return {name: _plain(part, ()) for name, part in zip(parts, value, strict=False) if name}
    if isinstance(value, list):
        return [_plain(each, parts) for each in value]
    if isinstance(value, dict):
        return {key: _plain(each, parts) for key, each in value.items()}
    if fields := getattr(value, "__struct_fields__", None):
        return {name: _plain(getattr(value, name), ()) for name in fields}
    return None if isinstance(value, float) and math.isinf(value) else value
