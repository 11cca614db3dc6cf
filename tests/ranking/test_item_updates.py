"""An update changes the fields that it gives, and never creates or revives an item."""

import json
import random

import polars as pl
import pytest

from slatepace import Item, ItemUpdate, MessageError, Ranker
from slatepace.state.snapshot import Snapshot

SHOE = {"item_id": "a", "tags": ["indie"], "stock": 0, "sale": True}


def served(ranker, **match):
    return [item.item_id for item in ranker.rank(user_id="ann", filter=match).items]


@pytest.mark.parametrize("seed", range(5))
def test_items_are_those_that_plain_dicts_give(seed):
    rng, snapshot, plain = random.Random(seed), Snapshot(), {}
    values = {"tags": [["x"], ["y", "z"]], "author": ["p", "q"], "available": [False, True], "stock": [0, 7]}
    for _ in range(300):
        name, roll = rng.choice("abc"), rng.random()
        given = {key: rng.choice([*each, None]) for key, each in values.items() if rng.random() < 0.5}
        if roll < 0.1:
            snapshot.remove_item(name)
            plain.pop(name, None)
        elif roll < 0.25:
            plain[name] = {key: value for key, value in given.items() if value is not None}
            snapshot.put_item(Item(item_id=name, **plain[name]))
        else:
            sent = ItemUpdate(item_id=name, **given).model_dump_json(exclude_defaults=True, exclude_none=True)
            snapshot.update_item(ItemUpdate.model_validate_json(sent))
            if name in plain:
                plain[name] = {k: v for k, v in (plain[name] | given).items() if v is not None}
        assert snapshot.catalogue.get(name) == (Item(item_id=name, **plain[name]) if name in plain else None)


@pytest.mark.parametrize(("given", "kept"), [(4, None), (5, 5), (6, 6), (None, 5)])
def test_an_older_update_is_ignored_and_the_item_never_loses_its_time(given, kept):
    merged = ItemUpdate(item_id="a", stock=1, updated_at=given).applied_to(Item(item_id="a", updated_at=5))
    assert (merged and merged.updated_at) == kept


def test_an_update_replaces_a_field_of_another_spelling_and_keeps_a_far_expiry():
    ranker = Ranker(items=[{"item_id": "a", "Stock": 5, "expires_at": "9999-12-31"}])
    ranker.update_items({"item_id": "a", "stock": 0})
    assert (served(ranker, Stock={"gt": 0}), served(ranker, Stock=0)) == ([], ["a"])


def test_only_a_null_that_was_written_removes_a_field(tmp_path):
    (table := tmp_path / "a.csv").write_text("Item ID;Stock;tags;sale\na;3;;\nb;1;x;\n")
    (lines := tmp_path / "a.jsonl").write_text(json.dumps({"item_id": "a", "stock": 3, "sale": None}))
    frame = pl.DataFrame([{"item_id": "a", "stock": 3}, {"item_id": "b", "tags": ["x"], "sale": False}])
    frame.write_parquet(columns := tmp_path / "a.parquet")
    for updates, on_sale in ((table, ["a"]), (frame, ["a"]), (columns, ["a"]), (lines, [])):
        ranker = Ranker(items=[SHOE])
        ranker.update_items(updates)
        assert served(ranker) == served(ranker, tags="indie", stock=3) == ["a"]
        assert served(ranker, sale=True) == on_sale


@pytest.mark.parametrize("bad", [{"value": "much"}, {"updated_at": "2072-01-01"}])
def test_a_bad_update_is_named_and_changes_nothing(bad):
    ranker = Ranker(items=[SHOE])
    with pytest.raises(MessageError, match=rf"item-updates\[1\]: {next(iter(bad))}"):
        ranker.update_items([{"item_id": "a", "stock": 9}, {"item_id": "a", **bad}])
    assert served(ranker, stock=0) == ["a"]
