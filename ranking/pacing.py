"""Writes up why each item of a slate took its position."""

from collections.abc import Iterator
from itertools import chain, count, repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.decoding.loop import Decoded
from slatepace.engine.decoding.outcome import slate_figures
from slatepace.engine.decoding.pool import Pool
from slatepace.ranking.exploration import EXPLORATION
from slatepace.ranking.tastes import Tastes
from slatepace.schemas.outputs import ConstraintStep, Pacing

# The messages' fields, in their order, in a form that is several times quicker to fill and write.
_Step: Any = msgspec.defstruct("Step", list(ConstraintStep.model_fields), gc=False)
_Event: Any = msgspec.defstruct("Event", list(Pacing.model_fields), gc=False)
_encode = msgspec.json.Encoder().encode


class PacedSteps(NamedTuple):
    """A rule that is paced over traffic, with the `codes` and `lifts` of the item at each position."""

    name: str
    target: float
    codes: Ints
    lifts: Floats | None

    def constraints(self, unit: float) -> list[Any]:
        counted = (self.codes >= 0).sum(axis=1, dtype=float)
        lifts = 0 * counted if self.lifts is None else self.lifts.sum(axis=1) * unit
        by_position = zip(counted.tolist(), counted.cumsum().tolist(), lifts.tolist(), strict=True)
        return [_Step(self.name, amount, total, self.target, size) for amount, total, size in by_position]


class SlatePacing(NamedTuple):
    """What one slate's pacing events are made from. `boosts` has each one's lift at each position.

    A worker may hold a thousand, so it has nothing as long as the candidates, and few objects to collect.
    """

    item_ids: list[str]
    scores: list[float]
    targets: dict[str, float]
    pool: Pool
    decoded: Decoded
    prices: Floats
    paced: list[PacedSteps]
    boosts: dict[str, list[float]]
    removed: dict[str, int]
    row: str | None
    tastes: Tastes | None
    catalogue_rows: Ints


class PacingRecord(NamedTuple):
    """The same for an answer, which has several slates if it is a page."""

    request_id: str
    slates: list[SlatePacing]

    @property
    def item_ids(self) -> list[str]:
        return [item_id for slate in self.slates for item_id in slate.item_ids]


def pacing_of(record: PacingRecord) -> list[bytes]:
    """A `Pacing` message for each position, as JSON."""
    return list(map(_encode, chain.from_iterable(_events(record.request_id, each) for each in record.slates)))


def _events(request_id: str, slate: SlatePacing) -> Iterator[Any]:
    item_ids, scores, targets, pool, (rows, _, multipliers, forced), prices, paced, *_ = slate
    bonuses, figures = slate_figures(pool[:], rows, np.ascontiguousarray(multipliers), prices)
    steps = [
        list(map(_Step, repeat(name), added, totals, repeat(target), sizes))
        for (name, target), (added, totals, sizes) in zip(targets.items(), figures.tolist(), strict=False)
    ]
    ranks, names, k = [row + 1 for row in rows.tolist()], list(enumerate([*targets, EXPLORATION])), len(rows)
    placed_by = [
        [name for rule, name in names if bits >> rule & 1] if bits else [] for bits in forced.tolist()
    ]
    for rule in paced:
        steps.append(own := rule.constraints(pool.unit))
        for index, step in enumerate(own):
            if ranks[index] > index + 1 and step.multiplier > 0:
                placed_by[index].append(rule.name)
    lifts: list[dict[str, float]] = [{}] * k
    if boosts := slate.boosts.items():
        lifts = [{name: own[index] for name, own in boosts if own[index]} for index in range(k)]
    tastes = slate.tastes.behind(slate.catalogue_rows) if slate.tastes else repeat({})
    causes = bonuses.tolist(), placed_by, lifts, tastes, chain([slate.removed], repeat({}))
    constraints = zip(*steps, strict=True) if steps else repeat(())
    return map(
        _Event, repeat(request_id), count(1), item_ids, scores, constraints, ranks, *causes, repeat(slate.row)
    )
