"""Turns a rule into one SQL query, which joins a file's rows to their cells' values and makes messages."""

from collections.abc import Callable, Iterable
from typing import Any

from pydantic_core import to_json

from slatepace.files.columns import BoundRule
from slatepace.files.lookups import FAULT, checker, condition_lookup, field_lookup
from slatepace.files.mapping import head
from slatepace.files.store import literal
from slatepace.schemas.errors import FileError
from slatepace.schemas.inputs import Event, Item, Request

# For each field, the SQL that gives its value as JSON.
Values = dict[str, str]


def messages_query(rule: BoundRule, lookups: dict[Any, str]) -> str:
    """Gives `line`, `entry`, `time`, `fault`, `needs_model` and `body`. A file's rules share `lookups`."""
    joins: dict[str, str] = {}

    def looked_up(make: Callable[..., str], subject: Any, column: str, *variety: Any) -> str:
        if (key := (repr(subject), column, *variety)) not in lookups:
            lookups[key] = make(rule, subject, column)
        name, cell = lookups[key], rule.table.locate(column)[0]
        joins[name] = (
            f"LEFT JOIN {name} AS {name}(cell, {name}_value) ON {name}.cell IS NOT DISTINCT FROM {cell}"
        )
        return f"{name}_value"

    tests = [looked_up(condition_lookup, test, column) for column, test in rule.tests]
    cases = [[looked_up(condition_lookup, test, column) for column, test in where] for where, _ in rule.cases]
    values = {
        field: looked_up(
            field_lookup, field, column, rule.model, field in rule.each, rule.delay * (field == "timestamp")
        )
        for field, column in rule.sources.items()
        if field not in rule.constants
    }
    kept = " AND ".join(f"{test} <> 'false'" for test in tests) or "true"
    faults = [*tests, *(test for case in cases for test in case)]
    rows = f"FROM {rule.table.name} {' '.join(joins.values())} WHERE {kept}"
    rows = (
        _spread(rule, rows, values, faults)
        if rule.each
        else f"SELECT *, 0 AS entry, {_first_fault(faults)} AS flaw {rows}"
    )
    values |= {field: _constant(rule, field, value) for field, value in rule.constants.items()}
    for case, (_, constants) in reversed(list(zip(cases, rule.cases, strict=True))):
        matches = " AND ".join(f"{test} = 'true'" for test in case) or "true"
        for field, value in constants.items():
            values[field] = f"if({matches}, {_constant(rule, field, value)}, {values.get(field, 'NULL')})"
    named = ", ".join(f"{_filled(rule, *each)} AS v{number}" for number, each in enumerate(values.items()))
    rows = f"SELECT line, entry, flaw, {named} FROM ({rows})"
    return _assembled(rule, rows, {field: f"v{number}" for number, field in enumerate(values)})


def _constant(rule: BoundRule, field: str, value: Any) -> str:
    try:
        checked = checker(rule, field)(None if value == "" else value)
    except ValueError as error:
        raise FileError(f"{rule.table.source}: cannot set {field} to {value!r}: {error}") from None
    return "NULL::VARCHAR" if checked is None else literal(to_json(checked).decode())


def _filled(rule: BoundRule, field: str, value: str) -> str:
    """An empty cell is a fault in a required field, except that a message with no user is a guest's."""
    info = rule.model.model_fields.get(field)
    if field != "candidates.item_id" and not (info and info.is_required()):
        return value
    missing = "null" if field == "user_id" else f"{FAULT}{field}: Field required"
    return f"coalesce({value}, '{missing}')"


def _spread(rule: BoundRule, rows: str, values: Values, faults: list[str]) -> str:
    """A row for each entry of a row's parallel lists. `values` come to name the entries."""
    lists = ", ".join(
        f"""try(from_json({values[field]}, '["VARCHAR"]')) AS {field}_list""" for field in rule.each
    )
    sizes = ", ".join(f"nullif(len({field}_list), 0)" for field in rule.each)
    unequal = f"if(least({sizes}) < greatest({sizes}), '{FAULT}the lists differ in length', NULL)"
    flaw = _first_fault([*faults, *(values[field] for field in rule.each), unequal])
    size = f"greatest({sizes}, (flaw IS NOT NULL)::INT)"
    sized = f"SELECT *, {flaw} AS flaw, {size} AS size FROM (SELECT *, {lists} {rows})"
    values |= {field: f"{field}_entry" for field in rule.each} | (
        {"position": "entry::VARCHAR"} if rule.positions else {}
    )
    entries = ", ".join(f"unnest({field}_list) AS {field}_entry" for field in rule.each)
    return f"SELECT *, {entries}, unnest(range(1, size + 1)) AS entry FROM ({sized})"


def _assembled(rule: BoundRule, rows: str, values: Values) -> str:
    fault, is_change = _first_fault(["flaw", *values.values()]), rule.model is Item and not rule.keeps_all
    time = f"try_cast({values.pop('updated_at') if is_change else values.get('timestamp', 'NULL')} AS DOUBLE)"
    needs_model = str(not is_change)
    if rule.model is Event:
        needs_model = f"""{values.get("item_id", "NULL")} IS NULL OR {values["type"]} = '"preference"'"""
    inner: dict[str, Values] = {"candidates": {}, "context": {}}
    for field in [field for field in values if rule.model is Request and head(field) != field]:
        inner[head(field)][field.partition(".")[2]] = values.pop(field)
    if pairs := ", ".join(f"{literal(key)}, {value}::JSON" for key, value in inner["context"].items()):
        values["context"] = f"try(json_merge_patch({values.get('context', 'NULL')}, json_object({pairs})))"
    first = next(field for field, info in rule.model.model_fields.items() if info.is_required())
    if not inner["candidates"]:
        return f"SELECT line, entry, {time}, {fault}, {needs_model}, {_object(values, first)} FROM ({rows})"
    # A request takes its other fields from its first row. A bad row stands alone.
    gathered = {field: f"arg_min({value}, line)" for field, value in values.items()}
    candidate = _object(inner["candidates"], "item_id")
    gathered["candidates"] = f"'[' || string_agg({candidate}, ',' ORDER BY line) || ']'"
    return f"""SELECT min(line), 0, arg_min({time}, line), min({fault}), true, {_object(gathered, first)}
        FROM ({rows}) GROUP BY {values["request_id"]}, {values["user_id"]}, if({fault} IS NULL, 0, line)"""


def _first_fault(values: Iterable[str]) -> str:
    faults = "".join(f"if(starts_with({value}, '!'), {value}, NULL), " for value in values)
    return f"coalesce({faults}NULL::VARCHAR)"


def _object(values: Values, first: str) -> str:
    """The SQL for a JSON object that leaves out null values. That of `first` is never null."""
    keys = {key: literal(f",{to_json(key).decode()}:") for key in values if key != first}
    pairs = "".join(f"if({values[key]} IS NULL, '', {text}), {values[key]}, " for key, text in keys.items())
    return f"""concat('{{"{first}":', {values[first]}, {pairs}'}}')"""
