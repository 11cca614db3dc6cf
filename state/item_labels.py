"""The catalogue's labels as one matrix, made again only when a field that it reads has changed."""

import re
from itertools import chain, islice
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from slatepace.engine.arrays import Ints
from slatepace.engine.labels import LabelMatrix
from slatepace.state.catalogue import Catalogue
from slatepace.state.fields import Field, with_room
from slatepace.state.item_arrays import ItemArrays

MOST_TITLE_WORDS, MOST_MATRICES = 16, 8
WORD = re.compile(r"\w\w+")


class ItemLabels(NamedTuple):
    """The `matrix` of some `fields`, and the text of each of its labels."""

    fields: tuple[str, ...]
    matrix: LabelMatrix
    texts: list[str]


class _TitleWords:
    """The words of each distinct title, by the title's number in its field. Each title is read once."""

    def __init__(self, titles: dict[str, int]) -> None:
        self.titles, self._read = titles, 0
        self.vocabulary: dict[str, int] = {}
        self._codes = np.full((1, MOST_TITLE_WORDS), -1, np.int32)

    def codes_of(self, titles: Ints) -> Ints:
        """A row of word numbers for each of these title numbers. The last row stays blank, for −1."""
        self._codes, known = with_room(self._codes, len(self.titles) + 1, -1), self.vocabulary
        for row, title in enumerate(islice(self.titles, self._read, None), self._read):
            words = dict.fromkeys(WORD.findall(title[:500].casefold())[:MOST_TITLE_WORDS])
            self._codes[row, : len(words)] = [known.setdefault(word, len(known)) for word in words]
        self._read = len(self.titles)
        return self._codes.take(titles, axis=0)


class _Matrices:
    """One catalogue's matrices, by their fields."""

    def __init__(self) -> None:
        self._made: dict[tuple[str, ...], tuple[list[tuple[Field, int]], ItemLabels]] = {}
        self._words = _TitleWords({})

    def current(self, catalogue: Catalogue, fields: tuple[str, ...]) -> ItemLabels:
        basis = [(column, column.changes.count) for column in map(catalogue.field, fields)]
        if fields not in self._made or self._made[fields][0] != basis:
            if len(self._made) >= MOST_MATRICES:
                self._made.clear()
            parts = [self._table(name, catalogue) for name in fields]
            matrix = LabelMatrix.of([codes for codes, _ in parts], [len(texts) for _, texts in parts])
            texts = list(chain.from_iterable(own for _, own in parts))
            self._made[fields] = basis, ItemLabels(fields, matrix, texts)
        return self._made[fields][1]

    def _table(self, name: str, catalogue: Catalogue) -> tuple[Ints, dict[str, int]]:
        column = catalogue.field(name)
        if name != "title":
            return np.ascontiguousarray(column.codes[: catalogue.rows]), column.vocabulary
        # A field that drops its unused labels numbers the rest anew.
        if self._words.titles is not column.vocabulary:
            self._words = _TitleWords(column.vocabulary)
        return self._words.codes_of(column.codes[: catalogue.rows, 0]), self._words.vocabulary


_matrices: WeakKeyDictionary[Catalogue, _Matrices] = WeakKeyDictionary()


def labels_of(items: ItemArrays, fields: tuple[str, ...]) -> ItemLabels:
    """The field "title" stands for its words."""
    return _matrices.setdefault(items.catalogue, _Matrices()).current(items.catalogue, fields)
