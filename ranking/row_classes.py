"""The quota classes of a table's rows, which an edit changes without sorting them again."""

import numpy as np

from slatepace.engine.arrays import Ints
from slatepace.engine.decoding.quota_classes import QuotaClasses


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
        if (is_moved := before != labels[rows]).any():
            members, starts = _moved(
                members, starts, rows[is_moved], before[is_moved], labels[rows[is_moved]]
            )
        self.classes = QuotaClasses(labels, members, starts)


def _moved(members: Ints, starts: Ints, rows: Ints, old: Ints, new: Ints) -> tuple[Ints, Ints]:
    """Each class's members stay in the order of their rows."""
    order = np.lexsort((rows, new))
    rows, old, new = rows[order].astype(members.dtype), old[order], new[order]
    members = np.delete(members, _places(members, starts, rows, old))
    starts = starts - np.bincount(old + 1, minlength=len(starts)).cumsum()
    members = np.insert(members, _places(members, starts, rows, new), rows)
    return members, starts + np.bincount(new + 1, minlength=len(starts)).cumsum()


def _places(members: Ints, starts: Ints, rows: Ints, labels: Ints) -> Ints:
    """Where each row stands, or would stand, among the members of its class."""
    places = starts[labels]
    for label in set(labels.tolist()):
        own = labels == label
        places[own] += members[starts[label] : starts[label + 1]].searchsorted(rows[own])
    return places
