"""All that is kept about one user, as a JSON object that a person can read."""

import math
from typing import Any

from slatepace.engine.tastes import FIRST_SPAN
from slatepace.ranking.interactions import Interactions
from slatepace.ranking.query import Query
from slatepace.ranking.tastes import profile_of
from slatepace.schemas.inputs import Request
from slatepace.state.records import User
from slatepace.state.snapshot import Snapshot
from slatepace.state.user import OLDER_IMPRESSION, group_of

# The names of the parts of the record's tuples.
PARTS = {
    "stated_group": ("timestamp", "group"),
    "stated_weights": ("timestamp", "weights"),
    "reactions": ("timestamp", "item_id", "weight", "evidence", None, "half_life"),
    "impressions": ("timestamp", "item_id"),
    "history": ("timestamp", None, "item_id"),
    "consumed": ("timestamp", "times"),
    "consumed_by_type": ("timestamp", "times"),
    "skips": ("timestamp", "item_id"),
    "trials": ("timestamp", "request_id", "lean"),
    "rewards": ("timestamp", "request_id"),
}


def export_user(user_id: str, user: User, snapshot: Snapshot, now: float) -> dict[str, Any]:
    """Every field of the user's record, and what is worked out from it at `now`. Times are epoch seconds."""
    stored = {name: _plain(getattr(user, name), PARTS.get(name, ())) for name in user.__struct_fields__}
    # Few readers of JSON keep all 64 bits of a number.
    stored["event_ids"] = [f"{key:016x}" for key in user.event_ids]
    older = list(OLDER_IMPRESSION.iter_unpack(user.older_impressions))
    stored["older_impressions"] = _plain(older, ("timestamp", "item_hash"))
    del stored["offset"], stored["user_id"]
    tastes = _tastes(user_id, user, snapshot, now)
    return {"user_id": user_id, "exported_at": now, "group": group_of(user), "tastes": tastes, **stored}


def _tastes(user_id: str, user: User, snapshot: Snapshot, now: float) -> dict[str, dict[str, float]]:
    """By field and label, from 1 down to −1: the share of the evidence for it, less that against it."""
    query = Query.of(Request(request_id="export", user_id=user_id, timestamp=now), user, snapshot)
    known, labels, terms = profile_of(
        query,
        snapshot.items,
        Interactions.standing(user, snapshot.catalogue, now),
    )
    shares = terms[:, :FIRST_SPAN].sum(axis=1).round(6).tolist()
    found = [(share, known.texts[label], label) for share, label in zip(shares, labels.tolist(), strict=True)]
    tastes: dict[str, dict[str, float]] = {}
    for share, text, label in sorted(found, reverse=True):
        tastes.setdefault(known.fields[known.matrix.fields[label]], {})[text] = share
    return tastes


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
