"""The one hop from a worker to the owner of a user. Each end proves to the other that it has the tokens."""

import asyncio
import hmac
import time
from hashlib import sha256
from http import HTTPStatus

import aiohttp
from aiohttp import web
from yarl import URL

from slatepace.streams.backend import Unavailable
from slatepace.web.access import Role
from slatepace.web.handlers import Call
from slatepace.web.problems import Problem
from slatepace.web.settings import ApiSettings

HEADER = "Slatepace-Hop"
HOP_SECONDS, REST_SECONDS = 2.0, 1.0
# Under the server's own limit, so that a connection is never closed just as it is used.
IDLE_SECONDS = 30
MOST_CLOCK_SKEW = 300
SENT_ON, SENT_BACK = ("Content-Type", "If-Match"), ("Content-Type", "ETag", "Retry-After")


class Hop:
    """Calls and answers are signed, so no token travels, and an address that was given away learns none.

    `cluster` is known to every worker of one group, and differs between groups.
    """

    def __init__(self, settings: ApiSettings, cluster: str) -> None:
        token = settings.admin_token.get_secret_value() if settings.admin_token else ""
        self._key = hmac.digest(token.encode(), cluster.encode(), "sha256")
        self._resting_until: dict[str, float] = {}
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS),
            timeout=aiohttp.ClientTimeout(total=None),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Content-Type", "Accept", "Accept-Encoding", "User-Agent"),
        )

    def _signature(self, *parts: object, body: bytes = b"") -> str:
        return hmac.digest(self._key, ascii(parts).encode() + body, "sha256").hex()

    def _call_signature(self, http: web.Request, claim: str) -> str:
        return self._signature(claim, http.method, http.raw_path, *map(http.headers.get, SENT_ON))

    async def forward(self, call: Call, owner: str) -> web.Response:
        if HEADER in call.http.headers:
            raise Unavailable("the user's partition is moving between workers")
        if time.monotonic() < self._resting_until.get(owner, 0):
            raise Unavailable("the worker that has this user did not answer a moment ago")
        http, claim = call.http, f"{call.role.value}:{time.time():.0f}:{sha256(call.body).hexdigest()}"
        signature = self._call_signature(http, claim)
        headers = {name: http.headers[name] for name in SENT_ON if name in http.headers}
        url = URL(f"http://{owner}{http.raw_path}", encoded=True)
        # A change of policy waits for the broker.
        seconds = 5 * HOP_SECONDS if http.path == "/v1/policy" else HOP_SECONDS
        try:
            async with (
                asyncio.timeout(seconds),
                self._session.request(
                    http.method,
                    url,
                    data=call.body or None,
                    headers=headers | {HEADER: f"{claim}:{signature}"},
                    allow_redirects=False,
                ) as answer,
            ):
                body = await answer.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            if isinstance(error, TimeoutError):
                self._resting_until = {owner: time.monotonic() + REST_SECONDS}
            raise Unavailable(
                f"the worker that has this user cannot be reached: {type(error).__name__}"
            ) from None
        if not _equal(answer.headers.get(HEADER, ""), self._signature(signature, answer.status, body=body)):
            raise Unavailable("the worker that has this user is busy, is stopping, or has other tokens")
        headers = {name: answer.headers[name] for name in SENT_BACK if name in answer.headers}
        return web.Response(status=answer.status, body=body, headers=headers)

    def role_of(self, http: web.Request) -> Role:
        """The role that another worker vouches for. No body is read before this has passed."""
        claim, _, signature = http.headers[HEADER].rpartition(":")
        if _equal(signature, self._call_signature(http, claim)):
            role, signed_at, _ = claim.split(":")
            if abs(time.time() - int(signed_at)) < MOST_CLOCK_SKEW:
                return Role(int(role))
        raise Problem(HTTPStatus.FORBIDDEN, f"{HEADER}: not signed just now by a worker of this group")

    def signed(self, http: web.Request, response: web.Response) -> web.Response:
        body = response.body if isinstance(response.body, bytes) else b""
        signature = http.headers[HEADER].rpartition(":")[2]
        response.headers[HEADER] = self._signature(signature, int(response.status), body=body)
        return response


def check_body(call: Call) -> None:
    if call.http.headers[HEADER].split(":")[2] != sha256(call.body).hexdigest():
        raise Problem(HTTPStatus.FORBIDDEN, f"{HEADER}: signed for another body")


def _equal(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())
