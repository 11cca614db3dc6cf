"""Tastes: what a user's reactions, their group's and a request's anchor make of each label of an item."""

from typing import NamedTuple

import numpy as np

from slatepace.engine import tastes
from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.labels import GRID, NO_LABELS, add_to_all, products_by_field, strongest_labels, sum_rows
from slatepace.ranking.candidates import CandidateSet
from slatepace.ranking.interactions import Interactions
from slatepace.ranking.query import Query
from slatepace.schemas.learning import SIGNALS
from slatepace.state.item_arrays import ItemArrays
from slatepace.state.item_labels import ItemLabels, labels_of
from slatepace.state.user import MOST_HISTORY

GROUP_LABELS = 100
NO_GROUP: tuple[Ints, Floats, float] = NO_LABELS, np.zeros(0), 0.0
NAMED_LABELS = 3
# Reading items one by one costs about this many times as much as visiting each label's holders.
ROW_COST = 4


class Profile(NamedTuple):
    """Some labels, each with its TASTE_TERMS."""

    known: ItemLabels
    labels: Ints
    terms: Floats

    def weighed(self, weights: Floats) -> "Tastes":
        """`weights` has a row for each field and a column for each term."""
        return Tastes(self.known, *tastes.weigh(self.terms, self.labels, self.known.matrix.fields, weights))

    def terms_of(self, rows: Ints) -> Floats:
        """The terms of the items in these catalogue rows, by field."""
        return products_by_field(self.known.matrix[:], self.labels, self.terms, rows, len(self.known.fields))


class Tastes(NamedTuple):
    """Some labels, each with the points of score that it adds to an item that has no other in its field."""

    known: ItemLabels
    labels: Ints
    worth: Floats

    def add_to(self, scores: Floats, candidates: CandidateSet) -> None:
        matrix, rows, size = self.known.matrix[:], candidates.rows, candidates.catalogue.rows
        if rows is None:
            add_to_all(matrix, self.labels, self.worth, scores)
        elif ROW_COST * len(rows) > size:
            add_to_all(matrix, self.labels, self.worth, by_row := np.zeros(size))
            scores += by_row[rows]
        else:
            worth = self.worth.reshape(-1, 1)
            scores += products_by_field(matrix, self.labels, worth, rows, len(self.known.fields)).sum(
                axis=(1, 2)
            )

    def behind(self, rows: Ints) -> list[dict[str, float]]:
        """For each of these catalogue rows, the labels that moved its score most, and by how much."""
        labels, amounts = strongest_labels(self.known.matrix[:], self.labels, self.worth, rows, NAMED_LABELS)
        names, texts, fields = self.known.fields, self.known.texts, self.known.matrix.fields
        named: list[dict[str, float]] = [{} for _ in range(len(rows))]
        each = zip(
            fields.take(labels).ravel().tolist(),
            labels.ravel().tolist(),
            amounts.ravel().tolist(),
            strict=True,
        )
        for cell, (field, label, amount) in enumerate(each):
            if amount:
                named[cell // NAMED_LABELS][f"{names[field]}: {texts[label]}"] = amount
        return named

    def with_anchor(self, row: int, weight: float, share: float) -> "Tastes":
        """The labels of the item in this row at this weight, and a `share` of each taste."""
        labels, worth = sum_rows(self.known.matrix[:], np.array([row]), np.full((1, 1), weight), self.labels)
        worth[: len(self.labels), 0] += self.worth * share
        return Tastes(self.known, labels, np.rint(worth[:, 0] * GRID) / GRID)


def profile_of(query: Query, items: ItemArrays, interactions: Interactions) -> Profile:
    """The user's own reactions, with their group's tastes counting as `prior_evidence` more.

    A request's `history` stands in for what the user liked, as clicks just now.
    """
    known, count = items.derived(labels_of, query.policy.tastes.all_fields), interactions.reactions
    rows, ages = interactions.rows[:count], interactions.ages[:count]
    weights = interactions.weights[:count]
    faded, prior = interactions.faded[0, :count], query.policy.preferences.prior_evidence
    if (history := query.request.history) is not None:
        given, against = items.catalogue.indices(history[-MOST_HISTORY:]), weights < 0
        clicks = np.full(len(given), SIGNALS["click"].strength)
        rows, ages = np.append(rows[against], given), np.append(ages[against], 0 * clicks)
        weights, faded = np.append(weights[against], clicks), np.append(faded[against], clicks)
    group = NO_GROUP
    # A band of activity is no group of like minds, and popularity already says what it takes.
    if (query.request.group or query.user.stated_group) and items.sums.has_group(query.group):
        group = items.derived(_group_sums, query.group, known.fields)
    reactions = rows, ages, weights, faded
    return Profile(known, *tastes.profile(known.matrix[:], len(known.fields), reactions, group, prior))


def _group_sums(items: ItemArrays, group: str, fields: tuple[str, ...]) -> tuple[Ints, Floats, float]:
    """A group's strongest labels, the sum of its members' reactions to each, and its evidence."""
    tally = items.sums.tally(group)
    # On the grid, so that the order of the catalogue's rows leaves no mark.
    weights = np.rint(tally.sums[:, :1] * GRID) / GRID
    labels, sums = sum_rows(items.derived(labels_of, fields).matrix[:], tally.items, weights, NO_LABELS)
    sizes = np.abs(sums[:, 0])
    is_strong = sizes > (
        np.partition(sizes, -GROUP_LABELS)[-GROUP_LABELS] if len(sizes) > GROUP_LABELS else 0
    )
    evidence = np.maximum(np.rint(tally.sums[:, 1] * GRID) / GRID, np.abs(weights[:, 0])).sum()
    return labels[is_strong], sums[is_strong, 0], float(evidence)
