"""The pacer agent: solves the multipliers of traffic quotas, floors and campaigns for all partitions.

One process runs it, and the others read its paces from the snapshot.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain
from operator import attrgetter
from statistics import median_low

import numpy as np

from slatepace.engine.arrays import Mask
from slatepace.engine.decoding.pool import OPEN
from slatepace.engine.multipliers import OFFER, Supply, scale_of_lifts
from slatepace.ranking.rulebook import catalogue_rule
from slatepace.ranking.rules.paced import FEWEST_SAMPLES, VALUES_PER_REQUEST, PacedRule, Progress
from slatepace.state.catalogue import looked_up
from slatepace.state.snapshot import Snapshot
from slatepace.state.traffic import SAMPLED_REQUESTS, Pace, Sample, Traffic
from slatepace.state.traffic_counts import RuleCount

# The sample spans at least this many requests, and this many intervals between solves.
SAMPLE_SPAN, SAMPLE_INTERVALS = 800, 4
# The supply is worked out again once this share of the sample is new.
NEW_SHARE = 1 / 8
# While a rule is young, the interval is at most this share of its requests, unless solving would cost more.
YOUNG_SHARE = 0.5
IDLE_INTERVAL = 8


class RulePacer:
    """Solves one rule. Some partitions' counts may be as old as its last `lag_looks` looks."""

    def __init__(self, key: str, traffic: Traffic, partitions: int, lag_looks: int = 0) -> None:
        self._key, self._traffic, self._partitions = key, traffic, partitions
        self._totals: deque[int] = deque(maxlen=lag_looks + 1)
        self._supply: tuple[Supply, list[str], float] | None = None
        self._sampled, self._newly_sampled = 0, 0.0
        self._counts: list[RuleCount] = []
        self._now = -math.inf

    def requests_until_due(self, spec: str) -> int | None:
        """Looks at the counts. `spec` is the rule as JSON. None means that it has had no request."""
        found = {number: part.counts.rules.get(self._key) for number, part in self._traffic.parts.items()}
        self._counts = [found.get(number) or RuleCount() for number in range(self._partitions)]
        self._now = max(count.last_at for count in self._counts)
        self._totals.append(requests := sum(count.requests for count in self._counts))
        last = self._traffic.paces.get(self._key)
        if not requests:
            return None
        if last is None or last.spec != spec or self._now >= last.due_at > last.solved_at:
            return 0
        return max(last.interval - abs(requests - last.requests), 0)

    def solve(self, rule: PacedRule, spec: str, is_available: Mask) -> Pace:
        """The rule's next pace, from the counts of the last look. It is put in force in this process."""
        now, last = self._now, self._traffic.paces.get(self._key) or Pace()
        first_at = min(last.first_at, *(count.first_at for count in self._counts))
        start, _ = rule.period(first_at, now)
        counts = [count if count.last_at >= start else RuleCount() for count in self._counts]
        pace = Pace(
            version=last.version + 1,
            spec=spec,
            first_at=first_at,
            solved_at=now,
            requests=self._totals[-1],
            slots=sum(count.slots for count in counts),
            matched=sum(count.matched for count in counts),
        )
        self._newly_sampled += abs(pace.requests - last.requests) * last.sample_share
        is_old = self._newly_sampled >= NEW_SHARE * self._sampled or last.spec != spec
        counted = set().union(*(count.by_label for count in counts))
        if self._supply is None or is_old or not counted.issubset(self._supply[1]):
            samples = self._samples()
            self._supply = _supply_of(samples, counted.union(rule.owed_labels(is_available)))
            self._sampled, self._newly_sampled = len(samples), 0
        supply, pace.labels, pace.usual_unit = self._supply
        lag = max(self._totals[-1] - self._totals[0], 0)
        is_known = self._sampled >= FEWEST_SAMPLES
        is_exact = self._totals.maxlen == 1
        demand = rule.demand(
            Progress(counts, last, supply, is_known, self._traffic.forecast, lag, is_exact), pace
        )
        pace.multipliers = supply.solve(demand.least, demand.most).astype(np.float32).tobytes()
        age = sum(count.slates for count in counts) if is_known else self._sampled
        young = max(YOUNG_SHARE * age, len(pace.labels) / VALUES_PER_REQUEST)
        pace.interval = max(int(min(demand.interval, young)), 1)
        if is_known and pace.requests >= SAMPLED_REQUESTS:
            pace.sample_share = SAMPLED_REQUESTS / max(SAMPLE_SPAN, SAMPLE_INTERVALS * pace.interval)
        self._traffic.paces[self._key] = pace
        return pace

    def _samples(self) -> list[Sample]:
        samples = chain.from_iterable(
            part.samples.get(self._key, ()) for part in self._traffic.parts.values()
        )
        return sorted(samples, key=attrgetter("time", "pace_version"))[-SAMPLED_REQUESTS:]


def _supply_of(samples: Sequence[Sample], known: set[str]) -> tuple[Supply, list[str], float]:
    """The samples' supply, its labels (the `known` ones and any others offered), and their usual unit."""
    offers = np.frombuffer(bytearray().join(sample.offers for sample in samples), OFFER)
    offered = list(chain.from_iterable(sample.labels for sample in samples))
    labels = sorted(known.union(offered))
    columns = dict(zip(labels, range(len(labels)), strict=True))
    codes = looked_up(offered, columns) if offered else np.zeros(len(offers), int)
    slots = max(sum(sample.slots for sample in samples), 1)
    weights = np.array([sample.weight for sample in samples] or [1.0]) / slots
    sizes = [len(sample.offers) // OFFER.itemsize for sample in samples] or [0]
    usual_unit = median_low([sample.unit for sample in samples] or [1.0])
    offers["gap"] /= np.repeat(
        [scale_of_lifts(usual_unit, sample.unit) for sample in samples] or [1.0], sizes
    )
    return Supply(len(labels), codes, offers, weights.repeat(sizes), weights.mean() / 2), labels, usual_unit


class PacerAgent:
    """Keeps the paces of all the snapshot's rules up to date."""

    def __init__(self, snapshot: Snapshot, partitions: int, lag_looks: int = 0) -> None:
        self._snapshot, self._paced = snapshot, snapshot.paced
        self._pacer = cache(lambda key: RulePacer(key, snapshot.traffic, partitions, lag_looks))
        self._due_in, self._due_at = 0, math.inf

    def is_due_after(self, slates: int, now: float) -> bool:
        """For a process that sees every request: counts these slates, and says whether to `solve` now."""
        self._due_in -= slates
        paced = self._snapshot.paced
        return bool(paced) and (self._due_in <= 0 or now >= self._due_at or paced is not self._paced)

    def solve(self, now: float) -> Iterator[tuple[str, Pace]]:
        """Solves the rules that are due, and yields the key and new pace of each."""
        snapshot, due_in, due_at = self._snapshot, [10**9], [math.inf]
        if snapshot.paced is not self._paced:
            self._paced = snapshot.paced
            self._pacer.cache_clear()
        for key, (variant, spec, text) in self._paced.items():
            pacer, pace = self._pacer(key), snapshot.traffic.paces.get(key)
            wait = pacer.requests_until_due(text)
            # A rule that has ended is solved once more, so that its pace has the final counts.
            if wait == 0 or (wait and pace and wait < pace.interval and not spec.is_active(now)):
                rule = catalogue_rule(variant, spec, snapshot.catalogue, now)
                assert isinstance(rule, PacedRule)
                pace = pacer.solve(rule, text, snapshot.catalogue.availability(now).states == OPEN)
                wait = pace.interval
                yield key, pace
            if spec.is_active(now):
                due_in.append(wait or IDLE_INTERVAL)
            times = pace.due_at if pace else None, spec.starts_at, spec.ends_at
            due_at += [time for time in times if time is not None and time > now]
        self._due_in, self._due_at = min(due_in), min(due_at)
