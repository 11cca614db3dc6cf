"""What training learned about a log, stored beside the model's weights."""

from typing import Literal

from pydantic import BaseModel, Field

from slatepace.schemas.fields import POSITIVE_TYPES, EventType


class ModelCard(BaseModel):
    """`blend` weighs the model's score against popularity and repeats; empty means the defaults."""

    positive_types: list[EventType] = Field(default_factory=lambda: list(POSITIVE_TYPES))
    consumed: Literal["never", "always"] = "never"
    repeat_rate: float = 0.0
    blend: dict[str, float] = Field(default_factory=dict)
    trained_until: float | None = None
