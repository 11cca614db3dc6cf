"""Traffic quotas, floors and campaigns, counted from the slates that were served."""

from collections import Counter

import numpy as np
import pytest

from slatepace import PolicyError, Ranker
from slatepace.agents.effects import ServedRequest, decode_served, encode_served
from slatepace.agents.partition import Delivery, Partition
from slatepace.ranking import delivery
from slatepace.ranking.answer import Answer
from slatepace.ranking.explain import explain
from slatepace.schemas.candidates import CandidateList
from slatepace.schemas.inputs import Event, Item, Request
from slatepace.schemas.policy import Policy
from slatepace.streams.local.pipeline import Pipeline

HOUR, DAY = 3600, 86_400
START = 20_000 * DAY
IDS = [str(number) for number in range(60)]
SPRING = {"name": "spring", "match": {"tags": "spring"}, "starts_at": START, "ends_at": START + DAY}
WEAK = {"name": "weak", "match": {"item_id": IDS[57:]}, "scope": "traffic"}
FLOOR = {"name": "every-seller", "per": "seller", "scope": "traffic", "period": "1d"}


class Store:
    """Sixty items, less liked as the number rises. Each seller has three, and the last ten are for spring."""

    def __init__(self, *policies, noise=1.0, spring=0.0):
        policies = [Policy.model_validate({"relevance_budget": 0} | policy) for policy in policies]
        self.pipeline, self._rng, self._sent = Pipeline(None, policies), np.random.default_rng(0), 0
        self.snapshot, self._noise = self.pipeline.snapshot, noise
        self.appeal = -np.arange(60) / 15 + spring * (np.arange(60) >= 50)
        self.send(Item(item_id=str(n), seller=f"s{n // 3}", tags=["spring"] * (n >= 50)) for n in range(60))

    def send(self, messages):
        return [each for each in self.pipeline.handle(messages) if type(each) is Answer]

    def request(self, time, **fields):
        self._sent += 1
        scores = self.appeal + self._noise * self._rng.normal(size=60)
        own = {"request_id": f"r{self._sent}", "user_id": f"u{self._rng.zipf(1.3)}", "timestamp": float(time)}
        return Request(**own | fields).model_copy(
            update={"candidates": CandidateList.of(IDS, scores.tolist())}
        )

    def serve(self, times, **fields):
        """The item numbers of each slate. `answers` keeps the rest."""
        self.answers = self.send([self.request(time, **fields) for time in times])
        return np.array([[int(item.item_id) for item in each.recommendation.items] for each in self.answers])


def evenly(count, days=1, start=START):
    return start + np.arange(count) * days * DAY / count


@pytest.mark.parametrize("noise", [0, 0.05, 1])
def test_a_small_quota_on_weak_items_holds_in_every_thousand_requests(noise):
    store = Store({"quota": [WEAK | {"min_share": 0.02}]}, noise=noise)
    store.appeal[57:] = -30
    counts = (store.serve(evenly(3000)) >= 57).sum(axis=1)
    shares = np.convolve(counts[500:], np.ones(1000), "valid") / 10_000
    assert 0.018 <= shares.min() <= shares.max() <= 0.022
    (found,) = delivery.traffic_shares(store.snapshot)
    assert (found.share, found.met) == (pytest.approx(0.02, rel=0.05), True)


def test_users_who_do_not_suit_the_items_are_spared_though_they_fill_a_partition():
    store = Store({"quota": [WEAK | {"min_share": 0.05}]})
    requests = []
    for number, time in enumerate(evenly(1000)):
        store.appeal[57:] = -8 if number % 2 else -1
        requests.append(store.request(time, user_id="cold" if number % 2 else "keen"))
    counts = [sum(int(item.item_id) >= 57 for item in each[0].items) for each in store.send(requests)]
    assert (sum(counts[100::2]), sum(counts[101::2])) == (pytest.approx(450, rel=0.05), 0)


def test_exclusions_and_slate_quotas_outrank_the_multipliers():
    one_each = {"name": "one-each", "per": "seller", "max_count": 1}
    banned = {"name": "banned", "match": {"item_id": "57"}}
    store = Store({"quota": [WEAK | {"min_share": 0.25}, one_each], "exclude": [banned]})
    slates = store.serve(evenly(400))
    assert 57 not in slates
    assert (slates[100:] >= 57).sum(axis=1).tolist() == [1] * 300
    assert [(each.name, each.met) for each in store.answers[-1][0].quotas] == [
        ("weak", False),
        ("one-each", True),
    ]


def test_a_quota_is_met_beside_a_slate_quota_that_blocks_some_of_its_items():
    one_each = {"name": "one-each", "per": "seller", "max_count": 1}
    store = Store(
        {
            "quota": [
                {"name": "q", "match": {"tags": "spring"}, "scope": "traffic", "min_share": 0.3},
                one_each,
            ]
        }
    )
    assert (store.serve(evenly(2000))[1000:] >= 50).mean() == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("bound", [{"min_count": 100}, {"min_share": 0.01}])
def test_floors_are_met_in_each_period_and_little_exceeded(noise, bound):
    store = Store({"quota": [FLOOR | bound]}, noise=noise)
    for day in range(2):
        slots = np.bincount(store.serve(evenly(1000, start=START + day * DAY)).ravel() // 3, minlength=20)
        assert slots.min() >= 100
        assert slots[-5:].max() <= 115
    assert store.answers[-1][0].quotas[0].met


def test_a_floor_names_the_sellers_that_are_never_candidates():
    store = Store({"quota": [FLOOR | {"min_count": 40}]})
    store.send([Item(item_id="x", seller="absent"), Item(item_id="y", seller="gone", available=False)])
    store.serve(evenly(300, 0.75))
    (floor,) = delivery.floor_standings(store.snapshot)
    assert (floor.values, floor.behind, floor.never_candidates) == (21, ["absent"], ["absent"])
    assert "20 of 21 values on pace, not met" in explain(store.answers[-1][0], [], {})


def test_a_floor_reads_the_candidates_own_fields():
    ranker, slots = Ranker({"quota": [FLOOR | {"min_count": 20}]}), Counter()
    candidates = [{"item_id": n, "score": -n, "seller": ["big", "mid", "small"][n // 5]} for n in range(15)]
    for time in evenly(200):
        answer = ranker.rank(
            request_id=str(time), user_id="ann", k=3, candidates=candidates, timestamp=float(time)
        )
        slots.update(int(item.item_id) // 5 for item in answer.items)
    assert 20 <= min(slots[1], slots[2]) <= max(slots[1], slots[2]) <= 26


def test_rules_that_match_nothing_leave_slates_alone():
    quotas = [FLOOR | {"min_count": 5}, WEAK | {"min_share": 0.5}]
    ranker = Ranker({"quota": quotas, "campaign": [SPRING | {"slots": 9}]}, [{"item_id": "a"}])
    for number, time in enumerate(evenly(90).tolist()):
        answer = ranker.rank(timestamp=time, exclude=["a"] * (number % 2))
        assert (len(answer.items), len(answer.quotas)) == (1 - number % 2, 3)


def test_a_large_catalogue_is_paced_too():
    items = [{"item_id": n, "seller": n % 40, "tags": ["spring"] * (n % 400 == 0)} for n in range(33_000)]
    policy = {"quota": [FLOOR | {"min_count": 40}], "campaign": [SPRING | {"slots": 150}]}
    ranker = Ranker(policy | {"relevance_budget": 0}, items)
    answers = [ranker.rank(request_id=str(time), timestamp=time) for time in evenly(300).tolist()]
    served = np.array([int(item.item_id) for answer in answers for item in answer.items])
    assert np.bincount(served % 40).min() >= 40
    assert 149 <= (served % 400 == 0).sum() <= 150


def by_day(days, start):
    """A thousand requests a day, nineteen in twenty of them between 8:00 and midnight."""
    rng = np.random.default_rng(days)
    hours = np.where(
        rng.random(1000 * days) < 0.95, rng.uniform(8, 24, 1000 * days), rng.uniform(0, 8, 1000 * days)
    )
    return np.sort(start + rng.integers(days, size=len(hours)) * DAY + hours * HOUR)


@pytest.mark.parametrize("spring", [0, 4])
def test_a_campaign_follows_the_hours_of_the_days_before_and_ends_on_its_count(spring):
    campaign = SPRING | {"slots": 2000, "ends_at": START + 2 * DAY}
    store = Store({"campaign": [campaign]}, spring=spring)
    store.serve(by_day(1, START - 2 * DAY).tolist() + by_day(1, START - DAY).tolist())
    (early,) = delivery.campaign_deliveries(store.snapshot, START)
    assert (early.reachable, early.can_be_delivered) == (pytest.approx(4000, rel=0.05), True)
    counts = (store.serve(times := by_day(2, START)) >= 50).sum(axis=1)
    assert (counts.sum(), counts.max()) == (pytest.approx(1995, abs=5), 2)
    assert counts[times % DAY < 8 * HOUR].mean() < 1.25 * counts.mean()
    assert np.abs(counts.cumsum() - np.arange(1, 2001)).max() < 0.04 * 2000
    assert delivery.campaign_deliveries(store.snapshot, START + 2 * DAY)[0].delivered == counts.sum()


def test_a_campaign_that_cannot_be_delivered_says_so_early_and_keeps_to_its_share():
    store = Store({"campaign": [SPRING | {"slots": 5000, "max_share": 0.3}]})
    counts = (store.serve(evenly(1000)[:300]) >= 50).sum(axis=1)
    assert (counts.max(), counts[20:].min()) == (3, 3)
    assert all("of its 5,000 slots can be" in each[0].quotas[0].reason for each in store.answers[60:])
    (found,) = delivery.campaign_deliveries(store.snapshot, START + 0.3 * DAY)
    assert (found.reachable, found.can_be_delivered) == (pytest.approx(3000, rel=0.03), False)


@pytest.mark.parametrize("hard_cap", [False, True])
def test_a_campaign_passes_its_share_only_when_the_slate_has_nothing_else(hard_cap):
    one_each = {"name": "one-each", "per": "seller", "max_count": 1, "hard": True}
    campaign = SPRING | {"slots": 10**6, "max_share": 0.3}
    ranker, rng = Ranker({"campaign": [campaign], "quota": [one_each] * hard_cap}), np.random.default_rng(0)
    for time in evenly(150, 0.01).tolist():
        size = rng.integers(1, 16)
        sellers, is_spring = rng.integers(5, size=size), rng.random(size) < rng.random()
        candidates = [
            {
                "item_id": n,
                "score": rng.normal(),
                "seller": int(seller),
                "tags": ["spring"] * int(is_spring[n]),
            }
            for n, seller in enumerate(sellers)
        ]
        answer = ranker.rank(request_id=str(time), user_id="ann", candidates=candidates, timestamp=time)
        served = [int(item.item_id) for item in answer.items]
        others = len(set(sellers[~is_spring])) if hard_cap else np.count_nonzero(~is_spring)
        assert len(served) == (len(set(sellers)) if hard_cap else min(size, 10))
        share, forced = max(3 * len(served) // 10, 1), max(len(served) - others, 0)
        # Under the cap, a seller with nothing else forces a slot beside those that the campaign chose.
        assert is_spring[served].sum() <= (share + forced if hard_cap else max(share, forced))


def test_a_campaign_has_one_count_across_surfaces_arms_and_edits():
    arms = [{"name": name, "share": 0.5, "extends": "main"} for name in "ab"]
    main = {"campaign": [SPRING | {"slots": 300}], "arm": arms}
    store, times = Store(main, {"name": "cart", "extends": "default"}), evenly(900)
    served = [store.serve(times[:300]), store.serve(times[300:600], surface="cart")]
    store.snapshot.put_policy(Policy.model_validate({"campaign": [SPRING | {"slots": 400}]}))
    served.append(store.serve(times[600:]))
    assert 396 <= (np.concatenate(served) >= 50).sum() <= 400

    again = SPRING | {"slots": 100, "starts_at": START + DAY, "ends_at": START + 2 * DAY}
    store.snapshot.put_policy(Policy.model_validate({"campaign": [again]}))
    assert 99 <= (store.serve(times + DAY) >= 50).sum() <= 100


def test_a_campaign_of_impressions_counts_each_event_once():
    store, rng, seen = Store({"campaign": [SPRING | {"impressions": 400}]}), np.random.default_rng(0), 0
    for time in evenly(1000):
        shown = [item for item in store.serve([time])[0] if rng.random() < 0.5]
        seen += sum(item >= 50 for item in shown)
        fields = {"user_id": None, "type": "impression", "timestamp": float(time)}
        store.send(2 * [Event(event_id=f"{time}/{item}", item_id=str(item), **fields) for item in shown])
    assert seen == pytest.approx(400, rel=0.01)


def test_batching_does_not_change_the_slates():
    policy = {"campaign": [SPRING | {"slots": 60}], "quota": [FLOOR | {"min_count": 10}]}
    together, apart, times = (
        Store(policy, spring=3),
        Store(policy, spring=3),
        evenly(300, 0.01, START + 0.99 * DAY),
    )
    assert together.serve(times).tolist() == [apart.serve([time])[0].tolist() for time in times]


def test_pacing_events_and_why_name_the_rule():
    store = Store({"campaign": [SPRING | {"slots": 10**6, "max_share": 0.1}]}, noise=0)
    assert 50 in store.serve(evenly(1000)[:100], why=["9", "51"])[-1]
    recommendation, pacing = store.answers[-1].recommendation, store.answers[-1].pacing
    (step,) = (step for step in pacing if step.item_id == "50")
    assert (step.placed_by, step.constraints[0].contribution) == (["spring"], 1)
    assert step.constraints[0].multiplier > store.appeal[9] - store.appeal[50]
    assert (recommendation.why["9"].cause, recommendation.why["9"].rule) == ("displaced", "spring")
    assert "the campaign 'spring' put it ahead" in explain(recommendation, pacing, {})


def test_a_slate_served_outside_the_inbox_counts_once_and_is_stored():
    store, table = Store({"campaign": [SPRING | {"slots": 100}]}, spring=9), {}
    partition, request = Partition(0, store.snapshot, table), store.request(START)
    sent = encode_served(ServedRequest.of(request, b"", partition.preview(request)))
    partition.handle([Delivery(decode_served(sent), offset) for offset in (1, 1, 2)])
    table.update(partition.checkpoint().changes)
    (count,) = Partition(0, store.snapshot, table).tables.traffic.counts.rules.values()
    assert (count.slots, count.matched) == (20, 4)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"campaign": [SPRING]}, "needs either slots or impressions"),
        ({"campaign": [SPRING | {"slots": 5, "ends_at": None}]}, "ends_at"),
        ({"quota": [FLOOR | {"min_count": 5, "period": None}]}, "needs a period"),
        ({"quota": [FLOOR | {"min_count": 5, "max_count": 9}]}, "cannot have max_count"),
        ({"quota": [WEAK | {"min_share": 0.1, "period": "1d"}]}, "only a floor"),
        ({"quota": [WEAK | {"scope": "slate", "min_count": 10**6}]}, "the longest slate"),
    ],
)
def test_a_rule_that_cannot_be_paced_is_refused(policy, message):
    with pytest.raises(PolicyError, match=message):
        Ranker(policy)
