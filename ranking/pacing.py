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


class PacedSteps(NamedTuple):
    """A rule that is paced over traffic, with the `codes` and `lifts` of the item at each position."""

    name: str
    target: float
    codes: Ints
    lifts: Floats | None

    def constraints(self, unit: float) -> list[dict[str, Any]]:
        counted = (self.codes >= 0).sum(axis=1, dtype=float)
        lifts = 0 * counted if self.lifts is None else self.lifts.sum(axis=1) * unit
        return [
            {
                "name": self.name,
                "contribution": amount,
                "cumulative": total,
                "target": self.target,
                "multiplier": size,
            }
            for amount, total, size in zip(
                counted.tolist(), counted.cumsum().tolist(), lifts.tolist(), strict=True
            )
        ]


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
    """A `Pacing` message for each position, already as JSON: building the models would take twice as long."""
    return [
        msgspec.json.encode(event) for slate in record.slates for event in _events(record.request_id, slate)
    ]


def _events(request_id: str, slate: SlatePacing) -> Iterator[dict[str, Any]]:
    item_ids, scores, targets, pool, decoded, prices, paced, *_ = slate
    amounts, totals = running_totals(pool.amounts, pool.keys, pool.key_rule, pool.asked, decoded.rows)
    multipliers = decoded.multipliers * pool.unit
    paced_steps = [rule.constraints(pool.unit) for rule in paced]
    # Measured from the pool's mean, so that an ordinary item has none.
    paid = pool.traits @ prices[:-1]
    bonuses = (paid[decoded.rows] - paid.sum() / len(paid)) * pool.unit
    columns = (
        each.tolist() for each in (decoded.rows, decoded.forced, bonuses, amounts, totals, multipliers)
    )
    tastes = slate.tastes.behind(slate.catalogue_rows) if slate.tastes else [{}] * len(item_ids)
    by_position = zip(item_ids, scores, *columns, strict=True)
    for position, (item_id, score, row, forced, bonus, *by_rule) in enumerate(by_position, 1):
        over_traffic = [steps[position - 1] for steps in paced_steps]
        placed_by = [name for rule, name in enumerate([*targets, EXPLORATION]) if forced >> rule & 1]
        if over_traffic and row >= position:
            placed_by += [step["name"] for step in over_traffic if step["multiplier"] > 0]
        yield {
            "request_id": request_id,
            "position": position,
            "item_id": item_id,
            "relevance": score,
            "constraints": [
                {
                    "name": name,
                    "contribution": amount,
                    "cumulative": total,
                    "target": target,
                    "multiplier": size,
                }
                for name, target, amount, total, size in zip(
                    targets, targets.values(), *by_rule, strict=False
                )
            ]
            + over_traffic,
            "relevance_rank": row + 1,
            "objective_bonus": bonus,
            "placed_by": placed_by,
            "boosts": {
                name: lifts[position - 1] for name, lifts in slate.boosts.items() if lifts[position - 1]
            },
            "tastes": tastes[position - 1],
            "removed": slate.removed if position == 1 else {},
            "row": slate.row,
        }
