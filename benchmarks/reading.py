"""Reading a CSV log in time order, against the csv module, pydantic and a sort in memory."""

import csv
import random
import subprocess
import sys
import tempfile
from collections import deque
from pathlib import Path

from slatepace.files.log import open_log
from slatepace.schemas.inputs import Event
from timing import Row, best_seconds, table

# VmHWM starts afresh in a new program, where getrusage would count its parent's memory.
PEAK = """import re, sys
from slatepace.files.log import open_log
for _ in open_log([sys.argv[1]]).messages(): pass
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])"""


def write_log(path, size):
    pick = random.Random(0).randrange
    with path.open("w") as file:
        file.write("user_id,item_id,type,timestamp,dwell_ms\n")
        for _ in range(size):
            file.write(f"u{pick(5000)},i{pick(5000)},click,{1_700_000_000 + pick(10**7)},{100 * pick(600)}\n")


def in_memory(path):
    with path.open() as file:
        return sorted(map(Event.model_validate, csv.DictReader(file)), key=lambda event: event.timestamp)


def peak_megabytes(path):
    return int(subprocess.check_output([sys.executable, "-c", PEAK, path])) / 1024


def rows(quick: bool = False) -> list[Row]:
    size = 20_000 if quick else 500_000
    with tempfile.TemporaryDirectory() as folder:
        write_log(path := Path(folder) / "events.csv", size)
        log = open_log([path])
        first, later, peer = best_seconds(
            lambda: deque(open_log([path]).messages(), 0),
            lambda: deque(log.messages(), 0),
            lambda: in_memory(path),
            repeats=2,
        )
        small = peak_megabytes(path)
        write_log(path, 10 * size)
        large = peak_megabytes(path)
    against = f"csv, pydantic and a sort in memory: {size / peer:,.0f}/s"
    speeds = [
        Row(f"Read a CSV log in time order, {name}", f"{size / ours:,.0f} events/s", against, peer / ours, 1)
        for name, ours in (("first pass", first), ("later passes", later))
    ]
    name = f"Memory to read {10 * size:,} events"
    return [*speeds, Row(name, f"{large:.0f} MB", f"a tenth of them: {small:.0f} MB", large / small, 2, True)]


if __name__ == "__main__":
    print(table(rows()))
