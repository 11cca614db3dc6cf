"""Every kind of rule and request, on a worker as in a `Ranker`."""

import time

import pytest

from slatepace import MessageError, Ranker
from support import workload

POLICIES = [
    workload.POLICY
    | {
        "relevance_budget": 0,
        "exclude": [{"name": "adults", "match": {"item_id": ["i1", "i2"]}, "unless": {"age": {"gte": 18}}}],
        "boost": [{"name": "home", "match": {"tags": "indie"}, "lift": 0.5, "when": {"country": "DK"}}],
    },
    {
        "name": "kids",
        "extends": "default",
        "quota": [{"name": "no", "match": {"tags": "indie"}, "max_count": 0}],
    },
]
REQUESTS = [
    {"user_id": "u1", "why": ["i1", "i9"]},
    {"user_id": "u2", "context": {"age": 30, "country": "dk"}},
    {"user_id": "u3", "surface": "Kids", "anchor": "i3"},
    {"user_id": "u4", "rows": [{"name": "top"}, {"name": "young", "surface": "kids", "k": 3}]},
    {"user_id": "u5", "personalize": False},
    {"user_id": None, "candidates": [{"item_id": "new", "score": 1, "tags": ["indie"]}, "i1", "i7"]},
]


def test_a_worker_answers_as_a_ranker_does(bus):
    items, events = workload.items(100), list(workload.events(1500, 20, 100))
    bus.worker()
    bus.send("items", items)
    bus.send("policy", POLICIES)
    bus.client.wait(300)
    bus.send("events", events)
    bus.client.wait()
    ranker, now = Ranker(POLICIES, items), round(time.time())
    ranker.observe(events)
    for number, fields in enumerate(REQUESTS):
        request = fields | {"request_id": f"r{number}", "timestamp": now}
        answers = bus.client.recommend(request, timeout=60), ranker.rank(**request)
        on_kafka, in_python = (
            ([item.item_id for item in each.items], each.quotas, each.removed, each.boosted, each.why)
            for each in answers
        )
        assert on_kafka == in_python
        assert on_kafka[0]
    with pytest.raises(MessageError, match="did you mean 'kids'"):
        bus.client.recommend({"request_id": "slip", "user_id": "u1", "surface": "kid"}, timeout=60)
