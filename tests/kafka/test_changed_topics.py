"""Topics that are deleted, made again or given more partitions: a worker recovers, or names them."""

import asyncio
import re

import pytest

from slatepace.schemas.errors import BrokerError
from slatepace.streams.kafka.client import Client
from slatepace.streams.kafka.layout import prepare_layout
from slatepace.streams.kafka.settings import WorkerSettings
from slatepace.streams.kafka.topic_probe import TopicProbe
from slatepace.streams.kafka.topics import STATE, administering, create_topics, find_topics
from support import workload
from support.cluster import until
from support.tables import differences, read_state

CATALOGUE = workload.items(50)
# Without ids, so that an event that is read twice would count twice.
LOG = [event | {"event_id": None} for event in workload.events(1200, 40, len(CATALOGUE))]


@pytest.fixture
def worker(bus):
    """One that has applied the first third of the log."""
    worker = bus.worker(build_fronts=False)
    bus.send("items", CATALOGUE)
    bus.client.wait()
    load(bus, LOG[:400])
    bus.client.wait()
    return worker


def load(bus, events):
    workload.load(bus.settings.broker, bus.settings.topic("events"), events)


def delete(bus, name):
    with administering(bus.settings) as admin:
        admin.delete_topics([bus.settings.topic(name)])
        until(lambda: name not in find_topics(admin, bus.settings))


def remake(bus, name):
    delete(bus, name)
    with administering(bus.settings) as admin:
        create_topics(admin, bus.settings)


def add_partitions(bus, *names):
    with administering(bus.settings) as admin:
        admin.create_partitions({bus.settings.topic(name): 12 for name in names})
        until(lambda: all(find_topics(admin, bus.settings)[name].partitions == 12 for name in names))


def assert_holds_the_log(bus, forgotten=()):
    bus.client.wait()
    assert differences(read_state(bus.stores()), workload.replayed_state(CATALOGUE, LOG, {}, forgotten)) == []


def test_events_made_again_under_a_paused_worker_are_all_read_once(bus, worker):
    worker.freeze()
    remake(bus, "events")
    load(bus, LOG[400:])
    worker.wake()
    assert_holds_the_log(bus)
    assert f"{bus.settings.topic('events')} was deleted and made again" in worker.text()


def test_an_inbox_made_again_stops_the_worker_until_the_loss_is_accepted(bus, worker):
    remake(bus, "inbox")
    failure = worker.failure()
    assert f"topic {bus.settings.topic('inbox')} was deleted" in failure
    assert "was deleted" in bus.run("forget", "u1", "--wait", status=2)

    load(bus, LOG[400:])
    worker.env["SLATEPACE_ACCEPT_LOSS_OF"] = re.search(r"ACCEPT_LOSS_OF=(\S+)", failure)[1]
    worker.start()
    with Client(bus.settings) as bus.client:
        bus.client.wait()
        bus.client.forget("u1")
        assert_holds_the_log(bus, forgotten=["u1"])


@pytest.mark.parametrize("change", [delete, remake])
@pytest.mark.parametrize("name", STATE)
def test_no_worker_starts_without_a_topic_that_held_state(bus, name, change):
    settings = WorkerSettings(broker=bus.settings.broker, prefix=bus.settings.prefix)
    before = prepare_layout(settings)
    change(bus, name)
    Client(bus.settings).close()
    with pytest.raises(BrokerError, match=f"topic {settings.topic(name)} was deleted.*={before.ids[name]}"):
        prepare_layout(settings)
    after = prepare_layout(settings.model_copy(update={"accept_loss_of": before.ids[name]}))
    assert prepare_layout(settings) == after != before


def test_added_partitions_are_read_and_move_no_user(bus, worker):
    assert bus.client.recommend({"request_id": "before", "user_id": "u0"}).items
    add_partitions(bus, "events", "recommendations")
    load(bus, LOG[400:800])
    bus.client.wait()

    add_partitions(bus, "inbox")
    assert bus.settings.topic("changelog") in worker.failure()
    add_partitions(bus, "changelog")
    worker.start()
    load(bus, LOG[800:])
    bus.client.wait()
    leavers = [f"u{number}" for number in range(10)]
    for user in leavers:
        bus.client.forget(user)
    assert_holds_the_log(bus, leavers)
    for number in range(30):
        assert bus.client.recommend({"request_id": number, "user_id": f"stranger{number}"}).items


def test_forgetting_under_a_misspelt_prefix_fails_and_creates_nothing(bus):
    typo = f"{bus.settings.prefix}x"
    assert f"no topic {typo}.inbox" in bus.run("forget", "ann", "--prefix", typo, status=2)
    with administering(bus.settings) as admin:
        assert not [topic for topic in admin.list_topics() if topic.startswith(typo)]
    with pytest.raises(BrokerError, match="has ever used the prefix"):
        bus.client.forget("ann")


def test_the_probe_changes_when_a_topic_is_made_again_and_not_before(bus):
    async def answers():
        probe = TopicProbe(bus.settings)
        await probe.client.bootstrap()
        found = [await probe.ask(["events"])]
        await asyncio.to_thread(load, bus, LOG[:10])
        found.append(await probe.ask(["events"]))
        remake(bus, "events")
        await asyncio.to_thread(load, bus, LOG[:10])
        found.append(await probe.ask(["events"]))
        await probe.client.close()
        return found

    with administering(bus.settings) as admin:
        create_topics(admin, bus.settings)
    load(bus, LOG[:100])
    first, same, remade = asyncio.run(answers())
    assert first == same != remade
    assert len(first) == len(remade)
