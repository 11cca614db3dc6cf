"""Chooses how much of the model's reaction to a slate so far to use, on a stretch that it has not seen."""

from collections.abc import Mapping, Sequence

import numpy as np

from slatepace.backtest.blend import FEWEST_HELD_OUT, is_clear, weights_in
from slatepace.backtest.choices import Choice
from slatepace.backtest.measures import attention
from slatepace.engine.arrays import Floats
from slatepace.engine.decoding.library import pool_from_arrays
from slatepace.engine.decoding.loop import DECODERS, Feedback, decode
from slatepace.engine.decoding.shortlist import DEPTH
from slatepace.engine.models.scorer import Model, Scorer
from slatepace.engine.relevance import OF_MODEL, Setting

SHARES = (0.0, 0.1, 0.3)
SLATE = 10


def best_feedback(model: Model, choices: Mapping[Setting, Sequence[Choice]], fields: Sequence[str]) -> float:
    """The best of SHARES. Feedback costs time and can cost hits, so it has to do clearly better than none."""
    rows = []
    for setting, own in choices.items():
        weights = weights_in(model.card.blend, setting, fields)
        rows += [
            _gains(model.scorer, each.head(weights, DEPTH), weights) for each in own if len(each.history)
        ]
    if len(rows) < FEWEST_HELD_OUT:
        return model.card.feedback
    gains = np.transpose(rows)
    best = int(gains.mean(axis=1).argmax())
    return SHARES[best] if is_clear(gains[best] - gains[0]) else 0.0


def _gains(scorer: Scorer, choice: Choice, weights: Floats) -> list[float]:
    """The discounted gain of the hits in the slate decoded at each of SHARES."""
    k, count = min(SLATE, len(choice.chosen)), len(SHARES)
    pool, strengths = (
        pool_from_arrays(choice.terms @ weights, k),
        [weights[OF_MODEL.start] * s for s in SHARES],
    )
    session, items = scorer.start([choice.history] * count, k), [choice.model_items[pool.items]] * count
    feedback = Feedback(session, count, range(count), items, strengths)
    slates = decode([pool] * count, np.zeros((count, 1)), DECODERS["default"], feedback)
    return [float(choice.chosen[pool.items[slate.rows]] @ attention(k)) for slate in slates]
