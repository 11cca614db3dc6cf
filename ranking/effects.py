"""What serving a slate should change. `rank` only describes it; the decode agent applies it."""

from typing import NamedTuple

from slatepace.engine.decoding.pool import Pool
from slatepace.ranking.decode import DecodedSlate
from slatepace.ranking.traffic_effects import count_of, is_sampled, sample_of
from slatepace.state.traffic import Sample
from slatepace.state.traffic_counts import SlateCount


class Effects(NamedTuple):
    """The effects of one slate.

    Attributes:
        slots: The slate's length, for the forecast of traffic.
        counts: What it adds to each traffic quota, floor and campaign.
        offers: Samples for solving those rules' multipliers, by their keys.
        measures: The slate's objectives and relevance, for the guardrails' daily means.
        sample: The pool, for building its group's next front.
        lean: The objective that the outcome learner tried, for the user's record.
    """

    slots: int
    counts: list[SlateCount]
    offers: dict[str, Sample]
    measures: dict[str, float]
    sample: Pool | None
    lean: str | None


def effects_of(slate: DecodedSlate) -> Effects:
    pool, counts, offers = slate.pool, [], {}
    if not pool or not slate.decoded:
        return Effects(0, [], {}, {}, None, None)
    for own in slate.traffic:
        served = pool.items[slate.decoded.rows]
        counts.append(count_of(slate, own, served))
        if is_sampled(own.pace, own.draw) and not slate.query.is_stale:
            offers[own.key] = sample_of(slate, pool, own, served)
    if slate.query.is_stale:
        return Effects(slate.k, counts, offers, {}, None, None)
    sample = pool if slate.query.policy.relevance_budget and not slate.is_ready_made else None
    return Effects(slate.k, counts, offers, slate.measures, sample, slate.preference.lean)
