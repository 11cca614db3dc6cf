"""Runs MovieLens through the commands on a real broker, and compares each slate with a replay's.

python benchmarks/bus_against_replay.py FOLDER_OF_MOVIELENS_SMALL
"""

import sys
from pathlib import Path

from support import against_replay
from support.cluster import scratch_broker

if __name__ == "__main__":
    with scratch_broker() as broker:
        found = against_replay.run(broker, broker.folder.parent, Path(sys.argv[1]))
    print(*found[:20], f"{len(found)} faults.", sep="\n")
    sys.exit(bool(found))
