import numpy as np
import polars as pl
import pytest

from slatepace.backtest.off_policy import Exposure, estimate_chances, estimate_policy, logged_exposures
from slatepace.files.log import open_log
from slatepace.files.mapping import load_mapping
from slatepace.schemas.inputs import Event

APPEAL, LOGGING, ATTENTION = np.array([0.1, 0.3, 0.6]), np.array([0.6, 0.25, 0.15]), np.array([1.0, 0.5])


def simulated(seed, size):
    random = np.random.default_rng(seed)
    items, slots = random.choice(3, size, p=LOGGING), np.arange(size) % 2
    clicks = random.random(size) < APPEAL[items] * ATTENTION[slots]
    return [
        Exposure(str(row), None, str(item), row, slots[row] + 1, LOGGING[item], clicks[row])
        for row, item in enumerate(items)
    ]


def test_intervals_cover_the_closed_form():
    truth = (APPEAL[2] * ATTENTION[0] + APPEAL[1] * ATTENTION[1]) / 2
    results = [estimate_policy(simulated(seed, 1000), lambda _: ["2", "1"]) for seed in range(100)]
    for found in ([result.ips for result in results], [result.snips for result in results]):
        assert np.mean([value for value, _, _ in found]) == pytest.approx(truth, abs=0.01)
        assert 88 <= sum(low <= truth <= high for _, low, high in found) <= 99
    assert all(result.logged.high < truth and result.too_little is None for result in results)


def test_a_worked_case():
    rows = [("a", 0.5, True), ("a", 0.25, False), ("b", 0.5, True), ("a", 0.5, False)] * 10
    result = estimate_policy(
        [Exposure(None, None, i, 0, 1, p, click) for i, p, click in rows], lambda _: ["a"]
    )
    assert (result.logged.value, result.ips.value, result.snips.value) == (2 / 4, 2 / 4, 2 / 8)
    assert result.effective_size == pytest.approx(80**2 / 240)
    assert "effective 27 impressions" in result.too_little


def test_a_policy_that_the_log_never_tried_gets_no_trust():
    assert "covers only" in estimate_policy(simulated(0, 4000), lambda _: ["2", "new"]).too_little
    assert estimate_policy(simulated(0, 100), lambda _: []).snips is None
    assert estimate_policy([], lambda _: []).ips is None


def test_clicks_find_their_impressions():
    def event(kind, item, time, request=None, **fields):
        shown = {"position": 0, "propensity": 0.5} if kind == "impression" else {}
        return Event(
            user_id="u", item_id=item, type=kind, timestamp=time, request_id=request, **shown | fields
        )

    events = [
        event("click", "early", 0, "r1"),
        *(event("impression", item, 1, "r1") for item in ("early", "a", "a")),
        event("impression", "a", 2, "r2"),
        event("click", "a", 3, "r1"),
        *(event("impression", item, 4, event_id=item) for item in ("b", "b", "late")),
        event("impression", "unlogged", 4, propensity=None),
        event("like", "b", 5),
        event("click", "late", 9000),
    ]
    found = [(e.item_id, e.position, e.clicked) for e in logged_exposures(events)]
    assert found == [("early", 1, True), ("a", 1, True), ("a", 1, False), ("b", 1, True), ("late", 1, False)]


@pytest.mark.parametrize("campaign", ["men", "women"])
def test_the_bandits_log_predicts_the_random_policys_click_rate(root, data, campaign):
    path = data / f"open-bandit/bts-{campaign}.csv.gz"
    log = open_log([path], mapping=load_mapping(root / "examples/mappings/open-bandit.toml"))
    exposures, rows = logged_exposures(log.events()), pl.read_csv(path)
    uniform = pl.read_csv(data / f"open-bandit/random-{campaign}.csv.gz")
    chance = uniform["propensity_score"][0]
    result = estimate_chances(exposures, np.full(len(exposures), chance))
    assert result.logged.value == pytest.approx(rows["click"].mean())
    assert result.ips.value == pytest.approx((rows["click"] * chance / rows["propensity_score"]).mean())
    assert result.ips.low < uniform["click"].mean() < result.ips.high
    # One impression in the women's log has a propensity so small that it outweighs the rest.
    assert bool(result.too_little) == (campaign == "women")
