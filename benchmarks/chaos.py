"""Kills and freezes workers, wipes a disk and restarts the broker under traffic; then compares with a replay.

python benchmarks/chaos.py [--events 200000] [--kills 12] [--freezes 6] [--seed 0]
"""

import argparse
import sys

from support import chaos
from support.cluster import scratch_broker

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in (("--events", 200_000), ("--kills", 12), ("--freezes", 6), ("--seed", 0)):
        parser.add_argument(flag, type=int, default=default)
    options = parser.parse_args()
    with scratch_broker() as broker:
        outcome = chaos.run(broker, broker.folder.parent, **vars(options))
    print(
        f"{options.events:,} events of {outcome.users:,} users, {outcome.sent_twice:,} of them sent twice; "
        f"{outcome.inbox_repeats:,} messages routed again.\n"
        f"{outcome.requests:,} requests: {len(outcome.unanswered)} unanswered, "
        f"{outcome.answered_again:,} answered again.\n"
        f"{outcome.forgotten:,} users forgotten, {outcome.item_changes:,} changes to items; "
        f"{outcome.fenced} saves fenced off.\n"
        f"{len(outcome.differences)} differences from the replay."
    )
    print(*outcome.differences[:20], sep="\n")
    sys.exit(bool(outcome.differences or outcome.unanswered))
