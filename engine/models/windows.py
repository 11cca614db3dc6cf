"""Histories laid out as the rows of tokens that SASRec reads."""

from collections.abc import Sequence

import numpy as np

from slatepace.engine.arrays import Ints

NO_TARGET = -1


def latest_windows(histories: Sequence[Ints], length: int, opening: int) -> Ints:
    """Each history's last `length` items, with openings to their left.

    >>> latest_windows([np.array([1, 2, 3, 4]), np.array([5])], 3, opening=9).tolist()
    [[2, 3, 4], [9, 9, 5]]
    """
    tokens = np.full((len(histories), length), opening, np.int64)
    for row, history in enumerate(histories):
        if len(history):
            tokens[row, -len(history) :] = history[-length:]
    return tokens


def packed_windows(
    histories: Sequence[Ints], length: int, opening: int, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """Tokens and their targets, with every event a target once and almost no padding.

    Non-empty histories are shuffled, joined and cut into rows, so each epoch cuts them at new places.
    """
    shuffled = [histories[user] for user in rng.permutation(len(histories))]
    targets = np.concatenate(shuffled, dtype=np.int64)
    tokens = np.roll(targets, 1)
    tokens[np.cumsum([0, *map(len, shuffled[:-1])])] = opening
    before = int(rng.integers(length))
    padding = (before, -(before + len(targets)) % length)
    tokens = np.pad(tokens, padding, constant_values=opening).reshape(-1, length)
    targets = np.pad(targets, padding, constant_values=NO_TARGET).reshape(-1, length)
    order = rng.permutation(len(tokens))
    return tokens[order], targets[order]
