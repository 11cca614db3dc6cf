"""Stage 3, score: the caller's score, or the model's blended with popularity; then the user's tastes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from slatepace.engine import relevance
from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.decoding.pool import OPEN
from slatepace.engine.decoding.prepare import finite_scores
from slatepace.engine.decoding.shortlist import DEPTH, shortlist
from slatepace.engine.models.scorer import Retriever, Session
from slatepace.engine.relevance import (
    OF_MODEL,
    OF_REACTIONS,
    OF_REPEATS,
    SETTINGS,
    SINCE_LAST_VISIT,
    Setting,
)
from slatepace.ranking.blend import arrivals, prior_of, taste_weights_of, usual_taste_weight
from slatepace.ranking.candidates import NOWHERE, CandidateSet
from slatepace.ranking.interactions import Interactions, reactions_of, repeats_of
from slatepace.ranking.logits import Logits, logits_of, model_history
from slatepace.ranking.screen import ScreenedCandidates
from slatepace.ranking.tastes import Tastes, profile_of
from slatepace.state.item_arrays import ItemArrays
from slatepace.state.records import User
from slatepace.state.user import MOST_HISTORY, history_of, without_echoes

RETRIEVED = 4000
# An anchor's labels weigh this many times the usual taste, and the user's own tastes keep this share.
ANCHOR_WEIGHT, SHARE_BESIDE_ANCHOR = 2.0, 0.25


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

    `model` and `tastes` are None where they took no part.
    """

    scores: Floats
    setting: Setting
    model: ModelRow | None
    interactions: Interactions
    tastes: Tastes | None

    @property
    def feedback_strength(self) -> float:
        """How many points of score an item moves when the slate so far moves its logit by one."""
        weights, share = self.items.derived(prior_of, self.setting)[1], self.query.policy.feedback
        if share is None:
            share = self.items.model.card.feedback if self.items.model else 0.0
        return share * float(weights[OF_MODEL.start])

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


def adds_to_given_scores(items: ItemArrays) -> bool:
    """A caller's scores stay as they are, unless training found that tastes add to them."""
    return bool(items.model and relevance.fitted_setting(items.model.card.blend, "scored"))


def _scored(screened: ScreenedCandidates, model: ModelRow | None) -> ScoredCandidates:
    query, candidates, items = screened.query, screened.candidates, screened.items
    user = User() if query.is_stale else query.user
    interactions, tastes = Interactions.standing(user, items.catalogue, query.now), None
    if candidates.given_scores is None:
        setting = SETTINGS[query.request.candidates is not None, model is not None]
        scores = _blended(screened, setting, model)
    else:
        setting, scores = "scored", finite_scores(candidates.given_scores)
    if setting != "scored" or adds_to_given_scores(items):
        scores = scores.copy() if setting == "scored" else scores
        _add_past(scores, screened, interactions, items.derived(prior_of, setting)[1])
        if tastes := _tastes(screened, setting, interactions):
            tastes.add_to(scores, candidates)
    return ScoredCandidates(
        **vars(screened),
        scores=scores,
        setting=setting,
        model=model,
        interactions=interactions,
        tastes=tastes,
    )


def _blended(screened: ScreenedCandidates, setting: Setting, model: ModelRow | None) -> Floats:
    """Popularity, the model's logit, and what the user took before."""
    query, candidates = screened.query, screened.candidates
    prior, weights = screened.items.derived(prior_of, setting)
    if model is None:
        scores = candidates.take(prior).copy()
    else:
        own, borrowed = weights[OF_MODEL].tolist()
        borrowed *= query.policy.new_items.borrow
        scores = relevance.with_logits(candidates.take(prior), *model.logits, own, borrowed)
    if query.user.consumed and any(weights[OF_REPEATS].tolist()):
        places, terms = repeats_of(query, candidates, model.logits.own if model else None)
        relevance.add_weighted(scores, places, terms, weights[OF_REPEATS])
    return scores


def _add_past(
    scores: Floats, screened: ScreenedCandidates, interactions: Interactions, weights: Floats
) -> None:
    """The user's own reactions to each item and impressions of it, and what is new since their last visit."""
    candidates = screened.candidates
    if len(interactions.rows):
        relevance.add_weighted(scores, *reactions_of(interactions, candidates), weights[OF_REACTIONS])
    if weights[SINCE_LAST_VISIT] and (away := interactions.time_away()) < np.inf:
        times = candidates.take(screened.items.derived(arrivals))
        relevance.add_where_later(scores, times, screened.query.now - away, weights[SINCE_LAST_VISIT])


def _tastes(screened: ScreenedCandidates, setting: Setting, interactions: Interactions) -> Tastes | None:
    """The user's and their group's, and above both the request's anchor."""
    query, items, settings = screened.query, screened.items, screened.query.policy.tastes
    anchor = None if setting == "scored" else query.request.anchor
    has_evidence = (
        interactions.reactions or query.request.history or query.request.group or query.user.stated_group
    )
    if not anchor and not (has_evidence and settings.strength):
        return None
    weights = items.derived(taste_weights_of, setting, settings.all_fields, settings.strength)
    tastes = profile_of(query, items, interactions).weighed(weights)
    if anchor:
        weight = ANCHOR_WEIGHT * items.derived(usual_taste_weight, setting)
        share = SHARE_BESIDE_ANCHOR / max(settings.strength, 1)
        tastes = tastes.with_anchor(int(items.catalogue.indices([anchor])[0]), weight, share)
    return tastes if len(tastes.labels) else None
