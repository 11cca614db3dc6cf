import json

import numpy as np
import pytest
from pydantic import ValidationError

from slatepace.schemas.errors import describe
from slatepace.schemas.fields import MAX_CANDIDATES
from slatepace.schemas.inputs import Request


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
        Request.model_validate_json(json.dumps({"request_id": 1, "user_id": 1, "candidates": candidates}))
    assert message in describe(refusal.value)
