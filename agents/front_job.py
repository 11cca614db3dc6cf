"""Builds one front from a job that can cross to another process."""

from typing import Any, NamedTuple

import msgspec
import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.decoding.pool import Pool
from slatepace.engine.fronts.build import Points, price_front, slate_front
from slatepace.engine.fronts.prices import promised_at, share_kept
from slatepace.engine.hashing import stable_generator
from slatepace.ranking.objectives import OBJECTIVES
from slatepace.schemas.outputs import Front, FrontPoint

WARM_POINTS = 12
# The search reads at most this many pools.
SEARCHED = 48
# Shares of the prices found, for a demand that is worth only a little.
MODEST = (0.05, 0.15, 0.4)


class FrontJob(NamedTuple):
    """All that building a front needs.

    `draft` is the new front with the last one's points. `slate_ids` names the rows of `slate_pool`.
    """

    draft: Front
    objectives: list[int]
    budget: float
    pools: list[Pool]
    slate_pool: Pool | None
    slate_ids: list[str]

    def encode(self) -> bytes:
        pools = [_packed(pool) for pool in self.pools]
        slate_pool = _packed(self.slate_pool) if self.slate_pool else None
        parts = self.draft.model_dump_json(), self.objectives, self.budget, pools, slate_pool, self.slate_ids
        return msgspec.msgpack.encode(parts)

    @classmethod
    def decode(cls, encoded: bytes) -> "FrontJob":
        draft, objectives, budget, pools, slate_pool, slate_ids = msgspec.msgpack.decode(encoded)
        pools, slate_pool = [_unpacked(pool) for pool in pools], slate_pool and _unpacked(slate_pool)
        return cls(Front.model_validate_json(draft), objectives, budget, pools, slate_pool, slate_ids)


def _packed(pool: Pool) -> list[Any]:
    return [(part.dtype.str, part.shape, part.tobytes()) for part in map(np.asarray, pool)]


def _unpacked(packed: list[Any]) -> Pool:
    parts = (np.frombuffer(content, kind).reshape(shape) for kind, shape, content in packed)
    return Pool._make(part.copy() if part.ndim else float(part) for part in parts)


def build(job: FrontJob) -> Front:
    rng, objectives = stable_generator(job.draft.group, str(job.draft.version)), np.array(job.objectives)
    last = [
        [point.prices.get(name, 0.0) for name in OBJECTIVES] for point in job.draft.points if point.prices
    ]
    warm_start = rng.permutation(np.array(last))[:WARM_POINTS] if last else None
    searched = job.pools[:: -max(len(job.pools) // SEARCHED, 1)][:SEARCHED]
    priced = price_front(searched, objectives, job.budget, rng, warm_start)
    if len(priced.genomes) > 1:
        genomes = np.concatenate([priced.genomes, *_modest(priced, objectives, rng)])
        # The search keeps what was lucky on its own pools, so promises are measured on all of them.
        priced = Points(genomes, promised_at(job.pools, genomes))
    points = _described(priced, job.objectives)
    for point, prices in zip(points, priced.genomes.tolist(), strict=True):
        point.prices = {OBJECTIVES[index]: prices[index] for index in job.objectives}
    if job.slate_pool:
        pool = job.slate_pool._replace(items=np.arange(len(job.slate_ids)))
        slates = slate_front(pool, objectives, rng, job.budget)
        for point, rows in zip(_described(slates, job.objectives), slates.genomes, strict=True):
            point.slate = [job.slate_ids[row] for row in rows]
            points.append(point)
    return job.draft.model_copy(update={"points": points})


def _modest(priced: Points, objectives: Ints, rng: np.random.Generator) -> list[Floats]:
    """Each objective's best prices at every share in MODEST, and half of the others at a share in between."""
    extremes, mixes = (
        priced.genomes[np.unique(priced.measures[:, objectives].argmax(axis=0))],
        priced.genomes[1::2],
    )
    shares = np.exp(rng.uniform(np.log(MODEST[0]), np.log(MODEST[-1]), (len(mixes), 1)))
    return [*(share * extremes[extremes.any(axis=1)] for share in MODEST), shares * mixes]


def _described(points: Points, objectives: list[int]) -> list[FrontPoint]:
    kept = share_kept(points.measures[:, -1], points.measures[0, -1]).tolist()
    return [
        FrontPoint(objectives={OBJECTIVES[index]: row[index] for index in objectives}, relevance=share)
        for row, share in zip(points.measures.tolist(), kept, strict=True)
    ]


def build_encoded(encoded: bytes) -> bytes:
    return build(FrontJob.decode(encoded)).model_dump_json().encode()
