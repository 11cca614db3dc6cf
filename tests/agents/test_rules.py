"""Each kind of rule, from a policy file to a slate and its explanation."""

import itertools
from collections import Counter

import numpy as np
import pytest

from slatepace.ranking.explain import explain
from slatepace.ranking.rulebook import match_counts
from slatepace.schemas.fields import DAY, HOUR
from slatepace.schemas.inputs import Item, Request
from slatepace.state.snapshot import arm_of
from support.serving import NOW, Shop, event, policy_of

INDIE = 'match = { tags = "indie" }\n'


def quota(text, name="rule"):
    return f'[[quota]]\nname = "{name}"\n{text}\n'


def authors(slate):
    return [number // 4 for number in slate]


RULES = {
    "pin": (INDIE + "position = 2", lambda s: s[1] >= 30),
    "top": (INDIE + "min_count = 1\ntop = 3", lambda s: max(s[:3]) >= 30),
    "run": ('per = "author"\nmax_count = 1\nwithin = 2', lambda s: all(np.diff(authors(s)))),
    "cap": ('per = "categories"\nmax_count = 2', lambda s: max(Counter(n // 8 for n in s).values()) <= 2),
    "least": ('sum = "minutes"\nmin_total = 70', lambda s: sum(s) + len(s) >= 70),
    "most": (
        "match = { minutes = { lt = 5 } }\nmax_share = 0.25",
        lambda s: sum(n < 4 for n in s) <= len(s) / 4,
    ),
    "ids": ('match = { item_id = ["i17", "i38"] }\nmin_count = 1', lambda s: bool({17, 38} & set(s))),
}


@pytest.mark.parametrize("name", RULES)
def test_a_rule_changes_the_slate_and_is_named_in_the_explanation(name):
    text, holds = RULES[name]
    shop = Shop(quota(text, name))
    assert not holds(list(range(10)))
    assert holds(shop.slate())
    assert f"the quota '{name}' put it ahead" in explain(*shop.ask(), {})


def test_any_three_rules_hold_together_whenever_brute_force_finds_a_way():
    rng, shop, possible = np.random.default_rng(0), Shop(), 0
    for names in itertools.combinations(RULES, 3):
        shop.snapshot.put_policy(policy_of("".join(quota(RULES[name][0], name) for name in names)))
        for _ in range(4):
            numbers = rng.choice([0, 1, 2, 3, 4, 9, 17, 30, 31, 38], 6, replace=False).tolist()
            slate = shop.slate(candidates=[f"i{number}" for number in numbers], k=4)
            best = max([RULES[name][1](s) for name in names] for s in itertools.permutations(numbers, 4))
            assert not all(best) or all(RULES[name][1](slate) for name in names)
            assert RULES[names[0]][1](slate) == best[0]
            possible += all(best)
    assert 40 < possible < 135


def test_a_quota_acts_only_between_its_times():
    shop = Shop(quota(f"{INDIE}min_count = 1\nstarts_at = {NOW + 10}\nends_at = {NOW + 20}"))
    assert [30 in shop.slate(later=later) for later in (9, 10, 19, 20)] == [False, True, True, False]


def test_a_match_on_age_follows_the_clock():
    shop = Shop(quota('match = { item_age = { lt = "1h" } }\nmin_count = 1'))
    shop.send(shop.item(25, published_at=NOW - 600))
    assert [25 in shop.slate(later=later) for later in (0, HOUR)] == [True, False]


def test_fields_match_however_they_were_spelt():
    shop = Shop(quota("match = { sale = true, year = 2020, price = { gte = 5 } }\nmin_count = 2"))
    shop.send(
        shop.item(21, sale="TRUE", year="2020", price="7.5"), shop.item(22, sale=True, year=2020.0, price=5)
    )
    shop.send(
        shop.item(20, sale=False, year=2020, price=9), shop.item(19, sale=True, year=2020, price={"a": 1})
    )
    assert sorted(shop.slate())[-3:] == [7, 21, 22]
    assert match_counts(shop.snapshot, NOW) == {"rule": 2}


def test_an_older_version_of_an_item_does_not_replace_a_newer_one():
    shop = Shop()
    shop.send(shop.item(0, available=False, updated_at=NOW), shop.item(0, updated_at=NOW - 1))
    assert 0 not in shop.slate()


def test_a_frequency_cap_and_hiding_own_items():
    cap = '[[frequency_cap]]\nname = "twice"\nmatch = { author = "a0" }\nmax_impressions = 2\nperiod = "1d"'
    shop = Shop(f'hide_own = "author"\n{cap}')
    shop.send(
        *(
            event("impression", f"i{n}", ago * HOUR, "a1")
            for n, ago in [(0, 2), (0, 3), (1, 2), (8, 2), (8, 3)]
        )
    )
    assert shop.slate("a1", k=5) == [1, 2, 3, 8, 9]
    text = explain(*shop.ask("a1"), {})
    assert "1 by the rule 'twice'" in text
    assert "4 the user's own" in text
    assert shop.slate("a1", later=DAY)[0] == 0


def test_each_surface_has_its_own_policy():
    shop = Shop()
    shop.snapshot.put_policy(policy_of('name = "email"\n' + quota(INDIE + "position = 1")))
    assert [shop.slate(surface=surface)[0] for surface in ("email", "home", None)] == [30, 0, 0]


def test_arms_are_stable_fair_and_named():
    arms = '[[arm]]\nname = "control"\nshare = 0.75\npolicy = { quota = [] }\n'
    arms += '[[arm]]\nname = "test"\nshare = 0.25'
    shop = Shop(text := quota(INDIE + "position = 1") + arms)
    found = Counter(arm_of(policy_of(text), f"u{number}").name for number in range(2000))
    assert found["test"] == pytest.approx(500, abs=60)
    served = [shop.ask(f"u{number % 20}").recommendation for number in range(40)]
    assert {(each.arm, each.items[0].item_id) for each in served} == {("control", "i0"), ("test", "i30")}
    assert [each.arm for each in served[:20]] == [each.arm for each in served[20:]]


def test_the_exploration_slot_logs_its_true_propensity_and_stops_once_an_item_is_known():
    shop = Shop(
        "[new_items]\nexplore_share = 0.5\nexplore_position = 2\n"
        "until_exposures = 1.5\nexplore_randomness = 0.5"
    )
    shop.send(Item(item_id="i50"), Item(item_id="i51"))
    answers = [shop.ask() for _ in range(600)]
    drawn = Counter(
        (item.item_id, item.propensity) for slate, _ in answers for item in slate.items if item.propensity
    )
    assert {item_id for item_id, _ in drawn} == {"i39", "i50", "i51"}
    assert all(count / 600 == pytest.approx(propensity, abs=0.05) for (_, propensity), count in drawn.items())
    assert "exploration slot" in explain(*next(each for each in answers if each[0].items[1].propensity), {})
    shop.send(*(event("impression", "i50", 1, user) for user in "abc"))
    assert all(50 not in shop.slate() for _ in range(40))


@pytest.mark.parametrize(("bound", "target"), [("min_share", 0.4), ("max_share", 0.05)])
def test_a_traffic_quota_ends_on_target_in_uneven_and_shifting_traffic(bound, target):
    shop, rng = Shop(quota(f'{INDIE}{bound} = {target}\nscope = "traffic"')), np.random.default_rng(0)
    requests = []
    for number in range(4000):
        scores = rng.normal(size=40) + (np.arange(40) >= 30) * (0.2 if number < 2000 else -0.6)
        candidates = [{"item_id": f"i{n}", "score": score} for n, score in enumerate(scores)]
        requests.append(
            Request(request_id=str(number), user_id=f"u{rng.zipf(1.5)}", timestamp=NOW, candidates=candidates)
        )
    served = [int(item.item_id[1:]) >= 30 for slate, _ in shop.send(*requests) for item in slate.items]
    assert np.mean(served) == pytest.approx(target, abs=0.005)


def test_a_title_cannot_steer_the_terminal():
    assert "\x1b" not in explain(*Shop().ask(), {"i0": "\x1b[2Jwiped"})
