"""From a request's send to its answer's arrival, through real Kafka, while events flow and fronts rebuild.

One worker with a trained SASRec, 10,000 items and three quotas. Capacity is the rate at which it clears a
burst. The load is then open-loop: Poisson arrivals at a half and a quarter of that, timed from when due.
Bursts and loads take turns, because a shared machine's speed drifts, and the turns' latencies are pooled.
"""

import asyncio
import gc
import itertools
import json
import os
import random
import sys
import time
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress

import numpy as np
import psutil
import uvloop
from aiokafka import AIOKafkaConsumer, TopicPartition

from support import workload
from support.cluster import Bus, scratch_broker, until
from timing import Row, table

ITEMS, USERS, HISTORY = 10_000, 2_000, 60_000
EVENTS_PER_SECOND = 500
FRONT_PERIOD = "10s"
REQUIRED_MS = 200
BURST_SECONDS = 6
LOADS = ("half", 1 / 2, 12), ("a quarter", 1 / 4, 4)
ids = itertools.count()


def stock(bus, items, history, policy=workload.POLICY):
    """A worker whose model knows every item, after a history of events."""
    catalogue = workload.items(items)
    log = workload.events(history, USERS, items)
    seen = [log[n % history] | {"event_id": None, "item_id": f"i{n}", "type": "click"} for n in range(items)]
    model = bus.folder / "model.safetensors"
    bus.run(
        "train", workload.write_lines(bus.folder / "log.jsonl", log + seen), "--out", model, "--epochs", 1
    )
    worker = bus.worker("--model", model)
    workload.load(bus.settings.broker, bus.settings.topic("items"), catalogue, key="item_id")
    bus.send("policy", [policy])
    bus.client.wait(300)
    workload.load(bus.settings.broker, bus.settings.topic("events"), log)
    bus.client.wait(300)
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


def measure(bus, worker, work, rest, turns):
    def capacity(burst):
        return burst / uvloop.run(latencies(bus, rest, [0] * burst)).max()

    def fronts():
        return worker.metric("slatepace_fronts_built_total", outcome="built")

    rng, most = random.Random(0), capacity(int(capacity(16)) + 16)
    taken, rates, built = defaultdict(list), defaultdict(list), Counter()
    for _ in range(turns):
        most = capacity(int(most * BURST_SECONDS))
        for name, share, seconds in LOADS:
            gaps = (rng.expovariate(share * most) for _ in range(int(seconds * share * most)))
            before = fronts()
            taken[name] += list(uvloop.run(latencies(bus, rest, list(itertools.accumulate(gaps)))) * 1000)
            rates[name].append(share * most)
            built[name] += fronts() - before
    for name, own in taken.items():
        (p50, p99), rate = (
            np.percentile(own, [50, 99]),
            f"{min(rates[name]):,.0f} to {max(rates[name]):,.0f}/s",
        )
        ours = f"p50 {p50:.0f} ms, p99 {p99:.0f} ms at {rate}; {built[name]:.0f} fronts built"
        yield Row(
            f"{work}, at {name} of capacity", ours, f"a p99 of {REQUIRED_MS} ms", p99 / REQUIRED_MS, 1, True
        )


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


def rows(quick=False):
    listed = json.dumps([f"i{number}" for number in range(ITEMS)], separators=(",", ":"))
    scored = json.dumps([{"item_id": f"i{n}", "score": round(random.random(), 4)} for n in range(ITEMS)])
    forms = {
        "request to answer on Kafka, a catalogue of 10,000": "}",
        "the same, 10,000 ids listed in the request": f',"candidates":{listed}}}',
        "the same, 10,000 scored candidates": f',"candidates":{scored}}}',
    }
    # As Kafka's own start script has it. A heap that is still growing pauses for 50 ms at a time.
    os.environ |= {"KAFKA_HEAP": "1g", "JAVA_TOOL_OPTIONS": "-Xms1g -XX:+AlwaysPreTouch"}
    with scratch_broker() as broker, Bus(broker.address, broker.folder.parent) as bus:
        worker = stock(bus, ITEMS, HISTORY, workload.POLICY | {"front_period": FRONT_PERIOD})
        bus.enter_context(core_of_its_own(worker.process.pid, broker.process))
        return [row for form in forms.items() for row in measure(bus, worker, *form, 1 if quick else 4)]


if __name__ == "__main__":
    print(table(rows("--quick" in sys.argv)))
