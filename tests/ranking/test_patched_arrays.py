"""Arrays that are patched edit by edit equal those that are built afresh, and so do the slates."""

import random

import numpy as np
import pytest

from slatepace.ranking import rule_set, steer
from slatepace.ranking.query import Query
from slatepace.ranking.rank import rank
from slatepace.ranking.row_classes import RowClasses
from slatepace.ranking.rulebook import rules_for
from slatepace.schemas.inputs import Item, ItemUpdate, Request
from slatepace.state import catalogue, changes, columns, fields
from slatepace.state.records import User
from slatepace.state.snapshot import Snapshot
from support.serving import NOW, policy_of

POLICY = policy_of("""
exclude = [
    { name = "sold-out", match = { stock = { lte = 0 } } },
    { name = "adult", match = { tags = "t0" }, when = { country = "a" } },
]
boost = [
    { name = "dear", field = "price", lift = 0.5, match = { tags = { not = "t1" } } },
    { name = "rare", match = { rare = true }, lift = 0.3, when = { country = ["a", "b"] } },
]
quota = [
    { name = "cheap", match = { price = { lt = 30 } }, min_share = 0.4 },
    { name = "fresh", match = { item_age = { lt = "10m" } }, min_count = 1, when = { country = "b" } },
    { name = "tagged", match = { tags = "t2" }, max_count = 1, unless = { country = "a" } },
    { name = "spread", per = "tags", max_count = 3, when = { country = "c" } },
    { name = "basket", sum = "price", max_total = 300, when = { country = "c" } },
]
""")


def some_fields(rng, share):
    values = {
        "price": round(rng.uniform(1, 100), 2),
        "stock": rng.randrange(5),
        "tags": [f"t{rng.randrange(9)}" for _ in range(rng.choice([0, 1, 1, 1, 2, 2, 2, 5]))],
        rng.choice(["rare", "Rare"]): rng.choice([True, 1, None, None]),
        "available": rng.random() < 0.9,
        "published_at": rng.choice([None, NOW + rng.randrange(-900, 200)]),
        "expires_at": rng.choice([None, None, NOW + rng.randrange(900)]),
    }
    return {name: value for name, value in values.items() if rng.random() < share}


def snapshot_of(items):
    snapshot = Snapshot()
    snapshot.put_policy(POLICY)
    for item in items:
        snapshot.put_item(item)
    return snapshot


def arrays_of(snapshot, query, ids):
    """By item, with each label or key replaced by the first item that has it."""
    rules, rows = rules_for(query, snapshot.catalogue), snapshot.catalogue.indices(ids)
    arrays, (labels, members, starts) = rules.arrays(rows), rules.classes
    assert members.tolist() == np.argsort(labels, kind="stable").tolist()
    assert np.diff(starts).tolist() == np.bincount(labels, minlength=len(starts) - 1).tolist()
    first = {}
    at_once = [
        arrays.amounts.tolist(),
        [[first.setdefault(key, len(first)) for key in own if key >= 0] for own in arrays.keys.tolist()],
        rules.bans.by_row[rows].tolist(),
        snapshot.catalogue.availability(query.now).states[rows].tolist(),
    ]
    return at_once, [np.unique(labels[rows], return_inverse=True)[1].tolist(), rules.lifts(rows).tolist()]


@pytest.mark.parametrize("seed", range(6))
def test_after_any_edits_the_arrays_and_slates_are_those_of_a_new_catalogue(seed, monkeypatch):
    small = {catalogue: {"SMALL": 8}, fields: {"SPARE_LABELS": 4}, changes: {"MOST_LOGGED": 12}}
    small |= {
        columns: {"LEAST_COMMON": 30, "MOST_UNREAD": 5, "MOST_RECENT": 1},
    }
    for module, settings in small.items() if seed else ():
        for name, value in settings.items():
            monkeypatch.setattr(module, name, value)
    rng, live, withdrawn = random.Random(seed), snapshot_of([]), set()
    for step in range(60):
        for _ in range(rng.choice([1, 1, 3, 30]) if step else 200):
            name, roll = f"i{rng.randrange(80 + step)}", rng.random()
            if roll < 0.35:
                live.put_item(Item(item_id=name, **some_fields(rng, 0.9)))
                withdrawn.discard(name)
            elif roll < 0.5:
                live.remove_item(name)
                withdrawn.add(name)
            else:
                live.update_item(ItemUpdate(item_id=name, **some_fields(rng, 0.3)))
        if is_refreshed := rng.random() < 0.4:
            live.refresh()
        items = [item for item in live.catalogue.items if item]
        rng.shuffle(items)
        fresh, ids = snapshot_of(items), [item.item_id for item in items]
        for name in withdrawn:
            fresh.remove_item(name)
        asked = {"context": {"country": rng.choice("abc")}, "timestamp": NOW + rng.randrange(3) * 100, "k": 5}
        asked["candidates"] = rng.choice([None, [*ids[:30], *withdrawn]])
        request = Request(request_id="r", user_id="ann", **asked)
        found = []
        for snapshot in (live, fresh):
            query = Query.of(request, User(), snapshot)
            with monkeypatch.context() as large:
                # Half the time, the edited catalogue goes the way of a large one.
                if snapshot is live and seed % 2:
                    large.setattr(rule_set, "LARGE_TABLE", 0)
                    large.setattr(steer, "LARGE_TABLE", 0)
                answer = rank([query], snapshot)[0].answer.recommendation
                found.append((*arrays_of(snapshot, query, ids), answer))
        (at_once, later, answer), (fresh_at_once, fresh_later, fresh_answer) = found
        assert (at_once, answer.removed) == (fresh_at_once, fresh_answer.removed)
        assert withdrawn.isdisjoint(item.item_id for item in answer.items)
        if is_refreshed:
            assert (later, answer.items, answer.quotas) == (
                fresh_later,
                fresh_answer.items,
                fresh_answer.quotas,
            )


def test_a_boost_places_an_edited_price_at_once(monkeypatch):
    monkeypatch.setattr(catalogue, "SMALL", 8)
    snapshot = snapshot_of(Item(item_id=str(number), price=number) for number in range(101))
    query = Query.of(Request(request_id="r", user_id=None, timestamp=NOW), User(), snapshot)
    assert rules_for(query, snapshot.catalogue).lifts()[10] == pytest.approx(0.05)
    snapshot.update_item(ItemUpdate(item_id="10", price=80))
    assert rules_for(query, snapshot.catalogue).lifts()[10] == pytest.approx(0.4)


@pytest.mark.parametrize("seed", range(20))
def test_classes_that_rows_move_between_are_those_sorted_afresh(seed):
    rng = np.random.default_rng(seed)
    signatures = rng.integers(3, size=60) * 2
    kept = RowClasses(signatures.copy())
    for _ in range(8):
        rows = rng.permutation(60)[: rng.choice([1, 5, 60])]
        kept[rows] = signatures[rows] = rng.integers(rng.integers(1, 9), size=len(rows))
        labels, members, starts = kept.classes
        assert members.tolist() == signatures.argsort(kind="stable").tolist()
        assert np.repeat(np.arange(len(starts) - 1), np.diff(starts)).tolist() == labels[members].tolist()
