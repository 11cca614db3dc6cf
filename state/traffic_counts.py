"""One partition's counts over traffic: the slots of each hour, and what each paced rule has delivered."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Struct

from slatepace.engine.forecast import REMEMBERED_HOURS
from slatepace.engine.hashing import stable_hash
from slatepace.schemas.fields import DAY, HOUR

# How long a count outlasts its last use, so that a rule can be taken out and put back.
KEPT_SECONDS = 30 * DAY


def quota_key(owner: str, keys: Mapping[str, Any]) -> str:
    """What a quota with these keys is counted under, until it is edited."""
    return f"{owner}/{keys['name']}/{stable_hash(json.dumps(keys, sort_keys=True)):x}"


class SlateCount(Struct, array_like=True, gc=False):
    """What one slate adds to one rule's count. A floor has the label of each value that it served.

    The rule first applied at `first_at`, and the slate falls in the period from `start` to `end`.
    """

    key: str
    first_at: float
    start: float
    end: float
    matched: int
    labels: list[str]


class RuleCount(Struct, omit_defaults=True, gc=False):
    """One rule's counts in its latest period. Only `requests` goes on across periods."""

    first_at: float = math.inf
    last_at: float = -math.inf
    kept_until: float = math.inf
    requests: int = 0
    slates: int = 0
    slots: int = 0
    matched: int = 0
    impressions: int = 0
    by_label: dict[str, int] = {}


class TrafficCounts(Struct, omit_defaults=True, gc=False):
    """`hours` has each policy variant's slots by epoch hour, and `rules` each rule's count by its key."""

    first_at: float = math.inf
    hours: dict[str, dict[int, int]] = {}
    rules: dict[str, RuleCount] = {}

    def add_slate(self, variant: str, now: float, slots: int, counts: Iterable[SlateCount]) -> None:
        hour = int(now // HOUR)
        if hour not in self.hours.get(variant, ()):
            self._forget_before(now)
        hours = self.hours.setdefault(variant, {})
        hours[hour], self.first_at = hours.get(hour, 0) + slots, min(self.first_at, now)
        for each in counts:
            if count := self._count(each.key, now, each.start, each.end):
                count.first_at, count.requests, count.slates = (
                    each.first_at,
                    count.requests + 1,
                    count.slates + 1,
                )
                count.slots, count.matched = count.slots + slots, count.matched + each.matched
                for label in each.labels:
                    count.by_label[label] = count.by_label.get(label, 0) + 1

    def add_impression(self, key: str, time: float, start: float, end: float) -> None:
        if count := self._count(key, time, start, end):
            count.impressions += 1

    def _count(self, key: str, now: float, start: float, end: float) -> RuleCount | None:
        """The count of the period from `start` to `end`, or None if a later one has begun."""
        count = self.rules.get(key)
        if count is None or count.last_at < start:
            count = self.rules[key] = RuleCount(requests=count.requests if count else 0)
        elif count.last_at >= end:
            return None
        count.last_at = max(count.last_at, now)
        count.kept_until = (end if end < math.inf else count.last_at) + KEPT_SECONDS
        return count

    def _forget_before(self, now: float) -> None:
        oldest = now // HOUR - REMEMBERED_HOURS
        for variant, hours in list(self.hours.items()):
            while hours and (first := next(iter(hours))) < oldest:
                del hours[first]
            if not hours:
                del self.hours[variant]
        self.rules = {key: count for key, count in self.rules.items() if count.kept_until > now}
