"""What the speed benchmarks share: a row of the table, and a stopwatch."""

import time
from typing import NamedTuple


class Row(NamedTuple):
    work: str
    ours: str
    peer: str
    ratio: float
    target: float
    at_most: bool = False

    def line(self):
        met = self.ratio <= self.target if self.at_most else self.ratio >= self.target
        target = f"{'≤' if self.at_most else '≥'} {self.target:g}×{'' if met else ', **missed**'}"
        ratio = f"{self.ratio:,.0f}" if self.ratio >= 100 else f"{self.ratio:.3g}"
        return f"| {self.work} | {self.ours} | {self.peer} | {ratio}× | {target} |"


def table(rows):
    head = ["| work | ours | peer | ratio | target |", "|---|---|---|---|---|"]
    return "\n".join(head + [row.line() for row in rows])


def best_seconds(*works, repeats=5):
    """The quickest run of each piece of work, taking turns after a warm-up so that noise falls on all."""
    best = [float("inf")] * len(works)
    for turn in range(repeats + 1):
        for index, work in enumerate(works):
            began = time.perf_counter()
            work()
            if turn:
                best[index] = min(best[index], time.perf_counter() - began)
    return best
