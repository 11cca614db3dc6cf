"""What a slate is worth. Fronts and served slates are measured by this same code.

Diversity is the mean cosine distance between the categories of two items in the slate.
"""

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.compiled import compiled, inlined
from slatepace.engine.decoding.pool import NO_CATEGORY, Pool


@compiled
def empty_profile(pool: Pool) -> Floats:
    """A profile of no items. A profile is the sum of some items' unit vectors of categories."""
    largest = 0
    for category in pool.categories.flat:
        largest = max(largest, int(category))
    return np.zeros(largest + 1)


@inlined
def add_to_profile(pool: Pool, profile: Floats, item: int) -> None:
    for column in range(pool.categories.shape[1]):
        profile[pool.categories[item, column]] += pool.category_weight[item]
    profile[NO_CATEGORY] = 0


@inlined
def clear_profile(pool: Pool, profile: Floats, slate: Ints) -> None:
    for item in slate:
        for column in range(pool.categories.shape[1]):
            profile[pool.categories[item, column]] = 0


@inlined
def similarity(pool: Pool, profile: Floats, item: int) -> float:
    """The sum of the item's cosines with those in the profile."""
    total = 0.0
    for column in range(pool.categories.shape[1]):
        total += profile[np.uint32(pool.categories[item, column])]
    return total * pool.category_weight[item]


@inlined
def fill_with_similarities(pool: Pool, profile: Floats, found: Floats) -> None:
    """`similarity` for every item."""
    for item in range(len(found)):
        found[item] = similarity(pool, profile, item)


@compiled
def similarities(pool: Pool, slate: Ints) -> Floats:
    """Each item's mean cosine with the items of a slate."""
    profile, found = empty_profile(pool), np.empty(len(pool.items))
    for item in slate:
        add_to_profile(pool, profile, item)
    fill_with_similarities(pool, profile, found)
    for item in range(len(found)):
        found[item] /= max(len(slate), 1)
    return found


def measure(pool: Pool, slates: Ints) -> Floats:
    """For each slate: the mean of each trait, then diversity, then mean relevance."""
    return measure_at(pool[:], slates)


@compiled
def measure_at(fields: tuple, slates: Ints) -> Floats:
    """`measure` for a pool's fields."""
    pool = Pool(*fields)
    k, traits = slates.shape[1], pool.traits.shape[1]
    values, profile = np.zeros((len(slates), traits + 2)), empty_profile(pool)
    for row, slate in enumerate(slates):
        alike = 0.0
        for item in slate:
            for trait in range(traits):
                values[row, trait] += pool.traits[item, trait] / k
            values[row, traits + 1] += pool.relevance[item] / k
            alike += similarity(pool, profile, item)
            add_to_profile(pool, profile, item)
        values[row, traits] = max(0.0, 1 - alike / (k * (k - 1) / 2)) if k > 1 else 0.0
        clear_profile(pool, profile, slate)
    return values
