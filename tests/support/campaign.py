"""Runs a campaign on two workers, kills one of them midway, and counts what the answers delivered."""

import threading
import time
from collections import Counter
from itertools import groupby
from typing import NamedTuple

import numpy as np

from slatepace.engine.forecast import Forecast
from slatepace.ranking.rules.campaign import planned
from slatepace.schemas.rules import Campaign
from support.cluster import until

SETTINGS = {"checkpoint_every": 0.5, "session_timeout": 3, "build_fronts": False}


class Delivered(NamedTuple):
    """At each tenth of the period: the slots served, the plan, and an even share of the real traffic."""

    slots: np.ndarray
    plan: np.ndarray
    hindsight: np.ndarray
    most_in_slate: int
    last_outcome: object


def run(bus, items, requests, campaign, step, pause):
    """Sends `step` seconds of the requests' own clock at a time, once the earlier ones are answered.

    A step takes `pause` seconds at least. The worker that solves the multipliers is the one killed.
    """
    spec, answers, killed = Campaign.model_validate(campaign), {}, False
    workers = [bus.worker(**SETTINGS).ready() for _ in range(2)]
    bus.send("items", items)
    bus.send("policy", [{"campaign": [campaign], "relevance_budget": 0, "pacing_sample": 0}])
    bus.client.wait()
    until(lambda: sorted(len(worker.partitions()) for worker in workers) == [4, 4])

    def listen():
        for answer in bus.client.tail("recommendations", follow=True):
            # A request that is handled again after the kill keeps the answer that its user got.
            answers.setdefault(answer.request_id, answer)
            if len(answers) == len(requests):
                return

    threading.Thread(target=listen, daemon=True).start()
    sent = 0
    for _, group in groupby(requests, lambda request: request["timestamp"] // step):
        due, deadline = list(group), time.monotonic() + 120
        bus.send("requests", due)
        sent += len(due)
        if not killed and due[0]["timestamp"] > (spec.starts_at + spec.ends_at) / 2:
            next(worker for worker in workers if 0 in worker.partitions()).kill()
            killed = True
        time.sleep(pause)
        while len(answers) < sent:
            assert time.monotonic() < deadline, "some requests were never answered"
            time.sleep(0.005)
    assert killed
    promoted = {item["item_id"] for item in items if item["tags"]}
    return _delivered(spec, [answers[request["request_id"]] for request in requests], promoted)


def _delivered(spec, answers, promoted):
    times, slots = np.array([(answer.timestamp, len(answer.items)) for answer in answers]).T
    matched = np.array([sum(item.item_id in promoted for item in answer.items) for answer in answers])
    is_active, rows = (spec.starts_at <= times) & (times < spec.ends_at), []
    for now in np.linspace(spec.starts_at, spec.ends_at, 11)[1:]:
        is_past = times < now
        hours = Counter((times[is_past] // 3600).astype(int).repeat(slots[is_past].astype(int)).tolist())
        seen = slots[is_active & is_past].sum()
        left = Forecast(hours, times[0], now).left(seen, spec.starts_at, spec.ends_at)
        even = spec.count * seen / slots[is_active].sum()
        rows.append((matched[is_active & is_past].sum(), planned(spec, seen, left), even))
    last = answers[np.flatnonzero(is_active)[-1]].quotas[0]
    return Delivered(*np.array(rows).T, matched[is_active].max(), last)
