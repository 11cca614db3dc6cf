"""Fills a batch of slates position by position, telling the model each choice."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from slatepace.engine.arrays import Floats, Ints, padded
from slatepace.engine.compiled import compiled
from slatepace.engine.decoding.paced import decode_at
from slatepace.engine.decoding.paper import PaperDecoder
from slatepace.engine.decoding.pool import Pool
from slatepace.engine.decoding.stepwise import PacedDecoder
from slatepace.engine.decoding.whole import feed_back, whole_slate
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
    """How a batch of slates reaches the model, which has a session of `size` rows.

    For each pool it holds its row in the session, the model's index of its items (or −1), and the points
    of score that an item moves when its logit moves by one.
    """

    session: Session
    size: int
    rows: Sequence[int]
    model_items: Sequence[Ints]
    strengths: Sequence[float]


def decode(
    pools: Sequence[Pool], prices: Floats, factory: DecoderFactory, feedback: Feedback | None = None
) -> list[Decoded]:
    """A slate for each pool, at its row of prices. Without `feedback`, scores stay as they are."""
    if factory is PacedDecoder and feedback is None:
        return [_on_fixed_scores(pool, own) for pool, own in zip(pools, prices, strict=True)]
    if (
        factory is PacedDecoder
        and feedback
        and (arrays := getattr(feedback.session, "compiled_arrays", None))
    ):
        each = zip(pools, prices, feedback.rows, feedback.model_items, feedback.strengths, strict=True)
        return [
            Decoded(*whole_slate(pool[:], own, arrays, row, items, strength / pool.unit))
            for pool, own, row, items, strength in each
        ]
    return _position_by_position(pools, factory(pools, prices), feedback)


def _on_fixed_scores(pool: Pool, prices: Floats) -> Decoded:
    slates, multipliers, forced, _ = decode_at(pool[:], prices[None], True)
    return Decoded(rows := slates[0], pool.relevance[rows], multipliers, forced)


def _position_by_position(
    pools: Sequence[Pool], decoder: Decoder, feedback: Feedback | None
) -> list[Decoded]:
    lengths, rule_counts = [len(pool.plan) for pool in pools], [len(pool.limits) for pool in pools]
    relevance = base = padded([pool.relevance for pool in pools], 0.0)
    shape, rows = (len(pools), max(lengths)), np.arange(len(pools))
    if feedback:
        # The session's other rows stand still.
        own, items = np.array(feedback.rows), np.full((feedback.size, base.shape[1]), -1)
        items[own], fed = padded(feedback.model_items, -1), np.full(feedback.size, -1)
        strengths = np.divide(feedback.strengths, [pool.unit for pool in pools])
        before = feedback.session.score(items)
    slates, forced, relevances = np.zeros(shape, np.int64), np.zeros(shape, np.int64), np.zeros(shape)
    multipliers = np.zeros((*shape, max(rule_counts)))
    for position in range(shape[1]):
        slates[:, position] = chosen = decoder.pick(position, relevance, multipliers, forced)
        relevances[:, position] = relevance[rows, chosen]
        if feedback and position + 1 < shape[1]:
            fed[own] = items[own, chosen]
            feedback.session.advance(fed.copy())
            relevance = _fed_back(base, before, feedback.session.score(items), items, own, strengths)
    return [
        Decoded(slates[row, :k], relevances[row, :k], multipliers[row, :k, :rules], forced[row, :k])
        for row, (k, rules) in enumerate(zip(lengths, rule_counts, strict=True))
    ]


@compiled
def _fed_back(
    base: Floats, before: Floats, after: Floats, items: Ints, rows: Ints, strengths: Floats
) -> Floats:
    relevance = np.empty(base.shape)
    for pool, row in enumerate(rows):
        feed_back(base[pool], before[row], after[row], items[row], strengths[pool], relevance[pool])
    return relevance
