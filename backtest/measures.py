"""Measures of slates, from what their users did next."""

from collections.abc import Sequence
from dataclasses import fields
from functools import cached_property
from typing import NamedTuple

import numpy as np

from slatepace.backtest.intervals import UserBootstrap, estimate
from slatepace.backtest.results import Measures
from slatepace.backtest.visits import Outcome, Visit
from slatepace.engine.arrays import Floats, Ints
from slatepace.ranking.objectives import OBJECTIVES

TAKEN, VALUE, DWELL, SKIPPED, QUICK_EXIT, RETURNED = range(len(fields(Outcome)))


class Slate(NamedTuple):
    """A slate's items, with a row of `outcomes` for each and the slate's mean `objectives`.

    `matches` and `met` are about the rule under study.
    """

    ids: list[str]
    outcomes: Floats
    matches: Floats
    objectives: Floats
    met: bool = True


def outcome_table(visit: Visit, ids: Sequence[str]) -> Floats:
    table = np.zeros((len(ids), len(fields(Outcome))))
    for row, item_id in enumerate(ids):
        if item_id in visit.outcomes:
            table[row] = list(vars(visit.outcomes[item_id]).values())
    return table


def attention(k: int) -> Floats:
    return 1 / np.log2(np.arange(k) + 2)


class Slates:
    """One slate for each visit, as padded arrays. A ratio is a numerator and a denominator for each."""

    def __init__(self, slates: Sequence[Slate], visits: Sequence[Visit]) -> None:
        self.each, self.k = slates, max(visit.request.k for visit in visits)
        self._taken: Ints = np.array([len(visit.taken) for visit in visits])
        self.is_filled = np.arange(self.k) < np.array([len(slate.ids) for slate in slates])[:, None]
        self.outcomes, self.matches = (
            np.zeros((len(slates), self.k, RETURNED + 1)),
            np.zeros(self.is_filled.shape),
        )
        self.outcomes[self.is_filled] = np.concatenate([slate.outcomes for slate in slates])
        self.matches[self.is_filled] = np.concatenate([slate.matches for slate in slates])
        self.met = np.array([slate.met for slate in slates])

    def ndcg(self, depth: int = 10) -> tuple[Floats, Floats]:
        """Against everything that the user took, within the slate's reach or not."""
        weights = attention(min(depth, self.k))
        ideal = np.append(1, weights.cumsum())[np.minimum(self._taken, len(weights))]
        return self.outcomes[:, : len(weights), TAKEN] @ weights / ideal, 1.0 * (self._taken > 0)

    @cached_property
    def ratios(self) -> dict[str, tuple[Floats, Floats]]:
        ones, totals, slots = (
            np.ones(len(self.each)),
            self.outcomes.sum(axis=1),
            1.0 * self.is_filled.sum(axis=1),
        )
        matching = np.einsum("nk,nko->no", self.matches, self.outcomes)
        objectives, is_served = np.array([slate.objectives for slate in self.each]), 1.0 * (slots > 0)
        ratios = {
            "ndcg@5": self.ndcg(5),
            "ndcg@10": self.ndcg(10),
            "hits": (totals[:, TAKEN], ones),
            "met": (self.met * ones, ones),
            "share": (self.matches.sum(axis=1), slots),
            "exposure": (self.matches @ attention(self.k), self.is_filled @ attention(self.k)),
            "share_of_hits": (matching[:, TAKEN], totals[:, TAKEN]),
            "share_of_dwell": (matching[:, DWELL], totals[:, DWELL]),
            "relevance": (objectives[:, -1], is_served),
        }
        ratios |= {
            f"objective_{name}": (objectives[:, column], is_served) for column, name in enumerate(OBJECTIVES)
        }
        for name, column, per in (
            ("value", VALUE, ones),
            ("dwell_seconds", DWELL, ones),
            ("skip_rate", SKIPPED, slots),
            ("quick_exit_rate", QUICK_EXIT, totals[:, TAKEN]),
            ("return_rate", RETURNED, totals[:, TAKEN]),
        ):
            if totals[:, column].any():
                ratios[name] = totals[:, column], per
        return ratios

    @property
    def matching_hits(self) -> int:
        return int(self.ratios["share_of_hits"][0].sum())

    def mean(self, name: str) -> float:
        numerators, denominators = self.ratios[name]
        return float(numerators.sum() / denominators.sum()) if denominators.any() else 0.0

    def measures(self, bootstrap: UserBootstrap, **more: tuple[Floats, Floats]) -> Measures:
        ratios = self.ratios | more
        found = dict(zip(ratios, map(estimate, bootstrap.ratios(list(ratios.values()))), strict=True))
        weighings: dict[str, np.ndarray] = {
            "share": self.is_filled,
            "share_of_hits": self.outcomes[..., TAKEN],
        }
        weighings["share_of_dwell"] = self.outcomes[..., DWELL]
        return Measures(
            estimates={name: each for name, each in found.items() if each},
            coverage=len({item_id for slate in self.each for item_id in slate.ids}),
            by_position={
                name: ((self.matches * weights).sum(axis=0) / np.maximum(weights.sum(axis=0), 1e-9)).tolist()
                for name, weights in weighings.items()
                if weights.any()
            },
        )
