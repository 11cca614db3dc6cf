"""The policy's rules about what a slate holds."""

import math
from fractions import Fraction
from functools import lru_cache
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from slatepace.schemas.fields import HOUR, MAX_K, Duration, Number, Share, Text, Time
from slatepace.schemas.match import Match

Count = Annotated[int, Field(ge=0, le=MAX_K)]
Position = Annotated[int, Field(ge=1, le=MAX_K)]
Eta = Annotated[float, Field(ge=0, le=100)]
Wait = Literal["never", "always"] | Duration


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


def wait_seconds(wait: Wait) -> float:
    if isinstance(wait, str):
        return math.inf if wait == "never" else 0.0
    return wait


@lru_cache(maxsize=1024)
def share_of_slots(share: float, k: int) -> Fraction:
    # In floats 0.07 × 100 is above 7 and would round up to 8.
    return Fraction(share).limit_denominator(1_000_000) * k


class Repeats(Section):
    consumed: Wait | None = None
    shown: Wait = HOUR


class RuleSpec(Section):
    """What every rule of a policy has: a name, and the items that it is about."""

    name: Text
    match: Match = Field(default_factory=dict)

    @property
    def fields(self) -> list[str]:
        """The item fields that the rule reads."""
        return list(self.match)

    def is_active(self, now: float) -> bool:
        return True


class Quota(RuleSpec):
    """A bound on the items that match. Earlier quotas outrank later ones."""

    min_share: Share | None = None
    max_share: Share | None = None
    min_count: Count | None = None
    max_count: Count | None = None
    scope: Literal["slate", "traffic"] = "slate"
    per: Text | None = None
    within: Annotated[int, Field(ge=2, le=MAX_K)] | None = None
    top: Position | None = None
    position: Position | None = None
    sum: Text | None = None
    min_total: Number | None = None
    max_total: Number | None = None
    starts_at: Time | None = None
    ends_at: Time | None = None
    eta: Eta | None = None

    def _given(self, *keys: str) -> list[str]:
        return [key for key in keys if getattr(self, key) is not None]

    def _refuse(self, kind: str, *keys: str) -> None:
        if clashing := self._given(*keys):
            raise ValueError(f"quota {self.name!r}: {kind} cannot have {clashing[0]}")

    @model_validator(mode="after")
    def _keys_fit_together(self) -> Self:
        counts, totals = ("min_share", "max_share", "min_count", "max_count"), ("min_total", "max_total")
        if self.scope == "traffic":
            self._refuse("a traffic quota", "min_count", "max_count", "per", "top", "position", "sum")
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
        if not self.match and not self._given("per", "sum"):
            raise ValueError(f"quota {self.name!r} needs match, per or sum")
        return self

    @model_validator(mode="after")
    def _bounds_are_in_order(self) -> Self:
        for low, high in (
            ("min_share", "max_share"),
            ("min_count", "max_count"),
            ("min_total", "max_total"),
            ("starts_at", "ends_at"),
            ("min_count", "top"),
        ):
            if len(self._given(low, high)) == 2 and getattr(self, low) > getattr(self, high):
                raise ValueError(
                    f"quota {self.name!r}: {low} {getattr(self, low)} is above {high} {getattr(self, high)}"
                )
        return self

    @property
    def kind(self) -> Literal["traffic", "pin", "per-value", "total", "count"]:
        if self.scope == "traffic":
            return "traffic"
        return "pin" if self.position else "per-value" if self.per else "total" if self.sum else "count"

    @property
    def fields(self) -> list[str]:
        return [*self.match, *filter(None, (self.per, self.sum))]

    @property
    def is_share(self) -> bool:
        """Whether it counts matching items over whole slates."""
        return not self._given("per", "sum", "position", "top")

    def is_active(self, now: float) -> bool:
        return (self.starts_at is None or self.starts_at <= now) and (
            self.ends_at is None or now < self.ends_at
        )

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


class FrequencyCap(RuleSpec):
    """Withholds a matching item from a user who has had `max_impressions` of it within `period`."""

    max_impressions: int = Field(ge=1)
    period: Duration
