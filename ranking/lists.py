"""Ranks many scored lists at once, such as a data frame's, to the slates that `rank` gives each alone.

The lists share one request and one set of candidates, so rules are compiled and applied once for all of them.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.decoding import loop
from slatepace.engine.decoding.lists import OwnStates, ScoredLists, decode_lists, list_at
from slatepace.engine.decoding.objectives import measure
from slatepace.engine.decoding.pool import BARRED, SHOWN, Features, Pool
from slatepace.engine.decoding.prepare import bounded_lifts, most_rows, prepare
from slatepace.engine.decoding.quota_classes import QuotaClasses
from slatepace.engine.decoding.rules import RuleArrays
from slatepace.ranking.candidates import CandidateSet
from slatepace.ranking.interactions import Interactions
from slatepace.ranking.objectives import OBJECTIVES
from slatepace.ranking.point import front_for, point_for, prices_at
from slatepace.ranking.preference import preference_for
from slatepace.ranking.query import Query
from slatepace.ranking.rules import Rule
from slatepace.ranking.score import adds_to_given_scores
from slatepace.ranking.screen import blocks_of, removed_ids, screen, waiting_ids
from slatepace.state.records import User
from slatepace.state.snapshot import Snapshot
from slatepace.state.user import group_of


class ListSlates(NamedTuple):
    """A row for each list: the `places` of its slate, padded with −1, and that slate's `measures`.

    `samples` are pools for the next fronts, each with the query of its group.
    """

    places: Ints
    measures: Floats
    samples: list[tuple[Query, Pool]]


class ListRanker:
    """`query` is what all the lists ask, for a user of whom nothing is known. It changes no state."""

    def __init__(self, query: Query, candidates: CandidateSet, snapshot: Snapshot) -> None:
        self.query, self._candidates, self._snapshot = query, candidates, snapshot
        screened = screen(query, candidates, snapshot)
        self._rules, features, arrays = screened.rules, screened.features(), screened.rule_arrays()
        self._most = most_rows(features, arrays, query.request.k)
        self._table = (
            screened.states,
            bounded_lifts(self._rules.lifts(candidates.rows_in_table)),
            *features[:2],
            (*arrays[:3], arrays.is_count),
            arrays.classes.labels,
            np.zeros(candidates.size, np.int8),
        )
        self._removes_by_user = any(type(rule).removes is not Rule.removes for rule in self._rules.rules)

    @property
    def is_usable(self) -> bool:
        """False if a slate would depend on the one before, on its request's id, or on the other lists."""
        policy, request, own = self.query.policy, self.query.request, self._candidates.own_table
        is_serial = self._rules.paced or policy.preferences.learn_from_outcomes or request.rows
        is_personal = policy.hide_own or request.events or adds_to_given_scores(self._snapshot.items)
        is_special = policy.new_items.explore_share or policy.decoder != "default"
        return not (is_serial or is_personal or is_special or (own and own.compares_rows))

    def takes(self, user: User) -> bool:
        """False if items are removed for this user by their fields."""
        blocks = user.negative_feedback and any(blocks_of(user, self._candidates.catalogue))
        return not (blocks or self._removes_by_user)

    def rank(self, lists: ScoredLists, numbers: Ints, users: dict[int, User], sample: int) -> ListSlates:
        """The lists with these `numbers`. `users` has the known ones, by their turn among those.

        It keeps the pools of the first `sample` lists of each group.
        """
        request, policy = self.query.request, self.query.policy
        queries = {
            turn: self.query._replace(user=user, group=request.group or group_of(user))
            for turn, user in sorted(users.items())
        }
        own, prices = self._own_states(queries, len(numbers)), np.empty((len(numbers), len(OBJECTIVES)))
        prices[:] = self._prices(self.query)
        for turn, query in queries.items():
            prices[turn] = self._prices(query)
        terms = self._rules.limits(request.k), request.k, self._most, float(policy.relevance_budget)
        places, measures = decode_lists(lists[:], numbers, self._table, own[:], prices, terms)
        for turn in np.flatnonzero(places[:, 0] < 0).tolist():
            if pool := self._pool(lists, int(numbers[turn]), own, turn):
                [decoded] = loop.decode([pool], prices[[turn]], loop.DECODERS[policy.decoder])
                places[turn, : len(decoded.rows)] = pool.items[decoded.rows]
                measures[turn] = measure(pool, decoded.rows[None])[0]
        by_group = defaultdict[str, list[int]](list)
        for turn in np.flatnonzero(places[:, 0] >= 0).tolist() if sample and policy.relevance_budget else ():
            by_group[queries.get(turn, self.query).group].append(turn)
        samples = [
            (queries.get(turn, self.query), pool)
            for turns in by_group.values()
            for turn in turns[:sample]
            if (pool := self._pool(lists, int(numbers[turn]), own, turn))
        ]
        return ListSlates(places, measures, samples)

    def _own_states(self, queries: dict[int, Query], count: int) -> OwnStates:
        ids, states, counts = list[str](), list[int](), np.zeros(count + 1, np.int64)
        for turn, query in queries.items():
            asking = query, self._candidates, self._snapshot.items
            barred: Sequence[str] = [item for _, own in removed_ids(*asking) for item in own]
            waiting = waiting_ids(*asking)
            ids += *barred, *waiting
            states += [BARRED] * len(barred) + [SHOWN] * len(waiting)
            counts[turn + 1] = len(barred) + len(waiting)
        places = self._candidates.places(ids)
        return OwnStates(counts.cumsum(), np.maximum(places, 0), np.array(states, np.int8) * (places >= 0))

    def _prices(self, query: Query) -> Floats:
        if not (front := front_for(query, self._snapshot)):
            return prices_at(None, None)
        interactions = Interactions.standing(query.user, self._candidates.catalogue, query.now)
        preference = preference_for(query, interactions, self._snapshot)
        return prices_at(front, point_for(front, query.variant, preference, of_slates=False))

    def _pool(self, lists: ScoredLists, number: int, own: OwnStates, turn: int) -> Pool | None:
        """None if the list has no slate."""
        scores, states, lifts, (features, rules, classes) = list_at(
            lists[:], number, self._table, own[:], turn
        )
        if not (k := min(self.query.request.k, int(np.count_nonzero(states != BARRED)))):
            return None
        amounts, keys, key_rule, is_count = rules
        arrays = RuleArrays(amounts, keys, key_rule, QuotaClasses(*classes), is_count)
        budget = self.query.policy.relevance_budget
        pool = prepare(
            scores, states, Features(*features), arrays, self._rules.limits, k, None, lifts, budget
        )
        return pool if len(pool.plan) else None
