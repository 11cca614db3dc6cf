"""The prefixes that items' token sequences share."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from slatepace.engine.arrays import Ints, Mask

# Attention within a pass is quadratic in its nodes.
BRANCHES_PER_PASS = 192


class Subtree(NamedTuple):
    """Part of a trie, rooted at node 0. `paths[i, d]` is the node that predicts token `d` of `items[i]`."""

    items: Ints
    paths: Ints
    tokens: Ints
    depths: Ints
    ancestry: Mask


class Trie:
    """The tree of prefixes. `codes` holds each item's tokens, padded where `in_code` is false."""

    def __init__(self, codes: Sequence[Sequence[int]]) -> None:
        self.longest = max(map(len, codes))
        # Sorted, neighbouring nodes share their ancestors.
        prefixes = sorted({tuple(code[:depth]) for code in codes for depth in range(len(code))})
        nodes = {prefix: node for node, prefix in enumerate(prefixes)}
        self._tokens = np.array([prefix[-1] if prefix else 0 for prefix in prefixes])
        self._depths = np.array([len(prefix) for prefix in prefixes])
        self._paths = np.array(
            [[nodes[tuple(code[:-1][:depth])] for depth in range(self.longest)] for code in codes]
        )
        self.codes = np.array([[*code, *[0] * (self.longest - len(code))] for code in codes])
        self.in_code = np.arange(self.longest) < np.array([[len(code)] for code in codes])

    def subtrees(self, items: Ints) -> Iterator[Subtree]:
        """Parts of bounded size that together reach these items."""
        passes = np.unique(self._paths[items, -1], return_inverse=True)[1] // BRANCHES_PER_PASS
        for number in np.unique(passes):
            reached = items[passes == number]
            nodes = np.unique(self._paths[reached])
            paths = np.searchsorted(nodes, self._paths[reached])
            ancestry = np.zeros((len(nodes), len(nodes)), bool)
            for depth in range(self.longest):
                ancestry[paths[:, depth, None], paths[:, : depth + 1]] = True
            yield Subtree(reached, paths, self._tokens[nodes], self._depths[nodes], ancestry)
