"""`worker --api`, on a real broker."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from slatepace.agents.router import partition_of
from slatepace.backtest.topic_log import log_from_topics
from slatepace.schemas.inputs import Forget
from slatepace.state.records import PARTITION_KEY, PartitionState, decode
from support import same_slates
from support.api import TOKENS, Api, bearer
from support.cluster import Bus, free_port, until
from support.fuzzing import assert_survives_fuzzing

ITEMS = [{"item_id": name, "tags": ["indie"] * (name > "f")} for name in "abcdefgh"]


def event(user_id, item_id, kind="dislike"):
    return {"user_id": user_id, "item_id": item_id, "type": kind, "timestamp": time.time() - 1}


def start(bus, count=2):
    bus.env |= TOKENS
    for _ in range(count):
        worker = bus.worker(api=(port := free_port()), build_fronts=False)
        worker.api = Api(port, bearer("ADMIN"))
    return settled(bus.workers)


def settled(workers):
    def share_the_partitions():
        return all(worker.is_ready() for worker in workers) and sum(len(w.partitions()) for w in workers) == 8

    until(share_the_partitions, 300)
    return workers


def user_of(worker):
    names = (f"user-{number}" for number in itertools.count())
    return next(name for name in names if partition_of(Forget(user_id=name), 8) in worker.partitions())


@pytest.fixture(scope="module")
def pair(broker, tmp_path_factory):
    with Bus(broker.address, tmp_path_factory.mktemp("pair")) as bus:
        start(bus)
        yield bus


def test_either_worker_gives_the_slates_of_kafka_and_of_a_ranker_and_publishes_them(pair):
    (items, events, requests), (first, second) = same_slates.messages(), pair.workers
    first.api.ok("PUT", "/v1/policy", same_slates.POLICY)
    second.api.write("items", items)
    pair.client.wait()
    first.api.write("events", events)
    pair.client.wait()
    expected = same_slates.from_ranker(items, events, requests)
    assert [first.api.rank(**request, dry_run=True) for request in requests] == expected
    assert [second.api.rank(**request) for request in requests] == expected
    published = until(lambda: len(found := pair.read("recommendations")) == len(requests) and found)
    assert sorted(published, key=lambda answer: int(answer["request_id"][1:])) == expected
    until(lambda: len(pair.read("pacing")) == sum(len(answer["items"]) for answer in expected))
    assert sum(worker.metric("slatepace_answers_total") for worker in pair.workers) == len(requests)
    logged = log_from_topics(pair.settings, None, None, []).requests()
    assert sorted(each.request_id for each in logged) == sorted(each["request_id"] for each in requests)
    assert [pair.client.recommend(request).model_dump(mode="json") for request in requests] == expected


def test_a_user_is_read_and_forgotten_through_the_worker_that_does_not_have_them(pair):
    first, second = pair.workers
    user, listed = user_of(second), {"candidates": ["x", "y"]}
    own = [event(user, "x")]
    assert first.api.slate(user_id=user, events=own, **listed) == ["y"]
    until(lambda: list(first.api.ok("GET", f"/v1/users/{user}")["negative_feedback"]) == ["x"])
    first.api.ok("DELETE", f"/v1/users/{user}")
    until(lambda: len(first.api.slate(user_id=user, events=own, **listed)) == 2)


def test_an_item_is_added_changed_and_withdrawn_through_the_topics(pair):
    first, second = pair.workers
    ask = {"user_id": None, "dry_run": True, "filter": {"brand": "house", "stock": {"gt": 0}}}
    first.api.write("items", {"item_id": "patched", "brand": "house", "stock": 0})
    second.api.ok("PATCH", "/v1/items/patched", {"stock": 5})
    until(lambda: first.api.slate(**ask) == ["patched"])
    second.api.ok("DELETE", "/v1/items/patched")
    until(lambda: first.api.slate(**ask) == [])


def test_a_quota_over_traffic_counts_the_slates_of_both_workers(pair):
    quota = {"name": "fresh", "match": {"tags": "fresh"}, "scope": "traffic", "min_share": 0.25}
    pair.workers[0].api.ok("PUT", "/v1/policy?force=true", {"name": "feed", "quota": [quota]})
    pair.client.wait()
    listed = [{"item_id": f"c{n}", "score": 1 - n / 20, "tags": ["fresh"] * (n >= 10)} for n in range(20)]
    turns, fresh = zip(itertools.count(), itertools.cycle(pair.workers)), []

    def is_paced():
        for number, worker in itertools.islice(turns, 20):
            slate = worker.api.slate(user_id=number, surface="feed", k=4, candidates=listed)
            fresh.append(sum(int(item[1:]) >= 10 for item in slate))
        return len(fresh) >= 200 and sum(fresh[-200:]) / 800 >= 0.2

    until(is_paced, 240)
    assert fresh[0] == 0

    def counted():
        tables = (
            decode(PartitionState, store[PARTITION_KEY]) for store in pair.stores() if PARTITION_KEY in store
        )
        counts = [count for table in tables for count in table.traffic_counts.rules.values()]
        return sum(count.slates for count in counts), sum(count.matched for count in counts)

    until(lambda: counted() == (len(fresh), sum(fresh)))


def test_the_hop_keeps_the_callers_role_and_takes_no_unsigned_call(pair):
    first, second = pair.workers
    ask = {"user_id": user_of(second)}
    assert first.api.post("/v1/rank", json=ask, headers=bearer("API")).status_code == 200
    assert first.api.post("/v1/rank", json=ask | {"policy": {}}, headers=bearer("API")).status_code == 403
    unsigned = {"Slatepace-Hop": f"2:{time.time():.0f}:00:00"}
    assert Api(second.api.port).post("/v1/rank", json=ask, headers=unsigned).status_code == 403


def test_two_workers_take_only_one_of_two_edits_of_a_policy(pair):
    for worker in pair.workers:
        put = worker.api.put("/v1/policy", json={"name": "shelf", "version": "0"})
    seen = {"If-Match": put.headers["ETag"]}

    def edit(worker):
        return worker.api.put("/v1/policy", json={"name": "shelf", "version": worker.port}, headers=seen)

    with ThreadPoolExecutor() as threads:
        assert sorted(put.status_code for put in threads.map(edit, pair.workers)) == [200, 412]


def test_no_call_gets_a_server_error_or_an_undescribed_answer(pair, tmp_path):
    assert_survives_fuzzing(pair.workers[0].api, tmp_path)
    pair.client.wait()
    assert all(worker.is_ready() for worker in pair.workers)


def test_a_kill_and_a_rolling_restart_lose_no_write_and_no_answer(bus):
    workers = start(bus)
    workers[0].api.write("items", ITEMS)
    bus.client.wait()
    done, numbers, turns, stop = [], itertools.count(), itertools.cycle(workers), threading.Event()

    def call(path, body):
        """As a client behind a load balancer, which passes over a worker that is not there."""
        while True:
            with suppress(httpx.TransportError):
                if (response := next(turns).api.post(path, json=body)).status_code != 503:
                    assert response.status_code == 200, response.text
                    return response.json()
                assert response.headers["Retry-After"]
            time.sleep(0.05)

    def load():
        while not stop.wait(0.02):
            user = f"u{(number := next(numbers)) % 16}"
            assert call("/v1/events", event(user, number, "like") | {"event_id": number})["accepted"] == 1
            assert call("/v1/items", {"item_id": f"new-{number}", "available": False})["accepted"] == 1
            slate = call("/v1/rank", {"user_id": user, "request_id": number})["items"]
            assert sorted(item["item_id"] for item in slate) == list("bcdefgh")
            done.append(number)

    def after_more_load():
        enough = len(done) + 30
        until(lambda: len(done) > enough or [each.result() for each in loads if each.done()])

    workers[0].api.write("events", [event(f"u{number}", "a") for number in range(16)])
    bus.client.wait()
    with ThreadPoolExecutor() as threads:
        loads = [threads.submit(load) for _ in range(3)]
        try:
            for worker, how in ((workers[0], "kill"), (workers[1], "stop"), (workers[0], "stop")):
                after_more_load()
                assert not getattr(worker, how)()
                if how == "kill":
                    after_more_load()
                    since_the_kill = len(done)
                worker.start()
                settled(workers)
            after_more_load()
        finally:
            stop.set()
    assert [each.result() for each in loads] == [None] * 3
    bus.client.wait()
    users = [workers[0].api.ok("GET", f"/v1/users/u{number}") for number in range(16)]
    assert all(users[number % 16]["consumed"][str(number)]["times"] == 1 for number in done)
    assert {item["item_id"] for item in bus.read("items")} >= {f"new-{number}" for number in done}
    wanted = set(map(str, done[since_the_kill:]))
    until(lambda: wanted <= {answer["request_id"] for answer in bus.read("recommendations")})


def test_without_the_broker_it_ranks_for_a_while_and_takes_no_write(broker, bus):
    bus.env["SLATEPACE_OFFLINE_FOR"] = "12"
    [worker] = start(bus, 1)
    worker.api.write("items", ITEMS)
    worker.api.write("events", event("ann", "a"))
    bus.client.wait()

    def ask(request_id=None):
        return worker.api.post("/v1/rank", json={"user_id": "ann", "request_id": request_id})

    with broker.paused():
        until(lambda: ask().json().get("degraded") == "offline")
        assert len(ask("meanwhile").json()["items"]) == 7
        assert worker.api.post("/v1/events", json=event("ann", "b")).status_code == 503
        until(lambda: ask().status_code == 503)
    until(lambda: ask().json().get("degraded", "no answer") is None)
    until(lambda: "meanwhile" in {answer["request_id"] for answer in bus.read("recommendations")})


def test_a_user_whose_worker_is_frozen_gets_no_slate_until_they_have_moved(bus):
    first, second = start(bus)
    user = user_of(second)
    first.api.write("events", event(user, "x"))
    bus.client.wait()
    second.freeze()
    until(second.is_frozen)
    ask = {"user_id": user, "candidates": ["x", "y", "z"]}
    assert first.api.post("/v1/rank", json=ask).status_code == 503
    answer = until(lambda: first.api.post("/v1/rank", json=ask).json().get("items"))
    assert [item["item_id"] for item in answer] == ["y", "z"]
    first.api.write("events", event(user, "y"))
    bus.client.wait()
    second.wake()
    answer = until(lambda: second.api.post("/v1/rank", json=ask).json().get("items"))
    assert [item["item_id"] for item in answer] == ["z"]
