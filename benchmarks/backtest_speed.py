"""Times `slatepace backtest` against the released version, c3f923c, on the real logs and on clones of them.

The policy has one 30% quota. Each version is given a model of its own making, or trains one as by default.
Inputs and models are kept in --out.
"""

import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import polars as pl

from real_logs import parser, sources
from slatepace.backtest.study import Study, split_time
from slatepace.engine.hashing import stable_fraction
from slatepace.files.log import open_log
from slatepace.files.mapping import load_mapping
from slatepace.files.policy import write_policy
from slatepace.schemas.policy import Policy
from timing import Row, table

TARGETS = {"model": 3, "default": 1.5}
# The columns that a clone needs its own values of, and a step that is above all of those.
OWN_IDS, STEP = ("userId", "CustomerID", "user_id", "impression_id"), 10**10


class Seconds(NamedTuple):
    wall: float
    cpu: float

    def __str__(self):
        return f"{self.wall:.1f} s ({self.cpu:.1f} s of CPU)"


def timed(*command):
    def now():
        return time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    began = now()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return Seconds(*(after - before for after, before in zip(now(), began, strict=True)))


def cloned(path, times, folder):
    """The file with each user there `times` times, under other ids."""
    clone = folder / f"{times}x-{path.name.removesuffix('.gz')}"
    if not clone.exists():
        is_parquet = path.suffix == ".parquet"
        rows = pl.read_parquet(path) if is_parquet else pl.read_csv(path, infer_schema=False)
        ids = pl.col([name for name in OWN_IDS if name in rows.columns]).cast(pl.Float64).cast(pl.Int64)
        rows = pl.concat(rows.with_columns(ids + copy * STEP) for copy in range(times))
        (rows.write_parquet if is_parquet else rows.write_csv)(clone)
    return clone


def prepared(name, flags, commands):
    """The event files, the flags that go with them, and each version's model."""
    (events, items, mapping), folder = sources(name, flags), flags.out / "backtest" / name
    policy, models = folder / "policy.toml", [folder / f"{each}.safetensors" for each in ("ours", "released")]
    reading = ["--mapping", mapping, *(["--items", items] if items else []), "--policy", policy]
    if not policy.exists() or not all(model.exists() for model in models):
        folder.mkdir(parents=True, exist_ok=True)
        log = open_log(events, items, None, load_mapping(mapping))
        ids = sorted(each for each in log.index.item_ids() if stable_fraction("promoted", each) < 0.15)
        quota = {"name": "promoted", "match": {"item_id": ids}, "min_share": 0.3}
        write_policy(policy, Policy.model_validate({"quota": [quota]}))
        until = split_time(log, Study(), None)
        for command, model in zip(commands, models, strict=True):
            if not model.exists():
                timed(command, "train", *events, *reading, "--until", until, "--epochs", 2, "--out", model)
    return events, reading, models, folder


def main():
    flags = parser(__doc__)
    flags.add_argument("--released", type=Path, required=True, help="the virtual environment of c3f923c")
    flags.add_argument("--times", type=int, nargs="+", default=[1, 10], help="copies of each user")
    flags.add_argument("--cases", nargs="+", choices=list(TARGETS), default=list(TARGETS))
    flags.add_argument("--compiled", action="store_true", help="skip the first run, which only compiles")
    flags = flags.parse_args()
    # Both start from bytecode, as after `pip install`, even where they may not write beside their source.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.setdefault("PYTHONPYCACHEPREFIX", str(flags.out.resolve() / "bytecode"))
    commands = Path(sys.executable).with_name("slatepace"), flags.released / "bin" / "slatepace"
    print(table([]))
    for name in flags.logs:
        events, reading, models, folder = prepared(name, flags, commands)
        backtest = ["backtest", *reading, "--out", folder / "report"]
        for command, model in () if flags.compiled else zip(commands, models, strict=True):
            timed(command, *backtest, *events, "--model", model, "--max-requests", 300)
        for times in flags.times:
            files = events if times == 1 else [cloned(path, times, folder) for path in events]
            for case in flags.cases:
                ours, released = (
                    timed(command, *backtest, *files, *(["--model", model] if case == "model" else []))
                    for command, model in zip(commands, models, strict=True)
                )
                work = f"{name} × {times}, {'a given model' if case == 'model' else 'default flags'}"
                row = Row(work, str(ours), str(released), released.wall / ours.wall, TARGETS[case])
                print(row.line(), flush=True)


if __name__ == "__main__":
    main()
