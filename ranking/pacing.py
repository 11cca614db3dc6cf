"""Writes up why each item of a slate took its position."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from slatepace.engine.arrays import Floats
from slatepace.engine.decoding.loop import Decoded
from slatepace.engine.decoding.outcome import running_totals
from slatepace.engine.decoding.pool import Pool
from slatepace.ranking.exploration import EXPLORATION


class PacingRecord(NamedTuple):
    """What a slate's pacing events are made from.

    A worker may hold a thousand, so it has nothing as long as the candidates, and few objects to collect.
    """

    request_id: str
    item_ids: list[str]
    scores: list[float]
    targets: dict[str, float]
    pool: Pool
    decoded: Decoded
    prices: Floats
    traffic_multipliers: dict[int, float]


def pacing_of(record: PacingRecord) -> list[bytes]:
    """A `Pacing` message for each position, already as JSON: building the models would take twice as long."""
    return list(map(msgspec.json.encode, _events(record)))


def _events(record: PacingRecord) -> Iterator[dict[str, Any]]:
    request_id, item_ids, scores, targets, pool, decoded, prices, traffic_multipliers = record
    amounts, totals = running_totals(pool.amounts, pool.keys, pool.key_rule, pool.asked, decoded.rows)
    multipliers = decoded.multipliers * pool.unit
    for rule, multiplier in traffic_multipliers.items():
        multipliers[:, rule] = multiplier * pool.unit
    # Measured from the pool's mean, so that an ordinary item has none.
    paid = pool.traits @ prices[:-1]
    bonuses = (paid[decoded.rows] - paid.sum() / len(paid)) * pool.unit
    columns = (
        each.tolist() for each in (decoded.rows, decoded.forced, bonuses, amounts, totals, multipliers)
    )
    by_position = zip(item_ids, scores, *columns, strict=True)
    for position, (item_id, score, row, forced, bonus, *by_rule) in enumerate(by_position, 1):
        for rule, multiplier in traffic_multipliers.items():
            forced |= (multiplier * by_rule[0][rule] > 0) << rule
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
            ],
            "relevance_rank": row + 1,
            "objective_bonus": bonus,
            "placed_by": [name for rule, name in enumerate([*targets, EXPLORATION]) if forced >> rule & 1],
        }
