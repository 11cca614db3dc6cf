"""Other ways to rank the requests that `accuracy.py` records. Each lists its settings, for tuning."""

from functools import cache
from itertools import product

import lightgbm
import numpy as np
import pyversity
from scipy import linalg, optimize, sparse

SHOWN_PENALTY = 1e6
# DPP weighs an item by exp(β z), for a score z deviations above the mean. That overflows past an exponent.
HIGHEST_BETA, HIGHEST_EXPONENT = 6, 40


def best(ids, scores, is_shown, k):
    return [ids[row] for row in np.argsort(SHOWN_PENALTY * is_shown - scores, kind="stable")[:k]]


class LambdaMart:
    """LightGBM's LambdaMART, as Metarank uses it, on the very terms and choices that fit our blend.

    It learns from our best `depth` candidates for each of those requests, and re-ranks as many.
    """

    settings = tuple(product((30, 100), (4, 15), (1000, 300, 100, 30)))

    def __init__(self, run):
        self._run, self._boosters = run, {}

    def _train(self, depth, leaves, trees):
        choices = [each for setting in self._run.settings for each in self._run.choices.get(setting, [])]
        sizes = [int((each.stands_for.cumsum() - each.stands_for < depth).sum()) for each in choices]
        terms, stands_for, chosen = (
            np.concatenate([each[part][:size] for each, size in zip(choices, sizes, strict=True)])
            for part in range(3)
        )
        keys = {
            "objective": "lambdarank",
            "num_leaves": leaves,
            "learning_rate": 0.05,
            "seed": self._run.seed,
        }
        keys |= {"min_data_in_leaf": 100, "feature_fraction": 0.5, "max_bin": 63, "num_threads": 1}
        table = lightgbm.Dataset(terms, (chosen > 0).astype(int), weight=stands_for, group=sizes)
        return lightgbm.train(keys | {"verbose": -1}, table, trees)

    def slates(self, setting):
        (depth, leaves, trees), cases = setting, self._run.cases
        if (depth, leaves) not in self._boosters or self._boosters[depth, leaves].num_trees() < trees:
            self._boosters[depth, leaves] = self._train(depth, leaves, trees)
        terms = [case.terms[:depth] for case in cases]
        scores = self._boosters[depth, leaves].predict(
            np.concatenate(terms), num_iteration=trees, num_threads=1
        )
        parts = np.split(scores, np.cumsum([len(own) for own in terms[:-1]]))
        return [
            best(case.ids, own, case.is_shown[:depth], case.k) for case, own in zip(cases, parts, strict=True)
        ]


class Ease:
    """EASE (Steck, 2019) on the items taken before the split, with an optional half-life on the history.

    It is solved through the users' Gram matrix, which is the smaller one on these logs. Popularity breaks
    ties, and so serves users and items that it has not seen.
    """

    settings = tuple(product((100, 1000, 10_000), (3, 60, np.inf)))

    def __init__(self, run):
        self._run, self._solved = run, {}
        self._index = {item: row for row, item in enumerate(sorted(set().union(*run.taken_before)))}
        pairs = [(user, self._index[item]) for user, own in enumerate(run.taken_before) for item in own]
        self._x = sparse.csr_array((np.ones(len(pairs), np.float32), tuple(np.transpose(pairs))))

    def _solve(self, penalty):
        """(XᵀX + λI)⁻¹ is (I − WᵀW) ÷ λ."""
        gram = (self._x @ self._x.T).toarray() + penalty * np.eye(self._x.shape[0], dtype=np.float32)
        w = linalg.solve_triangular(linalg.cholesky(gram, lower=True), self._x.toarray(), lower=True)
        return w, 1 - (w * w).sum(axis=0)

    def slates(self, setting):
        (penalty, days), cases, index = setting, self._run.cases, self._index
        if penalty not in self._solved:
            self._solved = {penalty: self._solve(penalty)}
        (w, diagonal), histories = self._solved[penalty], np.zeros((len(cases), len(index)), np.float32)
        for history, case in zip(histories, cases, strict=True):
            for item, age in case.ages.items():
                if item in index:
                    history[index[item]] = 0.5 ** (age / 86_400 / days)
        scores = histories - (histories - (sparse.csr_array(histories) @ w.T) @ w) / diagonal
        ids, slates = self._run.catalogue_ids, []
        columns = np.array([index.get(item, -1) for item in ids] + [-1])
        for case, own in zip(cases, np.pad(scores, ((0, 0), (0, 1))), strict=True):
            rows = case.open_rows
            total = own[columns[rows]] + 1e-6 * case.popularity - SHOWN_PENALTY * case.open_is_shown
            slates.append([ids[row] for row in rows[np.argsort(-total, kind="stable")[: case.k]]])
        return slates


class Diversifier:
    """One of pyversity's strategies on our best `depth` by relevance, at the default policy's diversity.

    That is matched on the requests being judged, and no outcome is read to do so.
    """

    settings = (30, 100)

    def __init__(self, run, strategy):
        self._run, self._strategy = run, strategy

    def _rows(self, vectors, scores, k, strength):
        if self._strategy == "mmr":
            return pyversity.diversify(vectors, scores, k, "mmr", strength).indices
        # At its usual `scale`, the least diverse DPP is more diverse than our slates.
        beta = min(
            HIGHEST_BETA * (1 - strength), HIGHEST_EXPONENT * (scores.std() or 1) / (1 - scores.mean())
        )
        return pyversity.diversify(vectors, scores, k, "dpp", 0.5, scale=2 * beta).indices

    def slates(self, depth):
        run, inputs = self._run, []
        for case in run.cases:
            count = min(depth, max(case.k, int((~case.is_shown).sum())))
            scores = case.scores[:count]
            inputs.append((run.vectors(case.ids[:count]), (scores - scores.min()) / (np.ptp(scores) or 1)))

        @cache
        def at(strength):
            return [
                [case.ids[row] for row in self._rows(*own, case.k, strength)]
                for case, own in zip(run.cases, inputs, strict=True)
            ]

        wanted = sum(map(run.diversity, run.ours))

        def surplus(strength):
            return sum(map(run.diversity, at(strength))) - wanted

        if surplus(0.0) >= 0:
            return at(0.0)
        return at(optimize.brentq(surplus, 0, 0.95, xtol=0.01))
