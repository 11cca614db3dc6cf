"""Compiles all that serving needs, by serving made-up requests."""

import time

import numpy as np

from slatepace.agents.partition import Delivery, Partition
from slatepace.engine.compiled import waiting_for_compiler
from slatepace.engine.decoding.library import pool_from_arrays
from slatepace.engine.decoding.loop import DECODERS
from slatepace.engine.fronts.build import price_front, slate_front
from slatepace.engine.models.scorer import Model
from slatepace.engine.multipliers import Multipliers, best_of_each_value
from slatepace.ranking.narrowing import likely_places
from slatepace.ranking.pacing import pacing_of
from slatepace.schemas.inputs import Event, Item, Request
from slatepace.schemas.policy import Policy
from slatepace.state.snapshot import Snapshot

ITEMS = 1000
QUOTAS = [
    {"name": "share", "match": {"tags": "0"}, "min_share": 0.3},
    {"name": "cap", "per": "author", "max_count": 2},
    # No slate can meet it, which calls in the search for conflicting rules.
    {"name": "sum", "sum": "value", "max_total": 5},
]


@waiting_for_compiler()
def warm_up(model: Model | None) -> None:
    """Returns once the code for requests and fronts, with this model or with none, is compiled and loaded."""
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
        Request.model_validate(asking | {"candidates": ids[1:20], "anchor": ids[0]}),
    ]
    partition = Partition(0, snapshot, {})
    for offset, message in enumerate(messages):
        for _, record in partition.handle([Delivery(message, offset)]):
            assert record
            pacing_of(record)
    snapshot.put_sums(partition.checkpoint().sums)
    snapshot.refresh()
    # Only a large catalogue is narrowed.
    slate = partition.preview(Request.model_validate(asking)).slate
    likely_places(slate, slate.scores)
    # Only rules over traffic have multipliers.
    codes = np.zeros((len(slate.scores), 1), np.int32)
    Multipliers(np.ones((4, 1))).lifts(codes, slate.scores, slate.states, 0, 1)
    best_of_each_value(codes, slate.scores, np.arange(1), 1)
    rng, objectives = np.random.default_rng(0), np.arange(2)
    pool = pool_from_arrays(rng.random(20), 3, traits=rng.random((20, 2)))
    price_front([pool], objectives, 0.1, rng)
    slate_front(pool, objectives, rng, 0.1)
