import numpy as np
import pytest

from slatepace.backtest.choices import Choice
from slatepace.backtest.feedback import best_feedback
from slatepace.engine.models.scorer import Model
from slatepace.engine.relevance import TERMS
from support.serving import Shop, model_of

ITEMS = 30


class Pairs:
    """A scorer that expects the first ten items and, right after item n, item n + 10."""

    items, version = [f"i{number}" for number in range(ITEMS)], "1"

    def start(self, histories, slots):
        self.last = np.full(len(histories), -99)
        return self

    def score(self, candidates):
        return -0.1 * candidates + 5.0 * (candidates == self.last[:, None] + 10)

    def advance(self, chosen):
        self.last = chosen


def choices(hit, count):
    terms, items = np.zeros((ITEMS, len(TERMS))), np.arange(ITEMS)
    terms[:, TERMS.index("model")] = -0.1 * items
    return {"catalogue": [Choice(terms, np.ones(ITEMS), 1.0 * (items == hit), np.array([29]), items)] * count}


@pytest.mark.parametrize(("hit", "share"), [(10, 0.3), (1, 0.0), (0, 0.0)])
def test_feedback_is_kept_only_where_it_finds_more_hits(hit, share):
    assert best_feedback(Model(Pairs()), choices(hit, 40), []) == share


def test_too_few_requests_leave_feedback_as_it_is():
    assert best_feedback(Model(Pairs()), choices(1, 5), []) == 0.3


def test_the_models_feedback_serves_unless_the_policy_sets_one():
    def slate(policy, stored):
        return Shop(policy, model_of(40, feedback=stored)).slate(history=["i3", "i9"])

    assert slate("", 1) == slate("feedback = 1", 0) != slate("feedback = 0", 1) == slate("", 0)
