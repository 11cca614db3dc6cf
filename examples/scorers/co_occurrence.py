"""A scorer of your own, at its smallest: items that have followed the last one.

slatepace worker --broker localhost:9092 --model examples.scorers.co_occurrence:breakfast
"""

from collections.abc import Sequence

import numpy as np


class CoOccurrence:
    def __init__(self, items: Sequence[str], histories: Sequence[Sequence[int]], version: str) -> None:
        self.items, self.version = items, version
        # The extra last row is for a user with no history.
        counts = np.ones((len(items) + 1, len(items)))
        for history in histories:
            np.add.at(counts, ([-1, *history][:-1], history), 1)
        self.logits = np.log(counts)

    def start(self, histories: Sequence[np.ndarray], slots: int) -> "Session":
        return Session(self.logits, np.array([row[-1] if len(row) else -1 for row in histories], int))


class Session:
    def __init__(self, logits: np.ndarray, last: np.ndarray) -> None:
        self.logits, self.last = logits, last

    def score(self, candidates: np.ndarray | None) -> np.ndarray:
        return self.logits[self.last] if candidates is None else self.logits[self.last[:, None], candidates]

    def advance(self, chosen: np.ndarray) -> None:
        self.last = np.where(chosen >= 0, chosen, self.last)


def breakfast() -> CoOccurrence:
    return CoOccurrence(["bread", "butter", "jam", "tea"], [[0, 1, 2], [0, 1], [3, 0, 2]], "breakfast-1")
