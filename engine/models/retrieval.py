"""Finds a state's best items in a large vocabulary without scoring them all."""

from typing import Protocol

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.models.clusters import k_means, nearest
from slatepace.engine.models.scorer import Session
from slatepace.engine.models.weights import Weights

SCANNED_SHARE = 0.08
SCANNED_PER_RESULT = 8


class ItemIndex:
    """An inverted file: items are clustered by embedding, and only the likeliest clusters are scored."""

    def __init__(self, weights: Weights) -> None:
        points = np.column_stack((weights.embeddings[:-1], weights.item_biases))
        self._centres = k_means(points, round(len(points) ** 0.5), np.random.default_rng(0))
        labels = nearest(points, self._centres)
        self._sizes = np.bincount(labels, minlength=len(self._centres))
        order, bounds = np.argsort(labels, kind="stable"), self._sizes.cumsum()[:-1]
        # A copy in cluster order is read several times faster than scattered embeddings.
        self._members, self._points = np.split(order, bounds), np.split(points[order], bounds)

    def search(self, state: Floats, count: int) -> Ints:
        query = np.append(state, np.float32(1))
        order = np.argsort(-(self._centres @ query))
        wanted = max(SCANNED_SHARE * self._sizes.sum(), SCANNED_PER_RESULT * count)
        opened = order[: np.searchsorted(self._sizes[order].cumsum(), wanted) + 1]
        items = np.concatenate([self._members[cluster] for cluster in opened])
        if count >= len(items):
            return items
        scores = np.concatenate([self._points[cluster] @ query for cluster in opened])
        return items[np.argpartition(-scores, count)[:count]]


class StatefulSession(Session, Protocol):
    def state(self, row: int) -> Floats:
        """The vector that item embeddings are multiplied by."""


class RetrievingSession:
    """A session that is also a `Retriever`."""

    def __init__(self, session: StatefulSession, index: ItemIndex) -> None:
        self.score, self.advance = session.score, session.advance
        self.compiled_arrays = getattr(session, "compiled_arrays", None)
        self._session, self._index = session, index

    def retrieve(self, row: int, count: int) -> Ints:
        return self._index.search(self._session.state(row), count)
