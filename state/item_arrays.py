"""The catalogue, its statistics and the model's vocabulary as arrays, until any of them changes."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from slatepace.engine.arrays import Floats, Ints, Mask
from slatepace.engine.decoding.pool import NO_CATEGORY, UNCATEGORISED, Features
from slatepace.engine.models.scorer import Model
from slatepace.engine.preference import statistics as counted
from slatepace.engine.preference.evidence import Baseline, Evidence, baseline_of, evidence_of
from slatepace.engine.preference.objectives import Facts, traits_of
from slatepace.engine.relevance import ITEM_TERMS, Setting, item_terms, weights_of
from slatepace.engine.similar import Neighbours
from slatepace.state.catalogue import Catalogue
from slatepace.state.similar_items import neighbour_rows
from slatepace.state.sums import Sums

MOST_CATEGORIES = 12
# Logits have no zero of their own, so they are measured from the mean of these many fixed items.
REFERENCE_ITEMS = 64


class ItemArrays:
    def __init__(
        self, catalogue: Catalogue, sums: Sums, model: Model | None, known_rows: Ints, neighbours: Neighbours
    ) -> None:
        self.catalogue, self.model, self.known_rows, self.neighbours = (
            catalogue,
            model,
            known_rows,
            neighbours,
        )
        self.counts, self.clock, self._sums = sums.counts(), sums.clock, sums
        self.catalogue_version, self._basis = catalogue.version, (catalogue.edits, sums.version)
        self.model_index = np.full(catalogue.rows, -1)
        self.model_index[known_rows] = np.arange(len(known_rows))
        self.neighbour_rows = neighbour_rows(neighbours, catalogue.rows)
        self.similar_indices = self.model_index[neighbours.similar]
        self.reference_items = np.linspace(
            0, len(known_rows) - 1, min(len(known_rows), REFERENCE_ITEMS), dtype=int
        )
        self.group_preferences: dict[tuple[str, str], Floats] = {}
        self._evidence: dict[str | None, Evidence] = {}
        self._priors: dict[Setting, tuple[Floats, Floats]] = {}

    @property
    def is_old(self) -> bool:
        return self._basis != (self.catalogue.edits, self._sums.version)

    @cached_property
    def features(self) -> Features:
        codes = self.catalogue.field("categories").codes[: len(self.counts), :MOST_CATEGORIES]
        categories = np.where(codes < 0, NO_CATEGORY, codes + UNCATEGORISED + 1).astype(np.int32)
        categories[codes[:, 0] < 0, 0] = UNCATEGORISED
        traits = traits_of(Facts(self.counts, self.catalogue.numbers("value"), self.neighbours))
        return Features(traits, categories, self.catalogue.precedence)

    @cached_property
    def baseline(self) -> Baseline:
        """What is usually offered: the impressions, or where none are logged, what people take."""
        impressions = self.counts[:, counted.IMPRESSIONS]
        return baseline_of(self.features, impressions if impressions.any() else self.counts[:, counted.WEEKS])

    @cached_property
    def is_new(self) -> Mask:
        return np.asarray(self.model_index < 0)

    @cached_property
    def item_terms(self) -> Floats:
        return item_terms(self.counts, self.catalogue.ages(self.clock), self.is_new)

    def prepare_like(self, old: "ItemArrays") -> Iterator[None]:
        """Works out, a step at a time, what has been asked of an older view."""
        yield
        for setting in list(old._priors):
            self.prior(setting)
            yield
        # Not all of `_evidence`, or a group that was once named would be worked out for ever.
        if groups := {group for _, group in old.group_preferences}:
            for group in (None, *groups):
                self.evidence(group)
                yield

    def evidence(self, group: str | None) -> Evidence:
        if group not in self._evidence:
            self._evidence[group] = evidence_of(self._sums.tally(group), self.features, self.baseline)
        return self._evidence[group]

    def prior(self, setting: Setting) -> tuple[Floats, Floats]:
        """The part of each item's relevance that is the same for everyone, and the other terms' weights."""
        if setting not in self._priors:
            weights = weights_of(self.model.card.blend if self.model else {}, setting)
            scores = np.einsum("ij,j->i", self.item_terms, weights[: len(ITEM_TERMS)])
            self._priors[setting] = scores, weights[len(ITEM_TERMS) :]
        return self._priors[setting]
