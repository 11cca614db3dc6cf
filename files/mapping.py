"""The settings that say how a team's rows become messages."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, field_validator, model_validator

from slatepace.files.text import read_toml, validated
from slatepace.schemas.errors import FileError
from slatepace.schemas.fields import Duration, as_labels
from slatepace.schemas.inputs import Event, Item, Request
from slatepace.schemas.match import Condition
from slatepace.schemas.rules import Section

FIELDS = {*Event.model_fields, *Item.model_fields, *Request.model_fields}

TimeField = Literal["timestamp", "published_at", "expires_at", "updated_at"]
Names = Annotated[list[str], Field(min_length=1), BeforeValidator(as_labels)]


def head(field: str) -> str:
    """The field that holds a dotted one such as `context.country`, or else the field itself."""
    return start if (start := field.partition(".")[0]) in ("candidates", "context") else field


class RowCondition(Condition):
    pattern: re.Pattern[str] | None = None


Where = dict[str, RowCondition]


class Format(Section):
    """How cells are spelled. What is left unset is read from the file."""

    encoding: str | None = None
    delimiter: str | None = Field(None, pattern=r'^[^"\r\n\d]{1,4}$')
    header: dict[str, Names] | Names = Field(default_factory=dict)
    decimal: Literal[".", ","] | None = None
    dates: Literal["day-first", "month-first", "year-first"] | None = None
    times: dict[TimeField, str] = Field(default_factory=dict)
    timezone: ZoneInfo = ZoneInfo("UTC")
    list_separator: str = Field("|", min_length=1)
    nulls: list[str] = Field(["NULL", "null", "NaN", "nan", "None", "NA", "N/A", "n/a", "#N/A", "\\N"])

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, encoding: str | None) -> str | None:
        try:
            "".encode(encoding or "utf-8")
        except LookupError as error:
            raise ValueError(str(error)) from None
        return encoding


class Case(Section):
    """Sets event fields in the rows that match. The first case that matches wins."""

    where: Where = Field(default_factory=dict)
    set: dict[str, Any]


class Rule(Section):
    """Makes a message from each matching row, in the files that have the columns it names."""

    where: Where = Field(default_factory=dict)
    columns: dict[str, str] = Field(default_factory=dict)
    set: dict[str, Any] = Field(default_factory=dict)


class EventRule(Rule):
    """The fields in `each` hold parallel lists, which give one event for each entry."""

    each: list[str] = Field(default_factory=list)
    positions: bool = False
    delay: Duration = 0.0

    @model_validator(mode="after")
    def _lists_are_columns(self) -> Self:
        if self.positions and not self.each:
            raise ValueError("positions needs each")
        if fixed := self.set.keys() & self.each:
            raise ValueError(f"{min(fixed)} cannot be in both set and each")
        return self


class Mapping(Section):
    """A mapping file. Its keys are described in docs/files.md."""

    query: str | None = None
    columns: dict[str, Names] = Field(default_factory=dict)
    set: dict[str, Any] = Field(default_factory=dict)
    where: Where = Field(default_factory=dict)
    values: dict[str, dict[str, Any]] = Field(default_factory=dict)
    units: dict[Literal["dwell_ms", "duration_ms"], Literal["ms", "s", "m", "h"]] = Field(
        default_factory=dict
    )
    format: Format = Field(default_factory=Format)
    case: list[Case] = Field(default_factory=list)
    events: list[EventRule] = Field(default_factory=list)
    requests: list[Rule] = Field(default_factory=list)
    items: list[Rule] = Field(default_factory=list)

    @model_validator(mode="after")
    def _fields_exist(self) -> Self:
        for place, named, known in (
            ("set", self.set, FIELDS),
            ("values", self.values, FIELDS),
            *(("case", case.set, Event.model_fields) for case in self.case),
            *(("events", [*r.columns, *r.set, *r.each], Event.model_fields) for r in self.events),
            *(("requests", [*r.columns, *r.set], Request.model_fields) for r in self.requests),
        ):
            if unknown := [field for field in named if head(field) not in known]:
                raise ValueError(
                    f"{place}: no field {unknown[0]!r}; the fields are {', '.join(sorted(known))}"
                )
        return self


def load_mapping(
    path: str | Path | None = None, columns: Sequence[str] | None = (), sets: Sequence[str] | None = ()
) -> Mapping:
    """Reads a mapping file, and lays the flags `--column` and `--set` over it.

    Args:
        path: A mapping in TOML, or None for an empty one.
        columns: Texts of the form `ours=theirs`, each naming the column that holds a field.
        sets: Texts of the form `field=value`, each giving every row that value.

    Returns:
        The mapping to pass to `open_log`.

    Raises:
        FileError: The file cannot be read, or it or a flag has an unknown key or a bad value.

    >>> load_mapping(None, columns=["user_id=customer"], sets=["type=purchase"]).columns
    {'user_id': ['customer']}
    """
    mapping = Mapping() if path is None else read_toml(Path(path), Mapping)
    flagged: dict[str, list[str]] = {}
    for field, column in _pairs("--column", "ours=theirs", columns):
        flagged.setdefault(field, []).append(column)
    constants = {field: value for field, value in mapping.set.items() if field not in flagged}
    constants |= dict(_pairs("--set", "field=value", sets))
    return validated(
        dict(mapping) | {"columns": mapping.columns | flagged, "set": constants}, Mapping, "the flags"
    )


def _pairs(flag: str, shape: str, given: Sequence[str] | None) -> list[tuple[str, str]]:
    parts = [text.partition("=") for text in given or ()]
    for field, sign, value in parts:
        if not field or not sign:
            raise FileError(f"{flag} {field}{sign}{value}: should be written {flag} {shape}")
    return [(field.strip(), value.strip()) for field, _, value in parts]
