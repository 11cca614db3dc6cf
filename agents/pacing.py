"""Writes up why each item of a slate took its position."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from slatepace.agents.exploration import EXPLORATION
from slatepace.engine.arrays import Floats
from slatepace.engine.decoding.loop import Decoded
from slatepace.engine.decoding.outcome import running_totals
from slatepace.engine.decoding.pool import Pool
from slatepace.schemas.outputs import Recommendation


class Workings(NamedTuple):
    """What a slate's pacing events are made from. It holds nothing as long as the candidates."""

    pool: Pool
    decoded: Decoded
    prices: Floats
    pushes: dict[int, float]


def pacing_of(slate: Recommendation, workings: Workings) -> list[bytes]:
    """A `Pacing` message for each position, already as JSON: building the models would take twice as long."""
    return list(map(msgspec.json.encode, _events(slate, *workings)))


def _events(
    slate: Recommendation, pool: Pool, decoded: Decoded, prices: Floats, pushes: dict[int, float]
) -> Iterator[dict[str, Any]]:
    amounts, totals = running_totals(pool.amounts, pool.keys, pool.key_rule, pool.asked, decoded.rows)
    multipliers = decoded.multipliers * pool.unit
    for rule, push in pushes.items():
        multipliers[:, rule] = push * pool.unit
    # Measured from the pool's mean, so that an ordinary item has none.
    paid = pool.traits @ prices[:-1]
    bonuses = (paid[decoded.rows] - paid.sum() / len(paid)) * pool.unit
    names, targets = [quota.name for quota in slate.quotas], [quota.target for quota in slate.quotas]
    columns = (
        each.tolist() for each in (decoded.rows, decoded.forced, bonuses, amounts, totals, multipliers)
    )
    for item, row, forced, bonus, *by_rule in zip(slate.items, *columns, strict=True):
        for rule, push in pushes.items():
            forced |= (push * by_rule[0][rule] > 0) << rule
        yield {
            "request_id": slate.request_id,
            "position": item.position,
            "item_id": item.item_id,
            "relevance": item.score,
            "constraints": [
                {
                    "name": name,
                    "contribution": amount,
                    "cumulative": total,
                    "target": target,
                    "multiplier": size,
                }
                for name, target, amount, total, size in zip(names, targets, *by_rule, strict=False)
            ],
            "relevance_rank": row + 1,
            "objective_bonus": bonus,
            "placed_by": [name for rule, name in enumerate([*names, EXPLORATION]) if forced >> rule & 1],
        }
