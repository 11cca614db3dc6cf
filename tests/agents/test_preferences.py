import math

import numpy as np
import pytest

from slatepace.agents import preference
from slatepace.backtest.audience import HIDDEN_OBJECTIVES, START, Audience
from slatepace.engine.preference.evidence import Tally, merged, return_weights
from slatepace.ranking.interactions import Interactions
from slatepace.ranking.objectives import item_features
from slatepace.ranking.preference import group_weights, learned_weights
from slatepace.ranking.query import Query
from slatepace.schemas.fields import DAY, HOUR
from slatepace.schemas.inputs import Event, Request
from slatepace.schemas.learning import SIGNALS
from slatepace.state.records import User, decode, user_key
from slatepace.state.user import group_of
from slatepace.streams.local.pipeline import Pipeline
from support.serving import NOW, Shop, event
from support.tables import differences, read_state

KINDS = ["impression", "click", "skip", "view", "like", "purchase", "return", "dislike", "undo", "complete"]


def random_events(rng, count, users):
    return [
        event(
            rng.choice(KINDS).item(),
            f"i{rng.integers(40)}",
            rng.uniform(0, 900 * DAY),
            f"u{rng.integers(users)}",
            dwell_ms=rng.uniform(0, 1e5) if rng.random() < 0.5 else None,
            group=rng.choice(["north", "south"]).item() if rng.random() < 0.002 else None,
        )
        for _ in range(count)
    ]


def after(events):
    pipeline = Pipeline()
    list(pipeline.feed(events))
    pipeline.flush()
    return pipeline


def record(pipeline, user_id):
    pipeline.flush()
    return next(
        decode(User, store[user_key(user_id)]) for store in pipeline.stores if user_key(user_id) in store
    )


def tally_at(user, pipeline, now):
    own = Interactions.of(user, pipeline.snapshot.catalogue, now)
    return Tally(*merged(own.rows, own.faded, own.order))


def test_the_order_of_arrival_leaves_no_mark_even_when_windows_overflow():
    rng = np.random.default_rng(0)
    events = random_events(rng, 3000, 3)
    pipeline = after(events)
    assert len(record(pipeline, "u0").reactions) == preference.MOST_REACTIONS
    for _ in range(3):
        rng.shuffle(events)
        assert differences(read_state(pipeline.stores), read_state(after(events).stores)) == []
    assert differences(read_state(pipeline.stores), read_state(after(events[1:]).stores)) != []


def test_evidence_matches_the_closed_form():
    plays = [("click", 3, 1.0, 14), ("like", 40, 2.0, 60), ("skip", 1, -0.5, 7), ("share", 500, 3.0, 60)]
    pipeline = after([event(kind, "i0", days * DAY) for kind, days, _, _ in plays])
    faded = [strength * math.exp(-math.log(2) * days / half_life) for _, days, strength, half_life in plays]
    tally = tally_at(record(pipeline, "ann"), pipeline, NOW)
    assert tally.sums.tolist() == [pytest.approx([sum(faded), sum(map(abs, faded)), 0])]


def test_a_groups_evidence_is_the_sum_of_its_members():
    pipeline = after(random_events(np.random.default_rng(1), 4000, 30))
    snapshot, totals = pipeline.snapshot, {}
    for user in (record(pipeline, f"u{number}") for number in range(30)):
        tally = tally_at(user, pipeline, snapshot.sums.clock)
        group = totals.setdefault(group_of(user), np.zeros((snapshot.catalogue.rows, 3)))
        group[tally.items] += tally.sums
    assert len(totals) >= 3
    for name, expected in totals.items():
        tally = snapshot.sums.tally(name)
        assert tally.sums == pytest.approx(expected[tally.items], abs=1e-9)
        assert np.abs(np.delete(expected, tally.items, axis=0)).max() < 1e-8


@pytest.mark.parametrize(
    ("fields", "weight"),
    [
        ({"dwell_ms": 0, "duration_ms": 1e5}, -1),
        ({"dwell_ms": 2e4, "duration_ms": 1e5}, 1),
        ({"dwell_ms": 1e5, "duration_ms": 1e5}, 2),
        ({"dwell_ms": 1e9, "duration_ms": 1e5}, 2),
        ({"scroll_speed": 1}, 0.75),
    ],
)
def test_a_quick_exit_counts_against_and_an_open_tab_is_capped(fields, weight):
    pipeline = after([event("view", "i0", **fields)])
    assert tally_at(record(pipeline, "ann"), pipeline, NOW).sums[0, 0] == weight


def test_a_session_that_brings_the_user_back_sooner_gains():
    times = np.array([0, 60, DAY, 3 * DAY, 7 * DAY])
    signal = SIGNALS["return_interval"]
    assert np.sign(return_weights(times, 7 * DAY, signal.strength, signal.half_life)).tolist() == [
        1,
        1,
        0,
        -1,
        0,
    ]


@pytest.mark.parametrize("seed", range(20))
def test_a_session_shares_the_credit_for_its_gap_against_the_median(seed):
    rng = np.random.default_rng(seed)
    times = np.cumsum(rng.choice([60, 7200], 30) * rng.uniform(0.5, 9, 30))
    gaps, now = np.diff(times), times[-3]
    [breaks] = (gaps > 1800).nonzero()
    credit = np.append(np.log2(np.median(gaps[breaks]) / gaps[breaks]).clip(-1, 1), 0)
    sessions = breaks.searchsorted(np.arange(30))
    expected = 0.5 * 0.5 ** ((now - times).clip(0) / DAY) * (credit / np.bincount(sessions))[sessions]
    assert return_weights(times, now, 0.5, DAY) == pytest.approx(expected)


def test_an_impression_and_its_click_are_one_exposure():
    shown = [event("impression", "i0", 9, user, request_id=user) for user in "abcd"]
    pipeline = after([event("click", "i0", 9, "a", request_id="a"), *shown])
    assert pipeline.snapshot.items.derived(item_features).traits[0, 0] == pytest.approx(0.25)


def preferences(pipeline, audience, now):
    """Each user's learned weights and their group's."""
    snapshot, variant = pipeline.snapshot, pipeline.snapshot.variants[0]
    assert tuple(variant.policy.objectives) == HIDDEN_OBJECTIVES
    request = Request(request_id="r", user_id="u", timestamp=now)
    queries = [Query.of(request, record(pipeline, user_id), snapshot) for user_id in audience.user_ids]
    own = [
        learned_weights(each, Interactions.of(each.user, snapshot.catalogue, now), snapshot)
        for each in queries
    ]
    return np.array(own), np.array([group_weights(query, snapshot) for query in queries])


def test_the_learned_preference_is_nearer_the_truth_than_the_groups_and_follows_a_change():
    def distance(one, other):
        return np.abs(one - other).sum(axis=1).mean()

    def events(start):
        return [each for each in audience.visits(3000, start, days=60) if isinstance(each, Event)]

    audience = Audience(users=80, items=150)
    pipeline, first_truth = after([*audience.items, *events(START)]), audience.weights.copy()
    own, groups = preferences(pipeline, audience, START + 60 * DAY)
    gains = np.abs(groups - first_truth).sum(axis=1) - np.abs(own - first_truth).sum(axis=1)
    assert gains.mean() > 3 * gains.std() / np.sqrt(len(gains))
    assert np.abs(own - groups).max() <= 0.35 + 1e-9
    audience.change_tastes(np.arange(80), audience.rng)
    list(pipeline.feed(events(START + 60 * DAY)))
    own, _ = preferences(pipeline, audience, START + 120 * DAY)
    assert distance(own, audience.weights) < distance(own, first_truth)


def test_a_new_user_gets_the_groups_preference_and_a_new_group_even_weights():
    shop = Shop("preferences.step = 0")
    shop.send(*(event("like", f"i{30 + n % 10}", n, f"u{n}", group="rare") for n in range(200)))
    shop.send(*(event("like", f"i{n % 3}", n, f"v{n}", group="hits") for n in range(600)))
    rare, unheard_of, hits = (
        shop.ask("new", group=name).recommendation.preference for name in ("rare", "?", "hits")
    )
    assert rare["novelty"] > unheard_of["novelty"] == 0.25 > hits["novelty"]


def test_stated_weights_stand_until_cleared():
    shop = Shop("preferences.step = 0")
    learned = shop.ask().recommendation.preference
    shop.send(event("preference", None, 9, weights={"diversity": 0.7}))
    assert shop.ask().recommendation.preference == pytest.approx(
        dict.fromkeys(learned, 0.1) | {"diversity": 0.7}
    )
    shop.send(event("preference", None, 5, weights={}), event("preference", None, 7, weights={"click": 1}))
    assert shop.ask().recommendation.preference == learned


def test_the_guardrail_acts_after_several_low_days_and_lets_go_on_recovery():
    shop, varied, alike = Shop("preferences.step = 0"), ["i0", "i8", "i16"], ["i0", "i1", "i8"]
    seen = []
    for day, candidates in enumerate([varied, varied, alike, alike, alike, varied, varied]):
        slates = [shop.ask(f"u{n}", day * DAY + n, candidates=candidates).recommendation for n in range(20)]
        seen.append((slates[-1].guardrails, round(slates[-1].preference["diversity"], 3)))
    assert seen == [([], 0.25)] * 5 + [(["diversity"], round(0.35 / 1.1, 3)), ([], 0.25)]


def test_the_outcome_learner_settles_on_the_lean_that_pays():
    shop, leans = Shop('preferences.learn_from_outcomes = true\nrepeats.consumed = "always"'), []
    shop.send(event("impression", "i0", DAY))
    for number in range(150):
        slate = shop.ask(later=number * HOUR).recommendation
        leans.append(record(shop.pipeline, "ann").trials[-1][2])
        clicks = 3 if leans[-1] == "depth" else 1
        shop.send(
            *(event("click", f"i{n}", -number * HOUR - 1, request_id=slate.request_id) for n in range(clicks))
        )
    assert leans[-50:].count("depth") > 40
