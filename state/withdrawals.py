"""What is kept of a withdrawn item once its row is freed."""

import math
from collections.abc import Collection

import numpy as np

from slatepace.engine.arrays import Ints, Mask


class Withdrawals:
    """Sixteen bytes for each id: its hash, and the least `updated_at` that lists it again.

    Python's own hash will do: it has 64 bits, nobody can predict it, and it is never stored.
    """

    def __init__(self) -> None:
        self.count = 0
        # In order of hash. A time of NaN marks an id that has a row again.
        self._hashes, self._times = np.zeros(0, np.int64), np.zeros(0)

    def add(self, ids: list[str], relisted_from: list[float]) -> None:
        is_kept, new = ~np.isnan(self._times), _hashes_of(ids)
        hashes, order = self._hashes[is_kept], new.argsort()
        places = hashes.searchsorted(new[order])
        self._hashes = np.insert(hashes, places, new[order])
        self._times = np.insert(self._times[is_kept], places, np.array(relisted_from)[order])
        self.count = len(self._hashes)

    def contains(self, ids: Collection[str]) -> Mask:
        if not self.count:
            return np.zeros(len(ids), bool)
        places = self._hashes[:-1].searchsorted(hashes := _hashes_of(ids))
        return np.asarray((self._hashes[places] == hashes) & ~np.isnan(self._times[places]))

    def relisted_from(self, item_id: str, take: bool = False) -> float | None:
        """None if the id is not here. With `take`, it is here no longer."""
        if not self.count:
            return None
        place = self._hashes[:-1].searchsorted(hash(item_id))
        if self._hashes[place] != hash(item_id) or math.isnan(time := float(self._times[place])):
            return None
        if take:
            self._times[place], self.count = math.nan, self.count - 1
        return time


def _hashes_of(ids: Collection[str]) -> Ints:
    return np.fromiter(map(hash, ids), np.int64, len(ids))
