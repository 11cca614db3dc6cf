"""`slatepace replay` of the real logs' events, against another install such as the release c3f923c.

Each side is the whole command, from its start to its exit, with every core. A larger log is made of copies
that have users of their own, and the same items and times.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

from timing import Row, table

ROOT = Path(__file__).parent.parent
# The events, their column of users, and the catalogue.
LOGS = {
    "movielens": ("movielens-small/ratings.csv", "userId", "movielens-small/movies.csv"),
    "retail": ("online-retail/transactions.csv.gz", "CustomerID", None),
}
TARGET = 4


def copied(path, users, copies, folder):
    rows = pl.read_csv(path, infer_schema=False)
    own = (rows.with_columns(str(copy) + pl.col(users).str.zfill(8)) for copy in range(1, copies + 1))
    pl.concat(own).write_csv(folder / "copies.csv")
    return folder / "copies.csv"


def seconds(command, arguments, folder):
    """On the clock, and of CPU. Both sides keep their bytecode, as an install does."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    env["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
    began, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(
        [command, "replay", *arguments, "--out", folder / "out"],
        env=env,
        check=True,
        stdout=subprocess.DEVNULL,
    )
    return time.perf_counter() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


def rows(flags, folder):
    commands = Path(sys.executable).with_name("slatepace"), flags.released / "bin" / "slatepace"
    (warm_up := folder / "one.csv").write_text("user_id,item_id,type,timestamp\nann,jam,click,2024-03-05\n")
    for command in commands:
        seconds(command, [warm_up], folder)
    for name in flags.logs:
        events, users, items = LOGS[name]
        path = flags.data / events
        arguments = [path if flags.copies == 1 else copied(path, users, flags.copies, folder)]
        arguments += ["--mapping", ROOT / "examples" / "mappings" / f"{name}.toml"]
        arguments += ["--items", flags.data / items] if items else []
        turns = [[seconds(command, arguments, folder) for command in commands] for _ in range(flags.turns)]
        ours, theirs = (min(own) for own in zip(*turns, strict=True))
        texts = (f"{wall:.1f} s ({cpu:.1f} s of CPU)" for wall, cpu in (ours, theirs))
        yield Row(f"`replay` of {name} × {flags.copies}", *texts, theirs[0] / ours[0], TARGET)


def main():
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("released", type=Path, help="the other install's virtual environment")
    flags.add_argument("logs", nargs="*", default=list(LOGS), help=f"any of {', '.join(LOGS)}")
    flags.add_argument("--copies", type=int, default=1)
    flags.add_argument("--turns", type=int, default=1, help="the quickest of this many counts")
    flags.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data")
    with tempfile.TemporaryDirectory() as folder:
        print(table(rows(flags.parse_args(), Path(folder))))


if __name__ == "__main__":
    main()
