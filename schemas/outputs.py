"""The messages that Slatepace sends."""

import base64
from typing import Literal, Self, get_args

from pydantic import BaseModel, Field

DEAD_LETTER_BYTES, REASON_CHARACTERS = 64_000, 2000
EVERYONE = "*"


class RankedItem(BaseModel):
    item_id: str
    position: int
    score: float
    propensity: float | None = None


PacedKind = Literal["traffic", "floor", "campaign"]


class QuotaOutcome(BaseModel):
    """How a rule fared: in this slate or, if it has a `kind`, over traffic. docs/pacing.md has those."""

    name: str
    target: float
    achieved: float
    met: bool
    reason: str | None = None
    kind: PacedKind | None = None


class FrontChoice(BaseModel):
    version: int
    point: int
    group: str = EVERYONE


Cause = Literal["served", "displaced", "outranked", "waiting", "removed", "not_a_candidate"]


class Why(BaseModel):
    """What became of one item, the rule or other cause behind that, and its rank by relevance alone."""

    cause: Cause
    rule: str | None = None
    relevance_rank: int | None = None

    @property
    def order(self) -> int:
        """Lower is nearer to being served."""
        return get_args(Cause).index(self.cause)


class Recommendation(BaseModel):
    """The answer to one request. docs/messages.md describes each field.

    `items` is the slate, and `quotas` says how each quota fared. A page has one answer in `rows` for each
    row, under its `name`.
    """

    request_id: str
    user_id: str | None
    timestamp: float
    items: list[RankedItem]
    quotas: list[QuotaOutcome]
    preference: dict[str, float]
    front: FrontChoice | None
    policy_version: str
    model_version: str | None
    group: str
    surface: str
    arm: str | None = None
    objectives: dict[str, float] = Field(default_factory=dict)
    removed: dict[str, int] = Field(default_factory=dict)
    guardrails: list[str] = Field(default_factory=list)
    degraded: Literal["stale", "offline"] | None = None
    scored_by: Literal["caller", "model", "popularity"] | None = None
    boosted: dict[str, int] = Field(default_factory=dict)
    why: dict[str, Why] = Field(default_factory=dict)
    name: str | None = None
    rows: list["Recommendation"] | None = None


class ConstraintStep(BaseModel):
    name: str
    contribution: float
    cumulative: float
    target: float
    multiplier: float


class Pacing(BaseModel):
    """Why one item took one position."""

    request_id: str
    position: int
    item_id: str
    relevance: float
    constraints: list[ConstraintStep]
    relevance_rank: int
    objective_bonus: float = 0.0
    placed_by: list[str] = Field(default_factory=list)
    boosts: dict[str, float] = Field(default_factory=dict)
    tastes: dict[str, float] = Field(default_factory=dict)
    removed: dict[str, int] = Field(default_factory=dict)
    row: str | None = None


class FrontPoint(BaseModel):
    """One reachable trade-off: `relevance` is the share kept, and `objectives` are mean slate values."""

    objectives: dict[str, float]
    relevance: float
    prices: dict[str, float] | None = None
    slate: list[str] | None = None


class Front(BaseModel):
    """A group's trade-offs under one policy. The first point of each encoding spends no relevance."""

    group: str
    variant: str
    version: int
    built_at: float
    policy_version: str
    policy_digest: str
    model_version: str | None
    points: list[FrontPoint]

    @property
    def key(self) -> str:
        return front_key(self.group, self.variant)


def front_key(group: str, variant: str) -> str:
    return group if variant == "default" and "|" not in group else f"{group}|{variant}"


class DeadLetter(BaseModel):
    """A message or row that could not be used. `source` is a topic or file, `offset` an offset or line."""

    source: str
    partition: int | None = None
    offset: int | None = None
    reason: str
    original: str
    encoding: Literal["utf-8", "base64"] = "utf-8"
    truncated: bool = False

    @classmethod
    def of(
        cls, payload: bytes, reason: str, source: str, offset: int | None, partition: int | None = None
    ) -> Self:
        kept = payload[:DEAD_LETTER_BYTES]
        text = kept.decode(errors="replace")
        is_text = text.encode() == kept
        return cls(
            source=source,
            partition=partition,
            offset=offset,
            reason=reason[:REASON_CHARACTERS],
            original=text if is_text else base64.b64encode(kept).decode(),
            encoding="utf-8" if is_text else "base64",
            truncated=len(kept) < len(payload),
        )

    def payload(self) -> bytes:
        return self.original.encode() if self.encoding == "utf-8" else base64.b64decode(self.original)
