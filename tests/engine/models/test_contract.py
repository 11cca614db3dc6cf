"""What the decoder may expect of any scorer."""

import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose

from slatepace.engine.models.scorer import Scorer
from slatepace.engine.models.semantic_ids import SemanticIdScorer
from slatepace.schemas.fields import MAX_K
from support.scorers import language_model, names, on_torch, random_sasrec, random_table, walks

ITEMS = 40
HISTORIES = [np.array(history, np.int64) for history in ([], [3], [5, 1, 5], [0, 39, 7, 2])]


@pytest.fixture(scope="module", params=["numba", "torch", "semantic ids", "co-occurrence"])
def scorer(request, root):
    if request.param == "semantic ids":
        return SemanticIdScorer(language_model(), random_table())
    if request.param == "co-occurrence":
        example = runpy.run_path(str(root / "examples/scorers/co_occurrence.py"))
        return example["CoOccurrence"](names(ITEMS), walks(ITEMS), "1")
    return random_sasrec() if request.param == "numba" else on_torch(random_sasrec())


def test_scores_the_whole_vocabulary_by_history(scorer):
    assert isinstance(scorer, Scorer)
    scores = scorer.start(HISTORIES, 0).score(None)
    assert scores.shape == (len(HISTORIES), ITEMS) and np.isfinite(scores).all()
    assert len(np.unique(scores, axis=0)) == len(HISTORIES)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_candidates_score_as_in_the_whole_vocabulary(scorer, dtype):
    candidates = np.random.default_rng(0).integers(-1, ITEMS, (60, len(HISTORIES))).astype(dtype).T
    candidates[1] = -1
    session = scorer.start([history.astype(dtype) for history in HISTORIES], 0)
    listed, whole = session.score(candidates), np.take_along_axis(session.score(None), candidates, 1)
    assert np.isfinite(listed).all()
    assert_allclose(listed[candidates >= 0], whole[candidates >= 0], atol=1e-4)


def test_no_candidates_and_no_rows(scorer):
    assert scorer.start(HISTORIES, 0).score(np.zeros((4, 0), np.int64)).shape == (4, 0)
    assert scorer.start([], 1).score(None).shape == (0, ITEMS)


def test_advancing_is_a_longer_history_and_minus_one_stays(scorer):
    session, histories = scorer.start(HISTORIES, 4), HISTORIES
    for chosen in ([4, -1, 9, 0], [-1, -1, -1, -1], [-1, 8, 39, 0], [2, 2, -1, 1]):
        session.advance(np.array(chosen))
        histories = [np.r_[h, item] if item >= 0 else h for h, item in zip(histories, chosen, strict=True)]
        assert_allclose(session.score(None), scorer.start(histories, 0).score(None), atol=1e-4)


def test_rows_and_sessions_are_independent(scorer):
    histories = [*HISTORIES, *walks(ITEMS, users=7), np.arange(1000) % ITEMS]
    together, alone = scorer.start(histories, 1), [scorer.start([history], 5) for history in histories]
    together.advance(np.arange(len(histories)))
    for item, session in enumerate(alone):
        session.advance(np.array([item]))
    assert_allclose(together.score(None), [session.score(None)[0] for session in alone], atol=1e-4)


def test_the_longest_slate_after_a_long_history(scorer):
    session = scorer.start([np.arange(1000) % ITEMS], MAX_K)
    for position in range(MAX_K):
        session.advance(np.array([position % ITEMS]))
    assert np.isfinite(session.score(None)).all()


def test_the_caller_may_overwrite_scores(scorer):
    session = scorer.start(HISTORIES, 0)
    first = session.score(None)
    kept, first[:] = first.copy(), np.nan
    assert_allclose(session.score(None), kept, atol=1e-4)
