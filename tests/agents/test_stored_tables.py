"""Tables and a front that format 1 wrote, which every later version must open whole."""

import base64
import json

import pytest

from slatepace.agents.partition import Delivery, Partition
from slatepace.agents.router import partition_of
from slatepace.schemas.inputs import Request
from slatepace.schemas.outputs import Front
from slatepace.state.snapshot import Snapshot
from support.serving import NOW, Shop, event, policy_of
from support.stored_tables import POLICY
from support.tables import read_state


@pytest.fixture
def stored(root):
    return json.loads((root / "tests" / "fixtures" / "tables-1.json").read_text())


@pytest.fixture
def stores(stored):
    return [{key: base64.b64decode(value) for key, value in table.items()} for table in stored["tables"]]


def test_users_and_sums_open(stores, stored):
    state = read_state(stores)
    ann = state["users"]["ann"]
    assert sorted(state["users"]) == ["ann", "bo"]
    assert [item for _, _, item in ann["history"]] == ["i0", "i9"]
    assert ann["verdicts"] == {
        "i1": {"dislike": NOW - 700, "author": "a0"},
        "i5": {"block_author": NOW - 600, "author": "a1"},
    }
    assert state["groups"]["north"]["i0"][0] == pytest.approx(2 * 0.5 ** (700 / (60 * 86400)), rel=1e-12)
    assert state["items"]["i20"][0] == pytest.approx(20 * 0.5 ** (7000 / (3 * 3600)), rel=1e-12)
    assert Front.model_validate(stored["front"]).points[1].prices == stored["front"]["points"][1]["prices"]


def test_serving_goes_on_from_them(stores):
    snapshot = Snapshot()
    snapshot.put_policy(policy_of(POLICY))
    for number in range(40):
        snapshot.put_item(Shop.item(number))
    for number, store in enumerate(stores):
        for key in (key for key in store if key.startswith("i:")):
            snapshot.put_sums({f"{number}|{key[2:]}": store[key]})
    snapshot.refresh()

    def handled(message):
        number = partition_of(message, len(stores))
        partition = Partition(number, snapshot, stores[number])
        return partition, partition.handle([Delivery(message, 10**6)])

    partition, ((slate, _),) = handled(Request(request_id="r", user_id="ann", timestamp=NOW, k=3))
    # i3 is more popular, but her dislike and block outweigh her purchase in its category.
    assert ([item.item_id for item in slate.items], slate.group) == (["i8", "i10", "i11"], "north")
    assert len(partition.tables.user("ann").trials) == 3
    (count,) = partition.tables.traffic.counts.rules.values()
    assert (count.requests, count.slots) == (3 + 1, 30 + 3)
    assert handled(Request(request_id="r", user_id="bo"))[1][0].recommendation.preference["novelty"] == 1
    for repeat in (
        event("click", "i0", event_id="bought"),
        event("click", "i39", 0, None, event_id="guest"),
        event("like", "i3", 9, "gone"),
    ):
        assert handled(repeat)[0].checkpoint().sums == {}
