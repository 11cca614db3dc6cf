"""A user's past with single items, as arrays: their reactions, their impressions and what they took."""

from array import array
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from slatepace.engine import relevance
from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.preference.decay import aged
from slatepace.ranking.candidates import CandidateSet
from slatepace.ranking.query import Query
from slatepace.ranking.screen import blocks_of
from slatepace.state.catalogue import Catalogue
from slatepace.state.records import NEVER, User


class Interactions(NamedTuple):
    """A column for each interaction, the `reactions` first. `rows` are their items' rows in the catalogue.

    `weights` are as they were given. `faded` has three rows as of now: weight, evidence and impressions.
    `order` sorts `rows`.
    """

    rows: Ints
    times: Floats
    ages: Floats
    weights: Floats
    faded: Floats
    reactions: int
    order: Ints

    @classmethod
    def of(cls, user: User, catalogue: Catalogue, now: float) -> "Interactions":
        numbers: list[Any] = [*chain.from_iterable(user.reactions), *chain.from_iterable(user.impressions)]
        rows = catalogue.indices(numbers[1::6])
        del numbers[1::6]
        table = aged(np.frombuffer(array("d", numbers)), float(now))
        return cls(
            rows, table[0], table[1], table[2], table[3:], len(user.reactions), rows.argsort(kind="stable")
        )

    @classmethod
    def standing(cls, user: User, catalogue: Catalogue, now: float) -> "Interactions":
        return cls.of(user, catalogue, now).without_undone(user, catalogue)

    def without_undone(self, user: User, catalogue: Catalogue) -> "Interactions":
        """A dislike or a block that was undone counts for nothing."""
        feedback = user.negative_feedback
        if all(each.undo == NEVER for each in feedback.values()):
            return self
        items, authors = map(set, blocks_of(user, catalogue))
        undone = {(each.dislike, item_id) for item_id, each in feedback.items() if each.dislike <= each.undo}
        for item_id, each in feedback.items():
            item = catalogue.get(item_id)
            if item_id not in items and (each.author or (item and item.author)) not in authors:
                undone.add((each.block_author, item_id))
        is_kept = np.ones(len(self.rows), bool)
        is_kept[: self.reactions] = [each[2] > 0 or each[:2] not in undone for each in user.reactions]
        return self._replace(weights=self.weights * is_kept, faded=self.faded * is_kept)

    def time_away(self) -> float:
        return relevance.time_away(self.ages, self.ages.argsort(kind="stable"))


def reactions_of(interactions: Interactions, candidates: CandidateSet) -> tuple[Ints, Floats]:
    """The places of the candidates that the user reacted to or was shown, and their REACTION_TERMS."""
    rows, _, ages, weights, faded, _, order = interactions
    return relevance.reaction_terms(candidates.places_of_rows(rows), order, ages, weights, faded)


def repeats_of(query: Query, candidates: CandidateSet, logits: Floats | None = None) -> tuple[Ints, Floats]:
    """The places of the candidates that the user took before, and their REPEAT_TERMS."""
    consumed = query.user.consumed
    taken = np.fromiter(chain.from_iterable(consumed.values()), float).reshape(-1, 2)
    logits = np.zeros(0) if logits is None else logits
    return relevance.repeat_terms(candidates.places(consumed), taken, float(query.now), logits)
