"""JSON Schema for each topic's messages."""

from typing import Any

from pydantic import BaseModel

from slatepace.schemas.inputs import Event, Item, ItemUpdate, Request
from slatepace.schemas.outputs import DeadLetter, Front, Pacing, Recommendation
from slatepace.schemas.policy import Policy

TOPIC_MODELS: dict[str, type[BaseModel]] = {
    "events": Event,
    "items": Item,
    "item-updates": ItemUpdate,
    "requests": Request,
    "policy": Policy,
    "fronts": Front,
    "recommendations": Recommendation,
    "pacing": Pacing,
    "dead-letters": DeadLetter,
}


def json_schemas() -> dict[str, dict[str, Any]]:
    return {topic: model.model_json_schema() for topic, model in TOPIC_MODELS.items()}
