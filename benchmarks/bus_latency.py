"""From a request's send to its answer's arrival, through real Kafka, while events flow and fronts rebuild.

One worker with a trained SASRec, 10,000 items and three quotas. Capacity is the rate at which it clears a
burst. The load is then open-loop: Poisson arrivals, timed from when they were due. Each run finds the
capacity anew, since a shared machine's speed drifts, and loads the worker to half of it. With `--released`,
another install's worker and ours get the same arrivals by turns, at a quarter of that install's capacity.
"""

import argparse
import asyncio
import gc
import itertools
import json
import os
import random
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import tomli_w
import uvloop
from aiokafka import AIOKafkaConsumer, TopicPartition

from support import workload
from support.cluster import Bus, scratch_broker, until
from timing import Row, table

ITEMS, USERS, HISTORY = 10_000, 2_000, 60_000
EVENTS_PER_SECOND = 500
FRONT_PERIOD = "10s"
HALF_MS, QUARTER_MS = 200, 25
BURST_SECONDS, HALF_SECONDS, QUARTER_SECONDS, TURNS = 3, 8, 21, 3
FORMS = {
    "catalogue": "a catalogue of 10,000",
    "listed": "10,000 listed ids",
    "scored": "10,000 scored candidates",
}
ids = itertools.count()


def stock(bus, items, history, policy=workload.POLICY):
    """A worker whose model knows every item, after a history of events."""
    catalogue = workload.items(items)
    log = workload.events(history, USERS, items)
    seen = [log[n % history] | {"event_id": None, "item_id": f"i{n}", "type": "click"} for n in range(items)]
    model = bus.folder / "model.safetensors"
    if not model.exists():
        bus.run(
            "train", workload.write_lines(bus.folder / "log.jsonl", log + seen), "--out", model, "--epochs", 1
        )
    worker = bus.worker("--model", model).ready()
    workload.load(bus.settings.broker, bus.settings.topic("items"), catalogue, key="item_id")
    (policy_file := bus.folder / "policy.toml").write_text(tomli_w.dumps(policy))
    bus.run("send", "policy", policy_file, "--wait", "--timeout", 300)
    workload.load(bus.settings.broker, bus.settings.topic("events"), log[:-1])
    bus.run(
        "send",
        "events",
        workload.write_lines(bus.folder / "last.jsonl", log[-1:]),
        "--wait",
        "--timeout",
        300,
    )
    until(lambda: bus.read("fronts"), 600)
    return worker


async def flow_of_events(bus, producer):
    log = workload.events(100 * EVENTS_PER_SECOND, USERS, ITEMS, seed=next(ids))
    began = time.perf_counter()
    for tick, start in enumerate(range(0, len(log), 10)):
        await asyncio.sleep(began + tick * 10 / EVENTS_PER_SECOND - time.perf_counter())
        for event in log[start : start + 10]:
            value = json.dumps(event | {"timestamp": time.time()}).encode()
            await producer.send(bus.settings.topic("events"), value, event["user_id"].encode())


async def latencies(bus, rest, due_after):
    """Seconds for each request, where `rest` is the end of its JSON and `due_after` its time to be sent."""
    consumer = AIOKafkaConsumer(bootstrap_servers=bus.settings.broker)
    # The load's own pauses would be charged to the worker.
    gc.collect()
    gc.disable()
    async with consumer, workload.open_producer(bus.settings.broker) as producer:
        partitions = [TopicPartition(bus.settings.topic("recommendations"), number) for number in range(8)]
        consumer.assign(partitions)
        await consumer.seek_to_end()
        flow = asyncio.create_task(flow_of_events(bus, producer))
        await asyncio.sleep(1)
        began = time.perf_counter()
        due = {str(next(ids)): began + delay for delay in due_after}

        async def ask():
            for request_id, moment in due.items():
                await asyncio.sleep(moment - time.perf_counter())
                user = f"u{int(request_id) % USERS}"
                value = f'{{"request_id":"{request_id}","user_id":"{user}"{rest}'.encode()
                await producer.send(bus.settings.topic("requests"), value, user.encode())

        asking = asyncio.create_task(ask())
        taken = []
        async with asyncio.timeout(120):
            while len(taken) < len(due):
                for record in itertools.chain(*(await consumer.getmany(timeout_ms=1000)).values()):
                    answer = json.loads(record.value)
                    assert len(answer["items"]) == 10 and not answer["degraded"]
                    taken.append(time.perf_counter() - due[answer["request_id"]])
        await asking
        flow.cancel()
    gc.enable()
    return np.array(taken)


def rest_of(form):
    """The end of a request's JSON."""
    names, rng = [f"i{number}" for number in range(ITEMS)], random.Random(0)
    listed = json.dumps(names, separators=(",", ":"))
    scored = json.dumps([{"item_id": item_id, "score": round(rng.random(), 4)} for item_id in names])
    return {"catalogue": "}", "listed": f',"candidates":{listed}}}', "scored": f',"candidates":{scored}}}'}[
        form
    ]


def capacity(bus, rest, about=None):
    burst = int(about * BURST_SECONDS) if about else 64
    found = burst / uvloop.run(latencies(bus, rest, [0] * burst)).max()
    return found if about else capacity(bus, rest, found)


def under_load(bus, rest, rate, seconds, seed=0):
    """Milliseconds for each request."""
    rng = random.Random(seed)
    due_after = list(itertools.accumulate(rng.expovariate(rate) for _ in range(int(seconds * rate))))
    return uvloop.run(latencies(bus, rest, due_after)) * 1000


def at_half(bus, form, runs):
    rest, most, figures = rest_of(form), None, []
    for run in range(runs):
        most = capacity(bus, rest, most)
        figures.append(
            (most / 2, *np.percentile(under_load(bus, rest, most / 2, HALF_SECONDS, run), [50, 99]))
        )
    rates, p50s, p99s = (", ".join(f"{each:,.0f}" for each in own) for own in zip(*figures, strict=True))
    work, ours = f"{FORMS[form]}, at half of capacity", f"p50 {p50s} ms; p99 {p99s} ms; at {rates}/s"
    return Row(work, ours, f"a p99 of {HALF_MS} ms", max(p99 for *_, p99 in figures) / HALF_MS, 1, True)


@contextmanager
def core_of_its_own(pid, broker):
    """The worker gets one core. Its front builder, the broker and the load share the rest."""
    worker, cores = psutil.Process(pid), os.sched_getaffinity(0)

    def pin(process, allowed):
        for thread in process.threads():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, allowed)

    pin(worker, {max(cores)})
    for process in (*worker.children(), broker, psutil.Process()):
        pin(process, cores - {max(cores)} or cores)
    yield
    pin(psutil.Process(), cores)


@contextmanager
def stocked(broker, program=None):
    """A bus with a worker of this install, or of another's `program`."""
    with Bus(broker.address, broker.folder.parent, program) as bus:
        stock(bus, ITEMS, HISTORY, workload.POLICY | {"front_period": FRONT_PERIOD})
        yield bus


def against(broker, buses, form):
    """Our bus and the other's take turns, and each one's latencies are pooled."""
    rest, most, taken = rest_of(form), [], ([], [])
    for bus in buses:
        with core_of_its_own(bus.workers[0].process.pid, broker.process):
            most.append(capacity(bus, rest))
    for turn, (bus, own) in itertools.product(range(TURNS), zip(buses, taken, strict=True)):
        with core_of_its_own(bus.workers[0].process.pid, broker.process):
            own.extend(under_load(bus, rest, most[1] / 4, QUARTER_SECONDS / TURNS, turn))
    figures = [np.percentile(own, [50, 99]) for own in taken]
    texts = (
        f"p50 {p50:.0f} ms, p99 {p99:.0f} ms; capacity {own:,.0f}/s"
        for (p50, p99), own in zip(figures, most, strict=True)
    )
    work = f"{FORMS[form]}, {most[1] / 4:,.0f}/s, against a p99 of {QUARTER_MS} ms"
    return Row(work, *texts, figures[0][1] / QUARTER_MS, 1, True)


def rows(quick=False, forms=FORMS, released=None):
    # As Kafka's own start script has it. A heap that is still growing pauses for 50 ms at a time.
    os.environ |= {"KAFKA_HEAP": "1g", "JAVA_TOOL_OPTIONS": "-Xms1g -XX:+AlwaysPreTouch"}
    with scratch_broker() as broker:
        if released:
            # The released install trains the model, which every later one opens.
            with stocked(broker, released / "bin" / "slatepace") as theirs, stocked(broker) as ours:
                return [against(broker, (ours, theirs), form) for form in forms]
        with stocked(broker) as bus, core_of_its_own(bus.workers[0].process.pid, broker.process):
            return [at_half(bus, form, 1 if quick else 5) for form in forms]


if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("forms", nargs="*", default=list(FORMS), help=f"any of {', '.join(FORMS)}")
    flags.add_argument("--released", type=Path, help="another install's virtual environment")
    flags.add_argument("--quick", action="store_true", help="one run in place of five")
    print(table(rows(**vars(flags.parse_args()))))
