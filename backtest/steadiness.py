"""How slates answer to a change of preference, and whether they deliver what the front promised."""

from collections.abc import Sequence

import numpy as np

from slatepace.backtest.recording import NO_OBJECTIVES, POLICY, Recording
from slatepace.backtest.results import Promise, Steadiness
from slatepace.backtest.visits import Visit
from slatepace.engine.decoding.paced import slates_at
from slatepace.engine.hashing import stable_generator
from slatepace.engine.preference.weights import smoothed
from slatepace.ranking.decode import DecodedSlate
from slatepace.ranking.objectives import MEASURES
from slatepace.ranking.point import point_for, prices_at

NUDGE = 0.05


class SteadinessProbe:
    def __init__(self, objectives: Sequence[str]) -> None:
        self._objectives = objectives
        self._changes: list[tuple[float, float]] = []
        self._promised: dict[str, list[float]] = {}

    def watch(self, slate: DecodedSlate) -> None:
        front, pool = slate.front, slate.pool
        if not front or not pool or slate.point is None:
            return
        point = front.points[slate.point]
        unpriced = next(each for each in front.points if (each.slate is None) == (point.slate is None))
        self._promised[slate.query.request.request_id] = [
            point.objectives[n] - unpriced.objectives[n] for n in self._objectives
        ]
        if slate.is_ready_made or len(pool.items) == slate.k:
            return
        weights, rng = slate.preference.weights, stable_generator("nudge", slate.query.request.request_id)
        nudged = smoothed(weights * (1 + NUDGE * rng.choice([-1, 1], len(weights))), 0.0)
        preferences = [
            slate.preference,
            slate.preference._replace(weights=smoothed(nudged, slate.query.policy.preferences.step)),
            *(slate.preference._replace(weights=each, is_stated=True) for each in np.eye(len(weights))),
        ]
        prices = np.array(
            [prices_at(front, point_for(front, slate.query.variant, each, False)) for each in preferences]
        )
        own, near, *extremes = (set(slate) for slate in slates_at(pool, prices).tolist())
        self._changes.append(
            (len(own - near) / slate.k, max(len(a - b) for a in extremes for b in extremes) / slate.k)
        )

    def result(self, visits: Sequence[Visit], recording: Recording) -> Steadiness | None:
        if not self._changes:
            return None
        steered = [visit for visit in visits if visit.request.request_id in self._promised]
        priced, unpriced = (
            np.array([each.slate.objectives for each in recording.served(label, steered)])
            for label in (POLICY, NO_OBJECTIVES)
        )
        served = dict(zip(MEASURES, (priced - unpriced).T, strict=True))
        promised = np.array([self._promised[visit.request.request_id] for visit in steered]).T
        promises = [
            Promise(
                objective=name, promised=lifts[on].mean(), served=served[name][on].mean(), slates=on.sum()
            )
            for name, lifts, on in zip(self._objectives, promised, promised > 0, strict=True)
            if on.any()
        ]
        nudged, opposite = np.mean(self._changes, axis=0)
        return Steadiness(nudged=nudged, opposite=opposite, promises=promises)
