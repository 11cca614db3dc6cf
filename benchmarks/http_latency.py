"""Capacity and latency over HTTP, for `worker --api` and for `serve`, in under three minutes.

10,000 items, a trained SASRec, three quotas, and 500 events a second posted to the same server, while fronts
rebuild. The server has one core, and the broker and the load share the others. Capacity is the rate with 32
requests always in flight. The other loads are open-loop. Give `worker` or `serve` to run only that one.
"""

import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil

from bus_latency import EVENTS_PER_SECOND, ITEMS, USERS, core_of_its_own
from http_load import open_loop, post, saturated
from slatepace.agents.router import PARTITIONS, partition_of
from slatepace.schemas.inputs import Forget
from support import workload
from support.api import SLATEPACE, Api, Served, eventually
from support.cluster import Bus, free_port, scratch_broker

HISTORY = 30_000
POLICY = workload.POLICY | {"front_period": "10s"}
REQUIRED_RATE, REQUIRED_P99_MS, REQUIRED_HOP_MS = 1000, 10, 2
HOP_RATE = 200
seeds = itertools.count(1)


def events_for(seconds):
    return workload.events((seconds + 10) * EVENTS_PER_SECOND, USERS, ITEMS, next(seeds)), EVENTS_PER_SECOND


def requests_with(candidates):
    """One for each user."""
    rng = random.Random(0)
    lists = [
        json.dumps(
            [
                {"item_id": f"i{n}", "score": round(rng.random(), 4)}
                for n in rng.sample(range(ITEMS), candidates)
            ]
        )
        for _ in range(50)
    ]
    rests = [f',"candidates":{each}' if candidates else "" for each in lists]
    return [post("/v1/rank", f'{{"user_id":"u{n}"{rests[n % 50]}}}'.encode()) for n in range(USERS)]


def trained_model(folder, log):
    seen = [log[n] | {"event_id": None, "item_id": f"i{n}", "type": "click"} for n in range(ITEMS)]
    events, model = workload.write_lines(folder / "log.jsonl", log + seen), folder / "model.safetensors"
    subprocess.run(
        [SLATEPACE, "train", events, "--out", model, "--epochs", "1"], check=True, capture_output=True
    )
    return model


def stock(api, log, wait=lambda: None):
    api.write("items", workload.items(ITEMS))
    api.ok("PUT", "/v1/policy", POLICY)
    wait()
    for start in range(0, len(log), 10_000):
        api.write("events", log[start : start + 10_000])
    wait()
    eventually(lambda: (answer := api.rank(user_id="u1"))["front"] and answer["model_version"], 600)


def verdict(is_met):
    return "met" if is_met else "MISSED"


def percentiles(milliseconds):
    return np.percentile(milliseconds, [50, 99], method="higher")


def report(name, port, pid):
    process = psutil.Process(pid)
    for form, candidates in (("the catalogue", 0), ("500 scored candidates", 500)):
        requests = requests_with(candidates)

        def call_for(number, requests=requests):
            return 0, requests[number * 7 % USERS]

        saturated([port], call_for, 1, *events_for(1))
        before = sum(process.cpu_times()[:2])
        full = saturated([port], call_for, 5, *events_for(5))
        cpu_ms = 1000 * (sum(process.cpu_times()[:2]) - before) / len(full.milliseconds)
        print(f"{name}, {form}:\n  capacity {full.rate:,.0f} requests/s, at {cpu_ms:.2f} ms of CPU each")
        p50, p99 = percentiles(open_loop([port], call_for, full.rate / 2, 10, *events_for(10)).milliseconds)
        is_met = p99 < REQUIRED_P99_MS
        print(
            f"  at half, {full.rate / 2:,.0f}/s: p50 {p50:.1f} ms, p99 {p99:.1f} ms ({verdict(is_met)})",
            flush=True,
        )
        # Last, since a server that falls behind here would slow the next run.
        fixed = open_loop([port], call_for, REQUIRED_RATE, 4, *events_for(4))
        p50, p99 = percentiles(fixed.milliseconds)
        share = np.isfinite(fixed.milliseconds).mean()
        is_met = share == 1 and full.rate >= REQUIRED_RATE
        latency = f"p50 {p50:.1f} ms, p99 {p99:.1f} ms"
        print(f"  at {REQUIRED_RATE:,}/s: {share:.1%} answered, {latency} ({verdict(is_met)})")


def report_hop(ports, second):
    """Round robin sends half of the requests to the worker that does not have their user."""
    requests, theirs = requests_with(0), second.partitions()
    owners = [int(partition_of(Forget(user_id=f"u{n}"), PARTITIONS) in theirs) for n in range(USERS)]

    def call_for(number):
        return number % 2, requests[number % USERS]

    saturated(ports, call_for, 1, *events_for(1))
    taken = open_loop(ports, call_for, HOP_RATE, 8, *events_for(8)).milliseconds
    hops = np.array([owners[number % USERS] != number % 2 for number in range(len(taken))])
    (direct, _), (hopped, _), (_, p99) = map(percentiles, (taken[~hops], taken[hops], taken))
    added = hopped - direct
    print(f"two workers behind round robin, at {HOP_RATE}/s:\n  p99 {p99:.1f} ms; p50 {direct:.1f} ms direct")
    print(f"  and {hopped:.1f} ms by the hop, which adds {added:.1f} ms ({verdict(added < REQUIRED_HOP_MS)})")


def on_workers(folder, model, log):
    # As Kafka's own start script has it. A heap that is still growing pauses for 50 ms at a time.
    os.environ |= {"KAFKA_HEAP": "1g", "JAVA_TOOL_OPTIONS": "-Xms1g -XX:+AlwaysPreTouch"}
    with scratch_broker() as broker, Bus(broker.address, folder) as bus:
        ports = free_port(), free_port()
        first = bus.worker("--model", model, api=ports[0]).ready()
        stock(Api(ports[0]), log, lambda: bus.client.wait(300))
        with core_of_its_own(first.process.pid, broker.process):
            report("one worker", ports[0], first.process.pid)
        second = bus.worker("--model", model, api=ports[1]).ready()
        first.ready()
        report_hop(ports, second)


def on_serve(folder, model, log):
    with Served(folder / "serve", "--model", model, build_fronts=True) as served:
        stock(served.api, log)
        with core_of_its_own(served.process.pid, psutil.Process()):
            report("serve", served.api.port, served.process.pid)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        history = workload.events(HISTORY, USERS, ITEMS)
        trained = trained_model(Path(scratch), history)
        for command in sys.argv[1:] or ("worker", "serve"):
            {"worker": on_workers, "serve": on_serve}[command](Path(scratch), trained, history)
