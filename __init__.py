"""Recommendation slates that meet changing business rules.

`Ranker` ranks in this process, and `Client` talks to workers on Kafka. Each name is imported when it is
first used, so that importing the package is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from slatepace.schemas.errors import (
        BrokerError,
        FileError,
        MessageError,
        ModelError,
        PolicyError,
        SettingsError,
        SlatepaceError,
        StateError,
    )
    from slatepace.schemas.inputs import Event, Item, ItemUpdate, Request
    from slatepace.schemas.outputs import DeadLetter, Front, Pacing, Recommendation
    from slatepace.schemas.policy import Policy
    from slatepace.streams.kafka.client import Client
    from slatepace.streams.local.ranker import Ranker

__all__ = [
    "BrokerError",
    "Client",
    "DeadLetter",
    "Event",
    "FileError",
    "Front",
    "Item",
    "ItemUpdate",
    "MessageError",
    "ModelError",
    "Pacing",
    "Policy",
    "PolicyError",
    "Ranker",
    "Recommendation",
    "Request",
    "SettingsError",
    "SlatepaceError",
    "StateError",
]
_MODULES = {"Ranker": "streams.local.ranker", "Client": "streams.kafka.client"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = _MODULES.get(name, "schemas.errors" if name.endswith("Error") else "schemas.export")
    return getattr(import_module(f"{__name__}.{module}"), name)
