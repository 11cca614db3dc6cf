"""Ranks many scored lists at once, such as a data frame's, to the slates that `rank` gives each alone.

The lists share one request and one set of candidates, so rules are compiled and applied once for all of them.
"""

from collections import Counter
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
from slatepace.ranking.rulebook import rules_for
from slatepace.ranking.score import adds_to_given_scores
from slatepace.ranking.screen import removed_for_user, removed_ids, screen, waiting_ids
from slatepace.schemas.fields import plain_name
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
        self._versions = [
            (version, version.by_place(), rules_for(query, version.table, only_screening=True))
            for version in candidates.versions()
        ]

    @property
    def fields_read(self) -> set[str]:
        """The plain names of the candidates' own fields that a slate may depend on."""
        for_users = {"author", plain_name(self.query.policy.hide_own or "author")}
        return for_users | (own.fields_read if (own := self._candidates.own_table) else set())

    @property
    def is_usable(self) -> bool:
        """False if a slate would depend on the one before, on its request's id, or on the other lists."""
        policy, request, own = self.query.policy, self.query.request, self._candidates.own_table
        is_serial = self._rules.paced or policy.preferences.learn_from_outcomes or request.rows
        is_personal = request.events or adds_to_given_scores(self._snapshot.items)
        is_special = policy.new_items.explore_share or policy.decoder != "default"
        return not (is_serial or is_personal or is_special or (own and own.compares_rows))

    def rank(
        self, lists: ScoredLists, numbers: Ints, users: dict[int, tuple[str, User]], sample: int
    ) -> ListSlates:
        """The lists with these `numbers`. It keeps the pools of the first `sample` lists of each group.

        `users` has an id and a record for the lists that need them, by their turn among those.
        """
        request, policy = self.query.request, self.query.policy
        queries = {
            turn: self.query._replace(
                request=request.model_copy(update={"user_id": user_id}) if policy.hide_own else request,
                user=user,
                group=request.group or group_of(user),
            )
            for turn, (user_id, user) in sorted(users.items())
        }
        own, prices = self._own_states(queries, len(numbers)), np.empty((len(numbers), len(OBJECTIVES)))
        prices[:] = self._prices(self.query)
        for turn, query in queries.items():
            if query.user.user_id:
                prices[turn] = self._prices(query)
        terms = self._rules.limits(request.k), request.k, self._most, float(policy.relevance_budget)
        places, measures = decode_lists(lists[:], numbers, self._table, own[:], prices, terms)
        samples, counts = [], Counter[str]()
        for turn, is_done in enumerate((places[:, 0] >= 0).tolist()):
            query = queries.get(turn, self.query)
            is_wanted = counts[query.group] < (sample if policy.relevance_budget else 0)
            if (is_done and not is_wanted) or not (pool := self._pool(lists, int(numbers[turn]), own, turn)):
                continue
            if is_wanted:
                samples.append((query, pool))
                counts[query.group] += 1
            if not is_done:
                [decoded] = loop.decode([pool], prices[[turn]], loop.DECODERS[policy.decoder])
                places[turn, : len(decoded.rows)] = pool.items[decoded.rows]
                measures[turn] = measure(pool, decoded.rows[None])[0]
        return ListSlates(places, measures, samples)

    def _own_states(self, queries: dict[int, Query], count: int) -> OwnStates:
        """What `screen` would bar or hold back for each user. Ids are looked up for all of them at once."""
        turns, ids, states, by_fields = list[int](), list[str](), list[int](), list[tuple[int, np.ndarray]]()
        for turn, query in queries.items():
            asking = query, self._candidates, self._snapshot.items
            barred, waiting = [item for _, own in removed_ids(*asking) for item in own], waiting_ids(*asking)
            ids += *barred, *waiting
            turns += [turn] * (len(barred) + len(waiting))
            states += [BARRED] * len(barred) + [SHOWN] * len(waiting)
            for version in self._versions:
                for _, which in removed_for_user(query, *version):
                    by_fields.append((turn, which.nonzero()[0] if which.dtype == bool else which))
        for turn, own in by_fields:
            turns += [turn] * len(own)
        places = np.concatenate([self._candidates.places(ids), *(own for _, own in by_fields)])
        raised = np.array(states + [BARRED] * (len(turns) - len(states)), np.int8) * (places >= 0)
        order = np.argsort(owners := np.array(turns, np.int64), kind="stable")
        return OwnStates(
            owners[order].searchsorted(np.arange(count + 1)), places[order].clip(0), raised[order]
        )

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
