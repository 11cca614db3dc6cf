import math
import tomllib

import pytest
from pydantic import ValidationError

from slatepace.schemas.errors import describe
from slatepace.schemas.policy import Policy
from slatepace.schemas.rules import Quota

QUOTA = '[[quota]]\nname = "indie"\nmatch = { tags = "indie" }\n'


def test_shares_round_as_integer_arithmetic_does():
    for percent in range(101):
        quota = Quota(name="q", match={"tags": "a"}, min_share=percent / 100, max_share=percent / 100)
        for k in (1, 7, 10, 100):
            assert quota.bounds(k) == (-(-percent * k // 100), percent * k // 100)


def test_an_empty_policy_is_valid_and_survives_json():
    policy = Policy.model_validate({})
    assert (policy.relevance_budget, policy.repeats.shown) == (0.02, None)
    ruled = Policy.model_validate(tomllib.loads(QUOTA + "min_count = 2"))
    assert Policy.model_validate_json(ruled.model_dump_json()) == ruled
    assert ruled.quota[0].bounds(10) == (2, math.inf)
    assert ruled.resolved_version() != policy.resolved_version()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("relevance_budgit = 0.1", "relevance_budgit: unknown key"),
        (QUOTA + "min_shar = 0.3", "quota.1.min_shar: unknown key"),
        (QUOTA + "min_share = 0.5\nmax_share = 0.3", "'indie': min_share 0.5 is above max_share 0.3"),
        (QUOTA + "min_share = 30", "quota.1.min_share"),
        (QUOTA, "'indie' needs one of"),
        (2 * (QUOTA + "min_count = 1\n"), "'indie' is used twice"),
        ('[[arm]]\nname = "a"\nshare = 0.4', "add up to 0.4"),
        ('[[arm]]\nname = "a"\nshare = 1\npolicy = { etta = 1 }', "arm 'a': policy.etta: unknown key"),
    ],
)
def test_a_bad_policy_is_refused_by_name(text, message):
    with pytest.raises(ValidationError) as refusal:
        Policy.model_validate(tomllib.loads(text))
    assert message in describe(refusal.value)
