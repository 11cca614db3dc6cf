"""Asks the model for the logits of a batch's candidates. A new item borrows its neighbours'."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slatepace.engine.arrays import Floats, Ints, padded
from slatepace.engine.decoding.prepare import finite_scores
from slatepace.engine.models.scorer import Session
from slatepace.engine.relevance import centred_logits
from slatepace.ranking.candidates import CandidateSet
from slatepace.state.item_arrays import ItemArrays


class Logits(NamedTuple):
    """For each candidate: the model's own logit, and for a new item its neighbours'. Otherwise zero."""

    own: Floats
    borrowed: Floats


def model_history(items: ItemArrays, history: list[str], borrow: bool) -> Ints:
    """A history in the model's indices. A new item stands in as the known one most like it."""
    rows = items.catalogue.indices(history)
    if borrow and len(items.neighbours.items):
        lenders = items.neighbour_rows[rows]
        rows[lenders >= 0] = items.neighbours.similar[lenders[lenders >= 0], 0]
    indices = items.model_index[rows]
    return indices[indices >= 0]


def logits_of(items: ItemArrays, session: Session, batch: Sequence[CandidateSet]) -> list[Logits]:
    """Scores the whole vocabulary, or only what is needed if every list is short."""
    needs, listed = [_needed(items, candidates) for candidates in batch], None
    widths = [len(items.known_rows)] * len(batch)
    if all(each.rows is not None and len(each.rows) <= len(items.known_rows) // 4 for each in batch):
        indices, packed = zip(*(needed.packed() for needed in needs), strict=True)
        needs, listed, widths = list(packed), padded(indices, -1), list(map(len, indices))
    scores = np.asarray(session.score(listed))
    # Compiled code reads them next, and checks no index.
    if scores.shape != (expected := (len(batch), max(widths))):
        raise ValueError(f"the scorer gave logits of shape {scores.shape}, not {expected}")
    return [
        Logits(*centred_logits(finite_scores(np.ascontiguousarray(row[:width], float)), *needed))
        for row, width, needed in zip(scores, widths, needs, strict=True)
    ]


class _Needed(NamedTuple):
    """Model indices, or −1, of the reference items, of each candidate and of the `borrowers`' neighbours."""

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


def _needed(items: ItemArrays, candidates: CandidateSet) -> _Needed:
    borrowers, similar, weights = items.neighbours.items, items.similar_indices, items.neighbours.weights
    if candidates.rows is not None and len(borrowers):
        lenders = candidates.take(items.neighbour_rows)
        borrowers = np.flatnonzero(lenders >= 0)
        similar, weights = similar[lenders[borrowers]], weights[lenders[borrowers]]
    return _Needed(items.reference_items, candidates.take(items.model_index), similar, borrowers, weights)
