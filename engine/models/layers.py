"""A transformer's layers other than attention, compiled. Each writes into arrays that it is given."""

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.compiled import vectorised_in_place
from slatepace.engine.models.products import ADD, NO_FLOOR, REPLACE, f32, product
from slatepace.engine.models.weights import HIDDEN, NORM_EPSILON, OUTPUT


@vectorised_in_place
def normalise(states: Floats, normal: Floats) -> None:
    width = states.shape[1]
    # Two passes let the processor overlap one token's sums with the next one's.
    for token in range(len(states)):
        total = f32(0)
        for column in range(width):
            total += states[token, column]
        for column in range(width):
            normal[token, column] = states[token, column] - total / f32(width)
    for token in range(len(states)):
        squares = f32(0)
        for column in range(width):
            squares += normal[token, column] * normal[token, column]
        scale = f32(1) / np.sqrt(squares / f32(width) + f32(NORM_EPSILON))
        for column in range(width):
            normal[token, column] *= scale


@vectorised_in_place
def feed_forward(states: Floats, matrices: Floats, biases: Floats, normal: Floats, hidden: Floats) -> None:
    normalise(states, normal)
    product(normal, matrices[HIDDEN], biases[HIDDEN], hidden, f32(0), REPLACE)
    product(hidden, matrices[OUTPUT], biases[OUTPUT], states, NO_FLOOR, ADD)


@vectorised_in_place
def gather(table: Floats, rows: Ints, scale: float, picked: Floats) -> None:
    for place, row in enumerate(rows):
        for column in range(table.shape[1]):
            picked[place, column] = table[row, column] * f32(scale)
