"""Lets some rows of a model's session be decoded while the rest stand still."""

from typing import NamedTuple

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.models.scorer import Session


class SharedSession(NamedTuple):
    session: Session
    size: int
    own: Ints | None = None

    def rows(self, own: Ints) -> Session:
        return self.session if len(own) == self.size else self._replace(own=own)

    def _padded(self, values: Ints) -> Ints:
        padded = np.full((self.size, *values.shape[1:]), -1)
        padded[self.own] = values
        return padded

    def score(self, candidates: Ints | None) -> Floats:
        return self.session.score(None if candidates is None else self._padded(candidates))[self.own]

    def advance(self, chosen: Ints) -> None:
        self.session.advance(self._padded(chosen))
