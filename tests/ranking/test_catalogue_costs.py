"""What edits, churn and outsized requests cost, counted in calls and bytes."""

import gc
import sys
import tracemalloc
from itertools import count

import pytest

from slatepace import MessageError, Ranker
from slatepace.ranking.query import Query
from slatepace.ranking.rank import rank
from slatepace.schemas.fields import DAY
from slatepace.schemas.inputs import Item, ItemUpdate, Request
from slatepace.state.records import User
from slatepace.state.snapshot import Snapshot
from support.serving import NOW, Shop, event, policy_of

SIZE = 40_000
POLICY = """
exclude = [{ name = "sold-out", match = { stock = 0 } }]
boost = [{ name = "dear", field = "price", lift = 0.1 }]
quota = [
    { name = "rare", match = { tags = "rare" }, min_count = 3 },
    { name = "cheap", match = { price = { lt = 100 } }, min_share = 0.2 },
    { name = "authors", per = "author", max_count = 1 },
]
"""
SHORT_LIST = [f"i{number}" for number in range(1, 50)]


def item(number, **fields):
    usual = {"price": number % 997, "stock": number % 7, "author": f"a{number % 500}"}
    return Item(item_id=f"i{number}", **usual | {"tags": ["rare"] * (number % 1001 == 1000)} | fields)


@pytest.fixture(scope="module")
def snapshot():
    snapshot = Snapshot()
    snapshot.put_policy(policy_of(POLICY))
    for number in range(SIZE):
        snapshot.put_item(item(number))
    for fields in ({}, {"is_stale": True}, {"candidates": SHORT_LIST}):
        ask(snapshot, **fields)
    return snapshot


def ranking(snapshot, is_stale=False, **fields):
    request = Request(request_id="r", user_id="ann", timestamp=NOW, **fields)
    return rank([Query.of(request, User(), snapshot, is_stale=is_stale)], snapshot)[0]


def ask(snapshot, is_stale=False, **fields):
    return ranking(snapshot, is_stale, **fields).answer.recommendation


def ids(answer):
    return [each.item_id for each in answer.items]


def cost_of(action):
    """The calls made and the most bytes held. Work on a whole catalogue shows in one or the other."""
    calls = count()
    tracemalloc.start()
    sys.setprofile(lambda _, kind, __: kind.endswith("call") and next(calls))
    try:
        action()
        return next(calls), tracemalloc.get_traced_memory()[1]
    finally:
        sys.setprofile(None)
        tracemalloc.stop()


@pytest.mark.parametrize("edit", ["new item", "update", "withdrawal"])
def test_an_edit_and_the_next_request_touch_no_array_of_the_whole_catalogue(snapshot, edit):
    def act(number):
        if edit == "new item":
            snapshot.put_item(item(2 * SIZE + number, brand="new"))
        elif edit == "update":
            snapshot.update_item(ItemUpdate(item_id=f"i{200 + number}", price=5, stock=0))
        else:
            snapshot.remove_item(f"i{300 + number}")
        ask(snapshot, candidates=SHORT_LIST)

    # The first may find a list or a dict full, which doubles.
    act(1)
    calls, most_bytes = cost_of(lambda: act(2))
    assert calls < SIZE / 10
    assert most_bytes < 4 * SIZE


def test_a_new_item_is_served_at_once(snapshot):
    items = snapshot.items
    snapshot.put_item(item(SIZE + 2, brand="newest"))
    assert ids(ask(snapshot, filter={"brand": "newest"})) == [f"i{SIZE + 2}"]
    assert snapshot.items is items


def test_filters_read_no_item_and_evict_no_column(snapshot):
    unknown = [{f"f{page}-{n}": {"not": "x"} for n in range(32)} for page in range(5)]
    respelt = {
        "_" * n + name: {"not": "x"} for n in range(8) for name in ("PRICE", "Stock", "item id", "AUTHOR")
    }
    usual = ids(ask(snapshot))
    for match in (*unknown, respelt, None):
        calls, most_bytes = cost_of(lambda match=match: ask(snapshot, filter=match))
        assert (calls < SIZE / 10, most_bytes < 100 * SIZE) == (True, True)
        assert ids(ask(snapshot, filter=match)) == usual


def test_a_stale_answer_reads_few_items_and_keeps_every_rule(snapshot):
    for match in (None, {"price": {"gt": 990}}, {"author": ["a499", "a1", "a2"]}):
        stale, fresh = ask(snapshot, True, filter=match), ask(snapshot, filter=match)
        assert [each.met for each in stale.quotas] == [each.met for each in fresh.quotas]
        assert len(stale.items) == len(fresh.items)
    for name in (gone := ids(ask(snapshot, True))):
        snapshot.update_item(ItemUpdate(item_id=name, stock=0))
    stale = ask(snapshot, True)
    assert set(gone).isdisjoint(ids(stale))
    assert len(stale.items) == 10
    assert all(each.met for each in stale.quotas)
    assert ranking(snapshot, True).slate.candidates.size < SIZE / 40
    assert 3 * cost_of(lambda: ask(snapshot, True))[1] < cost_of(lambda: ask(snapshot))[1]


def test_a_quota_that_nothing_can_meet_does_not_make_a_stale_answer_dear(snapshot):
    hopeless = """quota = [{ name = "both", match = { stock = 0 }, min_count = 1 }]"""
    snapshot.put_policy(policy_of(f"name = 'hopeless'\n{hopeless}"))
    assert ask(snapshot, True, surface="hopeless").quotas == ask(snapshot, surface="hopeless").quotas
    assert ranking(snapshot, True, surface="hopeless").slate.candidates.size < SIZE / 40


def test_endless_churn_keeps_a_few_bytes_of_each_withdrawn_item():
    snapshot, held = Snapshot(), []
    snapshot.put_policy(policy_of(POLICY))
    tracemalloc.start()
    for start in range(0, 16_000, 500):
        for number in range(start, start + 500):
            snapshot.put_item(item(number, price=number + 0.5, updated_at=5))
            snapshot.remove_item(f"i{number - 100}")
        ask(snapshot, candidates=SHORT_LIST)
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    gc.collect()
    assert snapshot.catalogue.rows < 1500
    assert (max(held[24:]) - max(held[8:16])) / 8000 < 100
    snapshot.put_item(item(1, updated_at=5))
    snapshot.update_item(ItemUpdate(item_id="i2", stock=1))
    snapshot.put_item(item(3, updated_at=6))
    answer = ask(snapshot, candidates=["i1", "i2", "i3", {"item_id": "i4", "stock": 1}], why=["i1"])
    assert (ids(answer), answer.removed) == (["i3"], {"unavailable": 3})
    assert answer.why["i1"].rule == ask(snapshot, why=["i1"]).why["i1"].rule == "unavailable"


def test_a_freed_row_passes_no_statistics_to_the_item_that_takes_it():
    shop = Shop()
    shop.snapshot.remove_item("i0")
    shop.send(event("click", "i1", 0, None))
    shop.ask()
    assert shop.snapshot.catalogue.indices(["i0"]) == [0]
    shop.send(event("click", "i1", -31 * DAY, None))
    shop.ask(later=31 * DAY)
    shop.send(shop.item(40))
    assert shop.snapshot.catalogue.indices(["i0", "i40"]).tolist() == [-1, 0]
    assert shop.slate(later=31 * DAY, k=50)[-1] == 40
    assert not shop.snapshot.items.counts[0].any()
    assert shop.slate(candidates=["i0", "i5"]) == [5]


@pytest.mark.parametrize(
    "fields",
    [
        {"filter": {"a": [1] * 400_001}},
        {"exclude": ["a"] * 30_000, "rows": [{"name": str(number)} for number in range(20)]},
        {"candidates": [{"item_id": "a", "tags": ["t"] * 201}] * 2000},
        {"candidates": [{"item_id": "a", "tags": ["t"] * 256}, *map(str, range(20_000))]},
    ],
)
def test_a_request_that_would_cost_too_much_is_refused(fields):
    with pytest.raises(MessageError, match="the limit is"):
        Ranker().rank(user_id="ann", **fields)
