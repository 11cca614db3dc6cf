"""Every call of the API. The server and `/openapi.json` are both made from this table."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from aiohttp import web
from pydantic import BaseModel, ConfigDict

from slatepace.schemas.fields import Id
from slatepace.schemas.inputs import Event, Item, ItemUpdate, Request
from slatepace.schemas.outputs import Recommendation
from slatepace.schemas.policy import Policy
from slatepace.web.access import Role
from slatepace.web.bodies import JSON, MOST_BYTES, MOST_POLICY_BYTES, TOML
from slatepace.web.handlers import Call, Handlers


class RankRequest(Request):
    """A request. `dry_run` drops its effects. An admin may preview a `policy`, which drops them too."""

    model_config = ConfigDict(extra="forbid")

    request_id: Id | None = None  # type: ignore[assignment]
    dry_run: bool | None = None
    policy: Policy | None = None


class ItemPatch(ItemUpdate):
    """The fields to change. The path names the item."""

    item_id: Id | None = None  # type: ignore[assignment]


class Refusal(BaseModel):
    """Why the message at this place in the list, counted from 0, was not taken."""

    index: int
    reason: str


class Receipt(BaseModel):
    """How many messages were stored, and which were not."""

    accepted: int
    refused: list[Refusal]


class PolicyInForce(BaseModel):
    """A policy as it was sent, and the version that its answers carry. A PUT may have `warnings`."""

    version: str
    policy: Policy
    warnings: list[str] = []


class Route(NamedTuple):
    """`takes` and `gives` are the types of the bodies. `options` are query parameters, or headers."""

    method: str
    path: str
    handler: Callable[[Handlers, Call], Awaitable[web.Response]]
    role: Role
    takes: Any = None
    gives: Any = None
    options: tuple[str, ...] = ()

    @property
    def media_types(self) -> tuple[str, ...]:
        return (JSON, TOML) if self.takes is Policy else (JSON,)

    @property
    def most_bytes(self) -> int:
        return MOST_POLICY_BYTES if self.takes is Policy else MOST_BYTES


ROUTES = [
    Route("POST", "/v1/rank", Handlers.rank, Role.CALLER, RankRequest, Recommendation),
    Route("POST", "/v1/events", Handlers.post_events, Role.CALLER, Event | list[Event], Receipt),
    Route("POST", "/v1/items", Handlers.post_items, Role.ADMIN, Item | list[Item], Receipt),
    Route("PATCH", "/v1/items/{item_id}", Handlers.patch_item, Role.ADMIN, ItemPatch),
    Route("DELETE", "/v1/items/{item_id}", Handlers.delete_item, Role.ADMIN),
    Route("GET", "/v1/policy", Handlers.get_policy, Role.ADMIN, None, PolicyInForce, ("surface",)),
    Route("PUT", "/v1/policy", Handlers.put_policy, Role.ADMIN, Policy, PolicyInForce, ("force", "If-Match")),
    Route("DELETE", "/v1/policy", Handlers.delete_policy, Role.ADMIN, options=("surface", "If-Match")),
    Route("GET", "/v1/users/{user_id}", Handlers.get_user, Role.ADMIN, None, dict[str, Any]),
    Route("DELETE", "/v1/users/{user_id}", Handlers.delete_user, Role.ADMIN),
    Route("GET", "/readyz", Handlers.get_readiness, Role.ANYONE),
]
