"""The peak resident memory of a worker with 100,000 items and a SASRec that knows them all."""

import re
import sys
from pathlib import Path

import psutil

from bus_latency import USERS, stock
from support import workload
from support.cluster import Bus, scratch_broker
from timing import Row, table

ITEMS = 100_000
LIMIT_MB = 1500


def peak_mb(process):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024 / 1e6


def rows(quick=False):
    with scratch_broker() as broker, Bus(broker.address, broker.folder.parent) as bus:
        worker = stock(bus, ITEMS, 50_000 if quick else 200_000)
        backlog = [{"request_id": f"r{n}", "user_id": f"u{n % USERS}"} for n in range(500 if quick else 3000)]
        workload.load(broker.address, bus.settings.topic("requests"), backlog)
        bus.client.wait(300)
        process = psutil.Process(worker.process.pid)
        own, helpers = peak_mb(process), sum(map(peak_mb, process.children()))
    ours = f"{own:,.0f} MB, and {helpers:,.0f} MB to build fronts"
    work = "a worker's peak memory, 100,000 items"
    return [Row(work, ours, f"the limit of {LIMIT_MB:,} MB", (own + helpers) / LIMIT_MB, 1, True)]


if __name__ == "__main__":
    print(table(rows("--quick" in sys.argv)))
