"""The decode agent: answers a batch of requests."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from slatepace.agents.steering import Taste, front_for, point_for, prices_at, taste_for
from slatepace.agents.task import Task, score_together
from slatepace.engine.arrays import Floats
from slatepace.engine.decoding.loop import Decoded, DecoderFactory, Feedback, decode
from slatepace.engine.decoding.objectives import measure
from slatepace.engine.decoding.paced import slates_at
from slatepace.engine.decoding.pool import Pool
from slatepace.engine.decoding.traffic import TrafficPace
from slatepace.engine.preference.objectives import OBJECTIVES
from slatepace.schemas.outputs import Front
from slatepace.state.records import PartitionState
from slatepace.state.snapshot import Snapshot

# Enough to outweigh relevance, so that a front's slate is served unless a quota forbids it.
SLATE_BONUS = 1e4


@dataclass
class Work:
    """A task's progress. `paces` has the traffic quotas' states by rule, and `pushes` their multipliers."""

    task: Task
    taste: Taste
    front: Front | None
    point: int | None = None
    pool: Pool | None = None
    prices: Floats = field(default_factory=lambda: np.zeros(len(OBJECTIVES)))
    is_ready_made: bool = False
    paces: dict[int, TrafficPace] = field(default_factory=dict)
    pushes: dict[int, float] = field(default_factory=dict)
    decoded: Decoded | None = None


def decode_requests(
    tasks: Sequence[Task],
    ledgers: Sequence[PartitionState],
    snapshot: Snapshot,
    decoders: Mapping[str, DecoderFactory],
) -> list[Work]:
    session = score_together(tasks)
    works = [Work(task, taste_for(task, snapshot), front_for(task, snapshot)) for task in tasks]
    for work, ledger in zip(works, ledgers, strict=True):
        if work.task.k:
            work.pool = _steered_pool(work)
            _push_traffic(work, work.pool, ledger)
    batches: dict[tuple[str, bool], list[Work]] = defaultdict(list)
    for work in works:
        if work.pool:
            is_fed_back = bool(len(work.task.history) and work.task.feedback_strength)
            batches[work.task.variant.policy.decoder, is_fed_back].append(work)
    for (decoder, is_fed_back), batch in batches.items():
        pools, prices = [work.pool for work in batch if work.pool], np.array([work.prices for work in batch])
        feedback = None
        if is_fed_back and session is not None:
            own, size = [work.task for work in batch], sum(len(task.history) > 0 for task in tasks)
            items = [task.model_items(pool.items) for task, pool in zip(own, pools, strict=True)]
            rows, strengths = [task.session_row for task in own], [task.feedback_strength for task in own]
            feedback = Feedback(session, size, rows, items, strengths)
        for work, decoded in zip(batch, decode(pools, prices, decoders[decoder], feedback), strict=True):
            work.decoded = decoded
    return works


def _steered_pool(work: Work) -> Pool:
    task, front = work.task, work.front
    if front and (pool := _ready_made_pool(work, front)):
        return pool
    work.point = point_for(front, task.variant, work.taste.weights, of_slates=False) if front else None
    work.prices = prices_at(front, work.point)
    return task.pool()


def _ready_made_pool(work: Work, front: Front) -> Pool | None:
    """With no history a user gets one of the front's slates, while it is still eligible and within budget."""
    task = work.task
    if len(task.history) or task.offer.rows is not None or task.variant.paces_traffic:
        return None
    point = point_for(front, task.variant, work.taste.weights, of_slates=True)
    places = task.offer.places([] if point is None else front.points[point].slate or [])
    if len(places) != task.k or not task.is_open(places):
        return None
    pool = task.pool(also=places)
    is_in_slate = np.isin(pool.items, places)
    best = measure(pool, slates_at(pool, np.zeros((1, len(OBJECTIVES)))))[0, -1]
    if best - pool.relevance[is_in_slate].mean() > task.variant.policy.relevance_budget + 1e-9:
        return None
    pool.bias[is_in_slate] += SLATE_BONUS
    work.point, work.is_ready_made = point, True
    return pool


def _push_traffic(work: Work, pool: Pool, ledger: PartitionState) -> None:
    variant = work.task.variant
    if not variant.paces_traffic:
        return
    # A quota's state lasts as long as its text is unchanged.
    old = ledger.traffic.get(variant.name, {})
    ledger.traffic[variant.name] = paces = {}
    for rule, quota in enumerate(work.task.rules.quotas):
        if quota.scope == "traffic":
            text = quota.model_dump_json(exclude_defaults=True)
            work.paces[rule] = paces[text] = old.get(text) or TrafficPace.start()
            work.pushes[rule] = paces[text].multiplier(pool.unit)
            pool.bias[:] += work.pushes[rule] * pool.amounts[:, rule]
