"""Fits the weights of relevance's terms to what users chose, on a stretch that the model has not seen."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.optimize import Bounds, minimize

from slatepace.backtest.choices import Choice
from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.relevance import OF_MODEL, TERMS, Setting, fitted_setting, weights_of
from slatepace.engine.tastes import TASTE_TERMS, WEIGHT_BESIDE_A_MODEL, taste_key, taste_weights

FEWEST_CHOICES = 5
# The defaults count for about this many requests. Tastes' terms are small, so their weights get more room.
PRIOR_STRENGTH, TASTE_PRIOR_STRENGTH = 2.0, 0.1
# Only the head of a list is served, so the choice among the best HEAD counts most.
HEAD, WHOLE_LIST_SHARE = 30, 0.02
# For a caller's scores: the share of requests that tastes are tried on, and the gain needed in errors.
HELD_OUT, FEWEST_HELD_OUT, LEAST_ERRORS = 1 / 3, 30, 2.0


def softmax_fit(
    choices: Sequence[Choice], prior: Floats, strengths: Floats, bounds: Bounds, start: Floats
) -> Floats:
    """Maximum likelihood for a softmax over each request's candidates, pulled gently toward the prior."""
    terms, stands_for, chosen = map(np.concatenate, zip(*(choice[:3] for choice in choices), strict=True))
    sizes = [len(choice.chosen) for choice in choices]
    starts, owners = np.cumsum([0, *sizes[:-1]]), np.repeat(np.arange(len(sizes)), sizes)
    hits = np.add.reduceat(chosen, starts)
    terms -= (np.add.reduceat(terms, starts) / np.array(sizes, terms.dtype)[:, None])[owners]
    # The search is several times shorter when the loss curves alike in every weight.
    units = np.sqrt(hits.sum() * np.einsum("ij,ij->j", terms, terms) / len(terms) + 2 * strengths)

    def loss(scaled: Floats) -> tuple[float, Floats]:
        weights = scaled / units
        scores = (terms @ weights.astype(terms.dtype)).astype(float)
        scores -= np.maximum.reduceat(scores, starts)[owners]
        odds = np.exp(scores) * stands_for
        totals, pull = np.add.reduceat(odds, starts), strengths * (weights - prior)
        value = hits @ np.log(totals) - chosen @ scores + pull @ (weights - prior)
        errors = (odds * (hits / totals)[owners] - chosen).astype(terms.dtype)
        return value, (errors @ terms + 2 * pull) / units

    scaled = Bounds(bounds.lb * units, bounds.ub * units)
    found = minimize(
        loss, start * units, jac=True, method="L-BFGS-B", bounds=scaled, options={"ftol": 1e-7, "maxcor": 30}
    )
    return np.asarray(found.x / units)


def fitted_weights(choices: Sequence[Choice], prior: Floats) -> Floats:
    """Fits to the whole lists, and then mostly to their heads. A like never counts against an item."""
    is_taste = np.arange(len(prior)) >= len(TERMS)
    strengths = np.where(is_taste, TASTE_PRIOR_STRENGTH, PRIOR_STRENGTH)
    lowest, highest = np.where(is_taste, 0, -np.inf), np.full(len(prior), np.inf)
    highest[TERMS.index("disliked")] = 0
    weights, used = prior.copy(), _varying(choices)
    if not len(used):
        return weights
    choices = [choice._replace(terms=choice.terms[:, used]) for choice in choices]
    given = prior[used], strengths[used], Bounds(lowest[used], highest[used])
    first = softmax_fit(choices, *given, prior[used])
    heads = [choice.head(first, HEAD) for choice in choices]
    wholes = [choice._replace(chosen=WHOLE_LIST_SHARE * choice.chosen) for choice in choices]
    weights[used] = softmax_fit([*heads, *wholes], *given, first)
    return weights


def _varying(choices: Sequence[Choice]) -> Ints:
    """The terms that tell any request's candidates apart."""
    return np.flatnonzero(
        np.any([(choice.terms != choice.terms[0]).any(axis=0) for choice in choices], axis=0)
    )


def _over_given_scores(choices: Sequence[Choice], prior: Floats) -> Floats | None:
    """Weights that leave a caller's scores their scale, if they clearly do better on the newest requests."""
    column = OF_MODEL.start
    spread = float(np.median([choice.terms[:, column].std(dtype=float) for choice in choices]))
    if not spread or (held_out := int(HELD_OUT * len(choices))) < FEWEST_HELD_OUT:
        return None
    units = np.where(np.arange(len(prior)) == column, spread, 1).astype(np.float32)
    choices = [choice._replace(terms=choice.terms / units) for choice in choices]
    tried = fitted_weights(choices[:-held_out], prior)
    gains = np.array([_gain(choice, tried) - _gain(choice, prior) for choice in choices[-held_out:]])
    if not is_clear(gains):
        return None
    weights = fitted_weights(choices, prior) / units
    return weights / weights[column] if weights[column] > 0 else None


def is_clear(gains: Floats) -> bool:
    """Whether some requests' mean gain is more than chance."""
    return bool(gains.mean() > LEAST_ERRORS * gains.std() / np.sqrt(len(gains)))


def _gain(choice: Choice, weights: Floats) -> float:
    """The discounted gain of the hits, in the order of these weights."""
    order = np.argsort(-(choice.terms @ weights), kind="stable")
    return float(choice.chosen[order] @ (1 / np.log2(1 + choice.stands_for[order].cumsum())))


def weights_in(blend: Mapping[str, float], setting: Setting, fields: Sequence[str]) -> Floats:
    """The weight of each of a choice's terms."""
    usual = 0.0 if setting == "scored" else WEIGHT_BESIDE_A_MODEL
    tastes = taste_weights(blend, fitted_setting(blend, setting) or setting, fields, usual)
    return np.append(weights_of(blend, setting), tastes)


def fit_blend(choices: Mapping[Setting, Sequence[Choice]], fields: Sequence[str]) -> dict[str, float]:
    """The weights for each setting with enough choices. A taste that they say nothing of gets none."""
    blend: dict[str, float] = {}
    for setting, own in sorted(choices.items()):
        prior = weights_in({}, setting, fields)
        fit = _over_given_scores if setting == "scored" else fitted_weights
        if len(own) >= FEWEST_CHOICES and (weights := fit(own, prior)) is not None:
            names = [f"{setting}.{term}" for term in TERMS]
            names += [taste_key(setting, field, term) for field in fields for term in TASTE_TERMS]
            kept = np.union1d(np.arange(len(TERMS)), _varying(own)).tolist()
            blend |= {names[column]: float(f"{weights[column]:.5g}") for column in kept}
    return blend
