"""Decoding against plain torch that runs the whole model again at each position."""

from functools import cache, partial

import numpy as np
import torch

from slatepace.engine.decoding import Bound
from slatepace.engine.decoding.loop import Feedback, decode
from slatepace.engine.decoding.pool import Features
from slatepace.engine.decoding.prepare import prepare
from slatepace.engine.decoding.rules import columns_of, limits_of
from slatepace.engine.decoding.stepwise import PacedDecoder
from slatepace.engine.models.sasrec import SasrecScorer
from slatepace.engine.models.settings import TrainSettings
from timing import Row, best_seconds, table

HISTORY, BATCH, FEEDBACK, BUDGET = 50, 64, 0.3, 0.02


class Rerun:
    """The peer's session. It shares our choice of items, so the ratio is for the same slates."""

    def __init__(self, network, windows):
        self.network, self.tokens = network, torch.tensor(windows)
        self.advance(None)

    def advance(self, chosen):
        if chosen is not None:
            self.tokens = torch.cat([self.tokens, torch.tensor(chosen)[:, None]], dim=1)
        with torch.inference_mode():
            self.logits = self.network.logits(
                self.network(self.tokens)[:, -1], last=self.tokens[:, -1]
            ).numpy()

    def score(self, candidates):
        return self.logits if candidates is None else np.take_along_axis(self.logits, candidates, axis=1)


class Workload:
    def __init__(self, items=10_000, k=10):
        rng, self.k = np.random.default_rng(0), k
        self.scorer = SasrecScorer.untrained([str(number) for number in range(items)], TrainSettings())
        self.histories = list(rng.integers(items, size=(BATCH, HISTORY)))
        categories = rng.integers(2, 22, (items, 2), dtype=np.int32)
        self.features = Features(rng.random((items, 4)), categories, rng.random(items))
        self.states = np.zeros(items, np.int8)
        rules = [
            Bound(rng.random(items) < 0.15, at_least=0.3 * k),
            Bound(rng.random(items) < 0.15, at_least=0.2 * k),
            Bound(rng.random(items) < 0.4, at_most=0.3 * k),
        ]
        self.ruled = (
            columns_of(rules, items),
            cache(partial(limits_of, rules)),
            np.array([0.2, 0.2, 0.2, 0, 0.2]),
        )
        self.free = columns_of([], items), cache(partial(limits_of, [])), np.zeros(5)

    def slates(self, batch, start=None, ruled=True):
        (columns, limits, prices), found = self.ruled if ruled else self.free, []
        for first in range(0, BATCH, batch):
            session = (start or self.scorer.start)(self.histories[first : first + batch], self.k)
            pools = [
                prepare(row, self.states, self.features, columns, limits, self.k, budget=BUDGET)
                for row in session.score(None)
            ]
            feedback = Feedback(
                session, batch, range(batch), [pool.items for pool in pools], [FEEDBACK] * batch
            )
            decoded = decode(pools, np.repeat(prices[None], batch, axis=0), PacedDecoder, feedback)
            found += [pool.items[each.rows] for pool, each in zip(pools, decoded, strict=True)]
        return np.array(found)


def rows(quick=False):
    torch.set_num_threads(1)
    work, repeats = Workload(), 2 if quick else 7
    network = work.scorer.network().eval()

    def rerun(histories, slots):
        return Rerun(network, work.scorer.windows(histories))

    def compare(name, ours, peer, target, at_most=False):
        mine, theirs = best_seconds(ours, peer, repeats=repeats * (4 if at_most else 1))
        times = (f"{seconds / BATCH * 1e3:.3g} ms a slate" for seconds in (mine, theirs))
        return Row(name, *times, mine / theirs if at_most else theirs / mine, target, at_most)

    for batch in (BATCH, 1):
        assert np.array_equal(work.slates(batch), work.slates(batch, rerun)), "the peer's slates differ"
    return [
        compare(
            "decode, batches of 64, against plain torch",
            lambda: work.slates(BATCH),
            lambda: work.slates(BATCH, rerun),
            12,
        ),
        compare(
            "decode, one request, against plain torch",
            lambda: work.slates(1),
            lambda: work.slates(1, rerun),
            10,
        ),
        compare(
            "three quotas and prices, against none",
            lambda: work.slates(BATCH),
            lambda: work.slates(BATCH, ruled=False),
            1.25,
            True,
        ),
    ]


if __name__ == "__main__":
    print(table(rows()))
