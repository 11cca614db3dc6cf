"""Errors as the problem documents of RFC 9457."""

import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from aiohttp import web
from pydantic import ValidationError
from pydantic_core import to_json

from slatepace.schemas.errors import MessageError, PolicyError, describe
from slatepace.streams.backend import Overloaded, Unavailable

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
HEADERS = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.TOO_MANY_REQUESTS: {"Retry-After": "1"},
    HTTPStatus.SERVICE_UNAVAILABLE: {"Retry-After": "1"},
}


class Problem(Exception):
    """A refusal with its HTTP status. `members` are added to the document."""

    def __init__(self, status: HTTPStatus, detail: str, **members: Any) -> None:
        super().__init__(detail)
        self.status, self.members = status, members


def problem(
    status: int, detail: str, headers: Mapping[str, str] | None = None, **members: Any
) -> web.Response:
    known = HTTPStatus(status)
    # A detail may quote a path or header that is not UTF-8.
    detail = detail.encode(errors="replace").decode()
    document = {"type": "about:blank", "title": known.phrase, "status": int(status), "detail": detail}
    headers = headers or HEADERS.get(known)
    return web.Response(
        status=status, body=to_json(document | members), content_type=MEDIA_TYPE, headers=headers
    )


def response_for(error: Exception) -> web.Response:
    match error:
        case Problem():
            return problem(error.status, str(error), **error.members)
        case web.HTTPMethodNotAllowed():
            allowed = error.headers["Allow"]
            return problem(error.status, f"this path takes {allowed}", {"Allow": allowed})
        case web.HTTPNotFound():
            return problem(error.status, "there is no such path; /openapi.json lists them")
        case MessageError() | PolicyError():
            return problem(HTTPStatus.UNPROCESSABLE_ENTITY, str(error))
        case ValidationError():
            return problem(HTTPStatus.UNPROCESSABLE_ENTITY, describe(error))
        case Overloaded():
            return problem(HTTPStatus.TOO_MANY_REQUESTS, str(error))
        case Unavailable():
            return problem(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
    log.error("a call could not be handled", exc_info=error)
    return problem(
        HTTPStatus.INTERNAL_SERVER_ERROR, "the call could not be handled; the server's log says why"
    )
