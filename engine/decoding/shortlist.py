"""Cuts the candidates down to those that a slate could use."""

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.compiled import compiled
from slatepace.engine.decoding.pool import OPEN, SHOWN
from slatepace.engine.decoding.quota_classes import QuotaClasses
from slatepace.engine.decoding.top_k import best_among, best_first, is_below

DEPTH = 100


@compiled
def shortlist(scores: Floats, states: Ints, precedence: Floats, classes: QuotaClasses, k: int) -> Ints:
    """The best open candidates and the best k of each class, with shown ones where a class is short.

    Any other candidate has k better ones that count alike, so no best slate under counts needs it.
    """
    class_count = len(classes.starts) - 1
    best = best_among(None, OPEN, max(DEPTH, 2 * k), scores, states, precedence)
    listed, size = np.empty(min(len(best) + 2 * k * class_count, len(scores)), np.int64), 0
    counts = np.zeros(class_count, np.int64)
    for item in best:
        listed[size], size = item, size + 1
        counts[classes.labels[item]] += 1
    for label in range(class_count):
        members = classes.members[classes.starts[label] : classes.starts[label + 1]]
        for state in (OPEN, SHOWN):
            if counts[label] < min(k, len(members)):
                found = best_among(members, state, k, scores, states, precedence)
                counts[label] = len(found)
                for item in found:
                    if state == SHOWN or is_below(scores, precedence, item, best[0]):
                        listed[size], size = item, size + 1
    return best_first(listed[:size], scores, precedence)
