"""The catalogue, the policies and the traffic counts that workers share, read from outside a worker."""

from contextlib import suppress

from pydantic import ValidationError

from slatepace.schemas.inputs import Item
from slatepace.schemas.policy import Policy
from slatepace.state.snapshot import Snapshot
from slatepace.state.traffic import COUNTS_PREFIX, PACE_PREFIX
from slatepace.streams.kafka.formats import PART_PREFIX, join_value
from slatepace.streams.kafka.reading import read_records, read_topic
from slatepace.streams.kafka.settings import BusSettings


def live_snapshot(settings: BusSettings, with_items: bool = True, with_traffic: bool = False) -> Snapshot:
    """What this version cannot read is left out, so that it cannot bar the policy that would replace it."""
    snapshot = Snapshot()
    for stored in read_topic(settings, "items") if with_items else ():
        with suppress(ValidationError):
            snapshot.put_item(Item.model_validate_json(stored))
    for stored in read_topic(settings, "policy"):
        with suppress(ValidationError):
            snapshot.put_policy(Policy.model_validate_json(stored))
    stored_sums: dict[str, bytes] = {}
    for record in read_records(settings, "sums") if with_traffic else ():
        key = record.key.decode(errors="replace")
        if record.value and key.startswith((COUNTS_PREFIX, PACE_PREFIX, PART_PREFIX)):
            stored_sums[key] = record.value
    for key, value in stored_sums.items():
        if not key.startswith(PART_PREFIX) and (whole := join_value(key, value, stored_sums.get)):
            snapshot.put_sums({key: whole})
    return snapshot
