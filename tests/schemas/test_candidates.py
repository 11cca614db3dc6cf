import json
import random

import numpy as np
import pytest
from pydantic import ValidationError

from slatepace.schemas.candidates import read_entries
from slatepace.schemas.errors import describe
from slatepace.schemas.fields import MAX_CANDIDATES
from slatepace.schemas.inputs import LONG_REQUEST_BYTES, Request


def long_request(**fields):
    return json.dumps({"request_id": 1, "user_id": 1, "unknown": "x" * LONG_REQUEST_BYTES} | fields).encode()


def outcome(read, payload):
    try:
        return read(payload).model_dump_json(exclude_unset=True)
    except ValidationError as error:
        return describe(error)


def test_every_spelling_of_a_candidate_survives_json():
    scored = [
        {"item_id": np.int64(3), "score": np.float32(0.5)},
        {"item_id": "z", "score": -np.inf, "note": 1},
    ]
    request = Request(request_id=1, user_id=1, candidates=["007", 1, 2.0, *scored])
    expected = [("007", None), ("1", None), ("2", None), ("3", 0.5), ("z", -np.inf)]
    for each in (request, Request.model_validate_json(request.model_dump_json()), Request(**dict(request))):
        assert [(candidate.item_id, candidate.score) for candidate in each.candidates] == expected


@pytest.mark.parametrize(
    ("candidates", "message"),
    [
        (["a", None], "got `null` - at `$[1]`"),
        ([""], "length >= 1"),
        ([1.5], "1.5 is not an id"),
        ([{"score": 1}], "missing required field `item_id`"),
        ([{"item_id": "a", "score": "high"}], "$[0].score"),
        ([0] * (MAX_CANDIDATES + 1), "more than the limit of 100,000"),
    ],
)
def test_a_bad_candidate_is_named(candidates, message):
    with pytest.raises(ValidationError) as refusal:
        Request.from_json(long_request(candidates=candidates))
    assert message in describe(refusal.value)


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"candidates": None},
        {"candidates": []},
        {"candidates": ["a", "é"], "k": 3, "filter": {"tags": "x"}, "timestamp": "2025-01-01"},
        {"candidates": [1, 2.0, "007"], "events": [{"item_id": 1, "type": "click", "timestamp": 5}]},
        {"candidates": [{"item_id": 1, "score": 2}, {"item_id": "b", "score": "0.5"}, "c"]},
        {"candidates": [{"item_id": "a", "score": float("nan")}, {"item_id": "b", "score": "-inf"}]},
        {"candidates": ["a"], "k": 0},
        {"candidates": ["a"], "user_id": None},
        {"candidates": [True]},
        {"candidates": "a"},
        {"candidates": "1]"},
        {"candidates": ["a]", "b"], "exclude": ["c"]},
        {"candidates": [{"item_id": "a", "why": [1]}, "b"], "exclude": ["c"]},
        {"filter": {"candidates": ["a"]}, "candidates": ["b"]},
        {"filter": {"candidates": ["a"]}, "candidates": []},
        {"filter": {"candidates": ["a"]}},
        {"candidates": {"item_id": "a"}},
        {"candidates": ["a" * 257]},
    ],
    ids=lambda fields: str(fields)[:50],
)
def test_a_long_request_is_read_as_pydantic_reads_it(fields):
    payload = long_request(**fields)
    assert outcome(Request.from_json, payload) == outcome(Request.model_validate_json, payload)


@pytest.mark.parametrize(
    "layout", [{}, {"separators": (",", ":")}, {"indent": 1}, {"separators": (" , ", ":")}]
)
@pytest.mark.parametrize("seed", range(12))
def test_a_list_is_read_alike_wherever_its_pieces_are_cut(monkeypatch, layout, seed):
    rng = random.Random(seed)
    monkeypatch.setattr("slatepace.schemas.candidates.PIECE_BYTES", rng.randrange(1, 200))
    marks = "ab" if seed % 2 else 'a,}"]\\'
    ids = ["".join(rng.choices(marks, k=rng.randrange(1, 6))) for _ in range(200)]
    extras = [{}, {"more": {"a": [1, {}]}}] if seed % 3 else [{}]
    objects = [
        rng.choice(extras) | {"item_id": each, "score": rng.choice([None, rng.random()])} for each in ids
    ]
    for entries in (ids, objects, [rng.choice(pair) for pair in zip(ids, objects, strict=True)]):
        read = read_entries(json.dumps(entries, **layout).encode()[1:-1])
        assert read.ids == ids
        assert read.scores == [None if type(entry) is str else entry["score"] for entry in entries]
        own = {
            place: entry["more"]
            for place, entry in enumerate(entries)
            if type(entry) is dict and "more" in entry
        }
        assert read.fields.get("more", {}) == own


@pytest.mark.parametrize("entries", ['"a",', ',"a"', '"a",,"b"', '"a" "b"', '"a"],"candidates":["b"', '"a"}'])
def test_odd_json_in_the_list_is_judged_as_pydantic_judges_it(monkeypatch, entries):
    monkeypatch.setattr("slatepace.schemas.candidates.PIECE_BYTES", 1)
    payload = long_request(candidates=["here"]).replace(b'"here"', entries.encode())
    assert outcome(Request.from_json, payload) == outcome(Request.model_validate_json, payload)


def test_the_other_fields_are_read_without_the_candidates():
    payload = long_request(candidates=["a", "b"], k=3, exclude=["c"])
    request, entries = Request.around_candidates(payload)
    assert (request.k, request.exclude, payload[entries]) == (3, ["c"], b'"a", "b"')
