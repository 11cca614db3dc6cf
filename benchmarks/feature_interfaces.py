"""The interfaces that answer requests. Each serves the shop, and says how much CPU time some requests take.

Plain requests go to the default surface, and those of a feature to SURFACE.
"""

import gc
import itertools
import json
import os
import time
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import ClassVar
from uuid import uuid4

import numpy as np
import polars as pl
from kafka import KafkaConsumer, TopicPartition

from feature_shop import ITEMS, NOW, USERS
from slatepace import Ranker
from slatepace.streams.warm_up import warm_up
from support import workload
from support.api import Served
from support.cluster import Bus, scratch_broker, until

SURFACE = "feature"
# The default limit on candidates, which each row of a page counts toward.
MOST_OVER_HTTP = 10_000
# Servers import the scorer of one's own from here.
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).parent), os.getenv("PYTHONPATH")])
)
numbers = itertools.count()


def requests_of(feature, size, lists, surface):
    """An endless run. Their clock is slow, so that a minute's refresh does not fall on one feature."""
    users = 4 if feature.users == "heavy" else USERS
    for step, number in enumerate(numbers):
        user = f"{feature.users}{step % users}"
        request = {"request_id": f"r{number}", "user_id": user, "timestamp": NOW + step / 1000}
        request |= feature.request | {"k": size.k, "surface": surface}
        if "events" in request:
            request["events"] = [event | {"user_id": user} for event in request["events"]]
        yield request | {"candidates": lists[step % len(lists)]} if size.listed else request


def an_update():
    number = next(numbers)
    return {"item_id": f"i{number * 7919 % ITEMS}", "value": 10 + number % 60, "stock": number % 20}


def cpu_seconds(process):
    """Of all its threads, from Linux's clock for the process. psutil's counts only hundredths."""
    return time.clock_gettime(~process.pid << 3 | 2)


class Interface(ExitStack):
    """`run(requests, updates)` gives the CPU seconds that they took, and their answers as dicts."""

    # How many requests are run together, by the number of listed candidates.
    TURN: ClassVar = {200: 24, 5000: 8, None: 16}

    @classmethod
    @contextmanager
    def serving(cls, shop, model):
        with cls() as interface:
            interface._open(shop, model)
            yield interface

    @staticmethod
    def has(feature, size):
        return bool(size.listed) or len(feature.fields) <= 1


class InProcess(Interface):
    def _open(self, shop, model):
        self.ranker = Ranker(items=shop.items, model=model)
        self.ranker._pipeline.builds_fronts = False
        self.ranker.observe(shop.events)
        warm_up(self.ranker._pipeline.snapshot.model)
        # As in a worker. Otherwise a full collection, of the catalogue too, falls on one feature.
        gc.freeze()
        self.callback(gc.unfreeze)

    def put_policy(self, policy):
        self.ranker.put_policy(policy)

    def run(self, requests, updates):
        answers, began = [], time.process_time()
        for request in requests:
            if updates:
                self.ranker.update_items(an_update())
            answers.append(self.ranker.rank(**request))
        return time.process_time() - began, [answer.model_dump() for answer in answers]


class Frames(InProcess):
    """A polars frame has no answers to show, so its slates are only counted."""

    TURN: ClassVar = {200: 500, 5000: 20}

    @staticmethod
    def has(feature, size):
        is_for_one_call = feature.updates or feature.request.keys() & {"rows", "why", "events"}
        return size.listed and "score" in feature.fields and not is_for_one_call

    def run(self, requests, updates):
        lists = {id(each["candidates"]): each["candidates"] for each in requests}
        frames = {key: pl.DataFrame(candidates) for key, candidates in lists.items()}
        # A user has one list, so those past the shop's own are newcomers.
        users = pl.Series([each["user_id" if n < USERS else "request_id"] for n, each in enumerate(requests)])
        frame = pl.concat([frames[id(each["candidates"])] for each in requests], rechunk=True)
        frame = frame.with_columns(user_id=users.gather(np.arange(len(frame)) * len(users) // len(frame)))
        shared = {
            key: requests[0][key] for key in requests[0].keys() - {"request_id", "user_id", "candidates"}
        }
        began = time.process_time()
        slates = self.ranker.rank_frame(frame, **shared)
        seconds = time.process_time() - began
        assert slates["user_id"].n_unique() == len(requests)
        return seconds, None


class Http(Interface):
    """`slatepace serve`, one call at a time."""

    @staticmethod
    def has(feature, size):
        return Interface.has(feature, size) and feature.slates * (size.listed or 0) <= MOST_OVER_HTTP

    def _open(self, shop, model):
        self.served = self.enter_context(Served(shop.folder / uuid4().hex, *["--model", model] * bool(model)))
        for topic, messages in (("items", shop.items), ("events", shop.events)):
            for start in range(0, len(messages), 5000):
                self.served.api.write(topic, messages[start : start + 5000])

    def put_policy(self, policy):
        self.served.api.ok("PUT", "/v1/policy?force=true", policy)

    def run(self, requests, updates):
        api, answers, began = self.served.api, [], cpu_seconds(self.served.process)
        for request in requests:
            if updates:
                api.ok("PATCH", f"/v1/items/{(update := an_update()).pop('item_id')}", update)
            answers.append(api.rank(**request))
        return cpu_seconds(self.served.process) - began, answers


class Kafka(Interface):
    """One worker on a real broker. It is sent a burst, and timed until its last pacing event is out."""

    TURN: ClassVar = {200: 40, 5000: 5, None: 32}

    def _open(self, shop, model):
        self.bus = bus = self.enter_context(Bus(_broker().address, shop.folder / uuid4().hex))
        bus.folder.mkdir()
        self.worker = bus.worker(*["--model", model] * bool(model), build_fronts=False)
        workload.load(bus.settings.broker, bus.settings.topic("items"), shop.items, key="item_id")
        workload.load(bus.settings.broker, bus.settings.topic("events"), shop.events)
        self.worker.ready()
        bus.client.wait(300)
        self.consumer = KafkaConsumer(bootstrap_servers=bus.settings.broker, fetch_max_wait_ms=20)
        self.callback(self.consumer.close)
        topics = map(bus.settings.topic, ("recommendations", "pacing"))
        self.consumer.assign(
            [TopicPartition(topic, n) for topic in topics for n in self.consumer.partitions_for_topic(topic)]
        )
        self.consumer.seek_to_beginning()

    def put_policy(self, policy):
        self.bus.send("policy", [policy | {"version": (version := uuid4().hex)}])
        request = {"request_id": version, "user_id": None, "surface": SURFACE, "k": 1}
        until(lambda: self.run([request], False)[1][0]["policy_version"] == version)

    def run(self, requests, updates):
        records = [(str(each["user_id"]).encode(), json.dumps(each).encode()) for each in requests]
        began, deadline = cpu_seconds(self.worker.process), time.monotonic() + 120
        for record in records:
            if updates:
                self.bus.client.send("item-updates", an_update())
            self.bus.client.send_bytes("requests", *record)
        self.bus.client.flush()
        answers, unpaced = [], 0
        while len(answers) < len(requests) or unpaced:
            assert time.monotonic() < deadline, self.worker.text()[-2000:]
            for partition, arrived in self.consumer.poll(100).items():
                if partition.topic == self.bus.settings.topic("pacing"):
                    unpaced -= len(arrived)
                else:
                    answers += (new := [json.loads(record.value) for record in arrived])
                    unpaced += sum(len(answer["items"]) for answer in new)
        return cpu_seconds(self.worker.process) - began, answers


brokers = ExitStack()


@cache
def _broker():
    return brokers.enter_context(scratch_broker())


INTERFACES = {"Ranker": InProcess, "rank_frame": Frames, "HTTP": Http, "Kafka": Kafka}
