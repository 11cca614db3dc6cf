"""A small HTTP load generator. It costs a tenth of what a client library would, on cores that it shares."""

import asyncio
import gc
import itertools
import json
import time
from typing import NamedTuple

import numpy as np
import uvloop


def post(path, body):
    head = (
        b"POST %b HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    )
    return head % (path.encode(), len(body)) + body


class Connection(asyncio.Protocol):
    """Has one call in flight at a time."""

    def __init__(self):
        self.received, self.answered = b"", asyncio.get_running_loop().create_future()

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.received += data
        head, has_ended, body = self.received.partition(b"\r\n\r\n")
        if has_ended and len(body) >= int(head.lower().partition(b"content-length: ")[2].partition(b"\r")[0]):
            self.received = b""
            if b"Connection: close" in head:
                self.transport.close()
            self.answered.set_result((int(head[9:12]), body))

    def connection_lost(self, _):
        if not self.answered.done():
            self.answered.set_result((0, b""))


class Pool:
    """Opens another connection whenever all are busy, so that no call waits for an earlier one."""

    def __init__(self, port):
        self.port, self.idle = port, []

    async def call(self, request):
        loop = asyncio.get_running_loop()
        if self.idle:
            connection = self.idle.pop()
            connection.answered = loop.create_future()
        else:
            _, connection = await loop.create_connection(Connection, "127.0.0.1", self.port)
        if not connection.transport.is_closing():
            connection.transport.write(request)
        answer = await connection.answered
        if not connection.transport.is_closing():
            self.idle.append(connection)
        return answer


class Outcome(NamedTuple):
    """`milliseconds` has each request's latency, and infinity for one that got no slate."""

    milliseconds: np.ndarray
    seconds: float

    @property
    def rate(self):
        return np.isfinite(self.milliseconds).sum() / self.seconds


async def _flow_of_events(pools, events, per_second):
    """Lists of ten, to each server in turn."""
    began, calls = time.perf_counter(), []
    try:
        for tick in range(len(events) // 10):
            await asyncio.sleep(began + 10 * tick / per_second - time.perf_counter())
            ten = [event | {"timestamp": time.time()} for event in events[10 * tick : 10 * tick + 10]]
            request = post("/v1/events", json.dumps(ten).encode())
            calls.append(asyncio.create_task(pools[tick % len(pools)].call(request)))
        raise AssertionError("the events ran out")
    finally:
        if refused := sum(status != 200 for status, _ in await asyncio.gather(*calls)):
            print(f"  ({refused} of {len(calls)} lists of events were refused in the next run)")


def _measure(ports, events, events_per_second, drive):
    taken = {}

    async def run():
        pools = [Pool(port) for port in ports]

        async def ask(number, server, request, due):
            status, body = await pools[server].call(request)
            is_slate = status == 200 and b'"position":10' in body and b'"degraded":null' in body
            taken[number] = 1000 * (time.perf_counter() - due) if is_slate else np.inf

        flow = asyncio.create_task(_flow_of_events(pools, events, events_per_second))
        began = time.perf_counter()
        await drive(ask, began)
        seconds = time.perf_counter() - began
        flow.cancel()
        await asyncio.wait([flow])
        assert flow.cancelled(), flow.exception()
        return Outcome(np.array([taken[number] for number in sorted(taken)]), seconds)

    # The load's own pauses would be charged to the server.
    gc.disable()
    try:
        return uvloop.run(run())
    finally:
        gc.enable()


def open_loop(ports, call_for, rate, seconds, events, events_per_second):
    """Poisson arrivals, timed from when due. `call_for(n)` is a server's index and a request."""

    async def drive(ask, began):
        gaps = np.random.default_rng(0).exponential(1 / rate, int(rate * seconds))
        async with asyncio.TaskGroup() as calls:
            for number, due in enumerate((began + gaps.cumsum()).tolist()):
                # The loop's timers count whole milliseconds, and may fire early.
                while (left := due - time.perf_counter()) > 0:
                    await asyncio.sleep(max(left, 0.001))
                calls.create_task(ask(number, *call_for(number), due))

    return _measure(ports, events, events_per_second, drive)


def saturated(ports, call_for, seconds, events, events_per_second, in_flight=32):
    """Keeps requests waiting all the time, so its rate is the capacity."""

    async def drive(ask, began):
        async def caller(number):
            while (now := time.perf_counter()) < began + seconds:
                await ask(number, *call_for(number), now)
                number += in_flight

        await asyncio.gather(*map(caller, range(in_flight)))

    return _measure(ports, events, events_per_second, drive)


def closed_loop(port, requests, is_slate, seconds, in_flight):
    """Goes round the requests with so many in flight, and no events beside them."""
    taken, pool = [], Pool(port)
    turns = itertools.cycle(requests)

    async def caller(end):
        while (began := time.perf_counter()) < end:
            status, body = await pool.call(next(turns))
            taken.append(1000 * (time.perf_counter() - began) if status == 200 and is_slate(body) else np.inf)

    async def run():
        began = time.perf_counter()
        await asyncio.gather(*(caller(began + seconds) for _ in range(in_flight)))
        for connection in pool.idle:
            connection.transport.close()
        return Outcome(np.array(taken), time.perf_counter() - began)

    return uvloop.run(run())
