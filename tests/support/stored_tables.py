"""Writes a fixture with every kind of record. A new format gets a new file; a released one never changes."""

import base64
import json
import sys
from pathlib import Path

from slatepace.schemas.inputs import Forget
from support.serving import Shop, event

POLICY = """
preferences.learn_from_outcomes = true
[[quota]]
name = "indie"
match = { tags = "indie" }
min_share = 0.3
scope = "traffic"
"""


def main(path):
    shop = Shop(POLICY, builds_fronts=True)
    shop.send(
        event("purchase", "i0", 900, event_id="bought", value=2.5, group="north"),
        event("view", "i9", 800, dwell_ms=15_000, duration_ms=30_000),
        event("dislike", "i1", 700),
        event("block_author", "i5", 600),
        event("impression", "i2", 500, request_id="r0"),
        event("preference", None, 400, "bo", weights={"novelty": 1}),
        event("click", "i39", 300, None, event_id="guest"),
        event("like", "i3", 200, "gone"),
        Forget(user_id="gone", timestamp=event("like", "i3").timestamp),
    )
    for user in ("ann", "ann", "bo"):
        shop.ask(user)
    shop.pipeline.flush()
    tables = [
        {key: base64.b64encode(value).decode() for key, value in store.items()}
        for store in shop.pipeline.stores
    ]
    with Path(path).open("w") as file:
        json.dump({"tables": tables, "front": shop.snapshot.fronts["*"].model_dump()}, file)


if __name__ == "__main__":
    main(sys.argv[1])
