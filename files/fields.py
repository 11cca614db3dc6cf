"""How each field of a message, and each condition on a row, reads its column."""

import operator
import re
from collections.abc import Callable
from datetime import timedelta
from functools import cache
from typing import Annotated, Any, get_args

from pydantic import TypeAdapter, ValidationError

from slatepace.files.cells import Cells
from slatepace.files.mapping import Mapping, RowCondition, TimeField
from slatepace.files.times import Times
from slatepace.schemas.errors import describe
from slatepace.schemas.fields import SECONDS_PER_UNIT, EventType, Id, as_text
from slatepace.schemas.inputs import Event, Item, Request

LENGTHS = {"dwell_ms", "duration_ms"}
NUMBERS = {"scroll_speed", "rating", "quantity", "value", "position", "propensity", "k", "candidates.score"}
LISTS = {"categories", "tags", "candidates", "exclude", "history", "why"}
STRUCTURES = {"weights", "filter", "events", "context", "rows"}
CANDIDATE_TYPES = {"candidates.item_id": Id, "candidates.score": float}
BOUNDS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
DURATION = TypeAdapter(timedelta)

Model = type[Event] | type[Item] | type[Request]
Reader = Callable[[Any], Any]


class UnknownType(ValueError):
    """Holds an event type that is a team's own."""


def entry_reader(cells: Cells, mapping: Mapping, model: Model, field: str) -> Reader:
    """Reads a cell, or one entry of a list. An empty one is None."""
    read_text, nulls = _text_reader(cells, mapping, model, field)
    renamed = {_label(theirs): ours for theirs, ours in mapping.values.get(field, {}).items()}
    unit = next((unit for name, unit in mapping.units.items() if name == field), "ms")
    is_time = field in get_args(TimeField)

    def read(cell: Any) -> Any:
        value: Any = None if cell != cell else str(cell) if is_time and type(cell) in (int, float) else cell
        if type(value) is str:
            text = value.strip() if cells.is_text else value
            value = None if text in nulls else read_text(text)
        if renamed:
            value = renamed.get(_label(value), value)
        if isinstance(value, timedelta):
            return value / timedelta(milliseconds=1)
        is_scaled = unit != "ms" and type(value) in (int, float)
        return value * (1000 * SECONDS_PER_UNIT[unit]) if is_scaled else value

    return read


def _text_reader(cells: Cells, mapping: Mapping, model: Model, field: str) -> tuple[Reader, set[str]]:
    """The way to read a field's text, and the texts that mean empty."""
    is_ours = field in model.model_fields or field in CANDIDATE_TYPES
    if field in get_args(TimeField) if is_ours else cells.column in cells.table.times:
        return Times(cells, field).read, cells.nulls
    if not is_ours or field == "title":
        return str if is_ours else cells.own, {""}
    if field in LENGTHS:
        is_duration = re.compile(r"P\w|.*\d:\d\d:\d\d").match
        return (
            lambda text: DURATION.validate_python(text) if is_duration(text) else cells.number(text),
            cells.nulls,
        )
    read = cells.number if field in NUMBERS else cells.structure if field in STRUCTURES else cells.identifier
    return str.lower if field == "type" else read, cells.nulls


def list_reader(cells: Cells, mapping: Mapping, read: Reader) -> Reader:
    """Lists inside the list are flattened. Objects in it are candidates, whose keys the mapping may name."""
    named = {field: names for field, names in mapping.columns.items() if field.startswith("candidates.")}
    keys = {name: field.partition(".")[2] for field, names in named.items() for name in names}

    def read_list(cell: Any) -> list[Any] | None:
        if (entries := cells.listed(cell)) is None:
            return None
        values = []
        for entry in entries:
            if isinstance(entry, list):
                values += [value for value in read_list(entry) or () if value not in values]
            elif isinstance(entry, dict):
                values.append({keys.get(key, key): value for key, value in entry.items()} if keys else entry)
                if "item_id" not in values[-1]:
                    advice = "; for candidates, name its key with --column candidates.item_id=KEY"
                    raise ValueError(f"{cells.column}: has an object with no item_id{advice}")
            elif (value := read(entry)) is not None:
                values.append(value)
        return values

    return read_list


@cache
def validator(model: Model, field: str) -> Reader:
    """Checks one value by its field's own type. A request's lists and objects are left to the whole model."""
    info = None if model is Request and field in LISTS | STRUCTURES else model.model_fields.get(field)
    kind: Any = Annotated[info.annotation, None, *info.metadata] if info else CANDIDATE_TYPES.get(field, Any)
    check = TypeAdapter(kind).validator.validate_python

    def validate(value: Any) -> Any:
        if model is Event and field == "type" and type(value) is str and value not in get_args(EventType):
            raise UnknownType(value)
        try:
            return None if value is None else check(value)
        except ValidationError as error:
            raise ValueError(f"{field}: {describe(error)} (got {value!r:.60})") from None

    return validate


def _label(value: Any) -> str:
    return "" if value is None else str(as_text(value)).casefold()


def condition_test(cells: Cells, condition: RowCondition) -> Reader:
    """An empty cell is the label "", and is within no bounds."""
    bounds = [
        (holds, limit) for key, holds in BOUNDS.items() if (limit := getattr(condition, key)) is not None
    ]
    wanted, unwanted = (
        {_label(value) for value in given or ()} for given in (condition.any_of, condition.none_of)
    )
    name, times = entry_reader(cells, Mapping(), Event, "item_id"), Times(cells, "timestamp")

    def test(cell: Any) -> bool:
        value = name(cell)
        if bounds:
            amount = value if type(value) is not str else cells.number(value)
            amount = times.read(amount) if type(amount) is str else amount
            if not isinstance(amount, int | float) or not all(
                holds(amount, limit) for holds, limit in bounds
            ):
                return False
        if condition.pattern and not condition.pattern.search("" if value is None else str(as_text(value))):
            return False
        return _label(value) not in unwanted and (condition.any_of is None or _label(value) in wanted)

    return test
