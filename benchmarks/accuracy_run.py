"""One log, period and seed under the default policy, with all that is needed to judge other rankers too."""

import re
from dataclasses import dataclass
from unittest import mock

import numpy as np

from real_logs import SLATE
from slatepace.backtest import training
from slatepace.backtest.blend import weights_in
from slatepace.backtest.choices import terms_of
from slatepace.backtest.measures import attention
from slatepace.backtest.recording import NO_OBJECTIVES, POLICY, Recording
from slatepace.backtest.steadiness import SteadinessProbe
from slatepace.backtest.study import Study, split_time, visits_for
from slatepace.engine.decoding.pool import BARRED, SHOWN
from slatepace.engine.models.settings import TrainSettings
from slatepace.engine.preference.statistics import DAYS
from slatepace.ranking.objectives import OBJECTIVES, item_features
from slatepace.schemas.learning import USUAL_TASTE_FIELDS
from slatepace.schemas.policy import Policy

RERANKED = 100


@dataclass
class Case:
    """One request. `ids` are its best candidates by our scores, and `open_rows` all that it may be given."""

    k: int
    ids: list
    scores: np.ndarray
    terms: np.ndarray
    is_shown: np.ndarray
    open_rows: np.ndarray
    open_is_shown: np.ndarray
    popularity: np.ndarray
    ages: dict
    novelty: np.ndarray


def case_of(slate):
    places = np.flatnonzero(slate.states != BARRED)
    leaders = places[np.lexsort((-slate.scores[places], slate.states[places]))[:RERANKED]]
    rows, query = slate.candidates.rows_at(places).astype(np.int32), slate.query
    return Case(
        slate.k,
        slate.candidates.ids_at(leaders),
        slate.scores[leaders],
        terms_of(slate, leaders),
        slate.states[leaders] == SHOWN,
        rows,
        slate.states[places] == SHOWN,
        np.log1p(slate.items.counts[rows, DAYS]).astype(np.float32),
        {item: query.now - time for item, (time, count) in query.user.consumed.items() if count > 0},
        slate.items.derived(item_features).traits[:, OBJECTIVES.index("novelty")].astype(np.float32),
    )


class Run:
    """Trains before the split and replays after it. `validation` does both within the first 80% of events."""

    def __init__(self, name, log, seed, requests, validation):
        period = {"until": split_time(log, Study(), None)} if validation else {}
        self.seed, self.split = seed, split_time(log, Study(**period), None)
        with mock.patch.object(training, "fit_blend", wraps=training.fit_blend) as fit:
            self.model = training.train_model(log, TrainSettings(seed=seed), until=self.split)
        blend, types = self.model.card.blend, self.model.card.positive_types
        self.choices = {
            setting: [each.head(weights_in(blend, setting, USUAL_TASTE_FIELDS), RERANKED) for each in own]
            for setting, own in fit.call_args.args[0].items()
        }
        histories = training.histories_of(log, types, self.split).values()
        self.taken_before = [{item for _, _, item in history} for history in histories]
        study = Study(split=self.split, k=SLATE[name], max_requests=requests, seed=seed, **period)
        self.visits = visits_for(log, study, types)[1]
        self._labels = {item.item_id: set(item.categories) for item in log.items if item.categories} or {
            item.item_id: set(re.findall(r"\w\w+", item.title.casefold())) for item in log.items if item.title
        }
        self.has_labels = bool(self._labels)
        self._replay(log)

    def _replay(self, log):
        cases, settings, probe = {}, set(), SteadinessProbe(Policy().objectives)

        def watch(slate, visit):
            cases[visit.request.request_id] = case_of(slate)
            settings.add(slate.setting)
            probe.watch(slate)

        recording = Recording({POLICY: Policy()}, watch, what_ifs=True)
        self.catalogue_ids = recording.run(log, self.model, self.visits).snapshot.catalogue.ids
        self.cases = [cases[visit.request.request_id] for visit in self.visits]
        self.settings, self.steadiness = sorted(settings), probe.result(self.visits, recording)
        self.ours, self.unpriced = (
            [each.slate.ids for each in recording.served(label, self.visits)]
            for label in (POLICY, NO_OBJECTIVES)
        )

    def vectors(self, ids):
        """Items' categories, or in a log with none their titles' words, at unit length."""
        held, columns = [self._labels.get(item) or {""} for item in ids], {}
        cells = [
            (row, columns.setdefault(each, len(columns))) for row, own in enumerate(held) for each in own
        ]
        held = np.zeros((len(ids), len(columns)), np.float32)
        held[tuple(np.transpose(cells))] = 1
        return held / np.linalg.norm(held, axis=1, keepdims=True)

    def diversity(self, ids):
        if not self.has_labels or (k := len(ids)) < 2:
            return 0.0
        return 1 - ((self.vectors(ids).sum(axis=0) ** 2).sum() - k) / (k * (k - 1))

    def measures(self, slates):
        """A row for each request: NDCG, whether anything was taken, diversity and novelty."""
        rows, row_of = [], {item: row for row, item in enumerate(self.catalogue_ids)}
        for visit, case, ids in zip(self.visits, self.cases, slates, strict=True):
            weights, taken, k = attention(visit.request.k), set(visit.taken), len(ids)
            gain = sum(weight for weight, item in zip(weights, ids, strict=False) if item in taken)
            known = np.array([row_of.get(item, -1) for item in ids], int)
            novelty = case.novelty[np.where(known < len(case.novelty), known, -1)].mean() if k else 0.0
            rows.append(
                (gain / weights[: max(len(taken), 1)].sum(), bool(taken), self.diversity(ids), novelty)
            )
        return np.array(rows)
