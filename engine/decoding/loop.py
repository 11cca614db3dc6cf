"""Fills a batch of slates position by position, telling the model each choice."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.compiled import compiled
from slatepace.engine.decoding.paced import PacedDecoder
from slatepace.engine.decoding.paper import PaperDecoder
from slatepace.engine.decoding.pool import Pool
from slatepace.engine.models.scorer import Session


class Decoder(Protocol):
    """One slate in progress. It records each position's multipliers, and a bit for each deciding rule."""

    multipliers: Floats
    forced: Ints

    def pick(self, position: int, relevance: Floats) -> int:
        """The pool's row for this position, given the relevance of each row after the slate so far."""


DecoderFactory = Callable[[Pool, Floats], Decoder]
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
    pools: Sequence[Pool | None], decoders: Sequence[Decoder | None], feedback: Feedback | None = None
) -> list[Decoded | None]:
    """A row with no pool gets no slate, and only keeps its place in the session."""
    active = [
        (row, pool, each)
        for row, (pool, each) in enumerate(zip(pools, decoders, strict=True))
        if pool and each
    ]
    width = max((len(pool.items) for _, pool, _ in active), default=0)
    length = max((len(pool.plan) for _, pool, _ in active), default=0)
    relevance = start = np.zeros((len(pools), width))
    items, strengths = np.full(start.shape, -1), np.zeros(len(pools))
    for row, pool, _ in active:
        start[row, : len(pool.items)] = pool.relevance
        if feedback:
            items[row, : len(pool.items)] = feedback.model_items[row]
            strengths[row] = feedback.strengths[row] / pool.unit
    if feedback and active:
        before = feedback.session.score(items)
    slates, relevances = np.zeros((len(pools), length), np.int64), np.zeros((len(pools), length))
    rows = np.arange(len(pools))
    for position in range(length):
        if feedback and position:
            feedback.session.advance(items[rows, slates[:, position - 1]])
            relevance = _shifted(start, before, feedback.session.score(items), items, strengths)
        for row, pool, decoder in active:
            if position < len(pool.plan):
                scores = relevance[row, : len(pool.items)]
                slates[row, position] = chosen = decoder.pick(position, scores)
                relevances[row, position] = scores[chosen]
    decoded: list[Decoded | None] = [None] * len(pools)
    for row, pool, decoder in active:
        k = len(pool.plan)
        decoded[row] = Decoded(slates[row, :k], relevances[row, :k], decoder.multipliers, decoder.forced)
    return decoded
