"""Gives each candidate of a batch of requests its relevance."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slatepace.agents.offer import Offer
from slatepace.agents.records import User
from slatepace.agents.view import View
from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.decoding.prepare import finite_scores
from slatepace.engine.models.scorer import Session
from slatepace.engine.relevance import MODEL_TERMS, Setting, repeat_terms

# Logits have no zero of their own, so they are measured from the mean of these many fixed items.
REFERENCE_ITEMS = 64


class Logits(NamedTuple):
    """For each place of an offer: the model's own logit, and its neighbours' for a new item; else zero."""

    own: Floats
    borrowed: Floats


def model_history(view: View, history: list[str], borrow: bool) -> Ints:
    """In the model's indices. A new item stands in as the known one most like it."""
    rows = view.catalogue.indices(history)
    if borrow:
        lenders = view.neighbour_rows[rows]
        rows[lenders >= 0] = view.neighbours.similar[lenders[lenders >= 0], 0]
    indices = view.model_index[rows]
    return indices[indices >= 0]


def logits_of(view: View, session: Session, offers: Sequence[Offer]) -> list[Logits]:
    size = len(view.known_rows)
    reference = np.linspace(0, size - 1, min(size, REFERENCE_ITEMS)).astype(int)
    if any(offer.rows is None or len(offer.rows) > size // 4 for offer in offers):
        wanted = [np.arange(size)] * len(offers)
        scores = session.score(None)
    else:
        wanted = [np.union1d(reference, _needed(view, offer)) for offer in offers]
        padded = np.full((len(offers), max(map(len, wanted))), -1)
        for row, indices in zip(padded, wanted, strict=True):
            row[: len(indices)] = indices
        scores = session.score(padded)
    return [
        _spread_over(offer, view, indices, row[: len(indices)], reference)
        for offer, indices, row in zip(offers, wanted, scores, strict=True)
    ]


def _needed(view: View, offer: Offer) -> Ints:
    lenders = offer.take(view.neighbour_rows)
    similar = view.neighbours.similar[lenders[lenders >= 0]].ravel()
    indices = np.append(offer.take(view.model_index), view.model_index[similar])
    return indices[indices >= 0]


def _spread_over(offer: Offer, view: View, indices: Ints, scores: Floats, reference: Ints) -> Logits:
    scores = finite_scores(np.asarray(scores, float))
    by_index = np.zeros(len(view.known_rows) + 1)
    by_index[indices] = scores - scores[np.searchsorted(indices, reference)].mean()
    own, lenders = by_index[offer.take(view.model_index)], offer.take(view.neighbour_rows)
    borrowed, places = np.zeros(len(own)), np.flatnonzero(lenders >= 0)
    similar = view.model_index[view.neighbours.similar[lenders[places]]]
    borrowed[places] = (by_index[similar] * view.neighbours.weights[lenders[places]]).sum(axis=1)
    return Logits(own, borrowed)


def repeats_of(user: User, offer: Offer, now: float) -> tuple[Ints, Floats]:
    """The places of the items that the user took before, and their REPEAT_TERMS."""
    places = offer.places(user.consumed)
    times, counts = np.reshape(list(user.consumed.values()), (-1, 2)).T
    is_taken = (places >= 0) & (counts > 0)
    return places[is_taken], repeat_terms(now - times[is_taken], counts[is_taken])


def relevance_of(
    view: View, setting: Setting, offer: Offer, logits: Logits | None, user: User, now: float, borrow: bool
) -> Floats:
    if offer.given_scores is not None:
        return finite_scores(offer.given_scores)
    prior, weights = view.prior(setting)
    scores = offer.take(prior).copy()
    if logits is not None:
        scores += weights[0] * logits.own
        scores += weights[1] * borrow * logits.borrowed
    if (repeat_weights := weights[len(MODEL_TERMS) :]).any():
        places, terms = repeats_of(user, offer, now)
        scores[places] += terms @ repeat_weights
    return scores
