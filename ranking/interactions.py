"""A user's past with single items, as arrays: their reactions, their impressions and what they took."""

from itertools import chain
from typing import NamedTuple

import numpy as np

from slatepace.engine import relevance
from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.preference.decay import fade
from slatepace.ranking.candidates import CandidateSet
from slatepace.ranking.query import Query
from slatepace.ranking.screen import blocks_of
from slatepace.state.catalogue import Catalogue
from slatepace.state.records import NEVER, User


class Interactions(NamedTuple):
    """A column for each interaction, the `reactions` first. `rows` are their items' rows in the catalogue.

    `weights` are as they were given. `faded` has three rows as of now: weight, evidence and impressions.
    """

    rows: Ints
    times: Floats
    ages: Floats
    weights: Floats
    faded: Floats
    reactions: int

    @classmethod
    def of(cls, user: User, catalogue: Catalogue, now: float) -> "Interactions":
        reactions, impressions = user.reactions, user.impressions
        count = len(reactions) + len(impressions)
        times, items, *sums, half_lives = zip(*reactions, *impressions, strict=True) if count else [()] * 6
        columns = np.fromiter(chain(times, half_lives, *sums), float, 5 * count).reshape(5, count)
        ages = np.maximum(now - columns[0], 0)
        faded = columns[2:] * fade(ages, columns[1])
        return cls(catalogue.indices(items), columns[0], ages, columns[2], faded, len(reactions))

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


def reactions_of(
    interactions: Interactions, candidates: CandidateSet, with_impressions: bool = True
) -> tuple[Ints, Floats]:
    """The places of the candidates that the user reacted to or was shown, and their REACTION_TERMS."""
    rows, _, ages, weights, faded, reactions = interactions
    places = candidates.places_of_rows(rows if with_impressions else rows[:reactions])
    return relevance.reaction_terms(places, places.argsort(kind="stable"), ages, weights, faded)


def repeats_of(query: Query, candidates: CandidateSet, logits: Floats | None = None) -> tuple[Ints, Floats]:
    """The places of the candidates that the user took before, and their REPEAT_TERMS."""
    consumed = query.user.consumed
    taken = np.fromiter(chain.from_iterable(consumed.values()), float).reshape(-1, 2)
    logits = np.zeros(0) if logits is None else logits
    return relevance.repeat_terms(candidates.places(consumed), taken, float(query.now), logits)
