"""Relevance as a weighted sum of the model's logit, what is popular now, and what the user took before."""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from slatepace.engine.arrays import Floats, Ints, Mask
from slatepace.engine.compiled import compiled
from slatepace.engine.preference import statistics as counted
from slatepace.engine.preference.decay import fade
from slatepace.schemas.fields import DAY, HOUR

# Where the candidates come from, for a user with a history that the model knows and for a newcomer.
Setting = Literal["catalogue", "catalogue-newcomer", "listed", "listed-newcomer"]
SETTINGS: dict[tuple[bool, bool], Setting] = {
    (False, True): "catalogue",
    (False, False): "catalogue-newcomer",
    (True, True): "listed",
    (True, False): "listed-newcomer",
}

TRENDS = (*counted.POPULARITY_SPANS, "impressions", "age")
ITEM_TERMS = (*TRENDS, *(f"new_{trend}" for trend in TRENDS), "new")
MODEL_TERMS = ("model", "borrowed")
REPEAT_TERMS = ("taken", "times_taken", "taken_lately")
TERMS = (*ITEM_TERMS, *MODEL_TERMS, *REPEAT_TERMS)

POPULARITY = {"hours": 0.4, "days": 0.3, "weeks": 0.3, "years": 0.2}
LEAST_COUNT = 0.2


def item_terms(counts: Floats, ages: Floats, is_new: Mask) -> Floats:
    """ITEM_TERMS for each item. Those for items that the model never saw add to the others."""
    logs = np.log1p(counts[:, : counted.RECENT_IMPRESSIONS + 1] / LEAST_COUNT)
    trends = np.column_stack([logs, np.log1p(np.nan_to_num(np.maximum(ages, 0)) / HOUR)])
    return np.column_stack([trends, trends * is_new[:, None], is_new])


def repeat_terms(ages: Floats, times_taken: Floats) -> Floats:
    return np.array([np.ones(len(ages)), np.log(times_taken), fade(np.maximum(ages, 0), 30 * DAY)]).T


@compiled
def centred_logits(
    logits: Floats, reference: Ints, own: Ints, similar: Ints, borrowers: Ints, weights: Floats
) -> tuple[Floats, Floats]:
    """MODEL_TERMS for each candidate: `logits[own]`, and for each borrower the weighted `logits[similar]`.

    Both are measured from the mean of `logits[reference]`, and an index of −1 gives 0.
    """
    zero, centred, borrowed = np.float64(0), np.empty(len(own)), np.zeros(len(own))
    for index in reference:
        zero += np.float64(logits[index]) / len(reference)
    for place, index in enumerate(own):
        centred[place] = logits[index] - zero if index >= 0 else 0.0
    for row, place in enumerate(borrowers):
        for column, index in enumerate(similar[row]):
            borrowed[place] += weights[row, column] * (logits[index] - zero) if index >= 0 else 0.0
    return centred, borrowed


@compiled
def with_logits(
    prior: Floats, own: Floats, borrowed: Floats, weight: float, borrowed_weight: float
) -> Floats:
    scores = np.empty(len(prior))
    for place in range(len(scores)):
        scores[place] = prior[place] + weight * own[place] + borrowed_weight * borrowed[place]
    return scores


def default_weights(setting: Setting) -> Floats:
    """The model alone where it has something to say, and popularity where it has not."""
    prefix = "" if setting.endswith("newcomer") else "new_"
    weights = {prefix + span: weight for span, weight in POPULARITY.items()} | {"model": 1.0, "borrowed": 0.5}
    return np.array([weights.get(term, 0.0) for term in TERMS])


def weights_of(blend: Mapping[str, float], setting: Setting) -> Floats:
    for fitted in (setting, setting.replace("listed", "catalogue")):
        if f"{fitted}.model" in blend:
            return np.array([blend.get(f"{fitted}.{term}", 0.0) for term in TERMS])
    return default_weights(setting)
