"""The quota classes of a table's rows, which an edit changes without sorting them again."""

import numpy as np

from slatepace.engine.arrays import Ints
from slatepace.engine.decoding.quota_classes import QuotaClasses

MOST_MOVES = 32


class RowClasses:
    """Rows with the same signature are a class. Classes are numbered in the order of their signatures."""

    def __init__(self, signatures: Ints) -> None:
        self._signatures, labels = np.unique(signatures, return_inverse=True)
        self.classes = QuotaClasses.of(labels)

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in (self._signatures, *self.classes))

    def __setitem__(self, rows: Ints, signatures: Ints) -> None:
        labels, members, starts = self.classes
        for signature in set(signatures.tolist()):
            label = int(self._signatures.searchsorted(signature))
            if signature not in self._signatures[label : label + 1]:
                self._signatures = np.insert(self._signatures, label, signature)
                starts = np.insert(starts, label, starts[label])
                labels += labels >= label
        before, labels[rows] = labels[rows], self._signatures.searchsorted(signatures)
        if np.count_nonzero(moved := before != labels[rows]) > MOST_MOVES:
            members, starts = QuotaClasses.of(labels)[1:]
            starts = np.pad(starts, (0, len(self._signatures) + 1 - len(starts)), "edge")
        else:
            for row, old in zip(rows[moved].tolist(), before[moved].tolist(), strict=True):
                _move(members, starts, row, old, int(labels[row]))
        self.classes = QuotaClasses(labels, members, starts)


def _move(members: Ints, starts: Ints, row: int, old: int, new: int) -> None:
    """Each class's members stay in the order of their rows."""
    source, target = (
        starts[label] + members[starts[label] : starts[label + 1]].searchsorted(np.uint32(row))
        for label in (old, new)
    )
    if old < new:
        members[source : target - 1], members[target - 1] = members[source + 1 : target], row
        starts[old + 1 : new + 1] -= 1
    else:
        members[target + 1 : source + 1], members[target] = members[target:source], row
        starts[new + 1 : old + 1] += 1
