"""Other ways to rank the requests that `accuracy.py` records. Each lists its settings, for tuning."""

from itertools import product

import lightgbm
import numpy as np
import pyversity
from scipy import linalg, sparse

SHOWN_PENALTY = 1e6


def best(ids, scores, is_shown, k):
    return [ids[row] for row in np.argsort(SHOWN_PENALTY * is_shown - scores, kind="stable")[:k]]


class LambdaMart:
    """LightGBM's LambdaMART, as Metarank uses it, on the very terms and choices that fit our blend."""

    settings = tuple(product((4, 15), (300, 100)))

    def __init__(self, run):
        self._run, self._boosters = run, {}
        choices = [each for setting in run.settings for each in run.choices.get(setting, [])]
        self._terms = np.concatenate([each.terms for each in choices])
        self._labels = np.concatenate([each.chosen > 0 for each in choices]).astype(int)
        # Every hit is listed but only a sample of the rest, which would make unlikely items look good.
        self._weights = np.concatenate([each.stands_for for each in choices])
        self._sizes = [len(each.chosen) for each in choices]

    def slates(self, setting):
        (leaves, trees), cases = setting, self._run.cases
        if self._boosters.get(leaves) is None or self._boosters[leaves].num_trees() < trees:
            keys = {"objective": "lambdarank", "num_leaves": leaves, "learning_rate": 0.05}
            keys |= {"min_data_in_leaf": 100, "max_bin": 63, "num_threads": 1, "verbose": -1}
            table = lightgbm.Dataset(self._terms, self._labels, weight=self._weights, group=self._sizes)
            self._boosters[leaves] = lightgbm.train(keys | {"seed": self._run.seed}, table, trees)
        terms = np.concatenate([case.terms for case in cases])
        scores = self._boosters[leaves].predict(terms, num_iteration=trees, num_threads=1)
        parts = np.split(scores, np.cumsum([len(case.ids) for case in cases[:-1]]))
        return [best(case.ids, own, case.is_shown, case.k) for case, own in zip(cases, parts, strict=True)]


class Ease:
    """EASE (Steck, 2019) on the items taken before the split, with an optional half-life on the history.

    It is solved through the users' Gram matrix, which is the smaller one on these logs. Popularity breaks
    ties, and so serves users and items that it has not seen.
    """

    settings = tuple(product((100.0, 1000.0), (30, np.inf)))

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
    """One of pyversity's strategies on our best 100 by relevance, with categories as the embeddings."""

    def __init__(self, run, strategy):
        self._run, self._strategy = run, strategy

    def slates(self, diversity, every=1):
        slates = []
        for case in self._run.cases[::every]:
            rows = np.argsort(SHOWN_PENALTY * case.is_shown - case.scores, kind="stable")[:100]
            scores, vectors = case.scores[rows], self._run.vectors([case.ids[row] for row in rows])
            scores = (scores - scores.min()) / (np.ptp(scores) or 1)
            found = pyversity.diversify(vectors, scores, case.k, self._strategy, diversity)
            slates.append([case.ids[row] for row in rows[found.indices]])
        return slates
