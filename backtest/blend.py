"""Fits the weights of relevance's terms to what users chose, on a stretch that the model has not seen."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from slatepace.backtest.visits import Visit, before_their_events
from slatepace.engine.arrays import Floats
from slatepace.engine.decoding.pool import BARRED
from slatepace.engine.models.scorer import Model
from slatepace.engine.relevance import ITEM_TERMS, MODEL_TERMS, TERMS, Setting, default_weights
from slatepace.files.log import Log
from slatepace.ranking.score import ScoredCandidates, item_terms, repeats_of
from slatepace.schemas.policy import Policy
from slatepace.streams.local.pipeline import Pipeline
from slatepace.streams.local.timeline import as_it_happened

LEADERS, OTHERS = 100, 200
FEWEST_CHOICES = 5
# The defaults count for about this many requests.
PRIOR_STRENGTH = 2.0


class Choice(NamedTuple):
    """Some of a request's candidates: their terms, how many each stands for, and each hit's weight.

    The hits of one request say more than one hit, but less than as many separate requests would.
    """

    terms: Floats
    stands_for: Floats
    chosen: Floats


def _choice(scored: ScoredCandidates, visit: Visit, rng: np.random.Generator) -> Choice | None:
    is_open = scored.states != BARRED
    hits = scored.candidates.places_among(visit.taken)
    hits = hits[is_open[hits]]
    if not len(hits):
        return None
    repeats, repeat_terms = repeats_of(scored)
    is_certain = np.zeros(len(is_open), bool)
    leaders = np.argsort(np.where(is_open, -scored.scores, np.inf), kind="stable")[:LEADERS]
    is_certain[np.concatenate([hits, repeats, leaders])] = True
    rest = np.flatnonzero(is_open & ~is_certain)
    drawn = rng.choice(rest, min(len(rest), OTHERS), replace=False)
    places = np.concatenate([np.flatnonzero(is_open & is_certain), drawn])
    personal = np.zeros((len(is_open), len(TERMS) - len(ITEM_TERMS)))
    personal[repeats, len(MODEL_TERMS) :] = repeat_terms
    if scored.model:
        personal[:, : len(MODEL_TERMS)] = np.column_stack(scored.model.logits)
    terms = np.hstack([scored.items.derived(item_terms)[scored.candidates.rows_at(places)], personal[places]])
    stands_for = np.where(is_certain[places], 1.0, len(rest) / max(len(drawn), 1))
    return Choice(terms.astype(np.float32), stands_for, np.isin(places, hits) / np.sqrt(len(hits)))


def fitted_weights(choices: Sequence[Choice], prior: Floats) -> Floats:
    """Maximum likelihood for a softmax over each request's candidates, pulled gently toward the prior."""
    terms, stands_for, chosen = (np.concatenate(parts, dtype=float) for parts in zip(*choices, strict=True))
    sizes = [len(choice.chosen) for choice in choices]
    starts, owners = np.cumsum([0, *sizes[:-1]]), np.repeat(np.arange(len(sizes)), sizes)
    hits = np.add.reduceat(chosen, starts)

    def loss(weights: Floats) -> tuple[float, Floats]:
        scores = terms @ weights
        scores -= np.maximum.reduceat(scores, starts)[owners]
        odds = np.exp(scores) * stands_for
        totals, away = np.add.reduceat(odds, starts), weights - prior
        value = hits @ np.log(totals) - chosen @ scores + PRIOR_STRENGTH * away @ away
        return value, (odds * (hits / totals)[owners] - chosen) @ terms + 2 * PRIOR_STRENGTH * away

    return np.asarray(minimize(loss, prior, jac=True, method="L-BFGS-B", options={"ftol": 1e-7}).x)


def fit_blend(log: Log, model: Model, visits: Sequence[Visit], seed: int) -> dict[str, float]:
    visit_of, rng = {each.request.request_id: each for each in visits}, np.random.default_rng(seed)
    choices: dict[Setting, list[Choice]] = defaultdict(list)

    def watch(scored: ScoredCandidates) -> None:
        if scored.candidates.given_scores is None and (
            choice := _choice(scored, visit_of[scored.query.request.request_id], rng)
        ):
            choices[scored.setting].append(choice)

    policy = Policy(relevance_budget=0, feedback=0, pacing_sample=0)
    messages = as_it_happened(before_their_events(log.events(), visits), log.item_versions, hides_future=True)
    for _ in Pipeline(model, [policy], partitions=1, watcher=watch).feed(messages):
        pass
    blend: dict[str, float] = {}
    for setting in sorted(choices):
        if len(choices[setting]) >= FEWEST_CHOICES:
            weights = fitted_weights(choices[setting], default_weights(setting))
            blend |= {
                f"{setting}.{term}": round(each, 5)
                for term, each in zip(TERMS, weights.tolist(), strict=True)
            }
    return blend
