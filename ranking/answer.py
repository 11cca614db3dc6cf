"""Stage 6, answer: writes a decoded slate up as a recommendation and its pacing events."""

from typing import Any, Literal, NamedTuple

from slatepace.engine.arrays import Ints
from slatepace.engine.decoding.loop import Decoded
from slatepace.engine.decoding.outcome import outcomes
from slatepace.engine.decoding.pool import Pool
from slatepace.engine.hashing import stable_fraction
from slatepace.ranking.decode import DecodedSlate
from slatepace.ranking.pacing import PacedSteps, PacingRecord, SlatePacing, pacing_of
from slatepace.ranking.rules import SlateRule
from slatepace.ranking.why import why_of
from slatepace.schemas.outputs import FrontChoice, Pacing, QuotaOutcome, Recommendation
from slatepace.schemas.policy import MAX_QUOTAS


class Answer(NamedTuple):
    """A recommendation, and the record that its pacing events are written from if it gets any."""

    recommendation: Recommendation
    pacing_record: PacingRecord | None

    @property
    def pacing_json(self) -> list[bytes]:
        return pacing_of(self.pacing_record) if self.pacing_record else []

    @property
    def pacing(self) -> list[Pacing]:
        return list(map(Pacing.model_validate_json, self.pacing_json))


def answer(slate: DecodedSlate) -> Answer:
    query, pool, decoded = slate.query, slate.pool, slate.decoded
    request, policy = query.request, query.policy
    items: list[Any] = []
    record, chosen, boosts, name = None, None, {}, query.row.name if query.row else None
    over_traffic = [own.rule.outcome(own.pace) for own in slate.traffic]
    if pool and decoded:
        places = pool.items[decoded.rows]
        scores = slate.scores[places] + pool.unit * (decoded.relevance - pool.relevance[decoded.rows])
        placed = slate.candidates.ids_at(places), scores.tolist()
        items, quotas = _ranked_items(slate, places, *placed), _quota_outcomes(slate, pool, decoded)
        boosts = _boosts(slate, places) if slate.rules.boosts else {}
        if not query.is_stale and stable_fraction("pacing", request.request_id) < policy.pacing_sample:
            targets = {quota.name: quota.target for quota in quotas}
            steering = slate.prices, _paced_steps(slate, pool, decoded, over_traffic)
            tastes = slate.tastes, slate.candidates.rows_at(places)
            paced = SlatePacing(
                *placed, targets, pool, decoded, *steering, boosts, slate.removed, name, *tastes
            )
            record = PacingRecord(request.request_id, [paced])
    else:
        quotas = [_unserved(quota, request.k) for quota in slate.rules.quotas]
    quotas += map(_left_out, slate.rules.left_out)
    if over_traffic:
        order = [rule.name for rule in (*policy.quota, *policy.campaign)]
        quotas = sorted(quotas + over_traffic, key=lambda outcome: order.index(outcome.name))
    if slate.front and slate.point is not None:
        chosen = FrontChoice(version=slate.front.version, point=slate.point, group=slate.front.group)
    recommendation = Recommendation(
        request_id=request.request_id,
        user_id=request.user_id,
        timestamp=query.now,
        items=items,
        quotas=quotas,
        preference=dict(zip(policy.objectives, slate.preference.weights.round(6).tolist(), strict=True)),
        front=chosen,
        policy_version=query.variant.version,
        model_version=slate.items.model.scorer.version if slate.items.model else None,
        group=query.group,
        surface=policy.name,
        arm=query.variant.arm,
        objectives=slate.measures,
        removed=slate.removed,
        guardrails=slate.preference.guardrails,
        degraded="stale" if query.is_stale else None,
        scored_by=_scored_by(slate),
        boosted={boost: sum(map(bool, lifts)) for boost, lifts in boosts.items()},
        why=why_of(slate) if request.why else {},
        name=name,
    )
    return Answer(recommendation, record)


def _scored_by(slate: DecodedSlate) -> Literal["caller", "model", "popularity"]:
    if slate.candidates.given_scores is not None:
        return "caller"
    return "model" if slate.items.model and not slate.query.is_stale else "popularity"


def _boosts(slate: DecodedSlate, places: Ints) -> dict[str, list[float]]:
    rows = slate.candidates.table_rows(places)
    return {
        rule.name: lifts[rows].tolist() for rule in slate.rules.boosts if (lifts := rule.lifts()) is not None
    }


def _paced_steps(
    slate: DecodedSlate, pool: Pool, decoded: Decoded, found: list[QuotaOutcome]
) -> list[PacedSteps]:
    places = pool.items[decoded.rows] if found else decoded.rows
    return [
        PacedSteps(
            outcome.name, outcome.target, own.codes[places], None if own.lifts is None else own.lifts[places]
        )
        for own, outcome in zip(slate.traffic, found, strict=True)
    ]


def _ranked_items(slate: DecodedSlate, places: Ints, ids: list[str], scores: list[float]) -> list[Any]:
    """As dicts, which the recommendation makes into models quicker than each could be made alone."""
    items = [
        {"item_id": item_id, "position": position, "score": score}
        for position, (item_id, score) in enumerate(zip(ids, scores, strict=True), 1)
    ]
    if (explored := slate.explored) and explored.place in places[explored.position - 1 : explored.position]:
        items[explored.position - 1]["propensity"] = float(explored.propensity)
    return items


def _quota_outcomes(slate: DecodedSlate, pool: Pool, decoded: Decoded) -> list[QuotaOutcome]:
    # The pool's last rule may be the exploration slot, which is no quota.
    return [
        quota.outcome(counted, slate.k)
        for quota, counted in zip(slate.rules.quotas, outcomes(pool, decoded.rows), strict=False)
    ]


def _unserved(quota: SlateRule, k: int) -> QuotaOutcome:
    least = 1 if quota.spec.position else max(quota.spec.bounds(k)[0], 0)
    met = not least and quota.spec.bounds(k)[1] >= 0
    reason = None if met else "no candidate is eligible"
    return QuotaOutcome(name=quota.name, target=least, achieved=0, met=met, reason=reason)


def _left_out(quota: SlateRule) -> QuotaOutcome:
    """A ban holds without the decoder, since its items were removed."""
    reason = (
        None if quota.spec.is_ban else f"more than {MAX_QUOTAS} quotas apply, so it was not kept or counted"
    )
    return QuotaOutcome(name=quota.name, target=0, achieved=0, met=quota.spec.is_ban, reason=reason)
