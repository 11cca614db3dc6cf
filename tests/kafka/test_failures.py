"""Each event counts once, and each request is answered, whatever breaks."""

import re
import signal
import sys
import time
from contextlib import closing
from itertools import product

import pytest
from kafka import KafkaProducer
from kafka.admin import ConfigResource

from slatepace.streams.kafka.reading import read_topic
from slatepace.streams.kafka.settings import MAX_RECORD_BYTES
from slatepace.streams.kafka.topics import administering
from support import chaos, cluster, workload
from support.cluster import until
from support.tables import differences, read_state

CATALOGUE = workload.items(200)


@pytest.fixture
def faulty(root):
    return [sys.executable, root / "tests" / "support" / "faulty_worker.py"]


@pytest.fixture
def stocked(bus):
    bus.send("items", CATALOGUE)
    bus.send("policy", [workload.POLICY])
    return bus


def anonymous_events(count):
    """Without ids, so that only the offsets can keep a redelivery from counting."""
    return [event | {"event_id": None} for event in workload.events(count, 60, len(CATALOGUE))]


def assert_equals_replay(bus, log):
    bus.client.wait()
    assert differences(read_state(bus.stores()), workload.replayed_state(CATALOGUE, log)) == []


def test_chaos(broker, tmp_path):
    outcome = chaos.run(broker, tmp_path, events=12_000, kills=2, freezes=2)
    assert outcome.differences == []
    assert outcome.unanswered == set()
    assert outcome.sent_twice > 400


def test_every_rebalance_is_reported_however_short(stocked, faulty):
    log = anonymous_events(3000)
    worker = stocked.worker(command=faulty, build_fronts=False)
    stocked.client.wait()

    for start in range(0, len(log), 200):
        before = until(worker.times_ready)
        stocked.send("events", log[start : start + 200])
        worker.process.send_signal(signal.SIGUSR1)
        until(lambda before=before: worker.times_ready() > before, what="the rebalance to be reported")
    assert_equals_replay(stocked, log)


def test_a_crash_between_any_two_steps_of_a_checkpoint(stocked, faulty):
    log = anonymous_events(3000)
    worker = stocked.worker(command=faulty, build_fronts=False)
    stocked.client.wait()
    assert worker.stop() == 0
    # Each worker starts from what the last one left.
    for number, step in enumerate(("begin", "commit", "committed", "stored")):
        stocked.send("events", log[number::4])
        worker.env["DIE_AT"] = step
        worker.start()
        assert worker.process.wait(120) == 9, worker.text()
    del worker.env["DIE_AT"]
    worker.start()
    assert_equals_replay(stocked, log)


@pytest.mark.parametrize("step", ["begin", "commit", "while items are written"])
def test_a_frozen_worker_does_not_overwrite_its_successor(stocked, faulty, step):
    def edition(title):
        return [{"item_id": f"spare{number}", "title": title} for number in range(10_000)]

    log, leavers = anonymous_events(2000), [f"u{number}" for number in range(20)]
    is_built_in = step in ("begin", "commit")
    stocked.env["FREEZE_AT"] = step
    sleeper = stocked.worker(
        command=faulty if is_built_in else None, checkpoint_every=0.5, build_fronts=False
    )
    stocked.client.wait()
    stocked.send("events", log[:1000])
    if not is_built_in:
        before = stocked.end_offset("checked-items")
        workload.load(stocked.settings.broker, stocked.settings.topic("items"), edition("old"), "item_id")
        until(lambda: stocked.end_offset("checked-items") > before)
        sleeper.freeze()
    until(sleeper.is_frozen)

    successor = stocked.worker(build_fronts=False)
    stocked.send("events", log[1000:])
    workload.load(stocked.settings.broker, stocked.settings.topic("items"), edition("new"), "item_id")
    stocked.client.wait()
    for user in leavers:
        stocked.client.forget(user)
    stocked.client.wait()
    sleeper.wake()
    until(lambda: sleeper.is_ready() and len(sleeper.partitions()) == len(successor.partitions()) == 4)
    stocked.client.wait()
    assert (
        differences(read_state(stocked.stores()), workload.replayed_state(CATALOGUE, log, forgotten=leavers))
        == []
    )
    assert {item["title"] for item in stocked.read("items") if "spare" in item["item_id"]} == {"new"}
    # Every sum that workers read is one that a table holds.
    tables = {value for store in stocked.stores() for value in store.values()}
    assert set(read_topic(stocked.settings, "sums")) <= tables
    assert not is_built_in or "was fenced off" in sleeper.text()


def test_an_owner_that_is_fenced_off_by_mistake_takes_its_partition_back(stocked):
    log = anonymous_events(1000)
    worker = stocked.worker(build_fronts=False)
    stocked.client.wait()
    # As a worker does that wakes between its assignment and its claim.
    with closing(
        KafkaProducer(
            bootstrap_servers=stocked.settings.broker, transactional_id=stocked.settings.topic("inbox.3")
        )
    ) as late:
        late.init_transactions()
    stocked.send("events", log)
    assert_equals_replay(stocked, log)
    assert worker.times_ready() > 1


def test_a_full_disk_during_a_restore_stops_the_worker(stocked):
    worker = stocked.worker(build_fronts=False)
    stocked.client.wait()
    stocked.send("events", workload.events(12_000, 400, len(CATALOGUE)))
    stocked.client.wait()
    assert worker.stop() == 0
    # No file of it may grow past 100 kB, which a write then meets as it does a full disk.
    cramped = stocked.worker(command=["prlimit", "--fsize=100000", cluster.SLATEPACE], build_fronts=False)
    assert re.search("RocksDB in .*File too large", cramped.failure())
    assert not any(line["message"] == "ready" for line in cramped.log())


def test_a_paused_broker_loses_no_answer(broker, stocked):
    worker = stocked.worker(build_fronts=False)
    stocked.client.wait()
    asked = [{"request_id": f"r{number}", "user_id": f"u{number % 50}"} for number in range(4000)]
    workload.load(broker.address, stocked.settings.topic("requests"), asked)
    until(lambda: worker.metric("slatepace_answers_total"))
    with broker.paused():
        time.sleep(5)
        assert worker.metric("slatepace_answers_total") < len(asked), (
            "the pause came too late to test anything"
        )
    stocked.client.wait()
    assert {answer["request_id"] for answer in stocked.read("recommendations")} == {
        request["request_id"] for request in asked
    }


def test_no_offset_is_committed_before_its_pacing_events_are_stored(broker, stocked, faulty):
    stocked.env["NO_PACING_FOR"] = "r7"
    worker = stocked.worker(command=faulty, build_fronts=False, checkpoint_every=0.2)
    stocked.client.wait()
    asked = [{"request_id": f"r{number}", "user_id": f"u{number % 50}"} for number in range(5000)]
    workload.load(broker.address, stocked.settings.topic("requests"), asked)
    until(lambda: worker.metric("slatepace_answers_total") > 2500)
    worker.kill()
    worker.start()
    stocked.client.wait()
    worker.kill()
    ids = {request["request_id"] for request in asked}
    assert {answer["request_id"] for answer in stocked.read("recommendations")} == ids
    assert {(step["request_id"], step["position"]) for step in stocked.read("pacing")} == set(
        product(ids - {"r7"}, range(1, 11))
    )
    assert "pacing events could not be written" in worker.text()


def test_a_message_that_breaks_an_agent_is_set_aside_and_undone(stocked, faulty):
    log = anonymous_events(1500)
    stocked.env["POISON"] = "u7"
    stocked.worker(command=faulty, build_fronts=False)
    stocked.client.wait()
    stocked.send("events", log)
    assert_equals_replay(stocked, [event for event in log if event["user_id"] != "u7"])
    letters = stocked.read("dead-letters")
    assert len(letters) == sum(event["user_id"] == "u7" for event in log) > 10
    assert all("ZeroDivisionError" in letter["reason"] and '"u7"' in letter["original"] for letter in letters)


def test_a_send_that_fails_stops_the_worker_and_commits_nothing(stocked):
    worker = stocked.worker(build_fronts=False)
    stocked.client.wait()

    def limit_answers(size):
        resource = ConfigResource(
            "topic", stocked.settings.topic("recommendations"), {"max.message.bytes": size}
        )
        with administering(stocked.settings) as admin:
            admin.alter_configs([resource])

    limit_answers("100")
    time.sleep(0.5)
    stocked.send("requests", [{"request_id": "kept", "user_id": "u1"}])
    assert worker.process.wait(60) == 1
    assert "MessageSizeTooLarge" in worker.log()[-1]["traceback"]

    limit_answers(str(MAX_RECORD_BYTES))
    worker.start()
    stocked.client.wait()
    assert [answer["request_id"] for answer in stocked.read("recommendations")] == ["kept"]
