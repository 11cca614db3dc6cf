"""Finds the known items that a new one most resembles, by the words that describe them."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from slatepace.engine.arrays import Floats, Ints, best_in_order

NEIGHBOURS = 10
# A word that describes more items than this says little, and a sample of them says the same.
LONGEST_POSTING = 1000


class Neighbours(NamedTuple):
    """For each of `items`, a row of similar ones, nearest first, with weights that add up to one."""

    items: Ints
    similar: Ints
    weights: Floats

    @classmethod
    def of(cls, found: Mapping[int, tuple[Ints, Floats]]) -> "Neighbours":
        similar, weights = ([each[part] for each in found.values()] for part in (0, 1))
        shape = len(found), NEIGHBOURS
        return cls(
            np.fromiter(found, int), np.reshape(similar, shape).astype(int), np.reshape(weights, shape)
        )

    def replacing(self, items: Collection[int], found: Mapping[int, tuple[Ints, Floats]]) -> "Neighbours":
        """Without the rows of `items`, and with those that were `found` for some of them."""
        is_kept = ~np.isin(self.items, list(items))
        parts = zip(self, self.of(found), strict=True)
        return Neighbours._make(np.concatenate([old.compress(is_kept, axis=0), new]) for old, new in parts)

    def borrow(self, values: Floats) -> Floats:
        return np.einsum("ij,ij->i", values.take(self.similar), self.weights)


class WordIndex:
    """Cosine similarity of TF-IDF vectors."""

    def __init__(self, words_of: Mapping[int, Collection[str]]) -> None:
        holders = defaultdict(list)
        for item, words in words_of.items():
            for word in words:
                holders[word].append(item)
        rarity = {word: math.log(1 + len(words_of) / len(items)) ** 2 for word, items in holders.items()}
        lengths = {
            item: math.sqrt(math.fsum(rarity[word] for word in words)) for item, words in words_of.items()
        }
        self._ranks = {item: rank for rank, item in enumerate(words_of)}
        self._items = np.fromiter(words_of, int)
        self._postings = {}
        for word, items in holders.items():
            sample = items[:: math.ceil(len(items) / LONGEST_POSTING)]
            ranks = np.array([self._ranks[item] for item in sample])
            self._postings[word] = ranks, np.array([rarity[word] / lengths[item] for item in sample])

    def nearest(self, words: Collection[str]) -> tuple[Ints, Floats] | None:
        postings = [self._postings[word] for word in sorted(words) if word in self._postings]
        if not postings:
            return None
        likeness = np.bincount(*map(np.concatenate, zip(*postings, strict=True)))
        [ranks] = (likeness > 0).nonzero()
        best = ranks[np.resize(best_in_order(likeness[ranks], NEIGHBOURS), NEIGHBOURS)]
        weights = likeness[best] ** 2 * (np.arange(NEIGHBOURS) < len(ranks))
        return self._items[best], weights / weights.sum()
