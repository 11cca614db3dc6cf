"""What serving a slate should change. `rank` only describes it; the decode agent applies it."""

from typing import NamedTuple

from slatepace.engine.decoding.pool import Pool
from slatepace.engine.decoding.traffic import TrafficPace
from slatepace.ranking.decode import DecodedSlate


class Effects(NamedTuple):
    """The effects of one slate.

    Attributes:
        traffic: The new progress of the policy's traffic quotas.
        measures: The slate's objectives and relevance, for the guardrails' daily means.
        sample: The pool, for building its group's next front.
        lean: The objective that the outcome learner tried, for the user's record.
    """

    traffic: dict[str, TrafficPace]
    measures: dict[str, float]
    sample: Pool | None
    lean: str | None


def effects_of(slate: DecodedSlate) -> Effects:
    if slate.query.is_stale or not slate.decoded:
        return Effects(slate.traffic, {}, None, None)
    is_sampled = slate.query.policy.relevance_budget and not slate.is_ready_made
    return Effects(slate.traffic, slate.measures, slate.pool if is_sampled else None, slate.preference.lean)
