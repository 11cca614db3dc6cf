"""How time and memory grow with events, users, candidates and k, and a catalogue of a million items."""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from rocksdict import Options, Rdict

from slatepace.agents.events import EventRun
from slatepace.agents.partition import Partition
from slatepace.engine.models.sasrec import SasrecScorer
from slatepace.engine.models.scorer import Model
from slatepace.engine.models.settings import TrainSettings
from slatepace.schemas.inputs import Event, Item, Request
from slatepace.schemas.policy import Policy
from slatepace.state.snapshot import Snapshot
from slatepace.streams.kafka.settings import KEPT_RECORD_BYTES
from slatepace.streams.local.pipeline import Pipeline
from timing import Row, best_seconds, table

NOW, BATCH, ITEMS = 1.7e9, 5000, 5000
POLICY = Policy.model_validate({"quota": [{"name": "indie", "match": {"tags": "indie"}, "min_share": 0.3}]})


class RocksStore:
    def __init__(self, folder):
        self.rocks = Rdict(folder, Options(raw_mode=True))

    def get(self, key):
        return self.rocks.get(key.encode())


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def apply_events(users, events):
    """A worker's loop without the bus. Every user appears before any comes back; the last fifth is timed."""
    rng, snapshot, marks = np.random.default_rng(0), Snapshot(), []
    with tempfile.TemporaryDirectory() as folder:
        store = RocksStore(folder)
        partition = Partition(0, snapshot, store, kept_bytes=KEPT_RECORD_BYTES)
        for start in range(0, events, BATCH):
            numbers = np.arange(start, start + BATCH)
            people = np.where(numbers < users, numbers, rng.integers(users, size=BATCH))
            rows = zip(
                numbers.tolist(), people.tolist(), (rng.zipf(1.2, BATCH) % ITEMS).tolist(), strict=True
            )
            run = [
                Event(event_id=n, user_id=user, item_id=item, type="click", timestamp=NOW + n)
                for n, user, item in rows
            ]
            partition.handle([EventRun(run, numbers.tolist())])
            sums, changes = partition.checkpoint()
            for key, value in changes.items():
                store.rocks[key.encode()] = value
            snapshot.put_sums(sums)
            snapshot.refresh()
            marks.append((time.process_time(), resident_megabytes()))
        store.rocks.close()
    seconds, memory = np.array(marks).T
    fifth = len(marks) // 5
    per_event = (seconds[-1] - seconds[-1 - fifth]) / (fifth * BATCH)
    return per_event, memory[: len(memory) // 2].max(), memory.max()


def in_a_new_process(users, events):
    command = [sys.executable, __file__, str(users), str(events)]
    return [float(each) for each in subprocess.run(command, check=True, capture_output=True).stdout.split()]


def request_seconds(items, k=10, count=20):
    """One request at a time, with a model, on the whole catalogue."""
    ids, rng = [str(number) for number in range(items)], np.random.default_rng(0)
    pipeline = Pipeline(Model(SasrecScorer.untrained(ids, TrainSettings())), [POLICY], 1, builds_fronts=False)
    for number, item_id in enumerate(ids):
        pipeline.snapshot.put_item(Item(item_id=item_id, tags=["indie"] * (number % 200 == 0)))
    histories = rng.integers(items, size=(count, 50)).tolist()
    requests = [Request(request_id=n, user_id=n, k=k, history=each) for n, each in enumerate(histories)]

    def serve():
        for request in requests:
            ((slate, _),) = pipeline.feed([request])
            assert len(slate.items) == k
            assert slate.quotas[0].met

    return best_seconds(serve, repeats=3)[0] / count


def rows(quick=False):
    users = 10_000 if quick else 100_000
    few, many = (in_a_new_process(count, users * 25 // 2) for count in (users, 10 * users))
    small, large, huge, long = (
        request_seconds(*each) for each in [(users // 10,), (users,), (10 * users,), (users // 10, 100)]
    )

    def growth(work, larger, smaller, unit, scale, target):
        return Row(
            work,
            f"{larger * scale:.3g} {unit}",
            f"{smaller * scale:.3g} {unit}",
            larger / smaller,
            target,
            True,
        )

    return [
        growth(f"an event with {10 * users:,} users, against {users:,}", many[0], few[0], "µs", 1e6, 2),
        growth(
            f"peak memory after {users * 25 // 2:,} events, against after half", few[2], few[1], "MB", 1, 1.1
        ),
        growth(f"peak memory with {10 * users:,} users, against {users:,}", many[2], few[2], "MB", 1, 10),
        growth(f"a whole request on {users:,} items, against {users // 10:,}", large, small, "ms", 1e3, 10),
        growth(f"a whole request on {10 * users:,} items, against {users:,}", huge, large, "ms", 1e3, 10),
        growth("a whole request for 100 items, against 10", long, small, "ms", 1e3, 10),
    ]


if __name__ == "__main__":
    print(*apply_events(*map(int, sys.argv[1:])) if sys.argv[1:] else [table(rows())])
