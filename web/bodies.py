"""Reads a call's body within the limits, and checks the messages in it."""

import asyncio
import random
import time
import tomllib
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

import msgspec
import numpy as np
from aiohttp import web
from pydantic import StrictBool, TypeAdapter, ValidationError

from slatepace.agents.router import check, check_time
from slatepace.files.policy import parse_policy
from slatepace.schemas.errors import MessageError, PolicyError, describe
from slatepace.schemas.inputs import ItemUpdate, Request, Row
from slatepace.schemas.policy import Policy
from slatepace.streams.backend import Overloaded, RankCall, as_json
from slatepace.web.problems import Problem

JSON, TOML = "application/json", "application/toml"
MOST_BYTES, MOST_POLICY_BYTES, MOST_MESSAGE_BYTES = 2_000_000, 256_000, 256_000
MOST_BYTES_HELD = 64_000_000
BODY_SECONDS = 10.0
MOST_MESSAGES = MOST_CANDIDATES = 10_000
MOST_NESTING = 32
# Decoding takes about k³, and nothing else is answered meanwhile.
MOST_K = 100
CALL_FIELDS = (*Request.model_fields, "dry_run", "policy")

_fields_of = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_entries_of = msgspec.json.Decoder(list[msgspec.Raw]).decode
_whole = msgspec.json.Decoder(msgspec.Raw).decode
_flag = TypeAdapter(StrictBool).validate_json
# A request's id is no secret, and the system's generator would let another thread take the interpreter.
_ids = random.Random()
_NULL = msgspec.Raw(b"null")
# A bracket is a step in or out, and a quote is 0.
_STEPS = bytes.maketrans(b'[{]}"', b"\x01\x01\xff\xff\x00")
_OTHER_BYTES = bytes(set(range(256)) - set(b'[{]}"'))


class BodyReader:
    """Counts the bytes of the bodies that are arriving or being worked on, and refuses more than a limit."""

    def __init__(self) -> None:
        self._held = 0

    def admit(self, request: web.Request, media_types: tuple[str, ...], most: int) -> int:
        """Returns the bytes to `release` when the call has been answered."""
        # A browser sends a page's form or plain text anywhere, without asking the server first.
        if request.content_type not in media_types:
            raise Problem(
                HTTPStatus.UNSUPPORTED_MEDIA_TYPE, f"Content-Type: should be {' or '.join(media_types)}"
            )
        if "Content-Encoding" in request.headers:
            raise Problem(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Content-Encoding: send the body uncompressed")
        size = most if request.content_length is None else request.content_length
        _refuse_too_large(size, most)
        if self._held + size > MOST_BYTES_HELD:
            raise Overloaded(f"{self._held:,} bytes of other calls are being read or worked on")
        self._held += size
        return size

    def release(self, size: int) -> None:
        self._held -= size


async def read_body(request: web.Request, most: int) -> bytes:
    body = bytearray()
    try:
        body += request.content.read_nowait()
        if not request.content.at_eof():
            async with asyncio.timeout(BODY_SECONDS):
                while len(body) <= most and (piece := await request.content.readany()):
                    body += piece
    except TimeoutError:
        raise Problem(
            HTTPStatus.REQUEST_TIMEOUT, f"the body did not arrive within {BODY_SECONDS:g} s"
        ) from None
    except (ConnectionError, web.RequestPayloadError):
        raise Problem(HTTPStatus.BAD_REQUEST, "the body was cut short") from None
    _refuse_too_large(len(body), most)
    return bytes(body).removeprefix(b"\xef\xbb\xbf")


def _refuse_too_large(size: int, most: int) -> None:
    if size > most:
        raise Problem(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"the body is over the limit of {most:,} bytes")


def _is_too_deep(text: bytes) -> bool:
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in text else text
    if (marks := unescaped.translate(_STEPS, _OTHER_BYTES)).count(1) <= MOST_NESTING:
        return False
    steps = np.frombuffer(marks, np.int8)
    in_text = np.logical_xor.accumulate(steps == 0)
    return bool(steps[~in_text].cumsum().max(initial=0) > MOST_NESTING)


def _refuse_too_deep(text: bytes) -> None:
    if _is_too_deep(text):
        raise Problem(HTTPStatus.BAD_REQUEST, f"the body is nested more than {MOST_NESTING} levels deep")


def _decoded(decode: Any, body: bytes) -> Any:
    _refuse_too_deep(body)
    try:
        return decode(body)
    except msgspec.ValidationError as error:
        raise MessageError(f"the body: {error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Problem(HTTPStatus.BAD_REQUEST, f"the body is not JSON: {error}") from None


def _rank_fields(body: bytes) -> dict[str, msgspec.Raw]:
    """The depth of `candidates` is left to check, since that takes as long as reading plain ones."""
    try:
        given = _fields_of(body)
    except (ValueError, msgspec.DecodeError, RecursionError):
        given = _decoded(_fields_of, body)
    _refuse_too_deep(b"{%b}" % b",".join([raw for name, raw in given.items() if name != "candidates"]))
    return given


def rank_call(body: bytes) -> RankCall:
    """The request is read as a worker reads one from its topic. A null field counts as left out."""
    now, given = time.time(), _rank_fields(body)
    if unknown := [name for name in given if name not in CALL_FIELDS]:
        raise MessageError(f"{unknown[0]:.60}: unknown field; the fields are {', '.join(CALL_FIELDS)}")
    fields: dict[str, Any] = {name: raw for name, raw in given.items() if raw != _NULL or name == "user_id"}
    try:
        dry_run = "dry_run" in fields and _flag(bytes(fields.pop("dry_run")))
    except ValidationError:
        raise MessageError("dry_run: should be true or false") from None
    policy = read_policy(bytes(fields.pop("policy")), JSON) if "policy" in fields else None
    payload = msgspec.json.encode({"request_id": f"{_ids.getrandbits(128):032x}", "timestamp": now} | fields)
    try:
        request = check("requests", payload, now)
    except MessageError:
        _refuse_too_deep(body)
        raise
    assert isinstance(request, Request)
    if request.candidates and request.candidates.fields:
        _refuse_too_deep(body)
    listed = k = 0
    parts: Sequence[Row | Request] = request.rows or [request]
    for part in parts:
        listed += len((request.candidates if part.candidates is None else part.candidates) or ())
        k = max(k, part.k or request.k)
    if listed > MOST_CANDIDATES:
        raise MessageError(f"candidates: {listed:,} are more than the limit of {MOST_CANDIDATES:,} over HTTP")
    if k > MOST_K:
        raise MessageError(f"k: {k} is more than the limit of {MOST_K} over HTTP")
    # One line, on which the user's id is written as in every other message.
    fields |= {"request_id": request.request_id, "user_id": request.user_id, "timestamp": request.timestamp}
    line = msgspec.json.encode(fields).replace(b"\n", b" ").replace(b"\r", b" ")
    return RankCall(request, line, now, dry_run or policy is not None, policy)


def messages_in(body: bytes) -> tuple[list[msgspec.Raw], bool]:
    """The messages, still unchecked, and whether they came as a list."""
    if not body.lstrip().startswith(b"["):
        return [_decoded(_whole, body)], False
    if len(entries := _decoded(_entries_of, body)) > MOST_MESSAGES:
        raise MessageError(
            f"{len(entries):,} messages are more than the limit of {MOST_MESSAGES:,} in a call"
        )
    return entries, True


def read_message(topic: str, payload: bytes) -> Any:
    if len(payload) > MOST_MESSAGE_BYTES:
        raise MessageError(f"{len(payload):,} bytes are more than the limit of {MOST_MESSAGE_BYTES:,}")
    return check(topic, payload, time.time())


def read_update(item_id: str, body: bytes) -> ItemUpdate:
    _refuse_too_large(len(body), MOST_MESSAGE_BYTES)
    update = ItemUpdate.model_validate_json(
        msgspec.json.encode({"item_id": item_id} | _decoded(_fields_of, body))
    )
    if update.item_id != item_id:
        raise MessageError("item_id: differs from the one in the path")
    check_time(update, time.time())
    return update


def read_policy(body: bytes, media_type: str) -> Policy:
    if len(body) > MOST_POLICY_BYTES:
        raise PolicyError(f"policy: {len(body):,} bytes are more than the limit of {MOST_POLICY_BYTES:,}")
    try:
        if media_type == TOML:
            body = as_json(parse_policy(body.decode()))
            # What a missing file gives, or one that curl's -d has joined into a single comment.
            if body == b"{}":
                raise PolicyError("policy: the TOML has no key, and would drop every rule; DELETE does that")
        return Policy.model_validate_json(bytes(_decoded(_whole, body)))
    except ValidationError as error:
        raise PolicyError(f"policy: {describe(error)}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Problem(HTTPStatus.BAD_REQUEST, f"the body is not TOML: {error}") from None
