import runpy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from slatepace.engine.models import trie
from slatepace.engine.models.semantic_ids import SemanticIdScorer
from slatepace.engine.models.training import train_sasrec
from slatepace.files.models import load_model
from slatepace.schemas.errors import ModelError
from support.scorers import SMALL, language_model, names, random_table, walks


@torch.no_grad()
def brute_force(network, codes, history):
    """One whole forward pass for each item."""
    context, scores = [0, *(token for item in history for token in codes[item])], []
    for code in codes:
        chances = network(torch.tensor([context + code[:-1]])).logits[0].log_softmax(-1)
        scores.append(sum(chances[len(context) - 1 + place, token] for place, token in enumerate(code)))
    return np.array(scores)


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
@pytest.mark.parametrize(("longest", "branches"), [(1, 192), (4, 192), (4, 3)])
def test_trie_scores_equal_whole_passes(kind, longest, branches, monkeypatch):
    monkeypatch.setattr(trie, "BRANCHES_PER_PASS", branches)
    network, table = language_model(kind), random_table(20, longest)
    session = SemanticIdScorer(network, table, max_history=3).start([np.array([9, 8, 7, 6])], 3)
    history = [8, 7, 6]
    for chosen in ([], [5], [1, 19]):
        for item in chosen:
            session.advance(np.array([item]))
        history += chosen
        assert_allclose(
            session.score(None)[0], brute_force(network, list(table.values()), history), atol=1e-4
        )


def test_a_full_context_drops_the_oldest_items():
    network, codes = language_model(context=8), [[1, 2], [1, 3], [4, 5], [6, 7]]
    session = SemanticIdScorer(network, dict(zip("abcd", codes, strict=True))).start([np.arange(4)], 1)
    assert_allclose(session.score(None)[0], brute_force(network, codes, [1, 2, 3]), atol=1e-4)
    session.advance(np.array([0]))
    assert_allclose(session.score(None)[0], brute_force(network, codes, [2, 3, 0]), atol=1e-4)


@pytest.mark.parametrize(
    ("table", "cause"),
    [({}, "empty"), ({"a": []}, "'a' needs"), ({"a": [12]}, "below 12"), ({"a": [1] * 9}, "longer than")],
)
def test_a_table_that_does_not_fit_the_model_is_refused(table, cause):
    with pytest.raises(ModelError, match=cause):
        SemanticIdScorer(language_model(context=8), table)


def test_a_model_that_ignores_positions_is_refused():
    network = language_model()
    network.register_forward_pre_hook(
        lambda _, given, named: (given, named | {"position_ids": None}), with_kwargs=True
    )
    with pytest.raises(ModelError, match="position ids"):
        SemanticIdScorer(network, random_table()).check_against_plain_pass()


def test_the_example_learns_what_follows_each_item(root, tmp_path):
    train = runpy.run_path(str(root / "examples/scorers/semantic_model.py"))["train_semantic_model"]
    histories, items = walks(20), names(20)
    sasrec = train_sasrec(histories, items, SMALL.model_copy(update={"epochs": 2}))
    train(histories, items, sasrec, tmp_path, epochs=14, branches=4)
    scorer = load_model(f"hf:{tmp_path}").scorer
    assert scorer.items == items and len(set(map(tuple, scorer.codes))) == 20
    best = scorer.start([np.array([item, item + 1]) for item in range(18)], 0).score(None).argmax(1)
    assert np.mean(best == np.arange(2, 20)) > 0.8
