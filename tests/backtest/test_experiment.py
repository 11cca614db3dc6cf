import pytest
from scipy.stats import binom, binomtest

from slatepace.backtest.experiment import compare_arms, policy_under_test
from slatepace.schemas.errors import SlatepaceError
from slatepace.schemas.inputs import Event, Item
from slatepace.schemas.policy import Policy
from support.experiments import HALVES, alarms, answer, simulate

INDIE = {"name": "indie", "match": {"tags": "indie"}, "min_share": 0.5}
POLICY = Policy(arm=[HALVES[0], HALVES[1] | {"policy": {"quota": [INDIE]}}])


def test_about_one_in_twenty_a_a_tests_is_called_significant():
    counts = alarms(200)
    assert counts.pop("sample ratio") <= 1
    low, high = binom.interval(0.995, 200, 0.05)
    assert all(low <= count <= high for count in counts.values()), counts
    assert 0.03 <= counts.total() / (200 * len(counts)) <= 0.07


def test_a_planted_lift_is_found():
    result = compare_arms(*simulate(0, users=5000, lift=0.2))
    [clicks] = [found for found in result.differences if found.metric == "clicks per request"]
    assert (clicks.arm, clicks.against, clicks.significant) == ("new", "control", True)
    assert clicks.estimate.low < 2 * 0.25 * 0.2 < clicks.estimate.high


def test_repeated_answers_and_events_count_once():
    policy, answers, events = simulate(0)
    assert compare_arms(policy, answers * 2, events * 2) == compare_arms(policy, answers, events)


def test_lost_users_fail_the_sample_ratio_check():
    policy, answers, events = simulate(0, users=2000)
    result = compare_arms(policy, [a for a in answers if a.arm == "control" or int(a.user_id) % 5], events)
    users = [arm.users for arm in result.arms]
    assert not result.sample_ratio_ok
    assert result.sample_ratio_p == pytest.approx(binomtest(users[0], sum(users)).pvalue, abs=1e-4)


def test_events_go_to_the_slate_that_they_answer():
    answers = [answer("1", "u", "control", "ab", 100), answer("2", "u", "control", "bc", 200)]
    answers += [answer("3", "v", "new", "ab", 100), answer("4", "w", None, "ab", 100)]
    answers += [answer("5", "v", "new", "ab", 100, surface="email")]
    events = [
        Event(user_id=user, item_id=item, type=kind, timestamp=time, request_id=request, dwell_ms=dwell)
        for user, item, kind, time, request, dwell in [
            ("u", "b", "click", 300, "1", 2000),
            ("u", "b", "view", 301, "1", 5000),
            ("u", "b", "click", 302, None, 1000),
            ("u", "a", "skip", 303, None, None),
            ("v", "a", "click", 99, None, None),
            ("v", "a", "click", 9000, None, None),
            ("v", "z", "click", 101, "3", None),
            ("v", "b", "impression", 101, "3", None),
        ]
    ]
    result = compare_arms(Policy(arm=HALVES), answers, events)
    assert [list(arm.metrics.values()) for arm in result.arms] == [[2, 1, 3, 0.5], [1, 0, 0, 0]]
    assert all(found.estimate is None for found in result.differences)
    assert "events on no slate of the experiment, left out: 3" in result.notes
    assert "slates outside this policy's arms, left out: 2" in result.notes


def test_a_quotas_share_is_measured_in_every_arm_as_the_items_then_were():
    outcome = {"name": "indie", "target": 2, "achieved": 2, "met": True}
    answers = [answer("1", "u", "control", "abcd", 10), answer("2", "u", "control", "abcd", 30)]
    answers.append(answer("3", "v", "new", "acef", 10, [outcome]))
    items = [Item(item_id=name, tags=["indie"] * (name in "ae")) for name in "abcde"]
    items.append(Item(item_id="b", tags=["indie"], updated_at=20))

    def shares(catalogue):
        return [arm.metrics["indie share"] for arm in compare_arms(POLICY, answers, [], catalogue).arms]

    assert shares(items) == [3 / 8, 0.5]
    assert shares([]) == [None, 0.5]


def test_every_pair_of_three_arms_is_compared():
    policy = Policy(
        arm=[{"name": name, "share": share} for name, share in zip("abc", (0.5, 0.3, 0.2), strict=True)]
    )
    result = compare_arms(policy, [answer(str(n), str(n), "aaaaabbbcc"[n % 10], "x") for n in range(200)], [])
    assert {(found.arm, found.against) for found in result.differences} == {
        ("b", "a"),
        ("c", "a"),
        ("c", "b"),
    }
    assert result.sample_ratio_p == pytest.approx(1)
    assert any("did its shares change" in note for note in result.notes)


def test_nothing_to_compare_stops():
    with pytest.raises(SlatepaceError, match="at least two"):
        compare_arms(Policy(), [], [])
    with pytest.raises(SlatepaceError, match="no recommendation names"):
        compare_arms(POLICY, [answer("1", "u", "other", "a")], [])


def test_an_item_without_a_date_is_as_old_as_its_first_event():
    policy = Policy(
        arm=HALVES, quota=[{"name": "fresh", "match": {"item_age": {"lt": "1h"}}, "min_count": 1}]
    )
    events = [
        Event(user_id=None, item_id=item, type="click", timestamp=at) for item, at in (("a", 0), ("b", 9000))
    ]
    result = compare_arms(
        policy, [answer("1", "u", "new", "ab", 9001)], events, [Item(item_id="a"), Item(item_id="b")]
    )
    assert result.arms[1].metrics["fresh share"] == 0.5


def test_revenue_counts_each_purchase_once_and_no_click():
    answers = [
        answer("1", "u", "control", "ab"),
        answer("2", "u", "control", "c"),
        answer("3", "v", "new", "a"),
    ]
    events = [
        Event(user_id="u", item_id=item, type=kind, timestamp=time, value=value, quantity=quantity)
        for item, kind, time, value, quantity in [
            ("a", "click", 1, 5, None),
            ("a", "purchase", 2, 5, 2),
            ("a", "purchase", 3, 5, 2),
            ("c", "purchase", 3, 4, None),
            ("z", "purchase", 3, 100, 1),
        ]
    ]
    arms = compare_arms(Policy(arm=HALVES, positive_types=["click"]), answers, events * 2).arms
    assert [(arm.metrics["revenue per request"], arm.metrics["revenue per user"]) for arm in arms] == [
        (12, 24),
        (0, 0),
    ]


def test_a_page_counts_once_with_the_rows_of_the_policys_surface():
    rows = [
        answer(
            "1",
            "u",
            "new",
            items,
            surface=surface,
            quotas=[{"name": "indie", "target": 1, "achieved": 1, "met": True}],
        )
        for items, surface in (("ab", "default"), ("cd", "Kids"), ("efg", "Kids"))
    ]
    page = answer("1", "u", "new", "abcdefg").model_copy(update={"rows": rows})
    clicks = [Event(user_id="u", item_id=item, type="click", timestamp=1, request_id="1") for item in "ace"]
    arm = compare_arms(POLICY.changed(name="kids"), [page], clicks).arms[1]
    assert (arm.requests, arm.metrics["clicks per request"], arm.metrics["indie share"]) == (1, 2, 2 / 5)


def test_guests_count_in_figures_per_request_and_not_per_user():
    answers = [answer(name, "7", "new", "a") for name in "12"] + [
        answer(name, None, "new", "b") for name in "78"
    ]
    events = [
        Event(user_id=user, item_id="b", type="click", timestamp=1, request_id=request)
        for user, request in ((None, "8"), ("7", None), (None, None))
    ]
    arm = compare_arms(POLICY, answers, events).arms[1]
    assert (arm.users, arm.guests, arm.expected_users) == (1, 2, 1.5)
    assert (arm.metrics["requests per user"], arm.metrics["clicks per request"]) == (2, 1 / 4)


def test_the_surface_with_arms_is_compared_under_the_default_policy():
    default, kids = (
        Policy(positive_types=["like"], quota=[INDIE]),
        Policy(name="kids", extends="default", arm=HALVES),
    )
    found = policy_under_test([kids, default])
    assert (found.name, found.positive_types, found.quota) == ("kids", ["like"], default.quota)
    with pytest.raises(SlatepaceError, match="one surface at a time"):
        policy_under_test([kids, POLICY])
