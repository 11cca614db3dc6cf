"""One run of messages, and the slates that `Ranker` gives for it."""

import random
import time

from slatepace import Ranker

POLICY = {
    "relevance_budget": 0,
    "quota": [
        {"name": "indie", "match": {"tags": "indie"}, "min_share": 0.3},
        {"name": "once", "per": "author", "max_count": 1},
    ],
}


def messages(seed=0):
    """Items, events and requests."""
    rng, now = random.Random(seed), round(time.time())
    items = [
        {"item_id": f"i{n}", "tags": ["indie"] * (n % 5 == 0), "author": f"a{n % 30}", "categories": [n % 7]}
        for n in range(100)
    ]
    events = [
        {
            "event_id": f"e{n}",
            "user_id": f"u{rng.randrange(20)}",
            "item_id": f"i{int(100 * rng.random() ** 2)}",
            "type": rng.choice(["click", "like", "impression", "dislike"]),
            "timestamp": now - 1000 + n,
        }
        for n in range(600)
    ]
    requests = [{"request_id": f"r{n}", "user_id": f"u{n % 22}", "timestamp": now} for n in range(40)]
    for request in requests[::3]:
        request["candidates"] = [{"item_id": f"i{n}", "score": rng.random()} for n in range(0, 100, 2)]
    for request in requests[1::8]:
        request["filter"] = {"categories": {"not": 3}}
    return items, events, requests


def from_ranker(items, events, requests):
    ranker = Ranker(POLICY, items)
    ranker.observe(events)
    return [ranker.rank(**request).model_dump(mode="json") for request in requests]
