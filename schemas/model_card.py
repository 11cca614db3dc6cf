"""What training learned about a log, stored beside the model's weights."""

from typing import Literal

from pydantic import BaseModel, Field

from slatepace.schemas.fields import POSITIVE_TYPES, EventType, Share


class ModelCard(BaseModel):
    """`blend` weighs the model's score against popularity and repeats; empty means the defaults.

    `feedback` serves a policy that sets none.
    """

    positive_types: list[EventType] = Field(default_factory=lambda: list(POSITIVE_TYPES))
    consumed: Literal["never", "always"] = "never"
    repeat_rate: float = 0.0
    blend: dict[str, float] = Field(default_factory=dict)
    feedback: Share = 0.3
    trained_until: float | None = None
