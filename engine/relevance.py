"""Relevance as a weighted sum of the model's logit, what is popular, and the user's past with the item."""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from slatepace.engine.arrays import Floats, Ints, Mask
from slatepace.engine.compiled import compiled
from slatepace.engine.preference import statistics as counted
from slatepace.engine.preference.evidence import SESSION_GAP
from slatepace.schemas.fields import DAY, HOUR, MINUTE

# Where the candidates come from, for a user with a history that the model knows and for a newcomer. In
# "scored", the caller's score stands in the model's place.
Setting = Literal["catalogue", "catalogue-newcomer", "listed", "listed-newcomer", "scored"]
SETTINGS: dict[tuple[bool, bool], Setting] = {
    (False, True): "catalogue",
    (False, False): "catalogue-newcomer",
    (True, True): "listed",
    (True, False): "listed-newcomer",
}

TRENDS = (*counted.POPULARITY_SPANS, "impressions", "age")
ITEM_TERMS = (*TRENDS, *(f"new_{trend}" for trend in TRENDS), "new")
MODEL_TERMS = ("model", "borrowed")
REPEAT_TERMS = ("taken", "times_taken", "taken_lately", "taken_among_many", "taken_and_model")
REACTION_TERMS = ("liked", "disliked", "due", "seen_minutes", "seen_hours", "seen_days")
# A trend's slope may differ between these values of its logarithm: an article is not read most when newest.
CURVED_TRENDS, KNOTS = ("hours", "days", "impressions", "age"), np.array([0, 0.7, 1.5, 3, 4.5, 6, 8, 10])
CURVE_TERMS = tuple(f"{trend}_slope_{number}" for trend in CURVED_TRENDS for number in range(1, len(KNOTS)))
TERMS = (*ITEM_TERMS, *MODEL_TERMS, *REPEAT_TERMS, *REACTION_TERMS, *CURVE_TERMS, "since_last_visit")
# Where each kind stands in TERMS.
OF_MODEL = slice(len(ITEM_TERMS), len(ITEM_TERMS) + len(MODEL_TERMS))
OF_REPEATS = slice(OF_MODEL.stop, OF_MODEL.stop + len(REPEAT_TERMS))
OF_REACTIONS = slice(OF_REPEATS.stop, OF_REPEATS.stop + len(REACTION_TERMS))
OF_CURVES, SINCE_LAST_VISIT = slice(OF_REACTIONS.stop, len(TERMS) - 1), len(TERMS) - 1
CURVED_ROWS, FIRST_SLOPE = tuple(map(TRENDS.index, CURVED_TRENDS)), OF_CURVES.start
SEEN_SPANS = (10 * MINUTE, HOUR, DAY)
OF_SEEN = slice(OF_REACTIONS.stop - len(SEEN_SPANS), OF_REACTIONS.stop)

POPULARITY = {"hours": 0.4, "days": 0.3, "weeks": 0.3, "years": 0.2}
LEAST_COUNT = 0.2
DISLIKED = -2.0
# One impression just now halves an item's odds.
CLEARLY_LOWER = -1.0


@compiled
def trends_of(counts: Floats, ages: Floats) -> Floats:
    """A row for each of TRENDS and a column for each item. `counts` has a row for each statistic."""
    trends = np.zeros((len(TRENDS), len(ages)))
    for trend in range(len(TRENDS)):
        amounts, unit = (counts[trend], LEAST_COUNT) if trend < len(TRENDS) - 1 else (ages, HOUR)
        for row in range(len(ages)):
            if amounts[row] > 0:
                trends[trend, row] = np.log(1 + amounts[row] / unit)
    return trends


def item_terms(trends: Floats, is_new: Mask) -> Floats:
    """ITEM_TERMS for each item. Those for items that the model never saw add to the others."""
    return np.vstack([trends, trends * is_new, is_new]).T


def curve_terms(terms: Floats) -> Floats:
    """CURVE_TERMS from ITEM_TERMS: how far each trend reaches into each stretch between two KNOTS."""
    trends = terms[:, CURVED_ROWS, None]
    return np.clip(trends - KNOTS[:-1], 0, np.diff(KNOTS)).reshape(len(terms), len(CURVE_TERMS))


@compiled
def item_scores(trends: Floats, is_new: Mask, weights: Floats) -> Floats:
    """The weighted sum of ITEM_TERMS and their CURVE_TERMS, without making a table of those."""
    scores, count = np.empty(len(is_new)), len(trends)
    for row in range(len(scores)):
        scores[row] = weights[2 * count] if is_new[row] else 0.0
    for trend in range(count):
        usual, new = weights[trend], weights[trend] + weights[count + trend]
        for row in range(len(scores)):
            scores[row] += trends[trend, row] * (new if is_new[row] else usual)
    for curve, trend in enumerate(CURVED_ROWS):
        for knot in range(len(KNOTS) - 1):
            slope = weights[FIRST_SLOPE + curve * (len(KNOTS) - 1) + knot]
            start, length = KNOTS[knot], KNOTS[knot + 1] - KNOTS[knot]
            for row in range(len(scores) if slope else 0):
                scores[row] += slope * min(max(trends[trend, row] - start, 0.0), length)
    return scores


@compiled
def add_weighted(scores: Floats, places: Ints, terms: Floats, weights: Floats) -> None:
    for row, place in enumerate(places):
        for term, weight in enumerate(weights):
            scores[place] += terms[row, term] * weight


@compiled
def time_away(ages: Floats, order: Ints) -> float:
    """How long ago the user's last session ended, not counting one that goes on. `order` sorts `ages`."""
    newer = 0.0
    for index in order:
        if ages[index] - newer > SESSION_GAP:
            return float(ages[index])
        newer = ages[index]
    return np.inf


@compiled
def add_where_later(scores: Floats, times: Floats, since: float, amount: float) -> None:
    for place in range(len(scores)):
        scores[place] += amount if times[place] > since else 0.0


@compiled
def repeat_terms(places: Ints, taken: Floats, now: float, logits: Floats) -> tuple[Ints, Floats]:
    """The places of the candidates that the user took and kept, and their REPEAT_TERMS.

    `taken` has a last time and a count for each of `places`, where −1 is no candidate. `logits` may be empty.
    """
    found, terms, count = np.empty(len(places), np.int64), np.ones((len(places), len(REPEAT_TERMS))), 0
    among = np.log1p(len(places)) / 5
    for row, place in enumerate(places):
        if place >= 0 and taken[row, 1] > 0:
            terms[count, 1] = np.log(taken[row, 1])
            terms[count, 2] = np.exp2(min(taken[row, 0] - now, 0.0) / (30 * DAY))
            terms[count, 3], terms[count, 4] = among, logits[place] / 5 if len(logits) else 0.0
            found[count], count = place, count + 1
    return found[:count], terms[:count]


@compiled
def reaction_terms(
    places: Ints, order: Ints, ages: Floats, weights: Floats, faded: Floats
) -> tuple[Ints, Floats]:
    """The distinct places of some interactions' items, and their REACTION_TERMS. `order` groups them by item.

    An item is due when the time since the user last liked it is near the mean gap between their likes.
    """
    found, terms, count = np.empty(len(places), np.int64), np.zeros((len(places), len(REACTION_TERMS))), 0
    net, likes, oldest, newest = 0.0, 0, 0.0, np.inf
    for step, index in enumerate(order):
        if places[index] < 0:
            continue
        net += faded[0, index]
        if weights[index] > 0:
            likes, oldest, newest = likes + 1, max(oldest, ages[index]), min(newest, ages[index])
        elif faded[2, index]:
            for span, half_life in enumerate(SEEN_SPANS):
                if ages[index] < 20 * half_life:
                    terms[count, 3 + span] += np.exp2(-ages[index] / half_life)
        if step + 1 == len(order) or places[order[step + 1]] != places[index]:
            terms[count, 0 if net > 0 else 1] = abs(net)
            for term in range(terms.shape[1]):
                if terms[count, term]:
                    terms[count, term] = np.log1p(terms[count, term])
            if oldest - newest > HOUR:
                terms[count, 2] = np.exp(
                    -(np.log(max(newest, MINUTE) * (likes - 1) / (oldest - newest)) ** 2) / 2
                )
            found[count], count = places[index], count + 1
            net, likes, oldest, newest = 0.0, 0, 0.0, np.inf
    return found[:count], terms[:count]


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
    weights = {"model": 1.0}
    if setting != "scored":
        prefix = "" if setting.endswith("newcomer") else "new_"
        weights |= {prefix + span: weight for span, weight in POPULARITY.items()}
        weights |= {"borrowed": 0.5, "disliked": DISLIKED}
    return np.array([weights.get(term, 0.0) for term in TERMS])


def fitted_setting(blend: Mapping[str, float], setting: Setting) -> str | None:
    """The setting whose fitted weights serve this one, if any."""
    for fitted in (setting, setting.replace("listed", "catalogue")):
        if f"{fitted}.model" in blend:
            return fitted
    return None


def weights_of(blend: Mapping[str, float], setting: Setting) -> Floats:
    weights = default_weights(setting)
    if fitted := fitted_setting(blend, setting):
        unfitted = {"disliked": DISLIKED}
        weights = np.array([blend.get(f"{fitted}.{term}", unfitted.get(term, 0.0)) for term in TERMS])
    if setting == "listed-newcomer" and replaces_wait(blend):
        weights[OF_SEEN] = weights_of(blend, "listed")[OF_SEEN]
    return weights


def replaces_wait(blend: Mapping[str, float]) -> bool:
    """Whether training found that an impression clearly lowers a listed candidate, as a wait would."""
    return sum(blend.get(f"listed.{term}", 0.0) for term in TERMS[OF_SEEN]) <= CLEARLY_LOWER
