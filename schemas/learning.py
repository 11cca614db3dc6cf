"""The policy's settings for learning from users."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from slatepace.schemas.fields import DAY, Duration, ObjectiveName, Share, Text
from slatepace.schemas.rules import Position, Section

USUAL_TASTE_FIELDS = ("categories", "tags", "author", "title")


class Signal(Section):
    strength: float = Field(ge=-100, le=100)
    half_life: Annotated[Duration, Field(ge=1)]


SIGNALS = {
    name: Signal(strength=strength, half_life=days * DAY)
    for name, strength, days in (
        ("click", 1.0, 14),
        ("view", 1.0, 14),
        ("complete", 2.0, 30),
        ("skip", -0.5, 7),
        ("like", 2.0, 60),
        ("favorite", 3.0, 90),
        ("share", 3.0, 60),
        ("purchase", 2.0, 60),
        ("dislike", -2.0, 60),
        ("block_author", -3.0, 90),
        ("dwell", 1.0, 14),
        ("scroll_speed", -0.5, 7),
        ("return_interval", 0.5, 30),
    )
}


class Preferences(Section):
    signals: dict[str, Signal] = Field(default_factory=lambda: dict(SIGNALS))
    prior_evidence: float = Field(10.0, gt=0, le=1e6)
    bound: Share = 0.35
    step: float = Field(0.02, ge=0, le=0.25)
    learn_from_outcomes: bool = False

    @field_validator("signals", mode="before")
    @classmethod
    def _lay_over_defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if unknown := set(given) - set(SIGNALS):
            raise ValueError(f"unknown signal {min(unknown)!r}; the signals are {', '.join(SIGNALS)}")
        return SIGNALS | {
            name: SIGNALS[name].model_dump() | signal if isinstance(signal, dict) else signal
            for name, signal in given.items()
        }


class Tastes(Section):
    """`fields` are item fields that users have tastes in, besides USUAL_TASTE_FIELDS."""

    fields: list[Text] = Field(default_factory=list, max_length=12)
    strength: float = Field(1.0, ge=0, le=10)

    @property
    def all_fields(self) -> tuple[str, ...]:
        return (
            tuple(dict.fromkeys([*USUAL_TASTE_FIELDS, *self.fields])) if self.fields else USUAL_TASTE_FIELDS
        )


class NewItems(Section):
    borrow: bool = True
    explore_share: Share = 0.0
    explore_position: Position = 5
    explore_randomness: Share = 0.1
    until_exposures: float = Field(20.0, gt=0, le=1e9)


class Guardrail(Section):
    """Adds `shift` to an objective's weight while a served metric stays `drop` below its baseline."""

    name: Text
    metric: ObjectiveName | Literal["relevance"]
    objective: ObjectiveName
    drop: Share = 0.05
    days: int = Field(3, ge=1, le=30)
    shift: float = Field(0.1, ge=-1, le=1)


DIVERSITY_GUARDRAIL = Guardrail(name="diversity", metric="diversity", objective="diversity")
