"""Rules that remove items fail closed."""

import json

import pytest

from slatepace import MessageError, Ranker
from slatepace.agents.router import check
from slatepace.schemas.fields import DAY, HOUR
from slatepace.schemas.outputs import DeadLetter
from slatepace.state import user as stored_user
from support.serving import NOW, Shop, event, policy_of

ADULT = {"name": "adult", "match": {"tags": "adult"}}
ITEMS = [{"item_id": f"a{n}", "tags": ["adult"]} for n in range(8)] + [{"item_id": f"k{n}"} for n in range(4)]
SAFE = [f"k{n}" for n in range(4)]
BANS = {
    "count": {"quota": [ADULT | {"max_count": 0}]},
    "share": {"quota": [ADULT | {"max_share": 0}]},
    "traffic": {"quota": [ADULT | {"max_share": 0, "scope": "traffic"}]},
    "per": {"quota": [ADULT | {"per": "tags", "max_count": 0}]},
    "below a pin": {"quota": [ADULT | {"name": "pin", "position": 1}, ADULT | {"max_count": 0}]},
    "exclusion": {"exclude": [ADULT]},
}


def served(ranker, **request):
    return sorted(item.item_id for item in ranker.rank(**{"user_id": "ann"} | request).items)


def candidate(item_id, **fields):
    return {"item_id": item_id, "score": 1} | fields


@pytest.mark.parametrize("name", BANS)
def test_a_ban_shortens_the_slate(name):
    ranker = Ranker(BANS[name], ITEMS)
    assert served(ranker) == served(ranker, candidates=[item["item_id"] for item in ITEMS]) == SAFE
    assert ranker.rank(user_id="ann").removed == {"adult": 8}


@pytest.mark.parametrize("policy", [*BANS.values(), {}])
def test_a_removal_tests_a_candidates_own_fields_and_the_catalogues(policy):
    candidates = [
        candidate("new", tags=["adult"]),
        candidate("k0", Tags="adult"),
        candidate("a0", tags=[]),
        candidate("a1", tags=["kids"]),
        candidate("twice", tags=["kids"]),
        candidate("twice", tags=["adult"]),
        candidate("fine", tags=["kids"]),
        candidate("k1"),
    ]
    request = {"filter": None if policy else {"tags": {"not": "adult"}}, "candidates": candidates}
    assert served(Ranker(policy, ITEMS), **request) == ["fine", "k1"]


def test_own_fields_count_for_quotas_filters_availability_and_blocks():
    quota = {"name": "indie", "match": {"tags": "indie"}, "min_count": 1}
    ranker = Ranker({"quota": [quota], "hide_own": "seller"}, [*ITEMS, {"item_id": "x", "author": "zed"}])
    weak = [candidate("k0", score=9), candidate("k1", score=8), candidate("a0", tags="indie")]
    assert served(ranker, k=2, candidates=weak) == ["a0", "k0"]
    priced = [candidate("k0", price=5), candidate("new", price=5), candidate("k1", price=50), candidate("k2")]
    assert served(ranker, candidates=priced, filter={"price": {"lt": 10}}) == ["k0", "new"]
    ranker.observe(event("block_author", "x"))
    out = {"available": False, "expires_at": "2020-01-01", "author": "zed", "seller": "ann"}
    assert served(ranker, candidates=["k0", *(candidate(name, **{name: out[name]}) for name in out)]) == [
        "k0"
    ]
    with pytest.raises(MessageError, match="expires_at of candidate 2"):
        ranker.rank(candidates=["k0", candidate("k1", expires_at="soon")])


def test_own_fields_survive_the_fast_reader_and_being_written():
    candidates = [candidate(f"k{n}") for n in range(500)] + [candidate("new", brand="x", expires_at=5)]
    request = check(
        "requests", json.dumps({"request_id": 1, "user_id": 1, "candidates": candidates}).encode(), NOW
    )
    again = check("requests", request.model_dump_json().encode(), NOW)
    assert (
        request.candidates.fields == again.candidates.fields == {"brand": {500: "x"}, "expiresat": {500: 5}}
    )


def test_an_item_that_cannot_be_checked_is_removed_while_an_exclusion_applies():
    listed = ["k0", "mystery", candidate("described", title="t")]
    assert served(Ranker({"exclude": [ADULT]}, ITEMS), candidates=listed) == ["described", "k0"]
    assert Ranker({"exclude": [ADULT]}, ITEMS).rank(candidates=listed[:2]).removed == {"unknown_item": 1}
    for policy in ({"exclude": [ADULT], "unknown_items": "serve"}, {"exclude": [ADULT | {"ends_at": 5}]}):
        assert "mystery" in served(Ranker(policy, ITEMS), candidates=listed)
    by_id = Ranker({"exclude": [{"name": "one", "match": {"item_id": "gone"}}]})
    assert served(by_id, candidates=["gone", "mystery"]) == ["mystery"]


@pytest.mark.parametrize("policy", [{"exclude": [ADULT]}, {"quota": [ADULT | {"max_count": 0}]}])
@pytest.mark.parametrize(
    ("condition", "context", "is_banned"),
    [
        ({"unless": {"age": {"gte": 18}}}, {"age": 18}, False),
        ({"unless": {"age": {"gte": 18}}}, {"Age": "18"}, False),
        ({"unless": {"age": {"gte": 18}}}, {"age": 12}, True),
        ({"unless": {"age": {"gte": 18}}}, {}, True),
        ({"unless": {"mode": {"not": "kids"}}}, {}, True),
        ({"when": {"age": {"lt": 18}}}, {"age": 30}, False),
        ({"when": {"age": {"lt": 18}}}, {"age": None}, True),
        ({"when": {"age": {"lt": 18}}}, {"age": "unknown"}, True),
        ({"when": {"age": {"lt": 18}}}, {"age": [30, 12]}, True),
        ({"when": {"country": "DK"}}, {"country": "dk"}, True),
        ({"when": {"country": "DK"}}, {"country": ""}, True),
        ({"when": {"country": "DK"}}, {"country": "SE"}, False),
    ],
)
def test_a_ban_applies_unless_the_context_shows_that_it_does_not(policy, condition, context, is_banned):
    ((key, (rule,)),) = policy.items()
    assert (served(Ranker({key: [rule | condition]}, ITEMS), context=context) == SAFE) == is_banned


def test_the_default_policys_exclusions_hold_on_every_surface_and_in_every_arm():
    arms = [{"name": "a", "share": 1, "policy": {"exclude": []}}]
    surfaces = [{"name": "plain"}, {"name": "tested", "arm": arms}]
    surfaces.append({"name": "renamed", "extends": "default", "exclude": [ADULT | {"match": {"tags": "x"}}]})
    ranker = Ranker([*surfaces, {"exclude": [ADULT], "arm": arms}], ITEMS)
    assert [served(ranker, surface=name) for name in (None, "plain", "tested", "renamed")] == [SAFE] * 4
    ranker.put_policy({})
    assert len(served(ranker, surface="plain")) == 10


def test_a_surface_ignores_case_and_a_near_spelling_is_refused():
    ranker = Ranker({"name": "kids"} | BANS["count"], ITEMS)
    assert served(ranker, surface="Kids") == served(ranker, surface="KIDS") == SAFE
    assert ranker.rank(surface="homepage").surface == "default"
    for spelling in ("kid", "kdis", "kids ", "kidz"):
        with pytest.raises(MessageError, match="did you mean 'kids'"):
            ranker.rank(surface=spelling)
        with pytest.raises(MessageError, match="did you mean 'kids'"):
            ranker.rank(rows=[{"name": "top", "surface": spelling}])


@pytest.mark.parametrize(
    "key", ["filters", "Filter", "fitler", "excludes", "surfce", "userId", "personalise"]
)
def test_a_near_spelling_of_a_field_is_refused_and_other_fields_are_ignored(key):
    request = {"request_id": "r", "user_id": "ann", "trace_id": 1, "v": 2}
    assert check("requests", json.dumps(request).encode(), NOW).user_id == "ann"
    with pytest.raises(MessageError, match=f"{key}: unknown field; did you mean"):
        check("requests", json.dumps(request | {key: {}}).encode(), NOW)


CAP = '[[frequency_cap]]\nname = "cap"\nmatch = { author = "a0" }\nmax_impressions = 3\nperiod = "1d"'


def shown_often(shop, others):
    shop.send(*(event("impression", item, hours * HOUR) for item in ("i0", "new") for hours in (20, 19, 18)))
    shop.send(event("impression", "i1", 18 * HOUR), event("impression", "i1", 30 * HOUR))
    shop.send(*(event("impression", f"x{n}", 2 * HOUR + n) for n in range(others)))
    shop.send(event("impression", "i1", 1.5 * HOUR))


@pytest.mark.parametrize("others", [0, 497, 3000])
def test_a_frequency_cap_outlasts_any_number_of_other_impressions(others):
    shown_often(shop := Shop(CAP), others)
    assert shop.slate(k=2) == [1, 2]
    assert shop.slate(candidates=[{"item_id": "new", "author": "a0"}, "i0", "i9"]) == [9]
    assert shop.slate(k=2, later=DAY - 19.5 * HOUR) == [0, 1]


def test_a_frequency_cap_withholds_all_its_items_once_it_has_lost_count(monkeypatch):
    for module in ("state.user", "ranking.rules.frequency_cap"):
        monkeypatch.setattr(f"slatepace.{module}.MOST_OLDER_IMPRESSIONS", 100)
    shown_often(shop := Shop(CAP), 700)
    assert shop.slate(k=2) == [4, 5]
    sizes = [len(partition.tables.user("ann").older_impressions) for partition in shop.pipeline.partitions]
    assert max(sizes) == 100 * stored_user.OLDER_IMPRESSION.size


def test_a_dead_letter_stays_small_whatever_the_message_names():
    payload = json.dumps(
        {"user_id": "u", "type": "preference", "timestamp": NOW, "weights": {"w" * 4_600_000: 1}}
    )
    with pytest.raises(MessageError, match=r"^weights\.w{60}\b") as refusal:
        check("events", payload.encode(), NOW)
    for reason in (str(refusal.value), payload):
        assert len(DeadLetter.of(payload.encode(), reason, "events", 0).model_dump_json()) < 70_000


def test_extending_keeps_settings_and_adds_or_replaces_rules_by_name():
    def pin(name, item, position):
        return f'{{ name = "{name}", match = {{ item_id = "{item}" }}, position = {position} }}'

    shop = Shop(f'repeats.shown = "1d"\neta = 5\nquota = [{pin("one", "i20", 1)}, {pin("two", "i21", 2)}]')
    own = f"quota = [{pin('three', 'i23', 3)}, {pin('one', 'i22', 1)}]\neta = 2\nrepeats.consumed = 'always'"
    shop.snapshot.put_policy(policy_of(f'name = "own"\n{own}'))
    shop.snapshot.put_policy(policy_of(f'name = "more"\nextends = "default"\n{own}'))
    assert [shop.slate(surface=name, k=3) for name in ("own", "more")] == [[22, 0, 23], [22, 21, 23]]
    policy = shop.snapshot.surfaces["more"].variants[None].policy
    assert [quota.name for quota in policy.quota] == ["one", "two", "three"]
    assert (policy.eta, policy.repeats.shown, policy.repeats.consumed) == (2, DAY, "always")
    arm = f'[[arm]]\nname = "a"\nshare = 1\nextends = "main"\npolicy.quota = [{pin("two", "i25", 2)}]'
    shop.snapshot.put_policy(policy_of(f"quota = [{pin('one', 'i24', 1)}]\n{arm}"))
    assert [shop.slate(surface=name, k=3) for name in (None, "more")] == [[24, 25, 0], [22, 0, 23]]
