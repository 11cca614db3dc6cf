"""The OpenAPI document, from the table of routes and the messages' schemas."""

import re
from functools import cache
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import JsonSchemaMode
from pydantic_core import to_json

from slatepace.schemas.fields import MAX_ID_LENGTH
from slatepace.web.access import Role
from slatepace.web.bodies import JSON
from slatepace.web.problems import MEDIA_TYPE
from slatepace.web.routes import ROUTES, Route

TEXT = {"type": "string", "minLength": 1, "maxLength": MAX_ID_LENGTH}
OPTIONS = {
    "force": {"in": "query", "schema": TEXT, "description": "`true` allows a field that no item has."},
    "surface": {"in": "query", "schema": TEXT, "description": "Whose policy; `default` if left out."},
    "If-Match": {"in": "header", "schema": TEXT, "description": "The ETag or version to be replaced."},
}
TOKENS = {
    "apiToken": {"type": "http", "scheme": "bearer", "description": "SLATEPACE_API_TOKEN, if it is set."},
    "adminToken": {"type": "http", "scheme": "bearer", "description": "SLATEPACE_ADMIN_TOKEN, if it is set."},
}
SECURITY = {Role.ANYONE: [], Role.CALLER: list(TOKENS), Role.ADMIN: ["adminToken"]}


class Problem(BaseModel):
    """An error, as in RFC 9457. `detail` names the field and the cause."""

    type: str
    title: str
    status: int
    detail: str


@cache
def openapi_json() -> bytes:
    kinds = dict.fromkeys(kind for route in ROUTES for kind in (route.takes, route.gives, Problem) if kind)
    mode: JsonSchemaMode = "validation"
    by_key, definitions = TypeAdapter.json_schemas(
        [(kind, mode, TypeAdapter(kind)) for kind in kinds], ref_template="#/components/schemas/{model}"
    )
    schemas = {kind: {"schema": schema} for (kind, _), schema in by_key.items()}
    paths: dict[str, dict[str, Any]] = {}
    for route in ROUTES:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    components = {"schemas": definitions["$defs"], "securitySchemes": TOKENS}
    info = {"title": "Slatepace", "version": version("slatepace")}
    return to_json({"openapi": "3.1.0", "info": info, "paths": paths, "components": components})


def _operation(route: Route, schemas: dict[Any, Any]) -> dict[str, Any]:
    ids = re.findall(r"{(\w+)}", route.path)
    failures = {403, 422, 503}
    failures |= {401, 429} if route.role else set()
    failures |= {400, 408, 413, 415} if route.takes else set()
    failures |= {404} if ids or "surface" in route.options else set()
    failures |= {412} if "If-Match" in route.options else set()
    responses: dict[int, dict[str, Any]] = (
        {200: {"content": {JSON: schemas[route.gives]}}} if route.gives else {204: {}}
    )
    responses |= {status: {"content": {MEDIA_TYPE: schemas[Problem]}} for status in sorted(failures)}
    operation: dict[str, Any] = {
        "operationId": route.handler.__name__,
        "summary": route.handler.__doc__,
        "security": [{name: []} for name in SECURITY[route.role]],
        "parameters": [
            *({"name": name, "in": "path", "required": True, "schema": TEXT} for name in ids),
            *({"name": name, **OPTIONS[name]} for name in route.options),
        ],
        "responses": {
            str(status): {"description": HTTPStatus(status).phrase, **content}
            for status, content in responses.items()
        },
    }
    if route.takes:
        content = dict.fromkeys(route.media_types, schemas[route.takes])
        operation["requestBody"] = {"required": True, "content": content}
    return operation
