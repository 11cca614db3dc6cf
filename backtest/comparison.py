"""Trade-off curves: each method at each quota level, tuned on earlier requests and judged on later ones."""

from collections.abc import Mapping, Sequence

import numpy as np

from slatepace.backtest.intervals import Estimate, UserBootstrap, estimate
from slatepace.backtest.measures import Slates
from slatepace.backtest.results import Comparison, Curve, CurvePoint
from slatepace.backtest.tuning import OPTIMUM, OURS, OURS_OVER_TRAFFIC, ScoredRequests, TunedMethod
from slatepace.engine.arrays import Floats

VALIDATION_SHARE = 0.25
FEWEST_CASES = 40


def compare(
    sample: ScoredRequests,
    methods: Mapping[str, TunedMethod],
    levels: Sequence[float],
    quota: str,
    own_level: float,
    seed: int,
) -> Comparison | None:
    if sum(bool(visit.taken) for visit in sample.visits) < FEWEST_CASES:
        return None
    start = int(len(sample.cases) * VALIDATION_SHARE)
    validation = ScoredRequests(sample.cases[:start], sample.visits[:start])
    bootstrap = UserBootstrap([visit.user for visit in sample.visits[start:]], seed)
    runs, settings = dict[str, dict[float, Slates]](), {}
    for name, tuned in methods.items():
        for level in levels if tuned.has_levels else [0.0]:
            settings[name, level] = tuned.tune(validation, tuned.method, level)
            runs.setdefault(name, {})[level] = sample.run(tuned.method, level, settings[name, level], start)
    ndcg = {
        (name, level): bootstrap.ratio(*each.ndcg())
        for name, run in runs.items()
        for level, each in run.items()
    }

    def point(name: str, level: float) -> CurvePoint:
        slates, more = runs[name][level], {}
        if OPTIMUM in runs and level:
            # The loss is a share of what the best k items have, which is 1 for each request.
            relevance, ones = slates.ratios["relevance"]
            more["relevance_kept"] = ones - (runs[OPTIMUM][level].ratios["relevance"][0] - relevance), ones
        gap = ndcg[name, level] - ndcg[(OURS, level) if level else ("relevance only", 0.0)]
        setting = "" if settings[name, level] is None else str(settings[name, level])
        return CurvePoint(
            level=level,
            setting=setting,
            measures=slates.measures(bootstrap, **more),
            against_ours=estimate(gap),
        )

    def curve(name: str) -> tuple[Floats, Floats]:
        order = sorted(runs[name], key=lambda level: runs[name][level].mean("exposure"))
        return np.array([runs[name][level].mean("exposure") for level in order]), np.array(
            [ndcg[name, each] for each in order]
        )

    curves = [Curve(method=name, points=[point(name, level) for level in run]) for name, run in runs.items()]
    for each in curves:
        for reference in (OURS, OURS_OVER_TRAFFIC) if methods[each.method].has_levels else ():
            each.at_equal_exposure[reference] = gap_at_equal_exposure(curve(each.method), curve(reference))
    return Comparison(
        quota=quota,
        level=own_level,
        validation_requests=start,
        test_requests=len(sample.cases) - start,
        eta={level: settings[OURS, level] for level in levels},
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
