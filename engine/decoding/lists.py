"""Decodes many lists of scored items from one table, in one compiled call, each as it would be alone."""

from typing import NamedTuple

import numpy as np

from slatepace.engine.arrays import Floats, Ints, Mask
from slatepace.engine.compiled import compiled
from slatepace.engine.decoding.gather import copy_rows
from slatepace.engine.decoding.objectives import measure_at
from slatepace.engine.decoding.paced import decode_at
from slatepace.engine.decoding.pool import BARRED, SHOWN_PENALTY
from slatepace.engine.decoding.prepare import LARGEST_SCORE, shortlisted
from slatepace.engine.decoding.quota_classes import sorted_by_label


class ScoredLists(NamedTuple):
    """Entries, each with a table row in `items` and a score. List n is `entries[starts[n]:starts[n + 1]]`."""

    entries: Ints
    starts: Ints
    items: Ints
    scores: Floats

    def entries_of(self, number: int) -> Ints:
        return self.entries[self.starts[number] : self.starts[number + 1]]


class OwnStates(NamedTuple):
    """The nth list to decode has `states[starts[n]:starts[n + 1]]` for the same slice of `items`."""

    starts: Ints
    items: Ints
    states: Ints


@compiled
def are_regular(lists: tuple, item_count: int, is_odd: Mask) -> Mask:
    """Whether each list has finite scores, no item twice, and no entry that `is_odd`."""
    entries, starts, items, scores = lists
    last_list, found = np.full(item_count, -1), np.ones(len(starts) - 1, np.bool_)
    for number in range(len(found)):
        for entry in entries[starts[number] : starts[number + 1]]:
            if is_odd[entry] or last_list[items[entry]] == number or not abs(scores[entry]) < LARGEST_SCORE:
                found[number] = False
            last_list[items[entry]] = number
    return found


@compiled
def list_at(lists: tuple, number: int, table: tuple, own: tuple, turn: int) -> tuple:
    """One list's scores, states, lifts and `parts`, as `shortlisted` takes them.

    `table` has the states and the lifts of all items, their features and rule arrays, and a scratch array of
    zeros for states. `own` are the `OwnStates`, of which this list has the `turn`th.
    """
    entries, starts, all_items, all_scores = lists
    all_states, all_lifts, all_traits, all_categories, all_rules, all_labels, raised = table
    size = starts[number + 1] - starts[number]
    items, scores, precedence = np.empty(size, np.int64), np.empty(size), np.empty(size)
    states, labels = np.empty(size, np.int8), np.empty(size, np.int32)
    lifts = np.empty(size if len(all_lifts) else 0)
    for index in range(own[0][turn], own[0][turn + 1]):
        raised[own[1][index]] = max(raised[own[1][index]], own[2][index])
    for place in range(size):
        entry = entries[starts[number] + place]
        items[place] = item = all_items[entry]
        scores[place], precedence[place] = all_scores[entry], -place
        states[place], labels[place] = max(all_states[item], raised[item]), all_labels[item]
    for index in range(own[0][turn], own[0][turn + 1]):
        raised[own[1][index]] = 0
    for place in range(len(lifts)):
        lifts[place] = all_lifts[items[place]]
    all_amounts, all_keys, key_rule, is_count = all_rules
    traits, amounts = np.empty((size, all_traits.shape[1])), np.empty((size, all_amounts.shape[1]))
    categories = np.empty((size, all_categories.shape[1]), np.int32)
    keys = np.empty((size, all_keys.shape[1]), np.int64)
    copy_rows(all_traits, items, traits)
    copy_rows(all_categories, items, categories)
    copy_rows(all_amounts, items, amounts)
    copy_rows(all_keys, items, keys)
    members, bounds = sorted_by_label(labels)
    parts = (traits, categories, precedence), (amounts, keys, key_rule, is_count), (labels, members, bounds)
    return scores, states, lifts, parts


@compiled
def decode_lists(
    lists: tuple, numbers: Ints, table: tuple, own: tuple, prices: Floats, terms: tuple
) -> tuple[Ints, Floats]:
    """The places in the slate of each of these lists, at its row of prices, and that slate's measures.

    `terms` are the limits, k, the most rows of a pool and the budget. A list whose slate is short, or needs
    more than its shortlist, gets places of −1 and is left to `prepare`.
    """
    limits, k, most, budget = terms
    places, measures = np.full((len(numbers), k), -1), np.zeros((len(numbers), prices.shape[1] + 1))
    for turn, number in enumerate(numbers):
        scores, states, lifts, parts = list_at(lists, number, table, own, turn)
        eligible = 0
        for state in states:
            eligible += state != BARRED
        if eligible < k:
            continue
        pool, is_kept, _ = shortlisted(scores, states, lifts, parts, limits, k, most)
        for row in pool.plan:
            is_kept &= pool.bias[row] > -SHOWN_PENALTY / 2
        if is_kept:
            slate = decode_at((*pool[:-1], budget), prices[turn : turn + 1], False)[0]
            for position in range(k):
                places[turn, position] = pool.items[slate[0, position]]
            for column, value in enumerate(measure_at(pool[:], slate)[0]):
                measures[turn, column] = value
    return places, measures
