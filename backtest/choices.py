"""What users chose among which candidates, as tables of relevance's terms."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from slatepace.backtest.visits import Visit, before_their_events
from slatepace.engine.arrays import Floats, Ints, best_in_order
from slatepace.engine.decoding.pool import BARRED
from slatepace.engine.decoding.prepare import finite_scores
from slatepace.engine.models.scorer import Model
from slatepace.engine.relevance import (
    ITEM_TERMS,
    OF_CURVES,
    OF_MODEL,
    OF_REACTIONS,
    OF_REPEATS,
    SINCE_LAST_VISIT,
    TERMS,
    Setting,
    curve_terms,
    item_terms,
)
from slatepace.engine.tastes import TASTE_TERMS
from slatepace.files.log import Log
from slatepace.ranking.blend import arrivals, trends_of
from slatepace.ranking.candidates import NOWHERE
from slatepace.ranking.interactions import reactions_of, repeats_of
from slatepace.ranking.score import ScoredCandidates
from slatepace.ranking.tastes import profile_of
from slatepace.schemas.policy import Policy
from slatepace.streams.local.pipeline import Pipeline
from slatepace.streams.local.timeline import as_it_happened

LEADERS, OTHERS = 150, 150
# The weight of every taste in a second list of leaders, since fitted tastes may be stronger than today's.
KEEN = 3.0
# The weights that pick the leaders are fitted after this many choices, and whenever those have quadrupled.
FIRST_FIT = 25


class Choice(NamedTuple):
    """Some of a request's candidates: their terms, how many each stands for, and each hit's weight.

    The hits of one request say more than one hit, but less than as many separate requests would.
    `history` and `model_items` are in the model's indices, and empty if it was not asked.
    """

    terms: Floats
    stands_for: Floats
    chosen: Floats
    history: Ints = NOWHERE
    model_items: Ints = NOWHERE

    def head(self, weights: Floats, length: int) -> "Choice":
        """The candidates that these weights put among the request's first `length`, best first."""
        order = np.argsort(-(self.terms @ weights), kind="stable")
        rows = order[self.stands_for[order].cumsum() - self.stands_for[order] < length]
        items = self.model_items[rows] if len(self.model_items) else NOWHERE
        return Choice(self.terms[rows], self.stands_for[rows], self.chosen[rows], self.history, items)


def terms_of(scored: ScoredCandidates, places: Ints) -> Floats:
    """A row for each of these candidates: TERMS, and then TASTE_TERMS for each of the policy's fields."""
    query, candidates, rows = scored.query, scored.candidates, scored.candidates.rows_at(places)
    terms, row_of = np.zeros((len(places) + 1, len(TERMS)), np.float32), np.full(len(scored.states), -1)
    row_of[places] = np.arange(len(places))
    if candidates.given_scores is not None:
        given = finite_scores(candidates.given_scores)[places]
        terms[:-1, OF_MODEL.start] = (given - given.max()).clip(-1e18)
    else:
        shared = item_terms(scored.items.derived(trends_of)[:, rows], scored.items.is_new[rows])
        terms[:-1, : len(ITEM_TERMS)] = shared
        terms[:-1, OF_CURVES] = curve_terms(shared)
        if scored.model:
            terms[:-1, OF_MODEL] = np.column_stack([logits[places] for logits in scored.model.logits])
        repeated, own = repeats_of(query, candidates, scored.model.logits.own if scored.model else None)
        terms[row_of[repeated], OF_REPEATS] = own
    reacted, own = reactions_of(scored.interactions, candidates)
    terms[row_of[reacted], OF_REACTIONS] = own
    terms[:-1, SINCE_LAST_VISIT] = (
        scored.items.derived(arrivals)[rows] > query.now - scored.interactions.time_away()
    )
    tastes = profile_of(query, scored.items, scored.interactions).terms_of(rows)
    return np.hstack([terms[:-1], tastes.reshape(len(places), -1)], dtype=np.float32)


def choice_of(scored: ScoredCandidates, visit: Visit, rng: np.random.Generator) -> Choice | None:
    """The hits, the repeats, the leaders, and a sample of the rest."""
    is_open = scored.states != BARRED
    hits = scored.candidates.places_among(visit.taken)
    hits = hits[is_open[hits]]
    if not len(hits):
        return None
    is_certain, repeats = np.zeros(len(is_open), bool), repeats_of(scored.query, scored.candidates)[0]
    profile, keen = profile_of(scored.query, scored.items, scored.interactions), scored.scores.copy()
    profile.weighed(np.full((len(profile.known.fields), len(TASTE_TERMS)), KEEN)).add_to(
        keen, scored.candidates
    )
    for scores in (scored.scores, keen):
        is_certain[best_in_order(np.where(is_open, scores, -np.inf), LEADERS)] = True
    is_certain[np.concatenate([hits, repeats])] = True
    rest = np.flatnonzero(is_open & ~is_certain)
    drawn = rng.choice(rest, min(len(rest), OTHERS), replace=False)
    places = np.concatenate([np.flatnonzero(is_open & is_certain), drawn])
    stands_for = np.where(is_certain[places], 1.0, len(rest) / max(len(drawn), 1))
    asked = (scored.model.history, scored.model_items(places)) if scored.model else (NOWHERE, NOWHERE)
    return Choice(terms_of(scored, places), stands_for, np.isin(places, hits) / np.sqrt(len(hits)), *asked)


def choices_in(
    log: Log,
    model: Model,
    visits: Sequence[Visit],
    policy: Policy,
    seed: int,
    fit: Callable[[Mapping[Setting, Sequence[Choice]]], dict[str, float]],
) -> dict[Setting, list[Choice]]:
    """Replays the log, and notes each visit's choice before its events are known.

    Of the policy, only what shapes tastes is read. The blend is `fit` along the way, so that the leaders
    are the candidates that will be served and not the bare model's.
    """
    visit_of, rng = {each.request.request_id: each for each in visits}, np.random.default_rng(seed)
    choices: dict[Setting, list[Choice]] = defaultdict(list)

    def watch(scored: ScoredCandidates) -> None:
        if choice := choice_of(scored, visit_of[scored.query.request.request_id], rng):
            choices[scored.setting].append(choice)

    preferences = policy.preferences.model_copy(update={"learn_from_outcomes": False})
    bare = Policy(relevance_budget=0, feedback=0, pacing_sample=0, scores=policy.scores)
    bare = bare.changed(tastes=policy.tastes, preferences=preferences)
    messages = as_it_happened(
        before_their_events(log.event_rows(), visits), log.item_versions, hides_future=True
    )
    pipeline, due = Pipeline(model, [bare], partitions=1, watcher=watch), FIRST_FIT
    for _ in pipeline.feed(messages):
        if due <= (count := sum(map(len, choices.values()))) < len(visits) / 2:
            card, due = model.card.model_copy(update={"blend": fit(choices)}), 4 * count
            pipeline.snapshot.put_model(Model(model.scorer, card))
    return choices
