"""Reads each distinct cell of a column once, into a table from the cell to its value as JSON."""

import time
from functools import lru_cache, partial
from typing import Any

from pydantic_core import to_json

from slatepace.files.cells import Cells
from slatepace.files.columns import BoundRule, MissingColumn
from slatepace.files.fields import (
    LISTS,
    Reader,
    UnknownType,
    condition_test,
    entry_reader,
    list_reader,
    validator,
)
from slatepace.files.mapping import RowCondition
from slatepace.files.store import literal
from slatepace.schemas.errors import FileError
from slatepace.schemas.fields import MAX_ID_LENGTH, refuse_future
from slatepace.schemas.inputs import Item

# In place of a bad value stands its cause, after one of these marks. No JSON starts with "!".
FAULT, FATAL, OWN_TYPE = "! ", "!!", "!?"
RECENT_ENTRIES = 50_000
PLAIN_ID = r"[\w-]*\d[\w-]*|[\w.-]+:\d+"
PLAIN_TIME = r"20\d\d-\d\d-\d\d[T ]([01]\d|2[0-3]):\d\d:[0-5]\d(\.\d{1,6})?(Z|\+00|\+00:00)"


def field_lookup(rule: BoundRule, field: str, column: str) -> str:
    """For parallel lists, the value is a list of each entry's JSON."""
    cells = Cells(rule.table, column, rule.mapping.format)
    read = entry_reader(cells, rule.mapping, rule.model, field)
    if field in LISTS and field in rule.model.model_fields:
        read = list_reader(cells, rule.mapping, read)
    check = checker(rule, field)
    if field in rule.each:
        encode_new = partial(_encoded, lambda entry: check(read(entry)))
        encode_known = lru_cache(RECENT_ENTRIES, typed=True)(encode_new)

        def encode(entry: Any) -> str | None:
            return encode_new(entry) if type(entry) not in (str, int, float) else encode_known(entry)

        return _lookup(cells, lambda cell: list(map(encode, cells.listed(cells.decode(cell)) or ())))
    return _lookup(cells, lambda cell: check(read(cells.decode(cell))), _plain_value(cells, rule, field))


def condition_lookup(rule: BoundRule, condition: RowCondition, column: str) -> str:
    cells = Cells(rule.table, column, rule.mapping.format)
    test = condition_test(cells, condition)
    return _lookup(cells, lambda cell: test(cells.decode(cell)))


def checker(rule: BoundRule, field: str) -> Reader:
    """Validates a value and, if it is the message's time, adds the rule's delay."""
    validate, now = validator(rule.model, field), time.time()

    def check_time(value: Any) -> Any:
        if (moment := validate(value)) is not None:
            refuse_future(moment := moment + rule.delay, now)
        return moment

    return check_time if field == "timestamp" and rule.model is not Item else validate


def _encoded(read: Reader, cell: Any) -> str | None:
    try:
        return None if (value := read(cell)) is None else to_json(value).decode()
    except ValueError as error:
        mark = (
            FATAL if isinstance(error, FileError) else OWN_TYPE if isinstance(error, UnknownType) else FAULT
        )
        return f"{mark}{error}"


def _lookup(cells: Cells, read: Reader, plain: str = "NULL::VARCHAR") -> str:
    store = cells.table.store
    if cells.keys and next(cells.texts(), None) is None:
        raise MissingColumn(cells.table, cells.column)
    lookup = store.create(f"AS SELECT cell, {plain} AS value FROM {cells.distinct} WHERE value IS NOT NULL")
    others = store.create(f"AS FROM {cells.distinct} ANTI JOIN {lookup} USING (cell)")
    store.insert(lookup, ((cell, _encoded(read, cell)) for (cell,) in store.rows(others)))
    store.run(f"DROP TABLE {cells.distinct}; DROP TABLE {others}")
    return lookup


def _plain_value(cells: Cells, rule: BoundRule, field: str) -> str:
    """SQL that reads ids, times and candidates as machines write them, which seldom repeat. Else null."""
    text, settings = "cell", rule.mapping.format
    if cells.table.objects:
        text = """if(json_type(cell) IN ('VARCHAR', 'UBIGINT'), cell ->> '$', NULL)"""
    is_as_written = not cells.keys and field in rule.model.model_fields and field not in rule.mapping.values
    if is_as_written and field == "candidates" and not any("." in each for each in rule.mapping.columns):
        return """if(starts_with(cell, '[{"item_id"') AND json_valid(cell), cell, NULL)"""
    if is_as_written and field.endswith("_id"):
        is_id = f"{text} NOT IN ({', '.join(map(literal, cells.nulls))}) AND len(cell) <= {MAX_ID_LENGTH}"
        return f"if({is_id} AND regexp_full_match({text}, '{PLAIN_ID}'), to_json({text})::VARCHAR, NULL)"
    if not is_as_written or field not in ("timestamp", "updated_at") or field in settings.times:
        return "NULL::VARCHAR"
    moment = f"""{rule.delay!r}::DOUBLE + CASE
        WHEN regexp_full_match({text}, '1[0-8][0-9]{{8}}') THEN ({text})::DOUBLE
        WHEN regexp_full_match({text}, '1[0-8][0-9]{{11}}') THEN ({text})::DOUBLE / 1000
        WHEN regexp_full_match({text}, '{PLAIN_TIME}{"?" if settings.timezone.key == "UTC" else ""}')
        THEN epoch_us(try_cast({text} AS TIMESTAMP)) / 1e6 END"""
    return f"nullif(least(coalesce({moment}, 'inf'), {(now := int(time.time()))}), {now})::VARCHAR"
