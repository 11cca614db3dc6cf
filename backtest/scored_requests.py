"""One request's scores, kept so that every method can be tried on them at every quota level."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from slatepace.backtest.measures import Slate, outcome_table
from slatepace.backtest.visits import Visit
from slatepace.engine.arrays import Floats, Ints, Mask
from slatepace.engine.decoding.loop import Feedback, decode
from slatepace.engine.decoding.objectives import measure
from slatepace.engine.decoding.pool import Pool
from slatepace.engine.decoding.prepare import prepare
from slatepace.engine.decoding.quota_classes import QuotaClasses
from slatepace.engine.decoding.rules import ETA, LOW, Bound, RuleArrays, limits_of
from slatepace.engine.decoding.search import find_plan
from slatepace.engine.decoding.shortlist import shortlist
from slatepace.engine.decoding.stepwise import PacedDecoder
from slatepace.engine.preference.statistics import POPULARITY_SPANS
from slatepace.ranking.interactions import repeats_of
from slatepace.ranking.objectives import OBJECTIVES
from slatepace.ranking.score import ScoredCandidates
from slatepace.schemas.rules import share_of_slots

NO_PRICES = np.zeros(len(OBJECTIVES))


class ScoredRequest(NamedTuple):
    """One request's shortlist and outcomes: a test case for the methods.

    `pool` has one rule, whose amounts mark the promoted items. `ready` holds slates made at the time.
    """

    pool: Pool
    ids: list[str]
    outcomes: Floats
    gains: Floats
    matches: Mask
    ready: dict[tuple[str, float | str], Ints]

    @property
    def k(self) -> int:
        return len(self.pool.plan)

    def wanted(self, level: float) -> int:
        return math.ceil(share_of_slots(level, self.k))

    def possible(self, level: float) -> int:
        return min(self.wanted(level), int(self.matches.sum()))

    def at(self, level: float, eta: float) -> Pool:
        asked = self.pool.asked.copy()
        asked[0, LOW], asked[0, ETA] = self.wanted(level), eta
        pool = self.pool._replace(asked=asked, limits=asked.copy(), plan=self.pool.plan.copy())
        find_plan(pool)
        return pool

    def slate(self, rows: Ints, level: float) -> Slate:
        """A quota counts as met when the slate holds as many matching items as it could."""
        matches, objectives = self.pool.amounts[rows, 0], measure(self.pool, rows[None])[0]
        ids = [self.ids[row] for row in rows.tolist()]
        return Slate(ids, self.outcomes[rows], matches, objectives, matches.sum() >= self.possible(level))


def scored_request(
    scored: ScoredCandidates, visit: Visit, promoted: Mask, with_baselines: bool
) -> ScoredRequest:
    no_keys = np.zeros((len(promoted), 0), np.int64), np.zeros(0, np.int64)
    columns = RuleArrays(1.0 * promoted[:, None], *no_keys, QuotaClasses.of(promoted), np.ones(1, bool))
    baselines = _baselines(scored) if with_baselines else {}
    also = np.concatenate(list(baselines.values())) if baselines else None
    limits = partial(limits_of, [Bound(promoted, at_least=0)])
    pool = prepare(scored.scores, scored.states, scored.features(), columns, limits, scored.k, also)
    ids = scored.candidates.ids_at(pool.items)
    ready = {name: (places[:, None] == pool.items).argmax(axis=1) for name, places in baselines.items()}
    return ScoredRequest(
        pool, ids, outcome_table(visit, ids), pool.relevance + pool.bias, promoted[pool.items], ready
    )


def _baselines(scored: ScoredCandidates) -> dict[tuple[str, float | str], Ints]:
    """Recent popularity, and the user's most often taken items before it, under the same repeat rules."""
    taken, terms = repeats_of(scored.query, scored.candidates)
    precedence, one_kind = scored.features().precedence, QuotaClasses.of(np.zeros_like(scored.states))

    def best(scores: Floats) -> Ints:
        listed = shortlist(scores, scored.states, precedence, one_kind, scored.k)
        return listed[np.argsort(scored.states[listed], kind="stable")[: scored.k]]

    found: dict[tuple[str, float | str], Ints] = {}
    for column, span in enumerate(POPULARITY_SPANS):
        popularity = scored.candidates.take(scored.items.counts[:, column]).copy()
        found["recent popularity", span] = best(popularity)
        popularity /= 1e3 * (popularity.max() + 1)
        for order, weights in (("times taken", (1, 1e3, 0)), ("times and recency", (1, 1e3, 1e3))):
            scores = popularity.copy()
            scores[taken] += terms[:, : len(weights)] @ weights
            found["buy again", f"{order}, then popularity over {span}"] = best(scores)
    return found


def add_feedback_slates(case: ScoredRequest, scored: ScoredCandidates, levels: Sequence[float]) -> None:
    """The model's session cannot be kept, so slates that feed each choice back to it are made now."""
    pools, feedback = [case.at(level, scored.query.policy.eta) for level in levels], None
    if scored.items.model and scored.model and scored.feedback_strength:
        session = scored.items.model.scorer.start([scored.model.history] * len(pools), case.k)
        items = scored.model_items(case.pool.items)
        feedback = Feedback(
            session,
            len(pools),
            range(len(pools)),
            [items] * len(pools),
            [scored.feedback_strength] * len(pools),
        )
    slates = decode(pools, np.tile(NO_PRICES, (len(pools), 1)), PacedDecoder, feedback)
    case.ready.update({("feedback", level): each.rows for level, each in zip(levels, slates, strict=True)})
