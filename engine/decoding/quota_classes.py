"""Candidates sorted into kinds. No bound tells two candidates of one kind apart by much."""

from typing import NamedTuple

import numpy as np

from slatepace.engine.arrays import Ints, Mask
from slatepace.engine.compiled import compiled


class QuotaClasses(NamedTuple):
    """`labels` has each candidate's kind, and `members[starts[kind]:starts[kind + 1]]` each kind's own."""

    labels: Ints
    members: Ints
    starts: Ints

    @classmethod
    def of(cls, kinds: Ints | Mask) -> "QuotaClasses":
        labels = np.ascontiguousarray(kinds, np.int32)
        return cls(labels, *_sorted_by_label(labels))

    @property
    def size(self) -> int:
        return len(self.starts) - 1


@compiled
def _sorted_by_label(labels: Ints) -> tuple[Ints, Ints]:
    highest = 0
    for label in labels:
        highest = max(highest, label)
    starts, members = np.zeros(highest + 2, np.int64), np.empty(len(labels), np.uint32)
    for label in labels:
        starts[label] += 1
    for kind in range(1, len(starts)):
        starts[kind] += starts[kind - 1]
    for item in range(len(labels) - 1, -1, -1):
        starts[labels[item]] -= 1
        members[starts[labels[item]]] = item
    return members, starts
