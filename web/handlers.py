"""What each call does. `serve` and `worker` differ only in the backend."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from http import HTTPStatus
from typing import Any, NamedTuple

from aiohttp import web
from pydantic_core import to_json

from slatepace.ranking.check import check_policy
from slatepace.schemas.errors import MessageError
from slatepace.schemas.inputs import Forget, Item
from slatepace.schemas.policy import DEFAULT_SURFACE, Policy
from slatepace.streams.backend import Backend, Unavailable, in_steps
from slatepace.web import bodies
from slatepace.web.access import Role, require
from slatepace.web.problems import Problem


class Call(NamedTuple):
    """An HTTP request that has been let in, with its whole body."""

    http: web.Request
    role: Role
    body: bytes


def json_response(body: bytes, **headers: str) -> web.Response:
    return web.Response(body=body, headers={"Content-Type": bodies.JSON, **headers})


class Handlers:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._changing_policy = asyncio.Lock()

    async def rank(self, call: Call) -> web.Response:
        """Rank one slate, or a page of rows."""
        asked = bodies.rank_call(call.body)
        if asked.policy:
            require(Role.ADMIN, call.role, "a preview of a policy")
        return json_response(await self._backend.rank(asked))

    async def post_events(self, call: Call) -> web.Response:
        """Learn from one event, or a list."""
        return await self._take(call, "events", self._backend.observe)

    async def post_items(self, call: Call) -> web.Response:
        """Add one item or a list, or replace them whole."""
        return await self._take(call, "items", self._backend.put_items)

    async def _take(
        self, call: Call, topic: str, store: Callable[[Sequence[Any]], Awaitable[None]]
    ) -> web.Response:
        entries, is_list = bodies.messages_in(call.body)
        good, refused = list[Any](), list[dict[str, Any]]()
        async for step in in_steps(entries):
            for entry in step:
                try:
                    good.append(bodies.read_message(topic, bytes(entry)))
                except MessageError as error:
                    refused.append({"index": len(good) + len(refused), "reason": str(error)})
        if refused and not is_list:
            raise Problem(HTTPStatus.UNPROCESSABLE_ENTITY, refused[0]["reason"], accepted=0, refused=refused)
        if good:
            await store(good)
        return json_response(to_json({"accepted": len(good), "refused": refused}))

    async def patch_item(self, call: Call) -> web.Response:
        """Change some fields of a listed item. Null removes a field."""
        update = bodies.read_update(call.http.match_info["item_id"], call.body)
        if not await self._backend.update_item(update):
            raise Problem(HTTPStatus.NOT_FOUND, f"item_id: {update.item_id!r} is not in the catalogue")
        return web.Response(status=HTTPStatus.NO_CONTENT)

    async def delete_item(self, call: Call) -> web.Response:
        """Withdraw an item, also from requests that list it."""
        await self._backend.remove_item(Item(item_id=call.http.match_info["item_id"]).item_id)
        return web.Response(status=HTTPStatus.NO_CONTENT)

    async def get_policy(self, call: Call) -> web.Response:
        """Read a surface's policy, and its version."""
        return _policy_response(self._existing_policy(call))

    async def put_policy(self, call: Call) -> web.Response:
        """Put a policy in force, for the surface that it names."""
        if "If-Match" in call.http.headers:
            self._backend.claim_policy_edits()
        policy = bodies.read_policy(call.body, call.http.content_type)
        found = check_policy(policy, self._backend.snapshot, time.time())
        if call.http.query.get("force", "").casefold() != "true":
            found.refuse_errors("?force=true")
        async with self._changing_policy:
            _refuse_if_changed(call, self._policy(policy.name))
            await self._backend.put_policy(policy)
        return _policy_response(policy, found.errors + found.warnings)

    async def delete_policy(self, call: Call) -> web.Response:
        """Remove a surface's policy. The default one goes back to having no rules."""
        if "If-Match" in call.http.headers:
            self._backend.claim_policy_edits()
        async with self._changing_policy:
            _refuse_if_changed(call, policy := self._existing_policy(call))
            await self._backend.remove_policy(policy.name)
        return web.Response(status=HTTPStatus.NO_CONTENT)

    def _policy(self, name: str) -> Policy | None:
        surface = self._backend.snapshot.surfaces.get(name.casefold())
        return surface.policy if surface else None

    def _existing_policy(self, call: Call) -> Policy:
        if policy := self._policy(name := call.http.query.get("surface", DEFAULT_SURFACE)):
            return policy
        raise Problem(HTTPStatus.NOT_FOUND, f"surface: {name!r:.60} has no policy of its own")

    async def get_user(self, call: Call) -> web.Response:
        """Read all that is kept about a user."""
        return json_response(to_json(await self._backend.export_user(_user_id(call))))

    async def delete_user(self, call: Call) -> web.Response:
        """Forget a user, and ignore from now on their events that are dated before now."""
        await self._backend.forget(_user_id(call))
        return web.Response(status=HTTPStatus.NO_CONTENT)

    async def get_readiness(self, _: Call) -> web.Response:
        """Learn whether to send calls here."""
        if not self._backend.is_ready():
            raise Unavailable("not ready")
        return web.Response(status=HTTPStatus.NO_CONTENT)


def _user_id(call: Call) -> str:
    return Forget(user_id=call.http.match_info["user_id"]).user_id


def _policy_response(policy: Policy, warnings: Sequence[str] = ()) -> web.Response:
    shown = {
        "version": policy.resolved_version(),
        "policy": policy.model_dump(mode="json", exclude_unset=True),
    } | ({"warnings": warnings} if warnings else {})
    return json_response(to_json(shown), ETag=f'"{policy.digest()}"')


def _refuse_if_changed(call: Call, current: Policy | None) -> None:
    if (wanted := call.http.headers.get("If-Match")) is None:
        return
    tags = {tag.strip().strip('"') for tag in wanted.split(",")}
    if current is None or tags.isdisjoint({"*", current.digest(), current.resolved_version()}):
        found = f"has version {current.resolved_version()!r}" if current else "does not exist"
        raise Problem(HTTPStatus.PRECONDITION_FAILED, f"If-Match: the policy now {found}")
