"""Groups candidates that count toward the same quotas, and that add about as much to each sum."""

from typing import NamedTuple

import numpy as np

from slatepace.engine.arrays import Ints, Mask
from slatepace.engine.compiled import compiled


class QuotaClasses(NamedTuple):
    """Each candidate's class in `labels`, and class c's candidates in `members[starts[c]:starts[c + 1]]`."""

    labels: Ints
    members: Ints
    starts: Ints

    @classmethod
    def of(cls, classes: Ints | Mask) -> "QuotaClasses":
        labels = np.ascontiguousarray(classes, np.int32)
        return cls(labels, *sorted_by_label(labels))

    @property
    def size(self) -> int:
        return len(self.starts) - 1


@compiled
def sorted_by_label(labels: Ints) -> tuple[Ints, Ints]:
    highest = 0
    for label in labels:
        highest = max(highest, label)
    starts, members = np.zeros(highest + 2, np.int64), np.empty(len(labels), np.uint32)
    for label in labels:
        starts[label] += 1
    for label in range(1, len(starts)):
        starts[label] += starts[label - 1]
    for item in range(len(labels) - 1, -1, -1):
        starts[labels[item]] -= 1
        members[starts[labels[item]]] = item
    return members, starts
