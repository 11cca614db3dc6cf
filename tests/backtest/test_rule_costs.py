"""Each rule's cost, against whole replays of the policies with and without it."""

import random

import pytest

from slatepace.backtest.recording import POLICY, without
from slatepace.backtest.report import render
from slatepace.backtest.study import Study, run_backtest
from slatepace.files.log import Log
from slatepace.schemas.errors import PolicyError
from slatepace.schemas.inputs import Event, Item, Request
from slatepace.schemas.policy import Policy
from slatepace.streams.local.pipeline import Pipeline
from support.serving import NOW

PLAIN = {"relevance_budget": 0, "repeats": {"consumed": "always", "shown": "always"}}
DEFAULT = Policy(
    **PLAIN,
    exclude=[
        {"name": "adult", "match": {"tags": "t0"}, "unless": {"age": {"gte": 18}}},
        {"name": "own-field", "match": {"flagged": True}},
    ],
    boost=[{"name": "lift", "match": {"tags": "t1"}, "lift": 0.8, "when": {"country": "dk"}}],
    quota=[
        {"name": "few", "match": {"tags": "t2"}, "max_count": 1, "hard": True},
        {"name": "later", "match": {"tags": "t3"}, "min_count": 2, "starts_at": NOW + 30},
    ],
)
KIDS = Policy(name="kids", extends="default", quota=[{"name": "few", "per": "author", "max_count": 1}])
EMAIL = Policy(**PLAIN, name="email", boost=[{"name": "long", "field": "minutes", "lift": 0.5}])
ITEMS = [Item(item_id=n, tags=[f"t{n % 5}"], author=n % 4, minutes=n, published_at=0) for n in range(30)]


def traffic(count=60):
    """Requests of users and guests, some of them pages, and the item that each then clicked."""
    rng, requests, clicks = random.Random(0), [], []
    for n in range(count):
        listed = [{"item_id": item, "score": rng.random()} for item in rng.sample(range(30), 12)]
        if n % 2:
            listed[0] |= {"score": 2, "flagged": True}
            listed[1] |= {"tags": ["t1"], "minutes": 50}
        rows = [{"name": "top", "surface": "EMAIL", "k": 2}, {"name": "rest"}] if n % 5 == 0 else None
        context = {"age": rng.choice([9, 40]), "country": rng.choice(["DK", "SE"])}
        ids = {"request_id": n, "user_id": n + 1 if n % 4 else None, "timestamp": NOW + n}
        surface = rng.choice([None, "Kids", "email", "elsewhere"])
        requests.append(Request(**ids, k=4, candidates=listed, context=context, surface=surface, rows=rows))
        clicks.append(Event(**ids, item_id=rng.choice(listed)["item_id"], type="click"))
    return requests, clicks


def backtest(policies, count=60, **settings):
    requests, clicks = traffic(count)
    return run_backtest(Log.of([*requests, *clicks], ITEMS), policies, Study(split=NOW, **settings))


def replayed(policies):
    answers = Pipeline(policies=policies).feed([*ITEMS, *traffic()[0]])
    found = [answer.recommendation for answer in answers]
    return {
        (each.request_id, row.name): [i.item_id for i in row.items]
        for each in found
        for row in each.rows or [each]
    }


def recorded(findings, label):
    visits = [visit for visit in findings.visits if findings.recording.has(label, visit)]
    return {
        v.key: each.slate.ids
        for v, each in zip(visits, findings.recording.served(label, visits), strict=True)
    }


@pytest.fixture(scope="module")
def found():
    return backtest([KIDS, DEFAULT, EMAIL])


def test_each_request_and_row_gets_the_slate_that_a_replay_gives(found):
    assert recorded(found, POLICY) == replayed([DEFAULT, KIDS, EMAIL])


@pytest.mark.parametrize("name", ["adult", "own-field", "lift", "few", "later", "email/long"])
def test_a_rules_cost_is_what_a_replay_without_it_shows(found, name):
    policies = [DEFAULT, KIDS, EMAIL]
    owner = 2 if "/" in name else 0
    (rule,) = [rule for rule in policies[owner].rules if rule.name == name.split("/")[-1]]
    after, policies[owner] = replayed(policies), policies[owner].without(rule)
    before, kept = replayed(policies), recorded(found, without(name))
    assert after != before == after | kept

    clicked = {click.request_id: click.item_id for click in traffic()[1]}
    (cost,) = [cost for cost in found.results.prices if cost.rule == name]
    hits = [sum(clicked[key[0]] in slates[key] for key in kept) / len(kept) for slates in (before, after)]
    assert [cost.changes[0].hits_before, cost.changes[0].hits_after] == pytest.approx(hits)
    assert cost.requests == len({request for request, _ in kept})


def test_a_conditional_rule_is_measured_on_the_requests_that_it_applies_to(found):
    costs, (requests, clicks) = {cost.rule: cost for cost in found.results.prices}, traffic()
    young = [each.request_id for each in requests if each.context["age"] < 18]
    assert (costs["adult"].requests, costs["adult"].share_after) == (len(young), 0)
    assert costs["later"].requests == sum(each.surface != "email" for each in requests[30:])
    served = replayed([DEFAULT.without(DEFAULT.exclude[1]), KIDS, EMAIL])
    flagged = [
        click
        for click, each in zip(clicks, requests, strict=True)
        if each.candidates.fields and each.candidates.ids[0] == click.item_id
    ]
    hits = sum(
        click.item_id in ids for click in flagged for key, ids in served.items() if key[0] == click.request_id
    )
    assert (costs["own-field"].item_hits_before, costs["own-field"].item_hits_after) == (hits, 0)
    assert hits > 0


def test_a_field_that_neither_items_nor_candidates_have_stops_the_run():
    with pytest.raises(PolicyError, match="exclusion 'x' matches no item: no item has a field 'flaged'"):
        backtest(Policy(exclude=[{"name": "x", "match": {"flaged": True}}]))


def test_of_200_rules_a_request_is_ranked_again_only_without_those_that_could_matter():
    boosts = [{"name": f"b{n}", "match": {"item_id": n}, "lift": 1} for n in range(100)]
    abroad = [{"name": f"x{n}", "match": {"tags": "t0"}, "when": {"country": f"c{n}"}} for n in range(100)]
    found = backtest(Policy(**PLAIN, boost=boosts, exclude=abroad), 10)
    assert sum(count for label, count in found.recording.reranked.items() if "without" in label) == 10 * 12
    assert render(found.results).count("It applies to none of the requests") == 100


def test_a_rule_that_starts_after_the_log_is_brought_forward():
    quota = {
        "name": "spring",
        "match": {"tags": "t3"},
        "min_count": 2,
        "starts_at": NOW + 1e6,
        "ends_at": NOW + 1e6 + 7,
    }
    found = backtest(policy := Policy(**PLAIN, quota=[quota]), 20)
    assert (found.results.prices[0].requests, found.tuned_policy) == (7, policy)
    assert "brought forward" in found.results.notes[0]


@pytest.mark.parametrize("unit", ["slots", "impressions"])
def test_a_campaign_is_paced_over_all_requests_and_not_only_the_sample(unit):
    times = {"starts_at": NOW, "ends_at": NOW + 200}
    policy = Policy(
        **PLAIN, campaign=[{"name": "c", "match": {"tags": "t4"}, unit: 170, "max_share": 0.5} | times]
    )
    whole, part = (backtest(policy, 200, max_requests=most) for most in (200, 40))
    assert recorded(part, POLICY).items() < recorded(whole, POLICY).items()
    (cost,), slots = whole.results.prices, sum(map(len, recorded(whole, POLICY).values()))
    assert cost.share_before * slots != pytest.approx(170, abs=5)
    assert cost.share_after * slots == pytest.approx(170, abs=2)


def test_a_floor_has_a_cost():
    floor = {"name": "all", "per": "minutes", "scope": "traffic", "min_share": 0.03}
    (cost,) = backtest(Policy(**PLAIN, quota=[floor]), 200).results.prices
    assert (
        cost.after.estimates["relevance"].value < cost.before.estimates["relevance"].value == pytest.approx(1)
    )
    assert 0 < cost.binds < 1
