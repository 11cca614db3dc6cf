"""Writes up why each item of a slate took its position."""

from collections.abc import Iterator
from typing import Any

import msgspec

from slatepace.agents.decode import Work
from slatepace.agents.exploration import EXPLORATION
from slatepace.engine.decoding.loop import Decoded
from slatepace.engine.decoding.outcome import running_totals
from slatepace.engine.decoding.pool import Pool
from slatepace.schemas.outputs import QuotaOutcome, RankedItem


def pacing_of(
    work: Work, pool: Pool, decoded: Decoded, items: list[RankedItem], quotas: list[QuotaOutcome]
) -> list[bytes]:
    """A `Pacing` message for each position, already as JSON: building the models would take twice as long."""
    return list(map(msgspec.json.encode, _events(work, pool, decoded, items, quotas)))


def _events(
    work: Work, pool: Pool, decoded: Decoded, items: list[RankedItem], quotas: list[QuotaOutcome]
) -> Iterator[dict[str, Any]]:
    amounts, totals = running_totals(pool.amounts, pool.keys, pool.key_rule, pool.asked, decoded.rows)
    multipliers = decoded.multipliers * pool.unit
    for rule, push in work.pushes.items():
        multipliers[:, rule] = push * pool.unit
    # Measured from the pool's mean, so that an ordinary item has none.
    paid = pool.traits @ work.prices[:-1]
    bonuses = (paid[decoded.rows] - paid.sum() / len(paid)) * pool.unit
    names, targets = [quota.name for quota in quotas], [quota.target for quota in quotas]
    columns = (
        each.tolist() for each in (decoded.rows, decoded.forced, bonuses, amounts, totals, multipliers)
    )
    for item, row, forced, bonus, *by_rule in zip(items, *columns, strict=True):
        for rule, push in work.pushes.items():
            forced |= (push * by_rule[0][rule] > 0) << rule
        yield {
            "request_id": work.task.request.request_id,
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
