"""Turns what a Python caller passes (dicts, models, files and data frames) into checked messages."""

import os
import time
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

import narwhals as nw
from narwhals.dependencies import is_into_dataframe
from narwhals.typing import IntoDataFrame
from pydantic import BaseModel, ValidationError

from slatepace.agents.router import check_time
from slatepace.files.policy import read_policy
from slatepace.schemas.errors import FileError, MessageError, PolicyError, describe
from slatepace.schemas.export import TOPIC_MODELS
from slatepace.schemas.inputs import Item, ItemUpdate, Request
from slatepace.schemas.policy import Policy

M = TypeVar("M", bound=BaseModel)
Message = Mapping[str, Any] | BaseModel
Messages = Message | Iterable[Message] | IntoDataFrame | str | os.PathLike[str]
PolicyLike = Policy | Mapping[str, Any] | str | os.PathLike[str]


def policy_of(given: PolicyLike) -> Policy:
    if isinstance(given, str | os.PathLike):
        return read_policy(Path(given))
    try:
        return Policy.model_validate(given)
    except ValidationError as error:
        raise PolicyError(f"policy: {describe(error)}") from None


def checked(kind: type[M], given: Any, place: str = "", extra: Literal["forbid"] | None = None) -> M:
    """One message. An error names its `place` among several."""
    try:
        if extra and (unknown := given.keys() - kind.model_fields.keys()):
            raise MessageError(
                f"{min(unknown)}: unknown field; the fields are {', '.join(kind.model_fields)}"
            )
        # A model is copied, so that its owner cannot change it under the agents.
        message = (
            given.model_copy(deep=kind in (Item, ItemUpdate))
            if isinstance(given, kind)
            else kind.model_validate(given)
        )
        check_time(message, time.time())
    except ValidationError as error:
        raise MessageError(place + describe(error)) from None
    except MessageError as error:
        raise MessageError(f"{place}{error}") from None
    return message


def request_of(fields: Mapping[str, Any]) -> Request:
    given = {name: value for name, value in fields.items() if value is not None}
    defaults = {"request_id": uuid.uuid4().hex, "user_id": None, "timestamp": time.time()}
    return checked(Request, defaults | given, extra="forbid")


def column_values(column: nw.Series[Any]) -> list[Any]:
    """A column as plain Python values, with None for each library's own kind of null."""
    values = column.to_list()
    if column.dtype == nw.Object:
        values = [value.tolist() if hasattr(value, "tolist") else value for value in values]
    if column.null_count():
        values = [
            None if is_null else value
            for value, is_null in zip(values, column.is_null().to_list(), strict=True)
        ]
    return values


def messages_of(kind: type[M], given: Any) -> list[M]:
    topic = next(name for name, model in TOPIC_MODELS.items() if model is kind)
    if isinstance(given, str | os.PathLike):
        given = _from_file(topic, Path(given))
    elif isinstance(given, Mapping | BaseModel):
        given = [given]
    elif is_into_dataframe(given):
        frame = nw.from_native(given, eager_only=True)
        rows = zip(*map(column_values, frame.iter_columns()), strict=True)
        given = (dict(zip(frame.columns, row, strict=True)) for row in rows)
        if kind is ItemUpdate:
            # A frame has a null wherever a row says nothing, which must not erase the field.
            given = ({name: value for name, value in row.items() if value is not None} for row in given)
    return [checked(kind, each, f"{topic}[{index}]: ") for index, each in enumerate(given)]


def _from_file(topic: str, path: Path) -> Iterable[Any]:
    from slatepace.files.log import open_topic  # the log reader is slow to import
    from slatepace.files.mapping import load_mapping
    from slatepace.files.updates import UpdateFile

    mapping = load_mapping(None)
    messages = UpdateFile(path, mapping) if topic == "item-updates" else open_topic(topic, path, mapping)
    if letters := messages.dead_letters:
        more = f" (and {len(letters) - 1:,} more lines cannot be used)" if letters[1:] else ""
        raise FileError(f"{path}, line {letters[0].offset}: {letters[0].reason}{more}")
    return messages
