"""Every speed target in one table. Run it on an idle machine; `--quick` is for a smoke test."""

import argparse
import importlib
import os
from pathlib import Path

from timing import table

PARTS = (
    "decoding",
    "front_speed",
    "bus_throughput",
    "bus_latency",
    "bus_memory",
    "sasrec_peer",
    "scaling",
    "worst_requests",
    "frame_speed",
    "shop",
    "against_opensearch",
)
THREADS = ("OMP", "OPENBLAS", "MKL", "NUMBA")


def main():
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("parts", nargs="*", default=PARTS, help=f"any of {', '.join(PARTS)}")
    flags.add_argument("--quick", action="store_true")
    flags.add_argument("--cache", type=Path, help="keeps RecTools' result, which takes 20 minutes to make")
    flags = flags.parse_args()
    os.environ |= {f"{library}_NUM_THREADS": "1" for library in THREADS}
    print(table([]), flush=True)
    for part in flags.parts:
        options = {"cache": flags.cache} if part == "sasrec_peer" else {}
        for row in importlib.import_module(part).rows(flags.quick, **options):
            print(row.line(), flush=True)


if __name__ == "__main__":
    main()
