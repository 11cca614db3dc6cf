import json
import time

from slatepace.streams.kafka.reading import read_records
from support.cluster import until

DEFAULT = {
    "relevance_budget": 0,
    "repeats": {"shown": "9d"},
    "exclude": [{"name": "adult", "match": {"tags": "adult"}}],
    "boost": [{"name": "house", "match": {"seller": "house"}, "lift": 1}],
}


def test_a_policy_is_checked_sent_watched_and_removed(bus, tmp_path):
    # As the first release stored it.
    bus.client.send_bytes("checked-policy", b"Kids", b'{"name": "Kids", "version": "old"}')
    worker = bus.worker(build_fronts=False).ready()
    sellers = {"a": "house", "b": "other", "c": "other", "d": "unlisted"}
    bus.send(
        "items", [{"item_id": n, "seller": s, "tags": ["adult"] * (n == "b")} for n, s in sellers.items()]
    )
    bus.send("policy", [DEFAULT, {"name": "KIDS", "extends": "default", "repeats": {"shown": "1h"}}])
    bus.client.wait()
    assert [policy["repeats"] for policy in bus.read("policy")] == [{"shown": 3600}, {"shown": 9 * 86400}]

    (path := tmp_path / "kids.toml").write_text(
        'name = "kids"\n[[exclude]]\nname = "x"\nmatch.seler = "other"'
    )
    assert "the nearest are 'seller'" in bus.run("send", "policy", path, status=2)
    assert "drops the default policy's 'house'" in bus.run(
        "check", path, "--broker", bus.settings.broker, status=1
    )
    assert len(bus.read("policy")) == 2 and "exclude" not in bus.read("policy")[0]
    bus.run("send", "policy", path, "--force", "--wait")
    assert bus.read("policy")[0]["exclude"][0]["name"] == "x"

    page = {"request_id": "r", "user_id": "u", "candidates": list("abc"), "rows": [{"name": "top"}]}
    bus.client.recommend(page, timeout=60)
    until(lambda: worker.metric("slatepace_removed_candidates_total", cause="adult") == 1, 10)
    assert worker.metric("slatepace_boosted_items_total", boost="house") == 1
    assert worker.metric("slatepace_quota_matching_items", quota="adult") == 1

    times = {"starts_at": time.time() - 60, "ends_at": time.time() + 3600}
    paced = {
        "campaign": [{"name": "spring", "match": {"item_id": "c"}, "slots": 10**9} | times],
        "quota": [{"name": "all", "per": "seller", "scope": "traffic", "min_share": 0.1}],
    }
    bus.send("policy", [DEFAULT | paced])
    bus.client.wait()
    bus.send(
        "requests", [{"request_id": n, "user_id": n, "k": 1, "candidates": list("abc")} for n in range(80)]
    )
    bus.client.wait()
    slots = sum(
        item["item_id"] == "c"
        for answer in bus.read("recommendations")
        for item in answer["items"]
        if answer["request_id"] != "r"
    )
    status = until(lambda: (found := json.loads(bus.run("status", "--json")))["floors"] and found, 60)
    rules = {(each["surface"], each["rule"]): each for each in status["rules"]}
    assert (rules["default", "adult"]["removed"], rules["kids", "x"]["slates"]) == (1, 0)
    assert (status["campaigns"][0]["delivered"], status["floors"][0]["never_candidates"]) == (
        slots,
        ["unlisted"],
    )

    bus.client.remove("policy", "kIDS")
    bus.client.wait()
    stored = {record.key: record.value for record in read_records(bus.settings, "checked-policy")}
    assert [key for key, value in stored.items() if value] == [b"default"]
