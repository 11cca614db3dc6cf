import numpy as np
import pytest

from slatepace.backtest.blend import fitted_weights
from slatepace.backtest.choices import Choice
from slatepace.engine.relevance import TERMS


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
