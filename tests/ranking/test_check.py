import itertools

import numpy as np
import pytest

from slatepace.ranking.check import check_policy
from slatepace.schemas.fields import DAY
from slatepace.schemas.inputs import Item, Request
from slatepace.schemas.policy import Policy
from slatepace.state.snapshot import Snapshot
from support.serving import NOW, Shop

INDIE = {"name": "indie", "match": {"tags": "indie"}, "min_share": 0.5}
NO_INDIE = {"name": "no-indie", "match": {"minutes": {"gt": 30}}}


def checked(*live, items=(), **keys):
    shop = Shop()
    shop.send(*items)
    for policy in live:
        shop.snapshot.put_policy(policy)
    return check_policy(Policy(**keys), shop.snapshot, NOW, 10)


def test_it_counts_what_each_kind_of_rule_matches():
    found = checked(
        quota=[INDIE, {"name": "authors", "per": "author", "max_count": 2}],
        exclude=[{"name": "first", "match": {"Author": "a0"}}],
        boost=[{"name": "long", "field": "minutes", "match": {"categories": "c0"}, "lift": 1}],
    )
    assert [(each.rule, each.kind, each.items) for each in found.rules] == [
        ("indie", "quota", 10),
        ("authors", "quota", 40),
        ("first", "exclusion", 4),
        ("long", "boost", 8),
    ]
    assert found.errors == found.warnings == []


@pytest.mark.parametrize(
    "keys",
    [
        {"exclude": [{"name": "x", "match": {"autor": "a0"}}]},
        {"boost": [{"name": "x", "field": "autor", "lift": 1}]},
        {"hide_own": "autor"},
        {
            "arm": [
                {
                    "name": "b",
                    "share": 1,
                    "policy": {"quota": [{"name": "x", "per": "autor", "max_count": 1}]},
                }
            ]
        },
    ],
)
def test_a_field_that_no_item_has_is_an_error_once_there_are_items(keys):
    (error,) = checked(**keys).errors
    assert "no item has a field 'autor'; the nearest are 'author'" in error
    assert check_policy(Policy(**keys), Snapshot(), NOW, 10).errors == []


def test_a_forced_default_policy_does_not_bar_other_surfaces():
    found = checked(Policy(exclude=[{"name": "x", "match": {"rating": 18}}]), name="kids")
    assert (found.errors, len(found.warnings)) == ([], 1)


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        ({"quota": [INDIE | {"match": {"tags": "indy"}}]}, "tags is 'indy'; the nearest values are 'indie'"),
        ({"quota": [INDIE | {"match": {"tags": "indie", "author": "a0"}}]}, "none matches them all"),
        ({"quota": [INDIE | {"match": {"author": "a0"}}]}, "cannot be met in a slate of 10: only 4"),
        ({"quota": [INDIE | {"ends_at": NOW}]}, "quota 'indie' has ended"),
        ({"quota": [INDIE], "exclude": [NO_INDIE]}, "quota 'indie' conflicts with 'no-indie'"),
        (
            {"quota": [INDIE | {"scope": "traffic"}, NO_INDIE | {"max_count": 4}]},
            "'indie' conflicts with 'no-",
        ),
        ({"quota": [{"name": "once", "per": "author", "max_count": 1}, INDIE]}, "conflicts with 'once'"),
        ({"quota": [INDIE], "exclude": [NO_INDIE | {"when": {"age": 5}}]}, "conflicts with 'no-indie'"),
        (
            {"boost": [{"name": "up", "match": {"tags": "indie"}, "lift": 1}], "exclude": [NO_INDIE]},
            "boost 'up' conflicts with 'no-indie': all of its items are removed",
        ),
        ({"exclude": [{"name": "x", "match": {"tags": {"not": "safe"}}}]}, "removes every item"),
        (
            {
                "quota": [INDIE],
                "arm": [{"name": "a", "share": 0.5}, {"name": "b", "share": 0.5, "policy": {"quota": []}}],
            },
            "arm 'b' drops the main policy's 'indie'",
        ),
    ],
)
def test_each_fault_gets_one_warning(keys, warning):
    (found,) = checked(**keys).warnings
    assert warning in found


def test_rules_that_never_apply_together_do_not_conflict():
    assert not checked(
        quota=[INDIE | {"when": {"age": 30}}], exclude=[NO_INDIE | {"when": {"age": 5}}]
    ).warnings
    assert not checked(
        quota=[INDIE | {"starts_at": NOW + 9}], exclude=[NO_INDIE | {"ends_at": NOW + 9}]
    ).warnings


def test_values_that_escape_a_rule_by_their_case_are_named():
    items = [Item(item_id=n, tags=tags) for n, tags in enumerate([["Indie"], ["INDIE "], ["Indie", "indie"]])]
    (warning,) = checked(items=items, exclude=[{"name": "x", "match": {"tags": "indie"}}]).warnings
    assert "misses 2 with tags spelt 'Indie', 'INDIE '" in warning


def test_the_rules_that_a_surface_drops_are_named_from_either_side():
    default = {"quota": [INDIE], "exclude": [{"name": "first", "match": {"author": "a0"}}]}
    for found in (checked(Policy(**default), name="kids"), checked(Policy(name="kids"), **default)):
        (warning,) = found.warnings
        assert warning.startswith("surface 'kids' drops the default policy's 'indie';")
    assert not checked(Policy(**default), name="kids", extends="default").warnings


@pytest.mark.parametrize("seed", range(25))
def test_the_first_conflict_is_real_and_names_no_rule_too_many(seed):
    random, snapshot = np.random.default_rng(seed), Snapshot()
    has, bounds = random.random((4, 9)) < 0.5, random.integers(1, 4, 4)
    has[:, 0], is_minimum = True, random.random(4) < 0.6
    for item in range(9):
        snapshot.put_item(Item(item_id=item, tags=np.flatnonzero(has[:, item]).tolist()))
    quotas = [
        {"name": str(n), "match": {"tags": n}, "min_count" if is_minimum[n] else "max_count": int(bounds[n])}
        for n in range(4)
    ]
    counts = np.array([has[:, slate].sum(axis=1) for slate in itertools.combinations(range(9), 3)])
    holds = np.where(is_minimum, counts >= bounds, counts <= bounds)
    warnings = check_policy(Policy(quota=quotas), snapshot, NOW, 3).warnings
    assert bool(warnings) != holds.all(axis=1).any()
    if warnings:
        named = {int(name) for name in warnings[0].split("'")[1::2]}
        assert not holds[:, list(named)].all(axis=1).any()
        assert all(holds[:, list(named - {rule})].all(axis=1).any() for rule in named)


@pytest.mark.parametrize(("slots", "fits"), [(400, True), (560, False)])
def test_a_campaign_or_floor_is_held_against_the_traffic(slots, fits):
    """A day has 2,400 slots, of which a campaign may take a fifth, and there are ten authors."""
    shop = Shop("relevance_budget = 0")
    shop.send(*(Request(request_id=n, user_id=None, timestamp=NOW - 2 * DAY + 360 * n) for n in range(480)))
    times = {"starts_at": NOW + DAY, "ends_at": NOW + 2 * DAY}
    policy = Policy(
        campaign=[{"name": "c", "match": {"tags": "indie"}, "slots": slots} | times],
        quota=[{"name": "f", "per": "author", "scope": "traffic", "min_count": slots // 2, "period": "1d"}],
    )
    found = check_policy(policy, shop.snapshot, NOW, 10)
    assert (len(found.notes), len(found.warnings)) == ((2, 0) if fits else (0, 2))
    assert (
        f"needs at least {slots // 2} slates of 10 a day"
        in check_policy(policy, Snapshot(), NOW, 10).notes[0]
    )
