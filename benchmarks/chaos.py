"""Kills workers, wipes a disk and restarts the broker under traffic, then compares with a replay.

python benchmarks/chaos.py [--events 200000] [--kills 12] [--seed 0]
"""

import argparse
import random
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import bus_workload as workload
from cluster import Bus, scratch_broker, until
from slatepace.streams.kafka import envelope
from slatepace.streams.kafka.reading import read_topic
from support.tables import differences, read_state

ITEMS = 500
EVENTS_PER_USER = 40
EVENTS_PER_REQUEST = 100
SENT_TWICE = 0.05


class Outcome(NamedTuple):
    differences: list[str]
    unanswered: set[str]
    users: int
    sent_twice: int
    requests: int
    answered_again: int
    inbox_repeats: int


def script(log, rng):
    """Each event once or, a little later, twice; and a request now and then."""
    timed = []
    for place, event in enumerate(log):
        timed.append((place, "events", event))
        if rng.random() < SENT_TWICE:
            timed.append((place + rng.uniform(0, 200), "events", event))
        if place % EVENTS_PER_REQUEST == 0:
            timed.append((place, "requests", {"request_id": f"r{place}", "user_id": event["user_id"]}))
    return [entry[1:] for entry in sorted(timed, key=lambda entry: entry[0])]


def trickle(bus, messages, seconds):
    steps = 40
    for step in range(steps):
        for topic, message in messages[len(messages) * step // steps : len(messages) * (step + 1) // steps]:
            bus.client.send(topic, message)
        time.sleep(seconds / steps)
    bus.client.flush()


def kill(worker, wipe=False):
    worker.is_ready()  # Raises if it had died by itself.
    worker.kill()
    if wipe:
        shutil.rmtree(worker.folder)
    worker.start()


def blows(broker, workers, kills, rng):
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
    if kills >= 10:
        plan.append(("kill -9 the broker", crash))
    rng.shuffle(plan)
    return plan


def run(broker, folder, events=200_000, kills=12, seed=0, say=print):
    rng = random.Random(seed)
    catalogue = workload.items(ITEMS)
    log = workload.events(events, events // EVENTS_PER_USER, ITEMS, seed)
    messages = script(log, rng)
    with Bus(broker.address, folder, session_timeout=3, checkpoint_every=0.5) as bus:
        workers = [bus.worker(), bus.worker()]
        bus.send("items", catalogue)
        bus.send("policy", [workload.POLICY])
        bus.client.wait(300)
        plan = blows(broker, workers, kills, rng)
        with ThreadPoolExecutor(1) as sender:
            for turn, (name, blow) in enumerate(plan):
                # A third of the blows land while the workers are still recovering from the last one.
                if turn % 3 != 2:
                    until(lambda: all(worker.is_ready() for worker in workers), 300)
                part = messages[len(messages) * turn // len(plan) : len(messages) * (turn + 1) // len(plan)]
                sending = sender.submit(trickle, bus, part, 2)
                time.sleep(rng.uniform(0.5, 2))
                say(name)
                blow()
                sending.result()
        bus.client.wait(300)
        state = read_state(bus.stores())
        answers = [answer["request_id"] for answer in bus.read("recommendations")]
        routed = sum(len(envelope.decode(record).entries) for record in read_topic(bus.settings, "inbox"))
    asked = {message["request_id"] for topic, message in messages if topic == "requests"}
    return Outcome(
        differences(state, workload.replayed_state(catalogue, log)),
        asked - set(answers),
        len({event["user_id"] for event in log}),
        len(messages) - len(asked) - len(log),
        len(asked),
        len(answers) - len(set(answers)),
        routed - len(messages),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in (("--events", 200_000), ("--kills", 12), ("--seed", 0)):
        parser.add_argument(flag, type=int, default=default)
    options = parser.parse_args()
    with scratch_broker() as broker:
        outcome = run(broker, broker.folder.parent, **vars(options))
    print(
        f"{options.events:,} events of {outcome.users:,} users, {outcome.sent_twice:,} of them sent twice; "
        f"{outcome.inbox_repeats:,} messages routed again.\n"
        f"{outcome.requests:,} requests: {len(outcome.unanswered)} unanswered, "
        f"{outcome.answered_again:,} answered again.\n"
        f"{len(outcome.differences)} differences from the replay."
    )
    print(*outcome.differences[:20], sep="\n")
    sys.exit(bool(outcome.differences or outcome.unanswered))
