"""`rank_frame` with two quotas against pyversity's MMR, on the same lists of 200 and one core.

Our time runs from a polars frame with text ids to a frame of slates. MMR is handed each list's scores and
the row numbers of its items, whose vectors are their 20 categories.
"""

import argparse
import os
import time

import numpy as np

from timing import Row, table

ITEMS, LENGTH, CATEGORIES = 50_000, 200, 20
POLICY = {
    "quota": [
        {"name": "indie", "match": {"tags": "indie"}, "min_share": 0.3},
        {"name": "once", "per": "author", "max_count": 1},
    ]
}


def rows(quick=False, seed=0, count=100_000):
    os.environ["POLARS_MAX_THREADS"] = "1"
    import polars as pl
    import pyversity

    from slatepace import Ranker
    from slatepace.engine.compiled import waiting_for_compiler
    from support import workload

    rng, count, catalogue = np.random.default_rng(seed), 2000 if quick else count, workload.items(ITEMS)
    # Steps that add up to less than the catalogue, so that no list has an item twice.
    steps = rng.integers(1, ITEMS // LENGTH, (count, LENGTH)).cumsum(axis=1)
    items, scores = (steps + rng.integers(ITEMS, size=(count, 1))) % ITEMS, rng.random((count, LENGTH))
    users = pl.Series([f"u{n}" for n in range(count)]).gather(np.arange(count).repeat(LENGTH))
    fields = pl.DataFrame(catalogue).select("item_id", "author", "tags")[items.ravel()]
    frame = fields.with_columns(user_id=users, score=scores.ravel())
    vectors = np.zeros((ITEMS, CATEGORIES), np.float32)
    for vector, item in zip(vectors, catalogue, strict=True):
        vector[[int(name[1:]) for name in item["categories"]]] = 1

    def seconds(work):
        began = time.process_time()
        work()
        return time.process_time() - began

    def mmr():
        for listed, own in zip(items, scores, strict=True):
            pyversity.diversify(vectors[listed], own, 10, "mmr", 0.3)

    known = Ranker(POLICY, catalogue)
    known.observe(workload.events(5 * count, count, ITEMS, seed))
    cases = (
        ("with the fields as columns", Ranker(POLICY), frame),
        ("with the fields in the catalogue", Ranker(POLICY, catalogue), bare := frame.drop("author", "tags")),
        ("the same, and five events for each user", known, bare),
    )
    peer = seconds(mmr)
    for name, ranker, given in cases:
        with waiting_for_compiler():
            ranker.rank_frame(given[: 300 * LENGTH])
        ours = seconds(lambda ranker=ranker, given=given: ranker.rank_frame(given))
        times = (f"{1e6 * each / count:.0f} µs a list" for each in (ours, peer))
        yield Row(
            f"`rank_frame` on {count:,} lists, {name}", next(times), f"MMR {next(times)}", peer / ours, 2
        )


if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--seed", type=int, default=0)
    flags.add_argument("--lists", type=int, default=100_000)
    flags = flags.parse_args()
    print(table(rows(seed=flags.seed, count=flags.lists)))
