"""Fills a batch of slates position by position, telling the model each choice."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from slatepace.engine.arrays import Floats, Ints, padded
from slatepace.engine.compiled import compiled
from slatepace.engine.decoding.paced import PacedDecoder
from slatepace.engine.decoding.paper import PaperDecoder
from slatepace.engine.decoding.pool import Pool
from slatepace.engine.models.scorer import Session


class Decoder(Protocol):
    """A batch of slates in progress."""

    def pick(self, position: int, relevance: Floats, multipliers: Floats, forced: Ints) -> Ints:
        """Each pool's row for this position, given `relevance[pool, row]` after its slate so far.

        It fills in `multipliers[pool, position, rule]`, and in `forced[pool, position]` a bit for each
        rule that kept a better item from the position.
        """


# From pools and a row of prices for each.
DecoderFactory = Callable[[Sequence[Pool], Floats], Decoder]
DECODERS: dict[str, DecoderFactory] = {"default": PacedDecoder, "spdd-paper": PaperDecoder}


class Decoded(NamedTuple):
    """A finished slate as rows of its pool, with each one's relevance when it was chosen."""

    rows: Ints
    relevance: Floats
    multipliers: Floats
    forced: Ints


class Feedback(NamedTuple):
    """A session with a row for each pool, the model's index of each pool's items (or −1), and how many
    points of score an item moves when its logit moves by one."""

    session: Session
    model_items: Sequence[Ints]
    strengths: Sequence[float]


@compiled
def _shifted(relevance: Floats, before: Floats, after: Floats, items: Ints, strengths: Floats) -> Floats:
    """Only a change against the pool's mean counts, so items new to the model keep their place."""
    shifted = relevance.copy()
    for row in range(len(items)):
        total, known = 0.0, 0
        for column in range(items.shape[1]):
            if items[row, column] >= 0 and np.isfinite(after[row, column] - before[row, column]):
                total, known = total + (after[row, column] - before[row, column]), known + 1
        for column in range(items.shape[1]):
            change = after[row, column] - before[row, column]
            if items[row, column] >= 0 and np.isfinite(change):
                shifted[row, column] += strengths[row] * (change - total / known)
    return shifted


def decode(
    pools: Sequence[Pool], prices: Floats, factory: DecoderFactory, feedback: Feedback | None = None
) -> list[Decoded]:
    lengths, rule_counts = [len(pool.plan) for pool in pools], [len(pool.limits) for pool in pools]
    relevance = start = padded([pool.relevance for pool in pools], 0.0)
    if feedback:
        items = padded(feedback.model_items, -1)
        strengths = np.divide(feedback.strengths, [pool.unit for pool in pools])
        before = feedback.session.score(items)
    shape, decoder, rows = (len(pools), max(lengths)), factory(pools, prices), np.arange(len(pools))
    slates, forced, relevances = np.zeros(shape, np.int64), np.zeros(shape, np.int64), np.zeros(shape)
    multipliers = np.zeros((*shape, max(rule_counts)))
    for position in range(shape[1]):
        slates[:, position] = chosen = decoder.pick(position, relevance, multipliers, forced)
        relevances[:, position] = relevance[rows, chosen]
        if feedback and position + 1 < shape[1]:
            feedback.session.advance(items[rows, chosen])
            relevance = _shifted(start, before, feedback.session.score(items), items, strengths)
    return [
        Decoded(slates[row, :k], relevances[row, :k], multipliers[row, :k, :rules], forced[row, :k])
        for row, (k, rules) in enumerate(zip(lengths, rule_counts, strict=True))
    ]
