"""What all partitions share for pacing: their counts and samples, and the pace of each rule.

Both travel with the sums, under keys of their own.
"""

import math
from collections import Counter
from collections.abc import Mapping
from functools import cached_property

import numpy as np
from msgspec import Struct, field

from slatepace.engine.forecast import Forecast
from slatepace.engine.multipliers import Multipliers
from slatepace.state.catalogue import looked_up
from slatepace.state.records import NEVER, Record, decode
from slatepace.state.traffic_counts import TrafficCounts

COUNTS_PREFIX, PACE_PREFIX = "counts|", "pace|"
# For one rule. A partition keeps fewer requests if their offers would take more room than this.
SAMPLED_REQUESTS, MOST_SAMPLE_BYTES = 400, 64_000


class Sample(Struct, array_like=True, gc=False):
    """One request's `offers` to one rule, with a floor's `labels` for them. It names no user.

    Each offer stands for `weight` offers, since a request with many values keeps only some.
    """

    time: float
    pace_version: int
    slots: int
    unit: float
    weight: float
    labels: list[str]
    offers: bytes


class TrafficPart(Record, dict=True, gc=True):
    """One partition's counts, and its latest samples by rule key. Samples are published, but not stored."""

    partition: int = 0
    counts: TrafficCounts = field(default_factory=TrafficCounts)
    samples: dict[str, list[Sample]] = field(default_factory=dict)

    @cached_property
    def uncounted(self) -> Counter[str]:
        """By rule key, the matching slots that were served over HTTP and have yet to reach the counts."""
        return Counter()

    def add_samples(self, samples: Mapping[str, Sample]) -> None:
        for key, sample in samples.items():
            if key not in self.samples:
                self.samples = {old: kept for old, kept in self.samples.items() if old in self.counts.rules}
            kept = self.samples.setdefault(key, [])
            kept.append(sample)
            size = max(len(sample.offers), len(kept[0].offers), 1)
            del kept[: -min(SAMPLED_REQUESTS, MOST_SAMPLE_BYTES // size + 1)]


class Pace(Record, dict=True, gc=True):
    """One rule's multipliers, and how it stood when they were solved."""

    version: int = 0
    # The rule as JSON, and its totals over all partitions.
    spec: str = ""
    first_at: float = math.inf
    solved_at: float = NEVER
    requests: int = 0
    slots: int = 0
    matched: int = 0
    # It is solved again after so many requests, or at this time.
    interval: int = 1
    due_at: float = math.inf
    sample_share: float = 1.0
    labels: list[str] = field(default_factory=list)
    # The table of `Multipliers`, with a column for each label.
    multipliers: bytes = b""
    usual_unit: float = 1.0
    # What answers report.
    target: float = 0.0
    achieved: float = 0.0
    reason: str | None = None
    # A traffic quota's debts to its minimum and its maximum, and its faded totals, all in slots.
    shortfall: float = 0.0
    excess: float = 0.0
    recent_slots: float = 0.0
    recent_matched: float = 0.0
    # The most that a campaign can deliver for each slot, and each partition's limit on its own `matched`.
    capacity: float | None = None
    allowances: list[int] = field(default_factory=list)
    # The number of requests when those were set.
    allowed_at: int = 0
    # A floor's values in this period, by their place in `labels`.
    behind: list[int] = field(default_factory=list)
    unseen: list[int] = field(default_factory=list)

    @cached_property
    def columns(self) -> dict[str, int]:
        return dict(zip(self.labels, range(len(self.labels)), strict=True))

    @cached_property
    def _last_asked(self) -> list[tuple[list[str], int, Multipliers]]:
        return []

    def multipliers_of(self, labels: list[str]) -> Multipliers:
        """For values that are coded by their places in this list. One that the pacer has not met has none."""
        for known, size, multipliers in self._last_asked:
            if known is labels and size == len(labels):
                return multipliers
        table = np.hstack([np.frombuffer(self.multipliers, np.float32).reshape(4, -1), np.zeros((4, 1))])
        multipliers = Multipliers(table[:, looked_up(labels, self.columns)])
        self._last_asked[:] = [(labels, len(labels), multipliers)]
        return multipliers


class Traffic:
    """The `paces` by rule key, and each partition's part. Parts are decoded only when they are read."""

    def __init__(self) -> None:
        self.paces: dict[str, Pace] = {}
        # The parts of partitions that run in this process, which are newer than any published.
        self.live: dict[int, TrafficPart] = {}
        self._published: dict[int, TrafficPart] = {}
        self._pending: dict[int, bytes] = {}

    def put(self, key: str, value: bytes) -> None:
        if key.startswith(COUNTS_PREFIX):
            self._pending[int(key.removeprefix(COUNTS_PREFIX))] = value
            return
        pace, key = decode(Pace, value), key.removeprefix(PACE_PREFIX)
        # The owner has solved again by the time that it reads its own record.
        if key not in self.paces or pace.version > self.paces[key].version:
            self.paces[key] = pace

    @property
    def parts(self) -> dict[int, TrafficPart]:
        for number in self._pending.keys() - self.live.keys():
            self._published[number] = decode(TrafficPart, self._pending.pop(number))
        return self._published | self.live

    def forecast(self, now: float, variants: list[str] | None = None) -> Forecast:
        """Of these policy variants' slots, or of all."""
        every, hours = [part.counts for part in self.parts.values()], Counter[int]()
        for counts in every:
            for name, own in counts.hours.items():
                if variants is None or name in variants:
                    hours.update(own)
        return Forecast(hours, min((counts.first_at for counts in every), default=now), now)
