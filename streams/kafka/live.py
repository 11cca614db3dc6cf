"""The catalogue and the policies that workers have accepted, read from outside a worker."""

from contextlib import suppress

from pydantic import ValidationError

from slatepace.schemas.inputs import Item
from slatepace.schemas.policy import Policy
from slatepace.state.snapshot import Snapshot
from slatepace.streams.kafka.reading import read_topic
from slatepace.streams.kafka.settings import BusSettings


def live_snapshot(settings: BusSettings, with_items: bool = True) -> Snapshot:
    """What this version cannot read is left out, so that it cannot bar the policy that would replace it."""
    snapshot = Snapshot()
    for stored in read_topic(settings, "items") if with_items else ():
        with suppress(ValidationError):
            snapshot.put_item(Item.model_validate_json(stored))
    for stored in read_topic(settings, "policy"):
        with suppress(ValidationError):
            snapshot.put_policy(Policy.model_validate_json(stored))
    return snapshot
