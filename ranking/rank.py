"""`rank`, the one way from requests to slates. Kafka, a Python call, a replay and a backtest all use it."""

from collections.abc import Sequence
from typing import NamedTuple

from slatepace.ranking.answer import Answer, answer
from slatepace.ranking.candidates import find_candidates
from slatepace.ranking.decode import DecodedSlate, decode
from slatepace.ranking.effects import Effects, effects_of
from slatepace.ranking.query import Query
from slatepace.ranking.score import score
from slatepace.ranking.screen import screen
from slatepace.ranking.steer import steer
from slatepace.state.snapshot import Snapshot


class Ranking(NamedTuple):
    """The answer to a query, what serving it should change, and how the slate came about."""

    answer: Answer
    effects: Effects
    slate: DecodedSlate


def rank(queries: Sequence[Query], snapshot: Snapshot) -> list[Ranking]:
    """Ranks a batch and changes no state, so the same query and snapshot give the same slate.

    Each stage's result is that of the stage before it, with its own fields added.
    """
    candidates = [find_candidates(query, snapshot) for query in queries]
    screened = [screen(query, each, snapshot) for query, each in zip(queries, candidates, strict=True)]
    scored = score(screened)
    steered = [steer(each, snapshot) for each in scored]
    slates = decode(steered)
    return [Ranking(answer(slate), effects_of(slate), slate) for slate in slates]
