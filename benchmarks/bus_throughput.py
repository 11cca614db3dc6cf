"""Events a second through one worker, beside bare Faust and Quix Streams.

Each consumer is warmed up and frozen, its topic is filled with the same events, and it is timed from the
thaw. The worker is timed until its state is saved and committed, a peer only until it has seen the last
event. Bare Faust gets the first fifth of the events, because it would take minutes over all of them.
"""

import subprocess
import sys
import time
from pathlib import Path
from threading import Timer

import psutil

from support import workload
from support.cluster import Bus, scratch_broker
from timing import Row, table

PEERS = Path(__file__).parent / "peers"
UV_RUN = ["uv", "run", "--quiet", "--no-project", "--isolated", "--python", sys.executable]
QUIX = [*UV_RUN, "--with", "quixstreams>=3.28,<4", "python"]
USERS, ITEMS, WARM_UP = 10_000, 5_000, 2_000
PEER_SECONDS = 300


def family(pid):
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


def load(bus, events):
    workload.load(bus.settings.broker, bus.settings.topic("events"), events)


def timed_from_thaw(bus, pid, events, finish):
    frozen = family(pid)
    for process in frozen:
        process.suspend()
    load(bus, events)
    began = time.perf_counter()
    for process in frozen:
        process.resume()
    finish()
    return len(events) / (time.perf_counter() - began)


def worker_rate(bus, catalogue, log):
    bus.worker(session_timeout=60)
    bus.send("items", catalogue)
    bus.send("policy", [workload.POLICY])
    load(bus, log[:WARM_UP])
    bus.client.wait(300)
    return timed_from_thaw(bus, bus.workers[0].process.pid, log[WARM_UP:], bus.client.wait)


def peer_rate(bus, command, log):
    arguments = [bus.settings.broker, bus.settings.topic("events"), bus.folder / bus.settings.prefix]
    peer = subprocess.Popen(
        [*command, *arguments], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    )

    def end():
        for process in family(peer.pid):
            process.kill()

    def counted(total):
        if f"{total}\n" not in peer.stdout:
            raise RuntimeError(f"{command[-1]} stopped before {total} events")

    watchdog = Timer(PEER_SECONDS, end)
    watchdog.start()
    bus.callback(end)
    bus.callback(watchdog.cancel)
    load(bus, log[:WARM_UP])
    counted(WARM_UP)
    return timed_from_thaw(bus, peer.pid, log[WARM_UP:], lambda: counted(len(log)))


def rows(quick=False):
    catalogue = workload.items(ITEMS)
    count = 30_000 if quick else 150_000
    log = workload.events(WARM_UP + count, USERS, ITEMS)
    with scratch_broker() as broker:

        def rate(measure, given, share=1):
            with Bus(broker.address, broker.folder.parent) as bus:
                return measure(bus, given, log[: WARM_UP + int(count * share)])

        worker = rate(worker_rate, catalogue)
        faust = rate(peer_rate, [sys.executable, PEERS / "faust_counter.py"], share=1 / 5)
        quix = rate(peer_rate, [*QUIX, PEERS / "quix_counter.py"])
    work, ours = "events on Kafka, one worker", f"{worker:,.0f}/s"
    return [
        Row(work, ours, f"Quix Streams {quix:,.0f}/s", worker / quix, 1),
        Row(work, ours, f"bare Faust {faust:,.0f}/s", worker / faust, 0.7),
    ]


if __name__ == "__main__":
    print(table(rows("--quick" in sys.argv)))
