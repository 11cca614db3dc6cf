import numpy as np
import pytest

from slatepace.backtest.blend import fit_blend, fitted_weights
from slatepace.backtest.choices import Choice
from slatepace.engine.relevance import TERMS
from slatepace.engine.tastes import TASTE_TERMS


def test_the_fit_recovers_the_weights_behind_simulated_choices():
    rng, choices = np.random.default_rng(0), []
    truth = rng.normal(0, 0.5, len(TERMS))
    truth[TERMS.index("disliked")] = -0.5
    for _ in range(3000):
        terms = rng.normal(size=(20, len(TERMS)))
        stands_for = 1 + 4.0 * (terms[:, 0] > 0)
        chosen = np.argmax(terms @ truth + np.log(stands_for) + rng.gumbel(size=20))
        choices.append(Choice(terms, stands_for, 1.0 * (np.arange(20) == chosen)))
    assert fitted_weights(choices, np.zeros(len(TERMS))) == pytest.approx(truth, abs=0.1)


@pytest.mark.parametrize("truth", [0.0, 3.0])
def test_tastes_join_a_callers_scores_only_where_they_add_to_them(truth):
    rng, choices = np.random.default_rng(0), []
    for _ in range(1500):
        terms = np.zeros((20, len(TERMS) + len(TASTE_TERMS)), np.float32)
        terms[:, TERMS.index("model")], terms[:, len(TERMS)] = rng.normal(0, 0.01, 20), rng.random(20)
        worth = 100 * terms[:, TERMS.index("model")] + truth * terms[:, len(TERMS)] + rng.gumbel(size=20)
        choices.append(Choice(terms, np.ones(20), 1.0 * (worth == worth.max())))
    blend = fit_blend({"scored": choices}, ["tags"])
    expected = {"scored.model": 1, "scored.tags.likes": pytest.approx(truth / 100, rel=0.15)} if truth else {}
    assert {name: weight for name, weight in blend.items() if weight} == expected


def test_the_head_of_a_choice_counts_what_each_candidate_stands_for():
    scores, stands_for = np.array([[1.0], [4], [3], [2]]), np.array([1, 1, 5, 1.0])
    choice = Choice(scores, stands_for, np.zeros(4), np.array([7]), np.arange(4))
    assert [choice.head(np.ones(1), length).model_items.tolist() for length in (1, 6, 7)] == [
        [1],
        [1, 2],
        [1, 2, 3],
    ]
