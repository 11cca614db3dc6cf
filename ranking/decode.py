"""Stage 5, decode: fills each slate position by position, inside a plan that keeps the quotas."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slatepace.engine.decoding import loop
from slatepace.engine.decoding.loop import DECODERS, Decoded, Feedback
from slatepace.engine.decoding.objectives import measure
from slatepace.ranking.objectives import MEASURES
from slatepace.ranking.steer import SteeredPool


@dataclass
class DecodedSlate(SteeredPool):
    """A pool with the slate `decoded` from it, and that slate's mean of each objective and of relevance."""

    decoded: Decoded | None
    measures: dict[str, float]


def decode(batch: Sequence[SteeredPool]) -> list[DecodedSlate]:
    """Slates with the same decoder go together, and those that the model follows go apart from the rest."""
    groups: dict[tuple[str, bool], list[int]] = defaultdict(list)
    for number, steered in enumerate(batch):
        if steered.pool:
            groups[steered.query.policy.decoder, bool(steered.model and steered.feedback_strength)].append(
                number
            )
    decoded: dict[int, Decoded] = {}
    for (decoder, is_fed_back), numbers in groups.items():
        group = [batch[number] for number in numbers]
        pools, prices = [each.pool for each in group if each.pool], np.array([each.prices for each in group])
        slates = loop.decode(pools, prices, DECODERS[decoder], _feedback(group) if is_fed_back else None)
        decoded.update(zip(numbers, slates, strict=True))
    return [_measured(steered, decoded.get(number)) for number, steered in enumerate(batch)]


def _feedback(group: Sequence[SteeredPool]) -> Feedback:
    """What the decoder needs to tell the model of each choice."""
    rows = [each.model for each in group if each.model]
    items = [each.model_items(each.pool.items) for each in group if each.pool]
    strengths = [each.feedback_strength for each in group]
    return Feedback(rows[0].session, rows[0].size, [each.row for each in rows], items, strengths)


def _measured(steered: SteeredPool, decoded: Decoded | None) -> DecodedSlate:
    pool, measures = steered.pool, {}
    if pool and decoded:
        measures = dict(zip(MEASURES, measure(pool, decoded.rows[None])[0].tolist(), strict=True))
    return DecodedSlate(**vars(steered), decoded=decoded, measures=measures)
