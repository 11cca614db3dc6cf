"""Serves made-up requests before the worker joins, so that no real one waits for code to be compiled."""

import time

from slatepace.agents.partition import Delivery, Partition
from slatepace.engine.decoding.loop import DECODERS
from slatepace.engine.decoding.paced import slates_at
from slatepace.engine.models.scorer import Model
from slatepace.ranking.pacing import pacing_of
from slatepace.schemas.inputs import Event, Item, Request
from slatepace.schemas.policy import Policy
from slatepace.state.snapshot import Snapshot

ITEMS = 1000
QUOTAS = [
    {"name": "share", "match": {"tags": "0"}, "min_share": 0.3},
    {"name": "cap", "per": "author", "max_count": 2},
    # No slate can meet it, which calls in the integer solver.
    {"name": "sum", "sum": "value", "max_total": 5},
]


def warm_up(model: Model | None) -> None:
    snapshot = Snapshot(model)
    for decoder in DECODERS:
        snapshot.put_policy(Policy.model_validate({"name": decoder, "decoder": decoder, "quota": QUOTAS}))
    known = list(model.scorer.items[:ITEMS]) if model else []
    ids = [*known, *map(str, range(ITEMS - len(known)))]
    for index, item_id in enumerate(ids):
        snapshot.put_item(Item(item_id=item_id, tags=[str(index % 5)], author=str(index % 7), value=2))
    now = time.time()
    asking = {"request_id": "r", "user_id": "u", "timestamp": now}
    scored = [{"item_id": item_id, "score": index} for index, item_id in enumerate(ids)]
    messages: list[Event | Request] = [
        Event(user_id="u", item_id=ids[0], type="click", timestamp=now),
        *(Request.model_validate(asking | {"surface": decoder}) for decoder in DECODERS),
        Request.model_validate(asking | {"candidates": scored}),
    ]
    partition = Partition(0, snapshot, {})
    for offset, message in enumerate(messages):
        for _, record in partition.handle([Delivery(message, offset)]):
            assert record
            pacing_of(record)
            # For a front's ready-made slate.
            slates_at(record.pool, record.prices[None])
    partition.checkpoint()
