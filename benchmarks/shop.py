"""A worker at a real shop's size: a request's p99 with and without updates, and the worker's memory.

The shop is `catalogue.py`'s, simulated, with 1,000,000 users. Requests come over HTTP at random times, while
events flow. Stock and price updates come through Kafka in every other turn. The worker has one core.
"""

import argparse
import itertools
import json
import tempfile
import threading
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import psutil

from bus_latency import core_of_its_own
from catalogue import COUNTRIES, DEVICES, UPDATES_A_SECOND, item, policy, price_and_stock, rng
from http_load import open_loop, post
from support import workload
from support.api import Api, eventually
from support.cluster import Bus, free_port, scratch_broker
from timing import Row, table

REQUESTS_A_SECOND, EVENTS_A_SECOND = 40, 100
TURNS, TURN_SECONDS = 3, 15
MOST_GB = 3


def clicks(user_numbers, items):
    now = time.time()
    return (
        {
            "user_id": f"u{n}",
            "item_id": f"sku{int(items * rng.random() ** 4)}",
            "type": "click",
            "timestamp": now,
        }
        for n in user_numbers
    )


def request(items, users, listed):
    body = {"user_id": f"u{rng.randrange(users)}"}
    body["context"] = {"country": rng.choice(COUNTRIES), "device": rng.choice(DEVICES)}
    scored = [{"item_id": f"sku{n}", "score": rng.random()} for n in rng.sample(range(items), listed)]
    return post("/v1/rank", json.dumps(body | {"candidates": scored or None}).encode())


@contextmanager
def updates_flowing(client, items):
    stop = threading.Event()

    def send():
        began = time.monotonic()
        for number in itertools.count():
            if stop.wait(began + number / UPDATES_A_SECOND - time.monotonic()):
                break
            name = rng.choice(["price", "stock"])
            client.send(
                "item-updates", {"item_id": f"sku{rng.randrange(items)}", name: price_and_stock()[name]}
            )

    (thread := threading.Thread(target=send)).start()
    yield
    stop.set()
    thread.join()
    client.flush()


def peak_gb(process):
    with Path(f"/proc/{process.pid}/status").open() as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1e6


def rows(quick=False, seed=0):
    rng.seed(seed)
    items, users = (40_000, 20_000) if quick else (300_000, 1_000_000)
    with (
        scratch_broker() as broker,
        tempfile.TemporaryDirectory() as folder,
        Bus(broker.address, folder) as bus,
    ):
        worker = bus.worker(api=(port := free_port())).ready()
        workload.load(broker.address, bus.settings.topic("items"), map(item, range(items)), "item_id")
        workload.load(broker.address, bus.settings.topic("events"), clicks(range(users), items))
        bus.client.wait(900)
        Api(port).ok("PUT", "/v1/policy", policy())
        for country, device in itertools.product(COUNTRIES, DEVICES):
            Api(port).rank(user_id="u1", context={"country": country, "device": device})
        eventually(lambda: Api(port).rank(user_id="u1")["front"], 600)

        def turn(seconds):
            """Every other request has 500 scored candidates."""
            calls = [(0, request(items, users, 500 * (n % 2))) for n in range(REQUESTS_A_SECOND * seconds)]
            events = list(clicks(rng.choices(range(users), k=EVENTS_A_SECOND * (seconds + 60)), items))
            load = open_loop([port], calls.__getitem__, REQUESTS_A_SECOND, seconds, events, EVENTS_A_SECOND)
            return load.milliseconds.reshape(-1, 2)

        taken = {False: [], True: []}
        with core_of_its_own(worker.process.pid, broker.process):
            turn(TURN_SECONDS)
            for flows in (False, True) * (1 if quick else TURNS):
                with updates_flowing(bus.client, items) if flows else nullcontext():
                    taken[flows].append(turn(TURN_SECONDS))
        still, flowing = (np.percentile(np.vstack(taken[flows]), 99, 0, method="higher") for flows in taken)
        for name, without, within in zip(("the catalogue", "500 scored"), still, flowing, strict=True):
            work = f"p99 on {name} with {UPDATES_A_SECOND} updates a second, against none"
            yield Row(work, f"{within:.1f} ms", f"{without:.1f} ms", within / without, 2, at_most=True)
        process = psutil.Process(worker.process.pid)
        used = sum(map(peak_gb, [process, *process.children()]))
        work = f"peak memory with {items:,} items and {users:,} users, front builder included"
        yield Row(work, f"{used:.2f} GB", f"{MOST_GB} GB", used / MOST_GB, 1, at_most=True)


if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--seed", type=int, default=0)
    flags.add_argument("--quick", action="store_true")
    flags = flags.parse_args()
    print(table(rows(flags.quick, flags.seed)))
