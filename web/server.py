"""The HTTP server, on aiohttp: it lets calls in within the limits, and drains when it stops."""

import asyncio
import logging
import time
from functools import cache, partial

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import Counter, Histogram

from slatepace.schemas.errors import MessageError, SettingsError
from slatepace.streams.backend import Backend, Elsewhere, Overloaded, Unavailable
from slatepace.web.access import Role, require, role_of
from slatepace.web.bodies import BodyReader, read_body
from slatepace.web.handlers import Call, Handlers, json_response
from slatepace.web.hop import HEADER, Hop, check_body
from slatepace.web.listener import Listener
from slatepace.web.openapi import openapi_json
from slatepace.web.problems import response_for
from slatepace.web.routes import ROUTES, Route
from slatepace.web.settings import ApiSettings

log = logging.getLogger(__name__)

MOST_CALLS = 1024
# For a connection's next headers. Load balancers keep theirs for 60 s, and should be the ones to close.
IDLE_SECONDS = 75
DRAIN_SECONDS = 10

SECONDS = (0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
CALLS = Counter("slatepace_http_calls", "HTTP calls answered", ["call", "status"])
LATENCY = Histogram(
    "slatepace_http_seconds", "From a call's headers to its answer", ["call"], buckets=SECONDS
)


@cache
def _series(call: str, status: int) -> tuple[Counter, Histogram]:
    return CALLS.labels(call, int(status)), LATENCY.labels(call)


class Server:
    """A worker's has a `hop`, for the calls that another worker must answer."""

    def __init__(self, backend: Backend, settings: ApiSettings, hop: Hop | None = None) -> None:
        self._settings, self._handlers, self._bodies = settings, Handlers(backend), BodyReader()
        self._hop = hop
        self._calls = 0
        self.is_draining = False
        app = web.Application(middlewares=[self._as_problems])
        for route in ROUTES:
            # By default an id could not hold a brace.
            path = route.path.replace("}", ":[^/]+}")
            app.router.add_route(route.method, path, partial(self._serve, route), name=route.handler.__name__)
        app.router.add_get("/openapi.json", self._describe, name="get_openapi")
        # aiohttp would log each malformed request with its bytes, which may hold a token.
        logging.getLogger("aiohttp.server").setLevel(logging.CRITICAL)
        self._runner = web.AppRunner(
            app, access_log=None, keepalive_timeout=IDLE_SECONDS, auto_decompress=False, shutdown_timeout=1
        )

    async def start(self) -> int:
        """Listens, and returns the port."""
        await self._runner.setup()
        assert self._runner.server
        try:
            self._listener = Listener(self._settings.host, self._settings.port, self._runner.server)
        except (OSError, OverflowError) as error:
            raise SettingsError(f"cannot listen on {self._settings.api}: {error}") from None
        log.info("listening", extra={"fields": {"host": self._listener.host, "port": self._listener.port}})
        return int(self._listener.port)

    async def drain(self) -> None:
        """Answers the calls that have begun. From now on any other gets 503, and its connection is closed."""
        self.is_draining, latest = True, time.monotonic() + DRAIN_SECONDS
        while self._calls and time.monotonic() < latest:
            await asyncio.sleep(0.01)

    async def close(self) -> None:
        self._listener.close()
        await self._runner.cleanup()

    @web.middleware
    async def _as_problems(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        began = time.monotonic()
        self._calls += 1
        try:
            if self.is_draining:
                raise Unavailable("this server is stopping")
            if self._calls > MOST_CALLS:
                raise Overloaded(f"{MOST_CALLS:,} calls are being worked on")
            response = await handler(request)
        except Exception as error:
            response = response_for(error)
        finally:
            self._calls -= 1
        if self.is_draining:
            response.force_close()
        calls, latency = _series(request.match_info.route.name or "unknown", response.status)
        calls.inc()
        latency.observe(time.monotonic() - began)
        return response

    async def _serve(self, route: Route, request: web.Request) -> web.Response:
        if not (self._hop and HEADER in request.headers):
            return await self._answer(route, request, role_of(request, self._settings))
        role = self._hop.role_of(request)
        try:
            response = await self._answer(route, request, role)
        except Exception as error:
            response = response_for(error)
        return self._hop.signed(request, response)

    async def _answer(self, route: Route, request: web.Request, role: Role) -> web.Response:
        require(route.role, role)
        if request.query_string and (unknown := request.query.keys() - route.options):
            raise MessageError(f"{min(unknown):.60}: unknown query parameter")
        size = self._bodies.admit(request, route.media_types, route.most_bytes) if route.takes else 0
        try:
            call = Call(request, role, await read_body(request, route.most_bytes) if route.takes else b"")
            if self._hop and HEADER in request.headers:
                check_body(call)
            try:
                return await route.handler(self._handlers, call)
            except Elsewhere as owner:
                assert self._hop
                return await self._hop.forward(call, owner.address)
        finally:
            self._bodies.release(size)

    async def _describe(self, request: web.Request) -> web.Response:
        role_of(request, self._settings)
        return json_response(openapi_json())
