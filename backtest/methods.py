"""Ways to meet a minimum share. Each turns a run of requests, in time order, into slates of pool rows."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from slatepace.agents.pacer import RulePacer
from slatepace.backtest.scored_requests import NO_PRICES, ScoredRequest
from slatepace.engine.arrays import Ints, best_in_order
from slatepace.engine.decoding.loop import decode
from slatepace.engine.decoding.paced import slates_at
from slatepace.engine.decoding.paper import PaperDecoder
from slatepace.engine.decoding.pool import LEAST_RELEVANCE, OPEN, SHOWN
from slatepace.engine.hashing import stable_hash
from slatepace.engine.multipliers import offers_of, scale_of_lifts, spare_lifts
from slatepace.ranking.rules.traffic import TrafficQuota
from slatepace.ranking.traffic_effects import is_sampled
from slatepace.schemas.rules import Quota
from slatepace.state.catalogue import Catalogue
from slatepace.state.traffic import Sample, Traffic, TrafficPart
from slatepace.state.traffic_counts import SlateCount

# Cases, the level, and the method's own setting.
Method = Callable[[Sequence[ScoredRequest], float, Any], Iterator[Ints]]

BANDIT_WEIGHTS = np.append(0, np.geomspace(0.1, 6.4, 13))
CASES_PER_PROGRAMME = 50
KEY = "promoted"


def one_by_one(choose: Callable[[ScoredRequest, float, Any], Ints]) -> Method:
    return lambda cases, level, setting: (choose(case, level, setting) for case in cases)


def _lifted(case: ScoredRequest, rows: Ints, weight: float) -> Ints:
    return rows[best_in_order(case.gains[rows] + weight * case.matches[rows], len(rows))]


def _swapped(case: ScoredRequest, level: float) -> Ints:
    """The best k, with the weakest others swapped for the best matching items until the quota is met."""
    order = best_in_order(case.gains, len(case.gains))
    is_kept = case.matches[order] & (case.matches[order].cumsum() <= case.possible(level))
    is_kept[np.flatnonzero(~is_kept)[: case.k - is_kept.sum()]] = True
    return order[is_kept]


@one_by_one
def relevance_only(case: ScoredRequest, level: float, setting: None) -> Ints:
    return best_in_order(case.gains, case.k)


@one_by_one
def ours(case: ScoredRequest, level: float, eta: float) -> Ints:
    return np.asarray(slates_at(case.at(level, eta), NO_PRICES[None])[0])


def ours_over_traffic(cases: Sequence[ScoredRequest], level: float, setting: None) -> Iterator[Ints]:
    """The pacer that serves traffic quotas, with the cases as one partition's requests."""
    spec = Quota.model_validate({"name": KEY, "match": {"tags": KEY}, "min_share": level, "scope": "traffic"})
    rule, traffic, pace, due_in = TrafficQuota(spec, Catalogue(), 0), Traffic(), None, 0
    part = traffic.live[0] = TrafficPart()
    pacer = RulePacer(KEY, traffic, partitions=1)
    for number, case in enumerate(cases):
        pool, draw, codes = case.pool, stable_hash(str(number)), case.matches[:, None] - 1
        is_open = pool.bias > LEAST_RELEVANCE
        lifts = None
        if pace:
            scale, states = scale_of_lifts(pace.usual_unit, pool.unit), np.where(is_open, OPEN, SHOWN)
            lifts = pace.multipliers_of(rule.labels).lifts(codes, case.gains, states, draw, scale)
        lifts = np.zeros(codes.shape) if lifts is None else lifts
        merits = case.gains + lifts[:, 0]
        kept = lifts[:, 0] - spare_lifts(merits, lifts[:, 0], best_in_order(merits, case.k))
        rows = slates_at(pool._replace(bias=pool.bias + kept), NO_PRICES[None])[0]
        count = SlateCount(KEY, 0, -np.inf, np.inf, int(case.matches[rows].sum()), [])
        part.counts.add_slate(KEY, 0, case.k, [count])
        if is_sampled(pace, draw):
            is_served = np.bincount(rows, minlength=len(codes)) > 0
            _, offers = offers_of(
                merits[is_open], codes[is_open], lifts[is_open], is_served[is_open], case.k, case.k
            )
            part.add_samples({KEY: Sample(number, 0, case.k, pool.unit, 1, [], offers.tobytes())})
        if (due_in := due_in - 1) <= 0:
            pacer.requests_until_due(KEY)
            pace = pacer.solve(rule, KEY, is_open)
            due_in = pace.interval
        yield rows


def made_at_the_time(name: str) -> Method:
    return one_by_one(lambda case, level, setting: case.ready[name, level if setting is None else setting])


@one_by_one
def fill_at_the_end(case: ScoredRequest, level: float, setting: None) -> Ints:
    return _swapped(case, level)


@one_by_one
def published_spdd(case: ScoredRequest, level: float, eta: float) -> Ints:
    return decode([case.at(level, eta)], NO_PRICES[None], PaperDecoder)[0].rows


@one_by_one
def fixed_weight(case: ScoredRequest, level: float, setting: tuple[str, float]) -> Ints:
    units, weight = setting
    return best_in_order(
        case.gains + (weight / case.pool.unit if units == "score" else weight) * case.matches, case.k
    )


@one_by_one
def rerank_the_list(case: ScoredRequest, level: float, setting: tuple[int, float]) -> Ints:
    """Meets the quota as far as it can from a list some times as long as the slate, and sorts."""
    times, weight = setting
    is_listed = np.zeros(len(case.gains), bool)
    is_listed[best_in_order(case.gains, times * case.k)] = True
    return _lifted(case, _swapped(case._replace(matches=case.matches & is_listed), level), weight)


@one_by_one
def rerank_with_swaps(case: ScoredRequest, level: float, weight: float) -> Ints:
    return _lifted(case, _swapped(case, level), weight)


@one_by_one
def prefix_greedy(case: ScoredRequest, level: float, rounding: float) -> Ints:
    """DetGreedy (Geyik and others, 2019): every prefix holds its share, and the best item comes otherwise."""
    left, slate, matched = best_in_order(case.gains, len(case.gains)).tolist(), [], 0
    matches, rate = case.matches.tolist(), case.wanted(level) / case.k
    for position in range(1, case.k + 1):
        is_owed = matched < int(rate * position + rounding + 1e-9)
        slate.append(next((row for row in left if matches[row]), left[0]) if is_owed else left[0])
        left.remove(slate[-1])
        matched += matches[slate[-1]]
    return np.array(slate)


def learned_weight(strategy: str) -> Method:
    """A bandit over weights, paid in relevance less a fine for each point of share that the slate lacks."""

    def run(cases: Sequence[ScoredRequest], level: float, setting: tuple[float, float]) -> Iterator[Ints]:
        (fine, boldness), rng = setting, np.random.default_rng(0)
        plays, totals = np.full(len(BANDIT_WEIGHTS), 1e-9), np.zeros(len(BANDIT_WEIGHTS))
        for turn, case in enumerate(cases, 2):
            doubt = np.sqrt(2 * np.log(turn)) if strategy == "ucb" else rng.normal(size=len(plays))
            arm = np.argmax(totals / plays + boldness * doubt / np.sqrt(plays))
            rows = best_in_order(case.gains + BANDIT_WEIGHTS[arm] * case.matches, case.k)
            plays[arm] += 1
            totals[arm] += case.pool.relevance[rows].mean() - fine * max(level - case.matches[rows].mean(), 0)
            yield rows

    return run


def exact_optimum(cases: Sequence[ScoredRequest], level: float, setting: None) -> Iterator[Ints]:
    """Many requests share one integer programme, since starting the solver costs more than solving."""
    # Only this method needs SciPy, which is slow to import.
    from scipy.optimize import Bounds, LinearConstraint, milp
    from scipy.sparse import block_diag

    for start in range(0, len(cases), CASES_PER_PROGRAMME):
        batch = cases[start : start + CASES_PER_PROGRAMME]
        counts: Any = block_diag([np.array([np.ones(len(case.gains)), case.matches]) for case in batch])
        least = [bound for case in batch for bound in (case.k, case.possible(level))]
        rules = LinearConstraint(counts, least, np.repeat([case.k for case in batch], 2))
        gains = np.concatenate([case.gains for case in batch])
        solution = milp(
            -gains,
            integrality=np.ones(len(gains), int),
            bounds=Bounds(0, 1),
            constraints=rules,
            options={"mip_rel_gap": 0, "presolve": False},
        ).x
        parts = np.split(np.asarray(solution), np.cumsum([len(case.gains) for case in batch[:-1]]))
        yield from (
            _lifted(case, np.flatnonzero(part > 0.5), 0) for case, part in zip(batch, parts, strict=True)
        )
