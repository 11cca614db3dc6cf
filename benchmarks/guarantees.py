"""On real scores: three quotas at once, a traffic quota, the published rule against η, and noisy fronts."""

import moocore
import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import Bounds, LinearConstraint, brentq, milp

from methods import markdown
from real_logs import TAGS, parser, promoting, replayed, setup
from slatepace.backtest import methods
from slatepace.backtest.curves import CurveProbe
from slatepace.backtest.recording import POLICY
from slatepace.engine.decoding import Bound, decode_slate
from slatepace.engine.decoding.pool import OPEN
from slatepace.engine.fronts.build import price_front
from slatepace.engine.fronts.prices import measured_at

ETAS = np.geomspace(0.03, 30, 7)
TRAFFIC, TRAFFIC_SHARE = 10_000, 0.3
OBJECTIVES = np.array([0, 2, 4])


def three_quotas(scored):
    """Whether ours is right about feasibility, and its relevance and the optimum's, over all candidates."""
    places, k = np.flatnonzero(scored.states == OPEN), scored.query.request.k
    if len(places) <= k:
        return None
    fields = scored.items.catalogue.field("tags")
    tags = np.array(
        [scored.candidates.take(fields.has_any([tag], scored.items.catalogue.rows))[places] for tag in TAGS]
    )
    scores, low, high = scored.scores[places], np.ceil([0.3 * k, 0.2 * k, 0]), [k, k, np.floor(0.1 * k)]
    slate = decode_slate(scores, k, [Bound(*rule) for rule in zip(tags, low, high, strict=True)])
    order, kinds = np.argsort(-scores), [1, 2, 4] @ tags
    useful = np.concatenate([order[kinds[order] == kind][:k] for kind in range(8)])
    rules = LinearConstraint(np.vstack([tags[:, useful], np.ones(len(useful))]), [*low, k], [*high, k])
    best = milp(
        -scores[useful], integrality=1, bounds=Bounds(0, 1), constraints=rules, options={"mip_rel_gap": 0}
    )
    counts = tags[:, slate.items].sum(axis=1)
    is_met, floor = ((low <= counts) & (counts <= high)).all(), scores[order[: 5 * k]][-1]
    assert is_met == all(outcome.met for outcome in slate.outcomes)
    return (is_met, scores[slate.items].sum() - k * floor, -best.fun - k * floor) if best.success else None


def judged(cases, slates):
    """The share of matching items, and relevance in points of score."""
    pairs = list(zip(cases, slates, strict=True))
    share = sum(case.matches[rows].sum() for case, rows in pairs) / sum(case.k for case in cases)
    return share, sum(case.pool.relevance[rows].sum() * case.pool.unit for case, rows in pairs)


def traffic(cases, shifts, rng):
    """Requests are drawn from the log's; after a shift, from the half that likes the items least."""
    liking = np.argsort([case.matches[: 2 * case.k].mean() for case in cases], kind="stable")
    drawn = rng.integers(len(cases), size=TRAFFIC)
    if shifts:
        drawn[TRAFFIC // 2 :] //= 2
    stream = [cases[index] for index in liking[drawn]]
    # The news log's short lists cannot supply 30%.
    target = (
        TRAFFIC_SHARE if judged(stream, methods.fixed_weight(stream, 1, ("score", 50)))[0] > 0.5 else 0.18
    )
    share, relevance = judged(stream, methods.ours_over_traffic(stream, target, None))

    def fixed(weight):
        return judged(stream, methods.fixed_weight(stream, target, ("score", weight)))

    hindsight = (
        brentq(lambda weight: fixed(weight)[0] - target, 0, 50, xtol=1e-3) if fixed(0)[0] < target else 0
    )
    return f"{share:.2%} for {target:.0%}, {relevance / fixed(hindsight)[1]:.2%} of its relevance"


def published_rule(cases, shortfall_axes, loss_axes, name):
    best = judged(cases, methods.ours(cases, TRAFFIC_SHARE, 0))[1]
    shortfalls, losses = [], []
    for eta in ETAS:
        pairs = list(zip(cases, methods.published_spdd(cases, TRAFFIC_SHARE, eta), strict=True))
        shortfalls.append(
            np.mean([max(c.possible(TRAFFIC_SHARE) - c.matches[rows].sum(), 0) for c, rows in pairs])
        )
        losses.append(1 - judged(*zip(*pairs, strict=True))[1] / best)
    shortfall_axes.semilogx(ETAS, shortfalls, marker=".", label=name)
    loss_axes.semilogx(ETAS, losses, marker=".")


def noisy_front(cases, axes, rng):
    """Prices found on objectives with 10% noise, judged on the true ones."""
    pools = [case.pool for case in cases[:: max(len(cases) // 64, 1)][:64]]
    noisy = [pool._replace(traits=pool.traits * rng.normal(1, 0.1, pool.traits.shape)) for pool in pools]
    fronts = [measured_at(pools, price_front(each, OBJECTIVES, 0.02, rng).genomes) for each in (pools, noisy)]
    clean, disturbed = (front[:, OBJECTIVES] for front in fronts)
    for label, values in (("true objectives", clean), ("10% noise", disturbed)) if axes else ():
        axes.scatter(values[:, 0], values[:, 1], s=12, label=label)
    varies = np.ptp(clean, axis=0) > 1e-9
    reference = (clean.min(axis=0) - 0.1 * np.ptp(clean, axis=0))[varies]
    volumes = [
        moocore.hypervolume(values[:, varies], reference, maximise=True) for values in (disturbed, clean)
    ]
    return f"{volumes[0] / volumes[1]:.0%}"


def examine(name, flags, axes):
    rng, probe, trios = np.random.default_rng(0), CurveProbe(promoting(), None, False), []

    def watch(slate, visit):
        probe.watch(slate, visit)
        trios.append(three_quotas(slate))

    replayed(*setup(name, flags), {POLICY: promoting(relevance_budget=0, feedback=0)}, watch)
    (met, ours, best), cases = np.array([each for each in trios if each]).T, probe.sample.cases
    published_rule(cases[::3], *axes[:2], name)
    return [
        name,
        f"{met.mean():.0%} of {len(met):,}",
        f"{ours.sum() / best.sum():.2%}",
        *(traffic(cases, shifts, rng) for shifts in (False, True)),
        noisy_front(cases, axes[2] if name == flags.logs[0] else None, rng),
    ]


def main():
    flags, figure = parser(__doc__).parse_args(), Figure((11, 3.2), layout="constrained")
    axes = figure.subplots(1, 3)
    head = [
        "",
        "three feasible quotas met",
        "optimum's relevance kept",
        "a share of traffic, against the best fixed weight",
    ]
    head += ["the same, with a shift", "hypervolume kept under noise"]
    print(markdown(head, [examine(name, flags, axes) for name in flags.logs]))
    axes[0].set(xlabel="η", ylabel="items short of the quota", title="spdd-paper: shortfall")
    axes[1].set(xlabel="η", ylabel="share of the optimum's relevance", title="spdd-paper: relevance lost")
    axes[2].set(xlabel="click", ylabel="novelty", title=f"fronts of prices ({flags.logs[0]})")
    axes[0].legend()
    axes[2].legend()
    figure.savefig(flags.out / "guarantees.png", dpi=90)


if __name__ == "__main__":
    main()
