"""`rank`, the one way from requests to slates. Kafka, a Python call, a replay and a backtest all use it."""

from collections.abc import Sequence
from typing import NamedTuple

from slatepace.ranking.answer import Answer, answer
from slatepace.ranking.candidates import CandidateSet, find_candidates
from slatepace.ranking.decode import DecodedSlate, decode
from slatepace.ranking.effects import Effects, effects_of
from slatepace.ranking.page import page_answer, row_query
from slatepace.ranking.query import Query
from slatepace.ranking.score import score
from slatepace.ranking.screen import screen
from slatepace.ranking.stale import needs_whole_catalogue, popular_candidates
from slatepace.ranking.steer import steer
from slatepace.state.snapshot import Snapshot


class Ranking(NamedTuple):
    """The answer to a query, what serving it should change, and how the slate came about.

    A page has a ranking for each of its `rows`, which hold its effects and slates.
    """

    answer: Answer
    effects: Effects
    slate: DecodedSlate
    rows: Sequence["Ranking"] = ()


def rank(queries: Sequence[Query], snapshot: Snapshot) -> list[Ranking]:
    """Ranks a batch and changes no state, so the same query and snapshot give the same slate.

    Pages are ranked a row at a time, and all other queries together.
    """
    slates = iter(_rank_slates([query for query in queries if not query.request.rows], snapshot))
    return [_rank_page(query, snapshot) if query.request.rows else next(slates) for query in queries]


def _rank_slates(queries: Sequence[Query], snapshot: Snapshot) -> list[Ranking]:
    """A stale query is tried on a few popular items, and gets the whole catalogue if those will not do."""
    popular = [popular_candidates(query, snapshot) for query in queries]
    candidates = [
        few or find_candidates(query, snapshot) for query, few in zip(queries, popular, strict=True)
    ]
    rankings = _stages(queries, candidates, snapshot)
    for number, (query, few) in enumerate(zip(queries, popular, strict=True)):
        if few and needs_whole_catalogue(rankings[number].slate):
            [rankings[number]] = _stages([query], [find_candidates(query, snapshot)], snapshot)
    return rankings


def _stages(
    queries: Sequence[Query], candidates: Sequence[CandidateSet], snapshot: Snapshot
) -> list[Ranking]:
    """The five stages that follow. Each one's result is that of the one before, with its own fields added."""
    screened = [screen(query, each, snapshot) for query, each in zip(queries, candidates, strict=True)]
    scored = score(screened)
    steered = [steer(each, snapshot) for each in scored]
    slates = decode(steered)
    return [Ranking(answer(slate), effects_of(slate), slate) for slate in slates]


def _rank_page(page: Query, snapshot: Snapshot) -> Ranking:
    rows: list[Ranking] = []
    for row in page.request.rows or ():
        rows += _rank_slates([row_query(page, row, [earlier.answer for earlier in rows], snapshot)], snapshot)
    return rows[0]._replace(answer=page_answer([row.answer for row in rows]), rows=rows)
