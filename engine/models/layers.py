"""A transformer's layers other than attention, compiled."""

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.compiled import vectorised
from slatepace.engine.models.products import ADD, NO_FLOOR, REPLACE, f32, product
from slatepace.engine.models.weights import HIDDEN, NORM_EPSILON, OUTPUT


@vectorised
def linear(states: Floats, matrix: Floats, bias: Floats, floor: float) -> Floats:
    result = np.empty((len(states), len(bias)), f32)
    product(states, matrix, bias, result, floor, REPLACE)
    return result


@vectorised
def feed_forward(states: Floats, matrices: Floats, biases: Floats) -> None:
    hidden = linear(normalised(states), matrices[HIDDEN], biases[HIDDEN], f32(0))
    product(hidden, matrices[OUTPUT], biases[OUTPUT], states, NO_FLOOR, ADD)


@vectorised
def normalised(states: Floats) -> Floats:
    normal, width = np.empty(states.shape, f32), states.shape[1]
    means, scales = np.empty(len(states), f32), np.empty(len(states), f32)
    # Separate passes let the processor overlap one token's sums with the next one's.
    for token in range(len(states)):
        total = f32(0)
        for column in range(width):
            total += states[token, column]
        means[token] = total / f32(width)
    for token in range(len(states)):
        mean, squares = means[token], f32(0)
        for column in range(width):
            squares += (states[token, column] - mean) * (states[token, column] - mean)
        scales[token] = f32(1) / np.sqrt(squares / f32(width) + f32(NORM_EPSILON))
    for token in range(len(states)):
        mean, scale = means[token], scales[token]
        for column in range(width):
            normal[token, column] = (states[token, column] - mean) * scale
    return normal


@vectorised
def gathered(table: Floats, rows: Ints, scale: float) -> Floats:
    picked = np.empty((len(rows), table.shape[1]), f32)
    for place, row in enumerate(rows):
        for column in range(table.shape[1]):
            picked[place, column] = table[row, column] * f32(scale)
    return picked
