import math

import numpy as np
import pytest

from slatepace.backtest.audience import START, Audience
from slatepace.backtest.comparison import gap_at_equal_exposure
from slatepace.backtest.recording import EVERY_RULE, POLICY, without
from slatepace.backtest.study import Study, split_time
from slatepace.backtest.training import histories_of, repeat_rate
from slatepace.backtest.visits import VisitSettings, logged_requests, session_starts, with_outcomes
from slatepace.engine.models.scorer import Model
from slatepace.files.log import Log
from slatepace.schemas.errors import SlatepaceError
from slatepace.schemas.fields import DAY, HOUR, POSITIVE_TYPES
from slatepace.schemas.inputs import Event, Item, Request
from slatepace.schemas.model_card import ModelCard
from support.serving import NOW, event, policy_of


def slates_of(findings, label=POLICY):
    return [each.slate.ids for each in findings.recording.served(label, findings.visits)]


def test_planted_future_events_change_no_earlier_slate(simulated):
    honest = simulated.backtest()
    moment = honest.visits[150].time
    users = sorted({visit.request.user_id for visit in honest.visits})
    planted = [
        Event(user_id=user, item_id=item, type="share", timestamp=moment + delay)
        for user in users
        for item in ("track-7", "brand-new")
        for delay in (0, 1)
    ]
    edits = [Item(item_id=name, tags=["indie"], updated_at=moment) for name in ("track-3", "edited-in")]
    tampered = simulated.backtest(
        [*simulated.messages, *planted], [*simulated.items, Item(item_id="brand-new"), *edits]
    )
    assert slates_of(tampered)[:151] == slates_of(honest)[:151]
    assert slates_of(tampered)[151:] != slates_of(honest)[151:]


def test_the_same_seed_gives_the_same_results(simulated):
    first, second = (simulated.backtest(max_requests=100).results.model_dump_json() for _ in range(2))
    assert first == second


def test_the_cost_matches_a_count_by_hand(simulated, findings):
    taken = {}
    for each in simulated.messages:
        if isinstance(each, Event) and each.type == "click":
            taken.setdefault(each.request_id, set()).add(each.item_id)
    wanted = [taken.get(visit.request.request_id, set()) for visit in findings.visits]
    indie, (cost,) = {item.item_id for item in simulated.items if item.tags}, findings.results.prices
    before, after = slates_of(findings, without(cost.rule)), slates_of(findings, EVERY_RULE)

    def hits(slates):
        return sum(len(items & set(slate)) for items, slate in zip(wanted, slates, strict=True))

    def ndcg(items, slate):
        gains = [1 / math.log2(position + 2) for position in range(10)]
        return sum(gain for gain, item in zip(gains, slate, strict=True) if item in items) / sum(
            gains[: len(items)]
        )

    overall = cost.changes[0]
    assert overall.hits.value == pytest.approx(hits(after) / hits(before) - 1)
    assert overall.hits.low < overall.hits.value < overall.hits.high
    assert cost.share_after == pytest.approx(np.mean([item in indie for slate in after for item in slate]))
    assert cost.binds == pytest.approx(np.mean([len(indie & set(slate)) < 3 for slate in before]))
    by_hand = np.mean([ndcg(items, slate) for items, slate in zip(wanted, after, strict=True) if items])
    assert cost.after.estimates["ndcg@10"].value == pytest.approx(by_hand)
    assert f"{overall.hits.value:+.1%}".replace("-", "−") in findings.results.answer
    assert (cost.changes[2].hits, "too few" in cost.changes[2].too_little) == (None, True)


def test_every_method_does_what_it_is_for(findings):
    curves = {curve.method: curve.points for curve in findings.results.comparison.curves}

    def values(method, name):
        return np.array([point.measures.estimates[name].value for point in curves[method]])

    for method in ("ours", "ours, with feedback", "fill at the end", "DetGreedy", "re-rank with swaps (EPR)"):
        assert (values(method, "met") == 1).all()
    for method in ("ours", "fill at the end"):
        assert values(method, "relevance_kept") == pytest.approx(1)
    assert values("ours", "exposure") == pytest.approx(values("ours", "share"), rel=0.1)
    assert (values("fill at the end", "exposure") < values("ours", "exposure")).all()
    assert values("fixed weight (WA)", "share") == pytest.approx(np.arange(1, 8) / 10, abs=0.06)
    for method in ("MB-UCB", "MB-TS", "spdd-paper", "ours, over traffic"):
        assert values(method, "share")[-1] > values(method, "share")[0] + 0.2
    assert findings.tuned_policy.quota[0].eta == findings.results.comparison.eta[0.3]


def test_preferences_are_steady(findings):
    steadiness = findings.results.steadiness
    assert steadiness.nudged < 0.06 < 0.2 < steadiness.opposite


def test_a_front_keeps_its_promise_for_every_objective_that_it_moves(simulated):
    """It takes about a thousand slates to measure a small lift to a fifth."""
    messages = list(Audience(users=120, items=150).visits(5000))
    findings = simulated.backtest(messages, policy=policy_of(""), split=START + 4 * DAY, max_requests=4000)
    promises = findings.results.steadiness.promises
    assert len(promises) == 4 and all(each.served > 0.8 * each.promised for each in promises)
    common = [each for each in promises if each.slates >= 1000]
    assert len(common) >= 3 and all(each.served < 1.2 * each.promised for each in common)


def test_two_policies_are_compared(simulated):
    greedy = policy_of(
        'relevance_budget = 0\n[[quota]]\nname = "all"\nmatch = { tags = "indie" }\nmin_share = 0.7'
    )
    results = simulated.backtest(policy=policy_of("relevance_budget = 0"), other=greedy).results
    assert results.answer.startswith("Against the other policy")
    assert results.contrasts[0].changes[0].hits.low > 0


def test_too_little_data_gives_no_figure(simulated):
    assert "cannot measure" in simulated.backtest(max_requests=12).results.answer


@pytest.mark.parametrize(
    ("match", "message"),
    [
        ('{ tag = "indie" }', "no item has a field 'tag'; the nearest are 'tags'"),
        ('{ tags = "Indy" }', "nearest values are 'indie'"),
    ],
)
def test_a_quota_that_matches_nothing_stops_the_run(simulated, match, message):
    with pytest.raises(SlatepaceError, match=message):
        simulated.backtest(policy=policy_of(f'[[quota]]\nname = "q"\nmatch = {match}\nmin_count = 1'))


def test_a_model_that_has_seen_the_test_period_is_refused():
    log, model = (
        Log.of([event("click", "i", ago) for ago in range(100)]),
        Model(None, ModelCard(trained_until=NOW - 5)),
    )
    assert split_time(log, Study(), model) == NOW - 4
    with pytest.raises(SlatepaceError, match="has seen the answers"):
        split_time(log, Study(split=0.5), model)


def test_a_basket_is_one_outcome_and_a_later_return_marks_it():
    basket = [event("purchase", item, DAY, value=2, quantity=3) for item in "ab"]
    log = Log.of(
        [
            event("purchase", "c", 9 * DAY),
            *basket,
            event("purchase", "d", DAY - 2 * HOUR),
            event("return", "a"),
        ]
    )
    visits = with_outcomes(
        log,
        session_starts(log, NOW - 2 * DAY, NOW, VisitSettings()),
        POSITIVE_TYPES,
        VisitSettings(),
        NOW + 1,
    )
    assert [(visit.taken, visit.is_returning) for visit in visits] == [
        (["a", "b"], True),
        (["d"], True),
    ]
    assert [(each.value, each.returned) for each in visits[0].outcomes.values()] == [(6, True), (6, False)]


def test_an_event_logged_twice_is_one_outcome():
    log = Log.of([event("purchase", "a", value=2, event_id="e")] * 2)
    (visit,) = with_outcomes(
        log, session_starts(log, 0, NOW + 1, VisitSettings()), POSITIVE_TYPES, VisitSettings(), NOW + 1
    )
    assert visit.outcomes["a"].value == 2


def test_a_click_counts_for_its_own_request_alone():
    requests = [Request(request_id=name, user_id="ann", timestamp=NOW - 60) for name in "xy"]
    log = Log.of([*requests, event("click", "a", request_id="x"), event("click", "b")])
    visits = with_outcomes(
        log, logged_requests(log, 0, NOW, VisitSettings()), POSITIVE_TYPES, VisitSettings(), NOW + 1
    )
    assert {each.request.request_id: sorted(each.taken) for each in visits} == {
        "x": ["a", "b"],
        "y": ["b"],
    }


def test_the_repeat_rate_ignores_a_click_and_its_view():
    sessions = [("a", 3), ("a", 3), ("b", 2), ("b", 2), ("a", 1), ("c", 1), ("d", 0)]
    log = Log.of([event("click", item, days * DAY) for item, days in sessions])
    assert repeat_rate(histories_of(log, POSITIVE_TYPES, np.inf)) == 1 / 4


def test_curves_are_compared_only_where_they_overlap():
    def line(exposures, height):
        return np.array(exposures), np.array([[height - each] * 3 for each in exposures])

    assert gap_at_equal_exposure(line([0.3, 0.9], 1.1), line([0.1, 0.2, 0.7], 1)) == pytest.approx((0.1,) * 3)
    assert gap_at_equal_exposure(line([0.8, 0.9], 1), line([0.1, 0.7], 1)) is None
