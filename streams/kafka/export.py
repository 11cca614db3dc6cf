"""Reads what the workers have saved about one user from their topics."""

import time
from collections.abc import Callable
from typing import Any

from slatepace.ranking.export import export_user
from slatepace.schemas.errors import StateError
from slatepace.schemas.inputs import Item
from slatepace.schemas.policy import Policy
from slatepace.state.records import User, decode, user_key
from slatepace.state.snapshot import Snapshot
from slatepace.streams.kafka.formats import PART_PREFIX, join_value
from slatepace.streams.kafka.reading import read_records, read_topic
from slatepace.streams.kafka.settings import BusSettings


def export_from_topics(settings: BusSettings, user_id: str) -> dict[str, Any]:
    """The user as of their worker's last save. The whole changelog is read to find them."""
    key, snapshot = user_key(user_id), Snapshot()
    stored = _latest(settings, "changelog", lambda name: name.endswith(key) and name[:2] not in ("i:", "g:"))
    user = decode(User, stored[key]) if key in stored else User()
    for policy in read_topic(settings, "policy"):
        snapshot.put_policy(Policy.model_validate_json(policy))
    for item in read_topic(settings, "items"):
        snapshot.put_item(Item.model_validate_json(item))
    if user.stated_group:
        snapshot.put_sums(_latest(settings, "sums", lambda name: True))
    snapshot.refresh()
    return export_user(user_id, user, snapshot, time.time())


def _latest(settings: BusSettings, topic: str, is_wanted: Callable[[str], bool]) -> dict[str, bytes]:
    """The live value of each wanted key, with those that were stored in parts made whole."""
    records = ((record.key.decode(), record.value) for record in read_records(settings, topic))
    live, values = {key: value for key, value in records if is_wanted(key)}, {}
    for key, stored in live.items():
        if stored and not key.startswith(PART_PREFIX):
            if (whole := join_value(key, stored, live.get)) is None:
                raise StateError(
                    f"the record {key!r} in topic {settings.topic(topic)} lacks some of its parts"
                )
            values[key] = whole
    return values
