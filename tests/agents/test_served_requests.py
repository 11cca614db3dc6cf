"""Requests that are answered outside the inbox, as a worker answers them over HTTP."""

from slatepace.agents.effects import ServedRequest, decode_served, encode_served
from slatepace.agents.partition import Delivery, Partition
from slatepace.ranking.rules.campaign import allowance_left
from slatepace.schemas.inputs import Item, Request
from slatepace.schemas.policy import Policy
from slatepace.state.snapshot import Snapshot

NOW = 1_700_000_000


def test_a_campaign_is_spent_when_a_slate_is_served_and_counted_once_when_its_effects_arrive():
    campaign = {"name": "c", "match": {"tags": "ad"}, "slots": 100, "starts_at": NOW, "ends_at": NOW + 86400}
    snapshot = Snapshot()
    snapshot.put_policy(policy := Policy.model_validate({"campaign": [campaign]}))
    for name in "abcde":
        snapshot.put_item(Item(item_id=name, tags=["ad"] * (name == "a")))
    partition, [key], inbox = Partition(0, snapshot, {}), snapshot.paced, []

    def left():
        return allowance_left(policy.campaign[0], None, partition.tables.traffic, key)

    for offset in range(7):
        request = Request(request_id=offset, user_id=offset, timestamp=NOW + 1, k=5)
        partition.note_served(ranking := partition.preview(request))
        inbox.append(Delivery(decode_served(encode_served(ServedRequest.of(request, b"", ranking))), offset))
    assert (left(), len(partition.tables)) == (93, 0)
    partition.handle(inbox + inbox)
    assert (left(), partition.tables.traffic.counts.rules[key].matched) == (93, 7)
