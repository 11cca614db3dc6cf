"""Trade-off curves: each method at each quota level, tuned on earlier requests and judged on later ones."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from slatepace.backtest.intervals import Estimate, UserBootstrap, estimate
from slatepace.backtest.progress import Progress, unreported
from slatepace.backtest.results import Comparison, Curve, CurvePoint, Measures
from slatepace.backtest.tuning import OPTIMUM, OURS, OURS_OVER_TRAFFIC, ScoredRequests, TunedMethod
from slatepace.engine.arrays import Floats
from slatepace.engine.processes import in_processes

VALIDATION_SHARE = 0.25
FEWEST_CASES = 40
STAGE = "Trying other levels"


class _Run(NamedTuple):
    """One method at one level: its setting, its figures, and the bootstrap's draws of its NDCG."""

    setting: Any
    measures: Measures
    exposure: float
    ndcg: Floats


def _runs_at(
    sample: ScoredRequests,
    start: int,
    methods: Mapping[str, TunedMethod],
    bootstrap: UserBootstrap,
    level: float,
) -> dict[str, _Run]:
    """Level 0 is for the methods that have none. Each is tuned before `start`, and judged from there on."""
    validation, runs = ScoredRequests(sample.cases[:start], sample.visits[:start]), {}
    own = {name: tuned for name, tuned in methods.items() if tuned.has_levels == bool(level)}
    settings = {name: tuned.tune(validation, tuned.method, level) for name, tuned in own.items()}
    judged = {name: sample.run(tuned.method, level, settings[name], start) for name, tuned in own.items()}
    for name, slates in judged.items():
        more = {}
        if OPTIMUM in judged:
            # The loss is a share of what the best k items have, which is 1 for each request.
            relevance, ones = slates.ratios["relevance"]
            more["relevance_kept"] = ones - (judged[OPTIMUM].ratios["relevance"][0] - relevance), ones
        measures, ndcg = slates.measures(bootstrap, **more), bootstrap.ratio(*slates.ndcg())
        runs[name] = _Run(settings[name], measures, slates.mean("exposure"), ndcg)
    return runs


def compare(
    sample: ScoredRequests,
    methods: Mapping[str, TunedMethod],
    levels: Sequence[float],
    quota: str,
    own_level: float,
    seed: int,
    progress: Progress = unreported,
) -> Comparison | None:
    if sum(bool(visit.taken) for visit in sample.visits) < FEWEST_CASES:
        return None
    start = int(len(sample.cases) * VALIDATION_SHARE)
    bootstrap = UserBootstrap([visit.user for visit in sample.visits[start:]], seed)
    runs, every_level = {name: dict[float, _Run]() for name in methods}, [*levels, 0.0]
    progress(STAGE, 0)
    found = in_processes(partial(_runs_at, sample, start, methods, bootstrap), every_level)
    for done, (level, own) in enumerate(zip(every_level, found, strict=True), 1):
        progress(STAGE, done / len(every_level))
        for name, run in own.items():
            runs[name][level] = run

    def point(level: float, run: _Run) -> CurvePoint:
        gap = run.ndcg - runs[OURS if level else "relevance only"][level].ndcg
        setting = "" if run.setting is None else str(run.setting)
        return CurvePoint(level=level, setting=setting, measures=run.measures, against_ours=estimate(gap))

    def curve(name: str) -> tuple[Floats, Floats]:
        rising = sorted(runs[name].values(), key=lambda run: run.exposure)
        return np.array([run.exposure for run in rising]), np.array([run.ndcg for run in rising])

    curves = [Curve(method=name, points=list(starmap(point, own.items()))) for name, own in runs.items()]
    for each in curves:
        for reference in (OURS, OURS_OVER_TRAFFIC) if methods[each.method].has_levels else ():
            each.at_equal_exposure[reference] = gap_at_equal_exposure(curve(each.method), curve(reference))
    return Comparison(
        quota=quota,
        level=own_level,
        validation_requests=start,
        test_requests=len(sample.cases) - start,
        eta={level: runs[OURS][level].setting for level in levels},
        curves=curves,
    )


def gap_at_equal_exposure(curve: tuple[Floats, Floats], reference: tuple[Floats, Floats]) -> Estimate | None:
    """A curve is its exposures, rising, and a row of bootstrap draws of NDCG for each."""
    low, high = max(curve[0][0], reference[0][0]), min(curve[0][-1], reference[0][-1])
    if low > high:
        return None

    def mean_height(exposures: Floats, draws: Floats) -> Floats:
        shares = [
            np.interp(np.linspace(low, high, 25), exposures, one).mean() for one in np.eye(len(exposures))
        ]
        return np.asarray(np.array(shares) @ draws)

    return estimate(mean_height(*curve) - mean_height(*reference))
