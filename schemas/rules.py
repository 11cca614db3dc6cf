"""The policy's rules about what a slate holds."""

import math
import re
from fractions import Fraction
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from slatepace.schemas.fields import DAY, MAX_K, MINUTE, Duration, EventType, Number, Share, Text, Time
from slatepace.schemas.match import Match
from slatepace.schemas.spelling import refuse_unknown_keys

Count = Annotated[int, Field(ge=0, le=MAX_K)]
Total = Annotated[int, Field(ge=0, le=10**12)]
Position = Annotated[int, Field(ge=1, le=MAX_K)]
Eta = Annotated[float, Field(ge=0, le=100)]
Wait = Literal["never", "always"] | Duration


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _keys_are_known(cls, given: Any) -> Any:
        refuse_unknown_keys(given, cls.model_fields)
        return given


def wait_seconds(wait: Wait) -> float:
    if isinstance(wait, str):
        return math.inf if wait == "never" else 0.0
    return wait


@lru_cache(maxsize=1024)
def share_of_slots(share: float, k: int) -> Fraction:
    # In floats 0.07 × 100 is above 7 and would round up to 8.
    return Fraction(share).limit_denominator(1_000_000) * k


class Repeats(Section):
    """How long before an item that the user took, or was shown or skipped, may return."""

    consumed: Wait | None = None
    consumed_types: list[EventType] | None = Field(None, min_length=1)
    shown: Wait | None = None


class RuleSpec(Section):
    """What every rule of a policy has: a name, the items that it is about, and when it applies."""

    name: Text
    match: Match = Field(default_factory=dict)
    when: Match = Field(default_factory=dict)
    unless: Match = Field(default_factory=dict)
    starts_at: Time | None = None
    ends_at: Time | None = None

    @model_validator(mode="after")
    def _times_are_in_order(self) -> Self:
        if self.starts_at is not None and self.ends_at is not None and self.starts_at > self.ends_at:
            raise ValueError(
                f"rule {self.name!r}: starts_at {self.starts_at} is above ends_at {self.ends_at}"
            )
        return self

    @property
    def kind_name(self) -> str:
        """What messages and reports call this kind of rule."""
        return re.sub("(?<=.)(?=[A-Z])", " ", type(self).__name__).lower()

    @property
    def fields(self) -> list[str]:
        """The item fields that the rule reads."""
        return list(self.match)

    @property
    def fails_closed(self) -> bool:
        """Whether it applies to a request whose context lacks a field that `when` or `unless` names."""
        return False

    @property
    def is_conditional(self) -> bool:
        return bool(self.when or self.unless) or (self.starts_at, self.ends_at) != (None, None)

    def is_active(self, now: float) -> bool:
        has_started = self.starts_at is None or self.starts_at <= now
        return has_started and (self.ends_at is None or now < self.ends_at)


class Exclusion(RuleSpec):
    """Removes the items that match. Nothing outranks it."""

    match: Match = Field(min_length=1)

    @property
    def fails_closed(self) -> bool:
        return True


class Boost(RuleSpec):
    """Adds `lift` to the relevance of the items that match, or with `field` its percentile's share of it."""

    lift: float = Field(ge=-100, le=100)
    field: Text | None = None

    @model_validator(mode="after")
    def _has_a_subject(self) -> Self:
        if not self.fields:
            raise ValueError(f"boost {self.name!r} needs match or field")
        return self

    @property
    def fields(self) -> list[str]:
        return [*self.match, *filter(None, [self.field])]


class Quota(RuleSpec):
    """A bound on the items that match. Earlier quotas outrank later ones."""

    min_share: Share | None = None
    max_share: Share | None = None
    min_count: Total | None = None
    max_count: Count | None = None
    scope: Literal["slate", "traffic"] = "slate"
    per: Text | None = None
    period: Duration | None = None
    within: Annotated[int, Field(ge=2, le=MAX_K)] | None = None
    top: Position | None = None
    position: Position | None = None
    sum: Text | None = None
    min_total: Number | None = None
    max_total: Number | None = None
    hard: bool = False
    eta: Eta | None = None

    def _given(self, *keys: str) -> list[str]:
        return [key for key in keys if getattr(self, key) is not None]

    def _refuse(self, kind: str, *keys: str) -> None:
        if clashing := self._given(*keys):
            raise ValueError(f"quota {self.name!r}: {kind} cannot have {clashing[0]}")

    @model_validator(mode="after")
    def _keys_fit_together(self) -> Self:
        counts, totals = ("min_share", "max_share", "min_count", "max_count"), ("min_total", "max_total")
        if self.kind == "floor":
            return self._checked_floor()
        self._refuse("only a floor (per with scope = 'traffic') has a period, so it", "period")
        if self.scope == "traffic":
            self._refuse("a traffic quota without per", "min_count", "max_count", "top", "position", "sum")
        if (self.min_count or 0) > MAX_K:
            raise ValueError(f"quota {self.name!r}: min_count is above {MAX_K}, the longest slate")
        if self.position is not None:
            self._refuse("a pinned position", *counts, "per", "top", "sum")
        elif not self._given(*counts, *totals):
            raise ValueError(f"quota {self.name!r} needs one of {', '.join(counts + totals)} or position")
        if self.per is not None:
            self._refuse("per sets a cap on each value, so it", "min_share", "min_count", "sum")
        else:
            self._refuse("a quota without per", "within")
        if self.sum is not None:
            self._refuse("a sum is bounded by min_total and max_total, so it", *counts)
        else:
            self._refuse("a quota without sum", *totals)
        if self.hard and (self.scope == "traffic" or not self._given("max_share", "max_count", "max_total")):
            raise ValueError(f"quota {self.name!r}: only a maximum in each slate can be hard")
        if not self.match and not self._given("per", "sum"):
            raise ValueError(f"quota {self.name!r} needs match, per or sum")
        return self

    def _checked_floor(self) -> Self:
        others = "max_share", "max_count", "within", "top", "position", "sum", "min_total", "max_total"
        self._refuse("per over traffic sets a floor for each value, so it", *others)
        if self.hard:
            raise ValueError(f"quota {self.name!r}: only a maximum in each slate can be hard")
        if len(self._given("min_count", "min_share")) != 1:
            raise ValueError(f"quota {self.name!r}: a floor needs either min_count or min_share")
        if self.min_count is not None and self.period is None:
            raise ValueError(f"quota {self.name!r}: a floor's min_count needs a period, such as '7d'")
        if not MINUTE <= self.floor_period <= 366 * DAY:
            raise ValueError(f"quota {self.name!r}: period must be between a minute and 366 days")
        return self

    @property
    def floor_period(self) -> float:
        return DAY if self.period is None else self.period

    @model_validator(mode="after")
    def _bounds_are_in_order(self) -> Self:
        for low, high in (
            ("min_share", "max_share"),
            ("min_count", "max_count"),
            ("min_total", "max_total"),
            ("min_count", "top"),
        ):
            if len(self._given(low, high)) == 2 and getattr(self, low) > getattr(self, high):
                raise ValueError(
                    f"quota {self.name!r}: {low} {getattr(self, low)} is above {high} {getattr(self, high)}"
                )
        return self

    @property
    def kind(self) -> Literal["traffic", "floor", "pin", "per-value", "total", "count"]:
        if self.scope == "traffic":
            return "floor" if self.per else "traffic"
        return "pin" if self.position else "per-value" if self.per else "total" if self.sum else "count"

    @property
    def fields(self) -> list[str]:
        return [*self.match, *filter(None, (self.per, self.sum))]

    @property
    def is_share(self) -> bool:
        """Whether it counts matching items over whole slates."""
        return not self._given("per", "sum", "position", "top")

    @property
    def is_hard(self) -> bool:
        """Whether the slate gets shorter rather than pass the maximum."""
        return self.hard or 0 in (self.max_count, self.max_share, self.max_total)

    @property
    def is_ban(self) -> bool:
        """Whether its items may stand nowhere in a slate."""
        return self.top is None and 0 in (self.max_count, self.max_share)

    @property
    def fails_closed(self) -> bool:
        return self.is_hard

    def bounds(self, k: int) -> tuple[float, float]:
        """The least and most that a slate of `k` may hold: minimum shares round up, maximum ones down."""
        if self.position is not None:
            return (1 if self.position <= k else -math.inf), math.inf
        span = min(k, self.top or k, self.within or k)
        lows = [self.min_count, self.min_total]
        highs = [self.max_count, self.max_total]
        if self.min_share is not None:
            lows.append(math.ceil(share_of_slots(self.min_share, span)))
        if self.max_share is not None:
            highs.append(math.floor(share_of_slots(self.max_share, span)))
        return (
            max((low for low in lows if low is not None), default=-math.inf),
            min((high for high in highs if high is not None), default=math.inf),
        )


class Campaign(RuleSpec):
    """Delivers a number of `slots` or `impressions` of the matching items between two times, and no more."""

    match: Match = Field(min_length=1)
    starts_at: Time
    ends_at: Time
    slots: Annotated[Total, Field(ge=1)] | None = None
    impressions: Annotated[Total, Field(ge=1)] | None = None
    max_share: float = Field(0.2, gt=0, le=1)

    @model_validator(mode="after")
    def _has_a_count_and_a_period(self) -> Self:
        if (self.slots is None) == (self.impressions is None):
            raise ValueError(f"campaign {self.name!r} needs either slots or impressions")
        if not MINUTE <= self.ends_at - self.starts_at <= 366 * DAY:
            raise ValueError(f"campaign {self.name!r} must last between a minute and 366 days")
        return self

    @property
    def count(self) -> int:
        return self.slots or self.impressions or 0

    def most_in_slate(self, k: int) -> int:
        """`max_share` of a slate of `k`, rounded down, but one slot even in a short slate."""
        return max(math.floor(share_of_slots(self.max_share, k)), 1)


class FrequencyCap(RuleSpec):
    """Withholds a matching item from a user who has had `max_impressions` of it within `period`."""

    max_impressions: int = Field(ge=1)
    period: Duration

    @property
    def fails_closed(self) -> bool:
        return True
