import itertools

import numpy as np
import pytest

from slatepace.ranking.preference import Preference, demands_of
from slatepace.schemas.inputs import Item
from slatepace.state.snapshot import Variant
from support.serving import Shop, event, policy_of


@pytest.mark.parametrize(
    ("policy", "is_on_demand"),
    [
        ("", True),
        ("relevance_budget = 0.01", True),
        ('objectives = ["novelty", "diversity", "depth", "click"]', True),
        ('selection = "weighted-sum"', False),
        ('objectives = ["value"]', False),
        ('objectives = ["value"]\nselection = "on-demand"', True),
    ],
)
def test_the_budget_is_spent_on_demand_unless_objectives_are_asked_for(policy, is_on_demand):
    variant = Variant(policy_of(policy))
    count = len(variant.policy.objectives)
    even = Preference(np.full(count, 1 / count), [], None)
    demands = demands_of(even, variant)
    assert (demands is not None and np.isfinite(demands).all()) == is_on_demand
    assert demands_of(even._replace(is_stated=True), variant) is None


def title_of(number):
    return ("Red", "Blue", "Green")[number % 3] + (" mug", " bag", " lamp", " clock")[number // 10]


def titled(policy):
    shop = Shop(policy, builds_fronts=True)
    shop.send(*(Item(item_id=f"i{n}", title=f"{title_of(n)} no{n}") for n in range(40)))
    shop.send(event("click", "i39", 60, "bo"))
    return shop


def diversity_of(slate):
    words = [set(title_of(number).split()) for number in slate]
    return 1 - np.mean([len(a & b) / 2 for a, b in itertools.combinations(words, 2)])


def test_shared_title_words_stand_in_where_no_item_has_a_category():
    plain, varied = titled("relevance_budget = 0"), titled("relevance_budget = 0.2")
    assert diversity_of(varied.slate()) > diversity_of(plain.slate()) + 0.1
    for point in varied.snapshot.fronts["*"].points:
        if point.slate:
            expected = diversity_of([int(item_id[1:]) for item_id in point.slate])
            assert point.objectives["diversity"] == pytest.approx(expected, abs=1e-6)


def test_one_category_in_the_catalogue_ends_the_use_of_titles():
    shop = titled("relevance_budget = 0.2")
    shop.send(Item(item_id="i39", categories=["clocks"]))
    shop.slate()
    unpriced = next(point for point in shop.snapshot.fronts["*"].points if point.slate)
    assert unpriced.objectives["diversity"] == pytest.approx(0, abs=1e-6)
