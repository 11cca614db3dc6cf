"""The costliest requests that we can build, through `Ranker`, against the limits of 1 s of CPU and 300 MB."""

import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from slatepace import Ranker
from slatepace.streams.warm_up import warm_up
from timing import Row, table

MOST_SECONDS, MOST_MEGABYTES = 1, 300
NUMBERS = range(24)
RUNS = {"per": "author", "max_count": 1, "within": 5}
PAGE = "a page of 20 rows, under 12 shares and 12 narrow sums"
# Candidates, k and quotas.
CASES = {
    "two per caps, one unmeetable": (20_000, 200, [RUNS, {"per": "categories", "max_count": 3}]),
    "24 shares of 90%, k = 10": (
        100_000,
        10,
        [{"match": {"tags": f"t{n}"}, "min_share": 0.9} for n in NUMBERS],
    ),
    "24 shares of 90%, k = 200": (
        100_000,
        200,
        [{"match": {"tags": f"t{n}"}, "min_share": 0.9} for n in NUMBERS],
    ),
    "24 hard sums": (
        100_000,
        200,
        [{"match": {"tags": f"t{n}"}, "sum": "value", "max_total": 100, "hard": True} for n in NUMBERS],
    ),
    PAGE: (
        5000,
        10,
        [{"match": {"tags": f"t{n}"}, "min_share": 0.9} for n in range(12)]
        + [
            {"match": {"tags": f"t{n}"}, "sum": "value", "min_total": 29.99, "max_total": 30}
            for n in range(12)
        ],
    ),
    "24 caps on runs": (100_000, 200, [RUNS | {"within": 30 + n} for n in NUMBERS]),
}


def catalogue(rng, size):
    for number, has_tag in enumerate(rng.random((size, len(NUMBERS))) < 0.3):
        yield {
            "item_id": str(number),
            "author": f"a{number % 40}",
            "categories": [f"c{number % 29}", f"d{number % 7}"],
            "tags": [f"t{n}" for n in np.flatnonzero(has_tag)],
            "value": 100 * rng.random(),
        }


def cost(case):
    """The seconds of CPU, and the megabytes that the request adds to the process's peak."""
    (size, k, quotas), rng = CASES[case], np.random.default_rng(0)
    warm_up(None)
    ranker = Ranker(
        {"quota": [quota | {"name": f"q{n}"} for n, quota in enumerate(quotas)]}, catalogue(rng, size)
    )
    candidates = [{"item_id": str(n), "score": score} for n, score in enumerate(rng.random(size).tolist())]
    # The first request after a catalogue is loaded also reads its fields.
    ranker.rank(user_id="ann", k=1, candidates=candidates[:1], dry_run=True)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    began = time.process_time()
    page = [{"name": number} for number in range(20)] if case == PAGE else None
    answer = ranker.rank(user_id="ann", k=k, candidates=candidates, rows=page)
    seconds = time.process_time() - began
    assert all(slate.quotas[0].met for slate in answer.rows or [answer])
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def rows(quick=False):
    for case in list(CASES)[: 1 if quick else None]:
        # A process for each, so that one case's peak does not hide the next one's.
        with ProcessPoolExecutor(1) as process:
            seconds, megabytes = process.submit(cost, case).result()
        work = f"{case}, {CASES[case][0]:,} candidates"
        yield Row(f"{work}: CPU", f"{seconds:.2f} s", f"{MOST_SECONDS} s", seconds / MOST_SECONDS, 1, True)
        yield Row(
            f"{work}: memory",
            f"{megabytes:.0f} MB",
            f"{MOST_MEGABYTES} MB",
            megabytes / MOST_MEGABYTES,
            1,
            True,
        )


if __name__ == "__main__":
    print(table([]))
    for row in rows():
        print(row.line(), flush=True)
