"""The few candidates that a stale request is first tried on, in place of a large catalogue."""

import numpy as np

from slatepace.engine.arrays import Ints, Mask
from slatepace.engine.decoding.pool import BARRED, OPEN
from slatepace.ranking.blend import prior_of
from slatepace.ranking.candidates import CandidateSet
from slatepace.ranking.narrowing import best_places, falls_short
from slatepace.ranking.query import Query
from slatepace.ranking.rulebook import rules_for
from slatepace.ranking.rules import Rule
from slatepace.ranking.steer import SteeredPool
from slatepace.state.item_arrays import ItemArrays
from slatepace.state.snapshot import Snapshot

LEAST_ROWS = 10_000
POPULAR, POPULAR_FOR_QUOTA = 500, 100


def popular_candidates(query: Query, snapshot: Snapshot) -> CandidateSet | None:
    """The most popular items, and those that do and do not count toward each quota.

    None unless the query is stale and draws on a large catalogue. They are screened like any candidates.
    """
    catalogue = snapshot.catalogue
    if not query.is_stale or query.request.candidates is not None or catalogue.rows < LEAST_ROWS:
        return None
    items, states = snapshot.items, catalogue.availability(query.now).states
    known, quotas = items.derived(_popular_rows), rules_for(query, catalogue).quotas

    def best(is_wanted: Mask | bool, count: int) -> Ints:
        popularity = items.derived(prior_of, "catalogue-newcomer")[0]
        wanted = np.where(is_wanted, states, np.int8(BARRED))
        return best_places(popularity, wanted, catalogue.precedence, count)

    if None not in known:
        known[None] = best(True, POPULAR)
    for quota in (quota for quota in quotas if quota not in known):
        known[quota] = np.append(
            best(quota.covered, POPULAR_FOR_QUOTA), best(~quota.covered, POPULAR_FOR_QUOTA)
        )
    rows = np.sort(np.concatenate([known[each] for each in (None, *quotas)]))
    return CandidateSet.part(catalogue, rows[(np.diff(rows, prepend=-1) > 0) & (states[rows] == OPEN)])


def needs_whole_catalogue(slate: SteeredPool) -> bool:
    """Whether a slate of `popular_candidates` misses something that other items might give."""

    def is_eligible() -> Mask:
        is_open, bans = slate.items.catalogue.availability(slate.query.now).states == OPEN, slate.rules.bans
        return np.asarray(is_open & (bans.by_row < 0) if bans else is_open)

    return falls_short(slate, slate.pool, slate.query.request.k, is_eligible)


def _popular_rows(items: ItemArrays) -> dict[Rule | None, Ints]:
    """A cache for `popular_candidates`, by the quota."""
    return {}
