"""Keeps, for each item that the model never saw, the known items most like it."""

import re

from slatepace.engine.arrays import Ints
from slatepace.engine.similar import Neighbours, WordIndex
from slatepace.schemas.inputs import Item
from slatepace.state.catalogue import Catalogue

# Indexing every known item takes a while, and a few edited ones hardly move the answer.
EDITS_BEFORE_REINDEXING = 0.01


def words_of(item: Item | None) -> set[str]:
    if item is None:
        return set()
    labels = {f"category {name}" for name in item.categories} | {f"tag {name}" for name in item.tags}
    author = {f"author {item.author}"} if item.author else set()
    return labels | author | set(re.findall(r"\w\w+", (item.title or "")[:500].casefold()))


class SimilarItems:
    """The neighbours of new items, found again only for those whose description has changed."""

    def __init__(self, catalogue: Catalogue, known_rows: Ints) -> None:
        self._catalogue, self._known = catalogue, dict.fromkeys(known_rows.tolist())
        self._index: WordIndex | None = None
        self._edits = 0
        self._waiting: set[int] = set(range(len(catalogue.ids))) - self._known.keys()
        self._neighbours = Neighbours.of({})

    def neighbours(self) -> Neighbours:
        catalogue = self._catalogue
        edited, catalogue.redescribed = catalogue.redescribed, set()
        self._edits += sum(row in self._known for row in edited)
        self._waiting.update(row for row in edited if row not in self._known)
        if self._index is not None and self._edits > EDITS_BEFORE_REINDEXING * len(self._known):
            self._index, self._waiting = None, set(range(len(catalogue.ids))) - self._known.keys()
        if self._waiting and self._known:
            if self._index is None:
                self._index = WordIndex({row: words_of(catalogue.items[row]) for row in self._known})
                self._edits = 0
            nearest = ((row, self._index.nearest(words_of(catalogue.items[row]))) for row in self._waiting)
            found = {row: each for row, each in nearest if each}
            self._neighbours = self._neighbours.replacing(self._waiting, found)
        self._waiting.clear()
        return self._neighbours
