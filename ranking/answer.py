"""Writes a decoded slate up as a recommendation and its pacing events."""

from typing import NamedTuple

from slatepace.agents.decode import Work
from slatepace.engine.decoding.loop import Decoded
from slatepace.engine.decoding.objectives import measure
from slatepace.engine.decoding.outcome import outcomes
from slatepace.engine.decoding.pool import Pool
from slatepace.engine.decoding.traffic import TrafficPace
from slatepace.engine.hashing import stable_fraction
from slatepace.engine.preference.objectives import MEASURES
from slatepace.ranking.pacing import PacingRecord, pacing_of
from slatepace.schemas.outputs import FrontChoice, Pacing, QuotaOutcome, RankedItem, Recommendation
from slatepace.schemas.rules import Quota

TRAFFIC_TOLERANCE = 0.005


class Answer(NamedTuple):
    """`workings` is None for a slate that gets no pacing events."""

    recommendation: Recommendation
    workings: PacingRecord | None

    @property
    def pacing_json(self) -> list[bytes]:
        return pacing_of(self.workings) if self.workings else []

    @property
    def pacing(self) -> list[Pacing]:
        return list(map(Pacing.model_validate_json, self.pacing_json))


def answer_of(work: Work, model_version: str | None) -> Answer:
    task, policy, pool, decoded = work.task, work.task.variant.policy, work.pool, work.decoded
    items, workings, measures = [], None, {}
    if pool and decoded:
        items, quotas = _ranked_items(work, pool, decoded), _quota_outcomes(work, pool, decoded)
        measures = dict(zip(MEASURES, measure(pool, decoded.rows[None])[0].tolist(), strict=True))
        if stable_fraction("pacing", task.request.request_id) < policy.pacing_sample:
            placed = [item.item_id for item in items], [item.score for item in items]
            targets = {quota.name: quota.target for quota in quotas}
            workings = PacingRecord(
                task.request.request_id, *placed, targets, pool, decoded, work.prices, work.pushes
            )
    else:
        quotas = [_unserved(quota, task.request.k) for quota in task.rules.quotas]
    chosen = None
    if work.front and work.point is not None:
        chosen = FrontChoice(version=work.front.version, point=work.point, group=work.front.group)
    recommendation = Recommendation(
        request_id=task.request.request_id,
        user_id=task.request.user_id,
        timestamp=task.now,
        items=items,
        quotas=quotas,
        preference=dict(zip(policy.objectives, work.taste.weights.round(6).tolist(), strict=True)),
        front=chosen,
        policy_version=task.variant.version,
        model_version=model_version,
        group=task.group,
        surface=policy.name,
        arm=task.variant.arm,
        objectives=measures,
        removed=task.removed,
        guardrails=work.taste.guardrails,
        degraded="stale" if task.is_stale else None,
    )
    return Answer(recommendation, workings)


def _unserved(quota: Quota, k: int) -> QuotaOutcome:
    least = max(quota.bounds(k)[0], 0)
    reason = "no candidate is eligible" if least else None
    return QuotaOutcome(name=quota.name, target=least, achieved=0, met=not least, reason=reason)


def _ranked_items(work: Work, pool: Pool, decoded: Decoded) -> list[RankedItem]:
    task, places = work.task, pool.items[decoded.rows]
    scores = task.scores[places] + pool.unit * (decoded.relevance - pool.relevance[decoded.rows])
    items = [
        RankedItem(item_id=item_id, position=position, score=score)
        for position, (item_id, score) in enumerate(
            zip(task.offer.ids_at(places), scores.tolist(), strict=True), 1
        )
    ]
    if task.explored and places[task.explored.position - 1] == task.explored.place:
        items[task.explored.position - 1].propensity = float(task.explored.propensity)
    return items


def _quota_outcomes(work: Work, pool: Pool, decoded: Decoded) -> list[QuotaOutcome]:
    found = zip(work.task.rules.quotas, outcomes(pool, decoded.rows), strict=False)
    return [
        _traffic_outcome(quota, work.paces[rule])
        if rule in work.paces
        else QuotaOutcome(name=quota.name, **outcome._asdict())
        for rule, (quota, outcome) in enumerate(found)
    ]


def _traffic_outcome(quota: Quota, pace: TrafficPace) -> QuotaOutcome:
    bounds = [bound for bound in (quota.min_share, quota.max_share) if bound is not None]
    low, high = quota.min_share or 0.0, 1.0 if quota.max_share is None else quota.max_share
    met = low - TRAFFIC_TOLERANCE <= pace.share <= high + TRAFFIC_TOLERANCE
    target = min(bounds, key=lambda bound: abs(bound - pace.share))
    reason = None if met else f"the share over this partition's {pace.slates} slates is still being paced"
    return QuotaOutcome(name=quota.name, target=target, achieved=pace.share, met=met, reason=reason)
