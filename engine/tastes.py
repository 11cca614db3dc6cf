"""A taste profile: what someone's reactions say of each label, as terms that relevance can weigh."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.compiled import compiled
from slatepace.engine.labels import GRID, sum_rows
from slatepace.schemas.fields import DAY

# The first three are shares of all the evidence, and fade as their signals do. The others are cosines with
# what the user liked, at the half-lives in SPANS.
TASTE_TERMS = ("likes", "dislikes", "group", "today", "this_month", "lasting")
LIKES, DISLIKES, GROUP, FIRST_SPAN = range(4)
SPANS = (DAY, 30 * DAY, 720 * DAY)
# A cosine is halved once the likes behind it have faded to this many clicks.
FAINT = 0.05
# In points of score. A label that adds less is left out, which spares a visit to every title with "the".
LEAST_WEIGHT = 0.01
# Beside a model that `train` fitted no tastes for. From 1 to 4 did no harm on the film and retail logs.
WEIGHT_BESIDE_A_MODEL = 2.0
# Without a model, in units of popularity's whole range: twenty likes outweigh any popularity.
WEIGHT_ALONE = 1.5


@compiled
def _reaction_weights(ages: Floats, weights: Floats, faded: Floats) -> tuple[Floats, float]:
    """What each reaction adds to each of TASTE_TERMS, and the evidence of them all."""
    columns, evidence = np.zeros((len(ages), FIRST_SPAN + len(SPANS))), 0.0
    for row, weight in enumerate(weights):
        evidence += abs(faded[row])
        columns[row, LIKES if weight > 0 else DISLIKES] = faded[row]
        if weight > 0:
            for span, half_life in enumerate(SPANS):
                columns[row, FIRST_SPAN + span] = weight * np.exp2(-ages[row] / half_life)
    return columns, evidence


@compiled
def _normalise(sums: Floats, labels: Ints, fields: Ints, field_count: int, evidence: float) -> None:
    """Turns labels' sums into TASTE_TERMS. `evidence` includes the group's part."""
    scales = np.zeros((field_count, sums.shape[1]))
    for row, label in enumerate(labels):
        for term in range(FIRST_SPAN, sums.shape[1]):
            scales[fields[label], term] += sums[row, term] ** 2
    for field in range(field_count):
        for term in range(sums.shape[1]):
            scales[field, term] = 1 / (
                evidence if term < FIRST_SPAN else np.sqrt(scales[field, term]) + FAINT
            )
    for row, label in enumerate(labels):
        for term in range(sums.shape[1]):
            sums[row, term] *= scales[fields[label], term]


@compiled
def profile(
    matrix: tuple, field_count: int, reactions: tuple, group: tuple, prior: float
) -> tuple[Ints, Floats]:
    """The labels of someone's reactions and of their group's, with the TASTE_TERMS of each.

    `reactions` are rows, ages, weights and faded weights. `group` is some labels, their sums and the evidence
    behind those, which counts as `prior` at most.
    """
    (rows, ages, weights, faded), (shared, shares, group_evidence) = reactions, group
    columns, evidence = _reaction_weights(ages, weights, faded)
    labels, sums = sum_rows(matrix, rows, columns, shared)
    for row, share in enumerate(shares):
        sums[row, GROUP] = share * prior / (group_evidence + prior)
    _normalise(sums, labels, matrix[0], field_count, evidence + prior)
    return labels, sums


@compiled
def weigh(terms: Floats, labels: Ints, fields: Ints, weights: Floats) -> tuple[Ints, Floats]:
    """The labels that matter, and what each is worth, given a weight for each field and term."""
    # A caller's scores may be tiny, and then so are the weights and what is too little to matter.
    unit = min(2.0 ** math.frexp(weights.max())[1], 1.0)
    weights = weights / unit
    kept, worth, count = np.empty(len(labels), np.int32), np.empty(len(labels)), 0
    for row, label in enumerate(labels):
        total = 0.0
        for term in range(terms.shape[1]):
            total += terms[row, term] * weights[fields[label], term]
        kept[count], worth[count] = label, np.rint(total * GRID) / GRID * unit
        count += abs(total) >= LEAST_WEIGHT
    return kept[:count], worth[:count]


def taste_key(setting: str, field: str, term: str) -> str:
    """A weight's name in a model's blend."""
    return f"{setting}.{field}.{term}"


def taste_weights(blend: Mapping[str, float], setting: str, fields: Sequence[str], default: float) -> Floats:
    """A row of weights for each field. Where none was fitted, likes, dislikes and the group get `default`."""
    defaults = [default * (column < FIRST_SPAN) for column in range(len(TASTE_TERMS))]
    terms = list(zip(TASTE_TERMS, defaults, strict=True))
    return np.array(
        [[blend.get(taste_key(setting, field, term), usual) for term, usual in terms] for field in fields]
    )
