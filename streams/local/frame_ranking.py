"""Ranks a frame of scores: together the lists that allow it, and the rest as single requests."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import tee
from typing import Any

import numpy as np

from slatepace.agents.effects import count_slates
from slatepace.agents.front import SAMPLE
from slatepace.agents.router import partition_of_key
from slatepace.engine.arrays import Ints
from slatepace.ranking.answer import Answer
from slatepace.ranking.candidates import CandidateSet
from slatepace.ranking.lists import ListRanker
from slatepace.ranking.query import Query
from slatepace.schemas.candidates import CandidateList
from slatepace.schemas.errors import MessageError
from slatepace.schemas.fields import MAX_ID_LENGTH, MAX_K, as_text
from slatepace.schemas.inputs import Request
from slatepace.state.records import User
from slatepace.state.snapshot import Variant
from slatepace.streams.local.arguments import request_of
from slatepace.streams.local.frames import ScoreFrame
from slatepace.streams.local.pipeline import Pipeline

# Fewer lists are not worth loading the compiled loop for.
FEWEST_TOGETHER = 16

Users = dict[int, tuple[str, User]]


def rank_frame(frame: ScoreFrame[Any], shared: dict[str, Any], pipeline: Pipeline) -> Ints:
    """The places of each list's slate, padded with −1. `shared` are the fields of every request."""
    # The user's id is lent to the request's events, so it cannot be left empty.
    first_user = next(iter(frame.users), None)
    request = request_of(shared | {"user_id": first_user, "candidates": []})
    pipeline.snapshot.check_surface(request)
    names = list(map(as_text, frame.users))
    together, is_single = list[tuple[ListRanker, Ints, Users]](), np.ones(len(names), bool)
    if len(names) >= FEWEST_TOGETHER and (candidates := _all_items(frame, pipeline)):
        pipeline.refresh_if_due(request)
        together = list(_lists_to_rank_together(frame, names, request, candidates, pipeline))
    for _, numbers, _ in together:
        is_single[numbers] = False
    singles = np.flatnonzero(is_single)
    # Each is read twice, so that a bad one changes nothing and no more than a few are ever held.
    for _ in _requests(frame, singles, shared):
        pass
    places = np.full((len(names), MAX_K if request.rows else request.k), -1)
    for ranker, numbers, users in together:
        slates, partition = ranker.rank(frame.lists, numbers, users, SAMPLE), pipeline.partition_of(request)
        places[numbers] = slates.places
        count_slates(ranker.query, slates, partition.tables)
        for query, pool in slates.samples:
            partition.fronts.note_pool(query, pool)
    asked, sent = tee(_requests(frame, singles, shared))
    answers = (output for output in pipeline.handle(sent) if type(output) is Answer)
    for answer, single, number in zip(answers, asked, singles.tolist(), strict=True):
        own = frame.places_in(single.candidates or CandidateList.of([]), answer.recommendation)
        places[number, : len(own)] = own
    return places


def _requests(frame: ScoreFrame[Any], numbers: Ints, shared: dict[str, Any]) -> Iterator[Request]:
    for number, columns in zip(numbers.tolist(), frame.columns(numbers), strict=True):
        try:
            candidates = CandidateList.of_columns(*columns)
            yield request_of(shared | {"user_id": frame.users[number], "candidates": candidates})
        except ValueError as error:
            raise MessageError(f"scores of user {frame.users[number]!r:.60}: {error}") from None


def _all_items(frame: ScoreFrame[Any], pipeline: Pipeline) -> CandidateSet | None:
    """None if an item is invalid, which its list's own request will say, or has its id in two spellings."""
    try:
        ids, fields = frame.items()
    except ValueError:
        return None
    is_distinct = len(set(ids)) == len(ids)
    return CandidateSet.of_ids(pipeline.snapshot.catalogue, ids, fields) if is_distinct else None


def _lists_to_rank_together(
    frame: ScoreFrame[Any], names: list[Any], request: Request, candidates: CandidateSet, pipeline: Pipeline
) -> Iterator[tuple[ListRanker, Ints, Users]]:
    """For each arm: its ranker, the numbers of its lists, and the known users by their turn among those."""
    snapshot, by_variant = pipeline.snapshot, defaultdict[Variant, list[int]](list)
    surface, tables = snapshot.surface_for(request), [partition.tables for partition in pipeline.partitions]
    for number, name in enumerate(names):
        if type(name) is str and 0 < len(name) <= MAX_ID_LENGTH and name.isprintable():
            by_variant[surface.variant_of(name)].append(number)
    nobodys = request.model_copy(update={"user_id": None})
    queries = [Query.of(nobodys, User(), snapshot, None, variant) for variant in by_variant]
    rankers = [ListRanker(query, candidates, snapshot) for query in queries]
    if not (rankers := [ranker for ranker in rankers if ranker.is_usable]):
        return
    is_regular = frame.regular_lists(set().union(*(ranker.fields_read for ranker in rankers))).tolist()
    for ranker in rankers:
        numbers, users = list(filter(is_regular.__getitem__, by_variant[ranker.query.variant])), Users()
        hides_own = ranker.query.policy.hide_own
        for turn, name in enumerate(map(names.__getitem__, numbers)):
            own = tables[partition_of_key(name, len(tables))]
            if request.personalize and own.has_user(name):
                users[turn] = name, own.peek_user(name)
            elif hides_own:
                users[turn] = name, ranker.query.user
        yield ranker, np.array(numbers, np.int64), users
