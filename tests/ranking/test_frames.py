"""`rank_frame` against the same lists as single requests."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from slatepace import MessageError, Ranker
from slatepace.ranking.lists import ListRanker
from slatepace.streams.local import frame_columns
from slatepace.streams.local.frame_columns import differs_from, numbered
from support import workload

USERS, ITEMS = 60, 150
SHARE = {"name": "indie", "match": {"tags": "indie"}, "min_share": 0.3}
ONCE = {"name": "once", "per": "author", "max_count": 1}
ADULT = {"name": "adult", "match": {"categories": "c1"}}
BOOST = {"name": "b", "match": SHARE["match"], "lift": 0.3}
ARMS = [{"name": "a", "share": 0.5}, {"name": "b", "share": 0.5, "policy": {"quota": [ONCE]}}]
# Each policy, and whether some of its lists are ranked together.
POLICIES = {
    "none": ({}, True),
    "quotas": ({"quota": [SHARE, ONCE]}, True),
    "conflict": ({"quota": [SHARE | {"min_share": 0.9}, ONCE | {"per": "tags"}]}, True),
    "bans and boosts": ({"exclude": [ADULT], "boost": [BOOST]}, True),
    "pin, sum": ({"quota": [ADULT | {"position": 2}, {"name": "s", "sum": "value", "max_total": 300}]}, True),
    "arms": ({"experiment": "e", "arm": ARMS}, True),
    "cap": ({"frequency_cap": [{"name": "f", "max_impressions": 1, "period": "1d"}]}, True),
    "percentiles": ({"boost": [{"name": "b", "field": "margin", "lift": 0.5}]}, False),
    "own items": ({"hide_own": "author"}, True),
    "paper": ({"decoder": "spdd-paper", "quota": [SHARE]}, False),
}


def rows_of(rng):
    """Lists of every length. Some repeat an item, lack a score, or describe an item in their own way."""
    items, rows = workload.items(ITEMS + 20), []
    for user in range(USERS):
        for number in rng.choice(len(items), rng.choice([1, 7, 40, 130]), replace=user % 11 == 0):
            fields = {name: items[number][name] for name in ("item_id", "author", "tags", "categories")}
            row = fields | {"user_id": f"u{user}", "score": round(rng.random(), 2), "note": rng.random()}
            row |= {"margin": float(number % 9), "available": bool(number % 13)}
            row |= {"author": f"u{number // 2 % USERS}"} if number % 2 == 0 else {}
            odd = ({"score": None}, {"tags": ["indie", "new"]}, {"author": None}, {"categories": ["c1"]})
            rows.append(row | (odd[rng.integers(4)] if user % 4 == 0 and rng.random() < 0.05 else {}))
    return rows


def ranker_with(policy, log):
    ranker = Ranker(policy, workload.items(ITEMS))
    ranker.observe(log)
    return ranker


@pytest.fixture
def together(monkeypatch):
    counts, rank = [], ListRanker.rank

    def counted(self, lists, numbers, *rest):
        counts.append(len(numbers))
        return rank(self, lists, numbers, *rest)

    monkeypatch.setattr(ListRanker, "rank", counted)
    return counts


@pytest.mark.parametrize("name", POLICIES)
@pytest.mark.parametrize("has_fields", [True, False])
def test_each_list_gets_the_slate_of_its_own_request(name, has_fields, together):
    (policy, is_together), rng = POLICIES[name], np.random.default_rng([len(name), has_fields])
    log = workload.events(1500, USERS // 2, ITEMS)
    log += [log[-1] | {"event_id": "b", "user_id": "u1", "type": "block_author"}]
    rows = rows_of(rng)
    rows = (
        rows if has_fields else [{key: row[key] for key in ("user_id", "item_id", "score")} for row in rows]
    )
    rows = [rows[n] for n in rng.permutation(len(rows))] if len(name) % 2 else rows
    asked = {
        "k": 8,
        "timestamp": log[-1]["timestamp"],
        "exclude": ["i3"],
        "filter": {"author": {"not": "a2"}},
    }
    whole, single = ranker_with(policy, log), ranker_with(policy, log)
    slates = whole.rank_frame(pl.DataFrame(rows, infer_schema_length=None), **asked)
    expected = []
    for user in dict.fromkeys(row["user_id"] for row in rows):
        own = [{k: v for k, v in row.items() if k != "user_id"} for row in rows if row["user_id"] == user]
        answer = single.rank(user_id=user, candidates=own, **asked)
        expected += [(user, item.item_id, item.position) for item in answer.items]
        assert answer.front or not answer.items
    assert slates.select("user_id", "item_id", "position").rows() == expected
    assert (sum(together) > USERS / 3) == is_together or not has_fields
    assert served_by(whole) == pytest.approx(served_by(single))


def served_by(ranker):
    """The slots, and each measure's slates and sum, that all partitions have counted."""
    totals = {"slots": 0}
    for tables in (partition.tables for partition in ranker._pipeline.partitions):
        totals["slots"] += sum(sum(hours.values()) for hours in tables.traffic.counts.hours.values())
        for variant, days in tables.partition_state.served.totals.items():
            for measure, figures in (each for day in days.values() for each in day.items()):
                for key, figure in enumerate(figures):
                    totals[variant, measure, key] = totals.get((variant, measure, key), 0) + figure
    return totals


def test_every_library_gives_the_same_slates(together):
    frame = pl.DataFrame(rows_of(np.random.default_rng(0)), infer_schema_length=None)
    frames = frame, frame.to_pandas(), pd.DataFrame(frame.to_dicts()), pa.table(frame)
    slates = [pl.DataFrame(Ranker({"quota": [SHARE, ONCE]}).rank_frame(each)) for each in frames]
    assert len({tuple(each.select("user_id", "item_id", "position").rows()) for each in slates}) == 1
    assert len(set(together)) == 1 and len(together) == len(frames)


def test_a_frames_slates_lead_to_a_front():
    ranker, frame = Ranker(), pl.DataFrame(rows_of(np.random.default_rng(0)), infer_schema_length=None)
    ranker.rank_frame(frame.filter(~pl.col("user_id").is_in(["u0", "u11"])), timestamp=1e9)
    assert ranker.rank(user_id="ann", candidates=["i1"], timestamp=1e9 + 3600).front


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"item_id": ""}, "user 'u50': item_id"),
        ({"item_id": None}, "user 'u50': item_id"),
        ({"expires_at": "soon"}, "user 'u50': expires_at of candidate"),
        ({"user_id": "u" * 1000}, "user_id"),
    ],
)
def test_a_bad_row_is_named_and_nothing_changes(change, cause):
    rows = [{"user_id": f"u{n}", "item_id": "a", "score": 1.0, "expires_at": None} for n in range(USERS)]
    rows[50] |= change
    ranker = Ranker()
    with pytest.raises(MessageError, match=cause):
        ranker.rank_frame(pl.DataFrame(rows))
    assert served_by(ranker) == {"slots": 0}


@pytest.mark.parametrize("seed", range(20))
def test_columns_are_numbered_and_compared_as_their_values_are(seed, monkeypatch):
    monkeypatch.setattr(frame_columns, "ROWS_IN_CACHE", 7)
    rng = np.random.default_rng(seed)
    kinds = ([None, "a", "b", ""], [None, [], ["a"], ["b"], ["a", None], ["a", "b"]], [None, 0, 1])[seed % 3]
    values = [kinds[n] for n in rng.integers(len(kinds), size=seed).repeat(rng.integers(1, 5, seed))]
    column, others = pl.Series([*kinds, *values])[len(kinds) :], rng.permutation(len(values))
    assert differs_from(column, others, np.arange(len(others))).tolist() == [
        v != values[n] for v, n in zip(values, others, strict=True)
    ]
    numbers, firsts = numbered(column)
    assert firsts.tolist() == [n for n, value in enumerate(values) if values.index(value) == n]
    assert firsts[numbers].tolist() == list(map(values.index, values))


def test_many_values_are_numbered_by_their_first_rows():
    values = np.random.default_rng(0).integers(40_000, size=100_000)
    numbers, firsts = numbered(pl.Series(values))
    assert firsts.tolist() == sorted(np.unique(values, return_index=True)[1])
    assert (values[firsts][numbers] == values).all()


def test_each_user_loses_only_their_own_item(together):
    rows = [
        {"user_id": f"u{user}", "item_id": item, "score": -item, "author": f"u{item}"}
        for user in range(20)
        for item in range(3)
    ]
    slates = Ranker({"hide_own": "author"}).rank_frame(pl.DataFrame(rows), k=2)
    assert slates["item_id"].to_list() == [1, 2, 0, 2] + [0, 1] * 18 and together == [20]
