"""`slatepace serve` against OpenSearch over HTTP: a filter, 30% of one tag, and one item for each author.

Each server has the same single core, and the load has the others. They take turns, after a warm-up that goes
on until each stops getting quicker. p50 is with one request in flight, and the rate with 32. Needs Java and
Maven.
"""

import argparse
import json
import random
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import psutil

from bus_latency import core_of_its_own
from http_load import closed_loop, post
from peers import opensearch
from support import workload
from support.api import Served, eventually
from timing import Row, table

ITEMS, USERS, EVENTS, LISTS = 10_000, 2000, 30_000, 200
POLICY = {
    "quota": [
        {"name": "indie", "match": {"tags": "indie"}, "min_share": 0.3},
        {"name": "once", "per": "author", "max_count": 1},
    ]
}
# Each form of request, its number of candidates, and the target.
FORMS = ("500 scored candidates", 500, 2), ("a catalogue of 10,000", 0, 1.5)
TURNS, TURN_SECONDS, WARM_UP_SECONDS, WARM_UP_REQUESTS = 3, 2, 5, 15_000


def compact(body):
    return json.dumps(body, separators=(",", ":")).encode()


def ours(lists):
    """One for each user, all of whom have a history."""
    rests = [{"candidates": [{"item_id": i, "score": s} for i, s in own.items()] or None} for own in lists]
    asked = ({"user_id": f"u{n}", "filter": {"stock": {"gt": 0}}} | rests[n % LISTS] for n in range(USERS))
    return [post("/v1/rank", compact(body)) for body in asked]


def is_our_slate(body):
    return b'"position":10' in body and b'"met":false' not in body and b'"degraded":null' in body


def is_their_slate(body):
    return body.count(b'"item_id"') == 10


def warm_rate(port, requests, is_slate):
    """The rate after enough requests for the JVM to compile, once two runs in a row have gained under 3%."""
    rates = [0, 0]
    while sum(rates) * WARM_UP_SECONDS < WARM_UP_REQUESTS or max(rates[-2:]) > 1.03 * max(rates[:-2]):
        rates.append(closed_loop(port, requests, is_slate, WARM_UP_SECONDS, 8).rate)
    return max(rates)


def compare(name, target, served, node, lists):
    process, port = node
    ways = {
        way: [post(opensearch.PATH, compact(opensearch.queries(own)[way])) for own in lists]
        for way in opensearch.queries(lists[0])
    }
    best = max(ways, key=lambda way: warm_rate(port, ways[way], is_their_slate))
    sides = [
        (served.process.pid, served.api.port, ours(lists), is_our_slate),
        (process.pid, port, ways[best], is_their_slate),
    ]
    closed_loop(*sides[0][1:], WARM_UP_SECONDS, 8)
    times, rates = [[], []], [[], []]
    for _ in range(TURNS):
        for side, (pid, *load) in enumerate(sides):
            with core_of_its_own(pid, psutil.Process()):
                times[side] += closed_loop(*load, TURN_SECONDS, 1).milliseconds.tolist()
                rates[side].append((full := closed_loop(*load, TURN_SECONDS, 32)).rate)
                assert np.isfinite([*times[side], *full.milliseconds]).all(), "a request got no slate"
    (own, other), peer = map(np.median, times), f"OpenSearch ({best})"
    yield Row(f"p50 on {name}", f"{own:.2f} ms", f"{peer} {other:.2f} ms", other / own, target)
    own, other = map(np.median, rates)
    yield Row(f"requests on {name}", f"{own:,.0f}/s", f"{peer} {other:,.0f}/s", own / other, target)


def rows(quick=False, seed=0):
    rng = random.Random(seed)
    items = [item | {"stock": rng.randrange(5)} for item in workload.items(ITEMS)]
    log = workload.events(EVENTS, USERS, ITEMS, seed)
    with (
        tempfile.TemporaryDirectory() as scratch,
        Served(Path(scratch) / "serve", build_fronts=True) as served,
        opensearch.running_node() as node,
    ):
        served.api.write("items", items)
        served.api.ok("PUT", "/v1/policy", POLICY)
        for start in range(0, EVENTS, 10_000):
            served.api.write("events", log[start : start + 10_000])
        eventually(lambda: served.api.rank(user_id="u1")["front"], 600)
        opensearch.load(node[1], items, Counter(e["item_id"] for e in log if e["type"] == "click"))
        for name, count, target in FORMS[quick:]:
            lists = [
                {f"i{n}": round(rng.random(), 4) for n in rng.sample(range(ITEMS), count)}
                for _ in range(LISTS)
            ]
            yield from compare(name, target, served, node, lists)


if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--seed", type=int, default=0)
    print(table(rows(seed=flags.parse_args().seed)))
