"""A shop's size through `Ranker`: what updates, new items, stale answers and outsized requests cost.

The shop is simulated. Times are CPU time, and the runs with and without updates take turns.

    python benchmarks/catalogue.py [ITEMS]
"""

import gc
import random
import resource
import sys
import time
import tracemalloc
from itertools import count

import numpy as np

from slatepace import Ranker, Request
from slatepace.ranking.query import Query
from slatepace.ranking.rank import rank
from slatepace.state.records import User

COUNTRIES, DEVICES = [f"country{number}" for number in range(20)], ["phone", "desk", "app"]
UPDATES_A_SECOND, REQUESTS_A_SECOND = 200, 25
# Each turn is a minute of the requests' own time, so it holds one refresh.
TURNS, REQUESTS_A_TURN = 1, 60 * REQUESTS_A_SECOND
START = time.time() - 86_400

rng = random.Random(7)


def item(number):
    return {
        "item_id": f"sku{number}",
        "title": f"Product {number}",
        "categories": [f"category{rng.randrange(60)}"],
        "tags": [f"tag{rng.randrange(100)}" for _ in range(rng.randrange(4))],
        "brand": f"brand{rng.randrange(300)}",
        "seller": f"seller{rng.randrange(10_000)}",
        "margin": round(rng.random(), 2),
        **price_and_stock(),
    }


def price_and_stock():
    return {"price": round(rng.lognormvariate(3.5, 1), 2), "stock": rng.randrange(30)}


def policy():
    """200 rules, of which 60 different sets apply."""

    def rules(kind, total, one):
        return [{"name": f"{kind}{n}", "when": {"country": COUNTRIES[n % 20]}} | one(n) for n in range(total)]

    def match(number):
        return [
            {"brand": [f"brand{rng.randrange(300)}" for _ in range(9)]},
            {"tags": f"tag{rng.randrange(100)}"},
            {"categories": f"category{rng.randrange(60)}", "price": {"lt": rng.randrange(20, 90)}},
            {"tags": f"tag{rng.randrange(100)}", "stock": {"gt": 9}},
        ][number // 20 % 4]

    by_device = [{"when": {"device": device}} for device in DEVICES]
    return {
        "exclude": [
            {"name": "sold-out", "match": {"stock": 0}},
            *rules("ban", 50, lambda n: {"match": match(n)}),
        ],
        "boost": [
            {"name": "margin", "field": "margin", "lift": 0.1},
            *(
                {"name": f"price{n}", "field": "price", "lift": n / 10 - 0.15} | by_device[n]
                for n in range(3)
            ),
            *rules("boost", 80, lambda n: {"match": match(n), "lift": 0.2}),
        ],
        "quota": [
            {"name": "sellers", "per": "seller", "max_count": 1},
            {"name": "bargains", "match": {"price": {"lt": 15}}, "min_share": 0.2},
            *({"name": f"own{n}", "match": match(n), "max_count": 2} | by_device[n] for n in range(3)),
            *rules("quota", 60, lambda n: {"match": match(n + 20), "min_count": 1}),
        ],
    }


def timed(action, *args, **fields):
    """Milliseconds."""
    began = time.process_time()
    action(*args, **fields)
    return 1000 * (time.process_time() - began)


def main(size):
    ranker, clock = Ranker(policy()), count(START, 1 / REQUESTS_A_SECOND)
    loading = sum(timed(ranker.put_items, map(item, range(n, n + 10_000))) for n in range(0, size, 10_000))
    taken = (f"sku{int(size * rng.random() ** 4)}" for _ in range(size // 10))
    ranker.observe({"user_id": None, "item_id": each, "type": "click", "timestamp": START} for each in taken)
    gc.freeze()
    print(f"{size:,} items and 200 rules, loaded in {loading / 1000:.1f} s")

    def fields(is_listed=False):
        listed = [
            {"item_id": f"sku{n}", "score": rng.random()} for n in rng.sample(range(size), 500 * is_listed)
        ]
        context = {"country": rng.choice(COUNTRIES), "device": rng.choice(DEVICES)}
        return {"user_id": "ann", "timestamp": next(clock), "context": context, "candidates": listed or None}

    def update():
        name = rng.choice(["price", "stock"])
        return {"item_id": f"sku{rng.randrange(size)}", name: price_and_stock()[name]}

    for _ in range(200):
        ranker.rank(**fields())
    requests, updates = {(listed, flows): [] for listed in (False, True) for flows in (False, True)}, []
    for flows in (False, True) * TURNS:
        for is_listed in (False, True) * (REQUESTS_A_TURN // 2):
            for _ in range(flows * UPDATES_A_SECOND // REQUESTS_A_SECOND):
                updates.append(timed(ranker.update_items, update()))
            requests[is_listed, flows].append(timed(ranker.rank, **fields(is_listed)))
    for is_listed, name in enumerate(["the catalogue", "500 candidates"]):
        still, flowing = (np.percentile(requests[is_listed, flows], [50, 99, 100]) for flows in (False, True))
        print(f"{name}: p50, p99 and worst {still.round(1)} ms, and with updates {flowing.round(1)} ms")
        print(f"  p99 with updates ÷ without: {flowing[1] / still[1]:.2f}")
    print(f"an update: {np.mean(updates):.3f} ms")
    print(f"memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")

    snapshot, asked = ranker._pipeline.snapshot, fields()
    times = {name: [] for name in ("plain", "a new item, then one", "a withdrawal, then one", "stale")}
    for number in range(60):
        query = Query.of(Request(request_id="r", **fields()), User(), snapshot)
        rank([query, query._replace(is_stale=True)], snapshot)
        times["plain"].append(timed(rank, [query], snapshot))
        times["stale"].append(timed(rank, [query._replace(is_stale=True)], snapshot))
        for name, edit, given in (
            ("a new item, then one", ranker.put_items, item(size + number)),
            ("a withdrawal, then one", ranker.remove_items, f"sku{number}"),
        ):
            times[name].append(timed(edit, given) + timed(rank, [query], snapshot))
    for name, each in times.items():
        print(f"{name}: {np.median(each):.2f} ms, {np.median(each) / np.median(times['plain']):.2f} of plain")

    for name, request in outsized(size):
        payload = Request(request_id="r", **asked | request).model_dump_json(exclude_defaults=True).encode()

        def answer(payload=payload):
            rank([Query.of(Request.from_json(payload), User(), snapshot)], snapshot)

        spent = timed(answer)
        tracemalloc.start()
        answer()
        most_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"{name} ({len(payload) / 1e6:.1f} MB of JSON): {spent:.0f} ms, {most_bytes / 1e6:.0f} MB")


def outsized(size):
    ids, real = [f"sku{number}" for number in range(size)], ["title", "tags", "brand", "seller", "price"]
    unknown = {f"field{number}": {"not": "x"} for number in range(32)}
    yield "a filter on 32 unknown fields", {"filter": unknown}
    page = [
        {"name": str(number), "filter": {name: {"not": ["x", "tag1"]} for name in real}}
        for number in range(20)
    ]
    yield "a page of 20 rows with such filters", {"filter": unknown, "rows": page}
    yield (
        "300,000 values in a filter, 100,000 excluded",
        {"filter": {"item_id": ids[:300_000]}, "exclude": ids[:100_000]},
    )
    own = [
        {"item_id": each, "tags": [f"tag{n % 99}"], "price": n / 7, "a": n}
        for n, each in enumerate(ids[:100_000])
    ]
    yield "100,000 candidates with fields", {"candidates": own, "filter": {"a": {"gt": 5}}}
    own = [{"item_id": n, **dict.fromkeys("abcd", n / 8)} for n in range(100_000)]
    match = {name: {"not": 1} for name in "abcd"}
    yield "100,000 candidates with 400,000 labels", {"candidates": own, "filter": match}


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 300_000)
