"""Decides who a caller is."""

import hmac
from enum import IntEnum
from functools import lru_cache
from http import HTTPStatus

from aiohttp import web
from yarl import URL

from slatepace.web.problems import Problem
from slatepace.web.settings import ApiSettings, is_loopback


class Role(IntEnum):
    """Each may do what those before it may."""

    ANYONE, CALLER, ADMIN = range(3)


def role_of(request: web.Request, settings: ApiSettings) -> Role:
    if settings.api_token is None or settings.admin_token is None:
        _refuse_web_pages(request)
        return Role.ADMIN
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    given = token.strip().encode(errors="replace") if scheme.lower() == "bearer" else b""
    for role, secret in ((Role.CALLER, settings.api_token), (Role.ADMIN, settings.admin_token)):
        if hmac.compare_digest(given, secret.get_secret_value().encode()):
            return role
    return Role.ANYONE


def require(needed: Role, role: Role, what: str = "this call") -> None:
    if role < needed:
        status = HTTPStatus.FORBIDDEN if role else HTTPStatus.UNAUTHORIZED
        token = "SLATEPACE_ADMIN_TOKEN" if needed is Role.ADMIN else "SLATEPACE_API_TOKEN"
        raise Problem(status, f"Authorization: {what} needs 'Bearer' and the server's {token}")


def _refuse_web_pages(request: web.Request) -> None:
    """Without tokens, loopback is the only guard, and a page in the operator's browser is inside it.

    Such a page either names its origin, or has had its own host name pointed at loopback.
    """
    if not _names_loopback(request.headers.get("Host", "")):
        raise Problem(HTTPStatus.FORBIDDEN, "Host: a server without tokens answers only as localhost")
    if "Origin" in request.headers or request.headers.get("Sec-Fetch-Site", "none") != "none":
        raise Problem(HTTPStatus.FORBIDDEN, "Origin: a server without tokens answers no web page")


@lru_cache(64)
def _names_loopback(authority: str) -> bool:
    try:
        return is_loopback(URL(f"http://{authority}").host or "")
    except ValueError:
        return False
