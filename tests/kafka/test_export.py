import json
import time

import pytest


def test_a_user_is_exported_from_the_changelog_until_forgotten(bus):
    like = {"item_id": "a", "type": "like", "timestamp": time.time(), "group": "fans"}
    worker = bus.worker(build_fronts=False).ready()
    bus.send("items", [{"item_id": "a", "categories": ["jazz"]}])
    bus.send("events", [like | {"user_id": user} for user in ("ann", "bo")])
    bus.client.wait()
    bus.client.forget("bo")
    bus.client.wait()
    worker.stop()
    ann, bo = (json.loads(bus.run("export", user, "--prefix", bus.settings.prefix)) for user in ("ann", "bo"))
    # Her own 2, and 10 times the group's taste of 2 in 12.
    assert ann["tastes"] == {"categories": {"jazz": pytest.approx((2 + 10 * 2 / 12) / 12, abs=1e-3)}}
    assert (list(ann["consumed"]), bo["consumed"], bo["tastes"]) == (["a"], {}, {})
