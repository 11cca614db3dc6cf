"""Chooses each method's setting for a quota level, on validation requests."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from slatepace.backtest import methods
from slatepace.backtest.measures import Slates
from slatepace.backtest.methods import Method
from slatepace.backtest.scored_requests import ScoredRequest
from slatepace.backtest.visits import Visit

OURS, OURS_OVER_TRAFFIC, OPTIMUM = "ours", "ours, over traffic", "exact optimum"
ETAS = (0.25, 0.5, 1.0, 1.5, 2.0, 3.0, 5.0, 10.0)
# Inside the tenth that is promised, to leave room for the test period to differ.
EXPOSURE_SLACK = 0.06
MET_ENOUGH = 0.95
BISECTIONS = 12


class ScoredRequests(NamedTuple):
    """Scored requests in time order, on which methods are run."""

    cases: Sequence[ScoredRequest]
    visits: Sequence[Visit]

    def run(self, method: Method, level: float, setting: Any, start: int = 0) -> Slates:
        """Methods that learn see every case, and only slates from `start` on are judged."""
        pairs = itertools.islice(
            zip(self.cases, method(self.cases, level, setting), strict=True), start, None
        )
        return Slates([case.slate(rows, level) for case, rows in pairs], self.visits[start:])


Tuner = Callable[[ScoredRequests, Method, float], Any]


def _untuned(sample: ScoredRequests, method: Method, level: float) -> None:
    return None


def _best_of(settings: Iterable[Any], shortfall: Callable[[Slates, float], float]) -> Tuner:
    """The highest NDCG among the settings that fall least short of what the method is for."""
    grid = list(settings)

    def tune(sample: ScoredRequests, method: Method, level: float) -> Any:
        def merit(setting: Any) -> tuple[float, float]:
            slates = sample.run(method, level, setting)
            return -max(shortfall(slates, level), 0), slates.mean("ndcg@10")

        return max(grid, key=merit)

    return tune


def _unfair_exposure(slates: Slates, level: float) -> float:
    return abs(slates.mean("exposure") / max(slates.mean("share"), 1e-9) - 1) - EXPOSURE_SLACK


def _unmet(slates: Slates, level: float) -> float:
    return MET_ENOUGH - slates.mean("met")


def _off_level(slates: Slates, level: float) -> float:
    return abs(slates.mean("exposure") - level) - 0.02


def _eta(sample: ScoredRequests, method: Method, level: float) -> float:
    """The gentlest pacing that gives the items their exposure. NDCG is too noisy to choose by."""
    unfairness = {}
    for eta in ETAS:
        unfairness[eta] = _unfair_exposure(sample.run(method, level, eta), level)
        if unfairness[eta] <= 0:
            break
    return min(unfairness, key=unfairness.__getitem__)


def _weight(sample: ScoredRequests, method: Method, level: float) -> tuple[str, float]:
    """The least weight that reaches the share, in whichever units then give the higher NDCG."""
    found = []
    for units, high in (("score", 20 * max(case.pool.unit for case in sample.cases)), ("relevance", 50.0)):
        low = high * 1e-6
        for _ in range(BISECTIONS):
            middle = (low * high) ** 0.5
            slates = zip(sample.cases, method(sample.cases, level, (units, middle)), strict=True)
            is_enough = sum(case.matches[rows].sum() - level * case.k for case, rows in slates) >= 0
            low, high = (low, middle) if is_enough else (middle, high)
        found.append((units, float(f"{high:.3g}")))
    return _best_of(found, lambda slates, level: 0)(sample, method, level)


def _among_ready(name: str) -> Tuner:
    def tune(sample: ScoredRequests, method: Method, level: float) -> Any:
        settings = [setting for kind, setting in sample.cases[0].ready if kind == name]
        return _best_of(settings, lambda slates, level: 0)(sample, method, level)

    return tune


class TunedMethod(NamedTuple):
    """A method, and how its setting is chosen. One without levels ignores the quota."""

    method: Method
    tune: Tuner = _untuned
    has_levels: bool = True


LIFTS = (0.0, 0.1, 0.2, 0.4, 0.8, 1.6)
BANDIT_SETTINGS = list(itertools.product((0.3, 1, 3, 10), (0.03, 0.2)))
ALWAYS = {
    "relevance only": TunedMethod(methods.relevance_only, has_levels=False),
    OURS: TunedMethod(methods.ours, _eta),
    OURS_OVER_TRAFFIC: TunedMethod(methods.ours_over_traffic),
}
EVERY_METHOD = ALWAYS | {
    "relevance only, with feedback": TunedMethod(methods.made_at_the_time("feedback"), has_levels=False),
    "ours, with feedback": TunedMethod(methods.made_at_the_time("feedback")),
    OPTIMUM: TunedMethod(methods.exact_optimum),
    "fill at the end": TunedMethod(methods.fill_at_the_end),
    "spdd-paper": TunedMethod(methods.published_spdd, _best_of((0.1, 0.3, 1.0, 3.0, 10.0), _unmet)),
    "fixed weight (WA)": TunedMethod(methods.fixed_weight, _weight),
    "re-rank the list (EPR)": TunedMethod(
        methods.rerank_the_list, _best_of(itertools.product((1, 3), LIFTS), _off_level)
    ),
    "re-rank with swaps (EPR)": TunedMethod(methods.rerank_with_swaps, _best_of(LIFTS, _unfair_exposure)),
    "MB-UCB": TunedMethod(methods.learned_weight("ucb"), _best_of(BANDIT_SETTINGS, _off_level)),
    "MB-TS": TunedMethod(methods.learned_weight("thompson"), _best_of(BANDIT_SETTINGS, _off_level)),
    "DetGreedy": TunedMethod(methods.prefix_greedy, _best_of((0.0, 0.3, 0.6, 0.9), _unfair_exposure)),
    "recent popularity": TunedMethod(
        methods.made_at_the_time("recent popularity"), _among_ready("recent popularity"), False
    ),
    "buy again": TunedMethod(methods.made_at_the_time("buy again"), _among_ready("buy again"), False),
}
