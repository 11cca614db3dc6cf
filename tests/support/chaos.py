"""Breaks workers and the broker under traffic, while users are forgotten and items change."""

import random
import shutil
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from slatepace.agents.router import PARTITIONS, partition_of
from slatepace.schemas.inputs import Forget
from slatepace.streams.kafka.formats import Entry, Envelope, decode_envelope, encode_envelope
from slatepace.streams.kafka.reading import read_topic
from support import workload
from support.cluster import Bus, until
from support.tables import differences, read_state

ITEMS = 500
EVENTS_PER_USER = 40
EVENTS_PER_REQUEST = 100
EVENTS_PER_ITEM_CHANGE = 10
SENT_TWICE = 0.05
# The share of extra users who are there from the start, and are forgotten along the way.
LEAVING = 0.1


class Outcome(NamedTuple):
    differences: list[str]
    unanswered: set[str]
    users: int
    sent_twice: int
    requests: int
    answered_again: int
    inbox_repeats: int
    forgotten: int
    item_changes: int
    fenced: int


def script(log, catalogue, leavers_log, rng):
    """Each event once or, a little later, twice; and now and then a request, an item or a user to forget."""
    timed = []
    for place, event in enumerate(log):
        timed.append((place, "events", event))
        if rng.random() < SENT_TWICE:
            timed.append((place + rng.uniform(0, 200), "events", event))
        if place % EVENTS_PER_REQUEST == 0:
            timed.append((place, "requests", {"request_id": f"r{place}", "user_id": event["user_id"]}))
        if place % EVENTS_PER_ITEM_CHANGE == 0:
            item = rng.choice(catalogue) | {"title": f"Version {place}"}
            # Events are read against an item's author and length, so those that have events keep both.
            spare = f"spare{rng.randrange(50)}"
            change = [("items", item), ("items", item | {"item_id": spare}), ("withdraw", spare)]
            timed.append((place, *rng.choices(change, (8, 1, 1))[0]))
    for user, event in {event["user_id"]: event for event in leavers_log}.items():
        timed += [(place := rng.uniform(0, len(log)), "forget", user), (place + 1, "events", event)]
    return [entry[1:] for entry in sorted(timed, key=lambda entry: entry[0])]


def forget_order(user):
    """What `Client.forget` sends, without its look at the topics, which fails while the broker is away."""
    order = Forget(user_id=user)
    envelope = Envelope(1, "forget", [Entry(0, 0, order.model_dump_json().encode())])
    return encode_envelope(envelope), partition_of(order, PARTITIONS)


def trickle(bus, messages, seconds):
    steps = 40
    for step in range(steps):
        for topic, message in messages[len(messages) * step // steps : len(messages) * (step + 1) // steps]:
            if topic == "forget":
                bus.client.send_bytes("inbox", None, *forget_order(message))
            elif topic == "withdraw":
                bus.client.remove("items", message)
            else:
                bus.client.send(topic, message)
        time.sleep(seconds / steps)
    bus.client.flush()


def kill(worker, wipe=False):
    worker.is_ready()  # Raises if it had died by itself.
    worker.kill()
    if wipe:
        shutil.rmtree(worker.folder)
    worker.start()


def freeze(bus, sleeper, other, in_a_save):
    """Stops a worker until the other has taken its partitions over and saved."""
    until(lambda: sleeper.is_ready() and other.is_ready() and len(other.partitions()) < PARTITIONS, 300)
    if in_a_save:
        # The sums are the first thing that a save writes.
        before, latest = bus.end_offset("sums"), time.monotonic() + 2
        while bus.end_offset("sums") == before and time.monotonic() < latest:
            pass
    sleeper.freeze()
    until(lambda: len(other.partitions()) == PARTITIONS, 300)
    bus.client.wait(300)
    sleeper.wake()


def blows(broker, bus, kills, freezes, rng):
    workers = bus.workers

    def pause():
        with broker.paused():
            time.sleep(4)

    def crash():
        broker.kill()
        broker.start()

    plan = [
        (f"kill -9 worker {turn % 2}", lambda turn=turn: kill(workers[turn % 2])) for turn in range(kills - 1)
    ]
    plan.append(("kill -9 worker 0 and wipe its disk", lambda: kill(workers[0], wipe=True)))
    plan += [("pause the broker", pause), ("restart the broker", broker.restart)]
    for turn in range(freezes):
        pair = rng.sample(workers, 2)
        plan.append(("freeze a worker", partial(freeze, bus, *pair, in_a_save=turn % 3 != 2)))
    if kills >= 10:
        plan.append(("kill -9 the broker", crash))
    rng.shuffle(plan)
    return plan


def run(broker, folder, events=200_000, kills=12, freezes=6, seed=0, say=print):
    rng = random.Random(seed)
    catalogue = workload.items(ITEMS)
    log = workload.events(events, events // EVENTS_PER_USER, ITEMS, seed)
    early = workload.events(int(events * LEAVING), int(events * LEAVING) // EVENTS_PER_USER, ITEMS, seed + 1)
    early = [event | {"user_id": f"leaver-{event['user_id']}"} for event in early]
    messages = script(log, catalogue, early, rng)
    with Bus(broker.address, folder, session_timeout=3, checkpoint_every=0.5) as bus:
        workers = [bus.worker(), bus.worker()]
        bus.send("items", catalogue)
        bus.send("policy", [workload.POLICY])
        bus.client.wait(300)
        bus.send("events", early)
        bus.client.wait(300)
        plan = blows(broker, bus, kills, freezes, rng)
        with ThreadPoolExecutor(1) as sender:
            for turn, (name, blow) in enumerate(plan):
                # A third of the blows land while the workers are still recovering from the last one.
                if turn % 3 != 2:
                    until(lambda: all(worker.is_ready() for worker in workers), 300)
                part = messages[len(messages) * turn // len(plan) : len(messages) * (turn + 1) // len(plan)]
                sending = sender.submit(trickle, bus, part, 3)
                time.sleep(rng.uniform(0.5, 2))
                say(name)
                blow()
                sending.result()
        bus.client.wait(300)
        state = read_state(bus.stores())
        state["catalogue"] = {item["item_id"]: item["title"] for item in bus.read("items")}
        fenced = sum(worker.text().count("was fenced off") for worker in workers)
        answers = [answer["request_id"] for answer in bus.read("recommendations")]
        routed = sum(len(decode_envelope(record).entries) for record in read_topic(bus.settings, "inbox"))
    asked = {message["request_id"] for topic, message in messages if topic == "requests"}
    titles = {item["item_id"]: item["title"] for item in catalogue}
    for topic, message in messages:
        if topic == "items":
            titles[message["item_id"]] = message["title"]
        elif topic == "withdraw":
            titles.pop(message, None)
    sent, leavers = Counter(topic for topic, _ in messages), {event["user_id"] for event in early}
    expected = workload.replayed_state(catalogue, early + log, forgotten=leavers) | {"catalogue": titles}
    return Outcome(
        differences(state, expected),
        asked - set(answers),
        len({event["user_id"] for event in log}),
        sent["events"] - len(log) - len(leavers),
        len(asked),
        len(answers) - len(set(answers)),
        routed - len(early) - sent["events"] - sent["requests"] - sent["forget"],
        len(leavers),
        sent["items"] + sent["withdraw"],
        fenced,
    )
