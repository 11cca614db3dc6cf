"""Stage 3, score: gives each candidate the caller's score, or the model's blended with popularity."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple, cast

import numpy as np

from slatepace.engine import relevance
from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.decoding.pool import OPEN
from slatepace.engine.decoding.prepare import finite_scores
from slatepace.engine.decoding.shortlist import DEPTH, shortlist
from slatepace.engine.models.scorer import Retriever, Session
from slatepace.engine.relevance import ITEM_TERMS, MODEL_TERMS, SETTINGS, Setting
from slatepace.ranking.candidates import NOWHERE, CandidateSet
from slatepace.ranking.logits import Logits, logits_of, model_history
from slatepace.ranking.screen import ScreenedCandidates
from slatepace.state.item_arrays import ItemArrays
from slatepace.state.user import MOST_HISTORY, history_of, without_echoes

RETRIEVED = 4000


class ModelRow(NamedTuple):
    """One query's row in the model's session, which has `size` rows in all, and what it read and gave."""

    session: Session
    size: int
    row: int
    history: Ints
    logits: Logits


@dataclass
class ScoredCandidates(ScreenedCandidates):
    """Screened candidates with their `scores`, blended with the weights of `setting`.

    `model` is None where the model took no part.
    """

    scores: Floats
    setting: Setting
    model: ModelRow | None

    @property
    def feedback_strength(self) -> float:
        """How many points of score an item moves when the slate so far moves its logit by one."""
        return self.query.policy.feedback * float(self.items.derived(prior_of, self.setting)[1][0])

    def model_items(self, places: Ints) -> Ints:
        return self.items.model_index[self.candidates.rows_at(places)]


def score(batch: Sequence[ScreenedCandidates]) -> list[ScoredCandidates]:
    """The queries that have a history share one session of the model."""
    batch, rows = list(batch), dict[int, ModelRow]()
    histories = {number: found for number, each in enumerate(batch) if len(found := _history(each))}
    if histories and (model := batch[0].items.model):
        slots = max(batch[number].query.request.k for number in histories)
        session = model.scorer.start(list(histories.values()), slots)
        for row, number in enumerate(histories):
            # `isinstance` takes 50 µs to test a protocol.
            if batch[number].candidates.rows is None and hasattr(session, "retrieve"):
                batch[number] = _narrowed(batch[number], cast(Retriever, session).retrieve(row, RETRIEVED))
        logits = logits_of(batch[0].items, session, [batch[number].candidates for number in histories])
        for row, (number, history) in enumerate(histories.items()):
            rows[number] = ModelRow(session, len(histories), row, history, logits[row])
    return [_scored(screened, rows.get(number)) for number, screened in enumerate(batch)]


def _history(screened: ScreenedCandidates) -> Ints:
    """What the model should read, which is nothing if it is not to be asked."""
    query, given = screened.query, screened.query.request.history
    if not screened.items.model or screened.candidates.given_scores is not None or query.is_stale:
        return NOWHERE
    ids = history_of(query.user) if given is None else without_echoes(given[-MOST_HISTORY:])
    if query.request.anchor:
        ids = without_echoes([*ids, query.request.anchor])
    return model_history(screened.items, ids, query.policy.new_items.borrow)


def _narrowed(screened: ScreenedCandidates, retrieved: Ints) -> ScreenedCandidates:
    """Cuts a large catalogue to the model's likely items, and popular ones for each quota and paced rule."""
    items, depth = screened.items, max(DEPTH, screened.query.request.k)
    popularity = items.derived(prior_of, "catalogue-newcomer")[0]
    classes = screened.rules.classes
    popular = shortlist(popularity, screened.states, items.catalogue.precedence, classes, depth)
    owed = (
        rule.worth_scoring(popularity, screened.states == OPEN, depth, screened.query.request.request_id)
        for rule in screened.rules.paced
    )
    rows = np.unique(np.concatenate([items.known_rows[retrieved], popular, *owed]))
    return replace(
        screened, candidates=CandidateSet.part(items.catalogue, rows), states=screened.states[rows]
    )


def _scored(screened: ScreenedCandidates, model: ModelRow | None) -> ScoredCandidates:
    query, candidates = screened.query, screened.candidates
    setting = SETTINGS[query.request.candidates is not None, model is not None]
    if candidates.given_scores is not None:
        scores = finite_scores(candidates.given_scores)
    else:
        prior, weights = screened.items.derived(prior_of, setting)
        if model is None:
            scores = candidates.take(prior).copy()
        else:
            borrowed_weight = weights[1] * query.policy.new_items.borrow
            scores = relevance.with_logits(candidates.take(prior), *model.logits, weights[0], borrowed_weight)
        if query.user.consumed and any(repeat_weights := weights[len(MODEL_TERMS) :]):
            places, terms = repeats_of(screened)
            scores[places] += terms @ repeat_weights
    return ScoredCandidates(**vars(screened), scores=scores, setting=setting, model=model)


def item_terms(items: ItemArrays) -> Floats:
    return relevance.item_terms(items.counts, items.catalogue.ages(items.clock), items.is_new)


def prior_of(items: ItemArrays, setting: Setting) -> tuple[Floats, Floats]:
    """The part of each item's score that is the same for everyone, and the weights of the other terms."""
    weights = relevance.weights_of(items.model.card.blend if items.model else {}, setting)
    scores = np.einsum("ij,j->i", items.derived(item_terms), weights[: len(ITEM_TERMS)])
    return scores, weights[len(ITEM_TERMS) :]


def repeats_of(screened: ScreenedCandidates) -> tuple[Ints, Floats]:
    """The places of the candidates that the user took before, and their REPEAT_TERMS."""
    consumed = screened.query.user.consumed
    places = screened.candidates.places(consumed)
    times, counts = np.fromiter(chain.from_iterable(consumed.values()), float).reshape(-1, 2).T
    is_taken = (places >= 0) & (counts > 0)
    return places[is_taken], relevance.repeat_terms(screened.query.now - times[is_taken], counts[is_taken])
