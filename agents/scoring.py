"""Gives each candidate of a batch of requests its relevance."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from slatepace.agents.offer import Offer
from slatepace.engine.arrays import Floats, Ints, padded
from slatepace.engine.decoding.prepare import finite_scores
from slatepace.engine.models.scorer import Session
from slatepace.engine.relevance import MODEL_TERMS, Setting, centred_logits, repeat_terms, with_logits
from slatepace.state.item_arrays import ItemArrays
from slatepace.state.records import User


class Logits(NamedTuple):
    """For each place of an offer: the model's own logit, and its neighbours' for a new item; else zero."""

    own: Floats
    borrowed: Floats


def model_history(view: ItemArrays, history: list[str], borrow: bool) -> Ints:
    """In the model's indices. A new item stands in as the known one most like it."""
    rows = view.catalogue.indices(history)
    if borrow and len(view.neighbours.items):
        lenders = view.neighbour_rows[rows]
        rows[lenders >= 0] = view.neighbours.similar[lenders[lenders >= 0], 0]
    indices = view.model_index[rows]
    return indices[indices >= 0]


def logits_of(view: ItemArrays, session: Session, offers: Sequence[Offer]) -> list[Logits]:
    needs, listed = [_needed(view, offer) for offer in offers], None
    widths = [len(view.known_rows)] * len(offers)
    if all(offer.rows is not None and len(offer.rows) <= len(view.known_rows) // 4 for offer in offers):
        items, packed = zip(*(needed.packed() for needed in needs), strict=True)
        needs, listed, widths = list(packed), padded(items, -1), list(map(len, items))
    scores = np.asarray(session.score(listed))
    # Compiled code reads them next, and checks no index.
    if scores.shape != (expected := (len(offers), max(widths))):
        raise ValueError(f"the scorer gave logits of shape {scores.shape}, not {expected}")
    return [
        Logits(*centred_logits(finite_scores(np.ascontiguousarray(row[:width], float)), *needed))
        for row, width, needed in zip(scores, widths, needs, strict=True)
    ]


class _Needed(NamedTuple):
    """Model indices, or −1, of the reference items, of each place and of the `borrowers`' neighbours."""

    reference: Ints
    own: Ints
    similar: Ints
    borrowers: Ints
    weights: Floats

    def packed(self) -> tuple[Ints, "_Needed"]:
        """A list of the items to score, and the same needs as columns of that list."""
        wanted = np.concatenate([self.reference, self.own, self.similar.ravel()])
        items, columns = np.unique(wanted[wanted >= 0], return_inverse=True)
        wanted[wanted >= 0] = columns
        reference, own, similar = np.split(wanted, np.cumsum([len(self.reference), len(self.own)]))
        return items, self._replace(reference=reference, own=own, similar=similar.reshape(self.similar.shape))


def _needed(view: ItemArrays, offer: Offer) -> _Needed:
    borrowers, similar, weights = view.neighbours.items, view.similar_indices, view.neighbours.weights
    if offer.rows is not None and len(borrowers):
        lenders = offer.take(view.neighbour_rows)
        borrowers = np.flatnonzero(lenders >= 0)
        similar, weights = similar[lenders[borrowers]], weights[lenders[borrowers]]
    return _Needed(view.reference_items, offer.take(view.model_index), similar, borrowers, weights)


def repeats_of(user: User, offer: Offer, now: float) -> tuple[Ints, Floats]:
    """The places of the items that the user took before, and their REPEAT_TERMS."""
    places = offer.places(user.consumed)
    times, counts = np.fromiter(chain.from_iterable(user.consumed.values()), float).reshape(-1, 2).T
    is_taken = (places >= 0) & (counts > 0)
    return places[is_taken], repeat_terms(now - times[is_taken], counts[is_taken])


def relevance_of(
    view: ItemArrays,
    setting: Setting,
    offer: Offer,
    logits: Logits | None,
    user: User,
    now: float,
    borrow: bool,
) -> Floats:
    if offer.given_scores is not None:
        return finite_scores(offer.given_scores)
    prior, weights = view.prior(setting)
    if logits is None:
        scores = offer.take(prior).copy()
    else:
        scores = with_logits(offer.take(prior), *logits, weights[0], weights[1] * borrow)
    if user.consumed and any(repeat_weights := weights[len(MODEL_TERMS) :]):
        places, terms = repeats_of(user, offer, now)
        scores[places] += terms @ repeat_weights
    return scores
