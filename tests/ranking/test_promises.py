"""Random policies on random requests, with every promise checked against a plain recount."""

import itertools
import math
import random
from collections import Counter
from fractions import Fraction

import pytest

from slatepace import Ranker
from slatepace.agents.partition import Delivery
from slatepace.schemas.inputs import Request
from support.serving import NOW, event

TAGS = "abcd"
VALUES = [0, 1, 2.5, 7, 30, -4, 1e-9, 2147483647, 1e15, -1e15]
SCORES = [0, 1, 1, 1e-300, 1e100, -1e100, 2147483647, math.nan, math.inf]


def random_item(rng, name):
    tags, categories = (rng.sample(TAGS, rng.randint(0, 2)) for _ in range(2))
    fields = {"tags": tags, "categories": categories, "author": rng.choice([None, "x", "y", "z"])}
    return {"item_id": name, "value": rng.choice(VALUES)} | fields


def random_condition(rng):
    return rng.choice([{}, {}, {"when": {"age": {"lt": 18}}}, {"unless": {"land": "DK"}}, {"ends_at": NOW}])


def random_quota(rng, name):
    match, most = {"match": {"tags": rng.choice(TAGS)}}, rng.choice([{}, {"hard": True}])
    top = rng.choice([{}, {}, {"top": rng.randint(2, 4)}])
    kinds = [
        match | {"min_count": rng.randint(1, 2)} | top,
        match | {"min_share": rng.choice([0.07, 0.3, 0.5, 1])},
        match | {"max_count": rng.randint(0, 2)} | top | most,
        match | {"max_share": rng.choice([0, 0.3, 0.5])} | most,
        match | {"position": rng.choice([1, 2, 3, 200])},
        {"per": rng.choice(["author", "tags"]), "max_count": rng.randint(1, 2)} | most,
        {"per": "author", "max_count": 1, "within": rng.randint(2, 3)} | most,
        {"sum": "value", "max_total": rng.choice([0, 10, 30, 1e15])} | most,
        {"sum": "value", "min_total": rng.choice([10, 30, 2147483650])},
    ]
    return {"name": name} | rng.choice(kinds) | random_condition(rng)


def random_policy(rng):
    def rules(kind, most, **keys):
        return [
            {"name": f"{kind}{n}", "match": {"tags": rng.choice(TAGS)}} | random_condition(rng) | keys
            for n in range(rng.randint(0, most))
        ]

    return {
        "quota": [random_quota(rng, f"q{n}") for n in range(rng.randint(0, 3))],
        "exclude": rules("exclude", 1),
        "boost": rules("boost", 2, lift=rng.choice([-100, -0.3, 0.25, 100])),
    }


def is_hard(quota):
    return quota.get("hard") or 0 in map(quota.get, ("max_count", "max_share", "max_total"))


def applies(rule, context, fails_closed):
    if "when" in rule:
        return context["age"] < 18 if "age" in context else fails_closed
    return "ends_at" not in rule and ("unless" not in rule or context.get("land", "").upper() != "DK")


def matches(rule, item):
    return "match" not in rule or rule["match"]["tags"] in item["tags"]


def holds(quota, slate):
    if "position" in quota:
        return len(slate) >= quota["position"] and matches(quota, slate[quota["position"] - 1])
    slate = slate[: quota.get("top")]
    if "per" in quota:
        keys = [item["tags"] if quota["per"] == "tags" else filter(None, [item["author"]]) for item in slate]
        keys, run = list(map(list, keys)), quota.get("within", len(slate))
        counts = (Counter(itertools.chain(*keys[start : start + run])) for start in range(len(slate)))
        return all(count <= quota["max_count"] for each in counts for count in each.values())
    if "sum" in quota:
        total = sum(Fraction(item["value"]) for item in slate)
        return quota.get("min_total", -math.inf) <= total <= quota.get("max_total", math.inf)
    count = sum(matches(quota, item) for item in slate)
    least = quota.get("min_count", Fraction(str(quota.get("min_share", 0))) * len(slate))
    return least <= count <= quota.get("max_count", Fraction(str(quota.get("max_share", 1))) * len(slate))


def check_answer(answer, policy, context, items):
    """Returns the quotas that apply, the items that no exclusion removes, and the slate."""
    slate = [items[item.item_id] for item in answer.items]
    bans = [rule for rule in policy["exclude"] if applies(rule, context, True)]
    allowed = [item for item in items.values() if not any(matches(rule, item) for rule in bans)]
    quotas = [quota for quota in policy["quota"] if applies(quota, context, is_hard(quota))]
    assert len({item["item_id"] for item in slate}) == len(slate)
    assert all(item in allowed for item in slate)
    assert all(holds(quota, slate) for quota in quotas if is_hard(quota))
    assert [outcome.name for outcome in answer.quotas] == [quota["name"] for quota in quotas]
    if slate:
        assert [outcome.met for outcome in answer.quotas] == [holds(quota, slate) for quota in quotas]
    return quotas, allowed, slate


def random_context(rng):
    return rng.choice([{}, {"age": 12}, {"age": 40, "land": "dk"}, {"land": "SE", "age": 18}])


@pytest.mark.parametrize("seed", range(10))
def test_small_slates_are_as_good_as_brute_force(seed):
    rng = random.Random(seed)
    for _ in range(60):
        policy, context, k = random_policy(rng), random_context(rng), rng.randint(1, 4)
        items = {f"i{n}": random_item(rng, f"i{n}") for n in range(rng.randint(1, 6))}
        is_listed = rng.random() < 0.5
        scores = {name: rng.choice(SCORES) if seed % 2 else rng.random() for name in items}
        candidates = [
            ({"item_id": n} if is_listed else item) | {"score": scores[n]} for n, item in items.items()
        ]
        ranker = Ranker(policy, list(items.values()) if is_listed else None)
        answer = ranker.rank(k=k, candidates=candidates, context=context, timestamp=NOW)
        quotas, allowed, slate = check_answer(answer, policy, context, items)
        hard, soft = (
            [quota for quota in quotas if bool(is_hard(quota)) == wanted] for wanted in (True, False)
        )
        lawful = [
            each
            for length in range(k + 1)
            for each in itertools.permutations(allowed, length)
            if all(holds(quota, each) for quota in hard)
        ]
        longest = [each for each in lawful if len(each) == len(lawful[-1])]
        assert len(slate) == len(longest[0]), (policy, context, candidates)
        for first in (soft[:1], soft):
            if any(all(holds(quota, each) for quota in first) for each in longest):
                assert all(holds(quota, slate) for quota in first), (policy, context, candidates)


@pytest.mark.parametrize("seed", range(200))
def test_boosts_and_a_count_give_the_slate_with_the_most_lifted_relevance(seed):
    rng, context, k = random.Random(seed), {"age": 12}, 3
    items = {f"i{n}": random_item(rng, f"i{n}") | {"score": rng.random()} for n in range(8)}
    quota = {"name": "q", "match": {"tags": "a"}} | rng.choice(
        [{"min_count": 1}, {"max_count": 1, "hard": True}]
    )
    policy = random_policy(rng) | {"quota": [quota]}
    answer = Ranker(policy).rank(k=k, candidates=list(items.values()), context=context, timestamp=NOW)
    _, allowed, slate = check_answer(answer, policy, context, items)
    ordered = sorted(item["score"] for item in allowed)
    lawful = [each for each in itertools.combinations(allowed, k) if holds(quota, each)]
    if lawful:
        unit = sum(ordered[-k:]) / k - ordered[0]
        boosts = [rule for rule in policy["boost"] if applies(rule, context, False)]

        def worth(chosen):
            lifts = (rule["lift"] for rule in boosts for item in chosen if matches(rule, item))
            return sum(item["score"] for item in chosen) / unit + sum(lifts)

        assert worth(slate) == pytest.approx(max(map(worth, lawful)), abs=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_rules_and_the_budget_hold_under_fronts_exploration_arms_and_overload(seed):
    rng = random.Random(seed)
    items, policy = {f"i{n}": random_item(rng, f"i{n}") for n in range(60)}, random_policy(rng)
    budget, is_exploring = rng.choice([0.02, 0.2]), seed % 3 == 0
    arms = [{"name": "arm", "share": 1, "policy": {"exclude": []}}]
    settings = {"front_period": 0, "arm": arms, "new_items": {"explore_share": is_exploring / 2}}
    ranker, plain = (Ranker(policy | settings | {"relevance_budget": b}, items.values()) for b in (budget, 0))
    events = [event("click", f"i{rng.randrange(30)}", n, f"u{n % 20}") for n in range(300)]
    for each in (ranker, plain):
        each.observe(events)
    steered = 0
    for number in range(60):
        context, k = random_context(rng), rng.choice([3, 10])
        scores = {name: rng.gauss(0, 1) ** rng.choice([1, 5]) for name in rng.sample(sorted(items), 40)}
        listed = [{"item_id": name, "score": score} for name, score in scores.items()] if number % 3 else None
        request = {"request_id": str(number), "user_id": f"new{number}", "timestamp": NOW + 20 * number}
        request |= {"k": k, "context": context, "candidates": listed}
        answer, unsteered = ranker.rank(**request), plain.rank(**request)
        ((stale, _),) = ranker._pipeline.partitions[0].handle([Delivery(Request(**request), 0, stale=True)])
        for each in (answer, unsteered, stale):
            check_answer(each, policy, context, items)
        steered += answer.front is not None
        if answer.items:
            spent = unsteered.objectives["relevance"] - answer.objectives["relevance"]
            assert spent <= budget + 1e-6
    assert steered or not answer.items
