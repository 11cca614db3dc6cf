"""Writes up why each item of a slate took its position."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.decoding.loop import Decoded
from slatepace.engine.decoding.outcome import running_totals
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
    return [_encode(event) for slate in record.slates for event in _events(record.request_id, slate)]


def _events(request_id: str, slate: SlatePacing) -> Iterator[Any]:
    item_ids, scores, targets, pool, decoded, prices, paced, *_ = slate
    amounts, totals = running_totals(pool.amounts, pool.keys, pool.key_rule, pool.asked, decoded.rows)
    multipliers = decoded.multipliers * pool.unit
    paced_steps = [rule.constraints(pool.unit) for rule in paced]
    # Measured from the pool's mean, so that an ordinary item has none.
    paid = pool.traits @ prices[:-1]
    bonuses = (paid[decoded.rows] - paid.sum() / len(paid)) * pool.unit
    columns = [
        each.tolist() for each in (decoded.rows, decoded.forced, bonuses, amounts, totals, multipliers)
    ]
    tastes = slate.tastes.behind(slate.catalogue_rows) if slate.tastes else [{}] * len(item_ids)
    names, aims, boosts = [*targets, EXPLORATION], targets.values(), slate.boosts.items()
    by_position = zip(item_ids, scores, tastes, *columns, strict=True)
    for index, (item_id, score, own_tastes, row, forced, bonus, added, sums, sizes) in enumerate(by_position):
        steps = list(map(_Step, names, added, sums, aims, sizes))
        placed_by = [name for rule, name in enumerate(names) if forced >> rule & 1] if forced else []
        for own in paced_steps:
            steps.append(step := own[index])
            if row > index and step.multiplier > 0:
                placed_by.append(step.name)
        lifts = {name: own[index] for name, own in boosts if own[index]} if boosts else {}
        causes = bonus, placed_by, lifts, own_tastes, {} if index else slate.removed
        yield _Event(request_id, index + 1, item_id, score, steps, row + 1, *causes, slate.row)
