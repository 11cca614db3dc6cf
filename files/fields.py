"""How each field of a message, and each condition on a row, reads its column."""

import operator
from functools import lru_cache
from typing import Any, get_args

from slatepace.files.cells import REMEMBERED_CELLS, Cells, Reader
from slatepace.files.mapping import Mapping, RowCondition, TimeField
from slatepace.schemas.fields import SECONDS_PER_UNIT, as_text

NUMBERS = {
    "dwell_ms",
    "duration_ms",
    "scroll_speed",
    "rating",
    "quantity",
    "value",
    "position",
    "propensity",
    "k",
}
LISTS = {"categories", "tags", "candidates", "exclude", "history"}
STRUCTURES = {"weights", "filter", "events"}
BOUNDS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


def field_reader(cells: Cells, mapping: Mapping, is_ours: bool, is_parallel: bool) -> Reader:
    """A parallel list keeps its empty entries, so that it stays in step with the others."""
    read = _value_reader(cells) if is_ours else cells.reader(cells.own, nulls=False)
    if renamed := mapping.values.get(cells.field):
        read = _renaming(read, renamed)
    for field, unit in mapping.units.items():
        if field == cells.field:
            read = _scaling(read, 1000 * SECONDS_PER_UNIT[unit])
    if not is_parallel and not (is_ours and cells.field in LISTS):
        return read
    split = cells.reader(cells.entries)

    def read_list(cell: Any) -> list[Any] | None:
        if (entries := split(cell)) is None:
            return None
        entries = entries if isinstance(entries, list) else [entries]
        values = [entry if isinstance(entry, dict | list) else read(entry) for entry in entries]
        return values if is_parallel else [value for value in values if value is not None]

    return read_list


def _value_reader(cells: Cells) -> Reader:
    if cells.field in get_args(TimeField):
        return cells.time_reader()
    if cells.field in NUMBERS:
        return cells.reader(cells.number)
    if cells.field in STRUCTURES:
        return cells.reader(cells.structure)
    if cells.field == "type":
        return cells.reader(str.lower)
    if cells.field == "title":
        return cells.reader(str, nulls=False)
    return cells.reader(cells.identifier)


def _label(value: Any) -> str:
    return "" if value is None else str(as_text(value)).casefold()


def _renaming(read: Reader, renamed: dict[str, Any]) -> Reader:
    by_label = {_label(theirs): ours for theirs, ours in renamed.items()}
    return lambda cell: by_label.get(_label(value := read(cell)), value)


def _scaling(read: Reader, factor: float) -> Reader:
    return lambda cell: value * factor if type(value := read(cell)) in (int, float) else value


def condition_test(cells: Cells, condition: RowCondition) -> Reader:
    """An empty cell is the label "", and is within no bounds."""
    bounds = [
        (holds, limit) for key, holds in BOUNDS.items() if (limit := getattr(condition, key)) is not None
    ]
    wanted, unwanted = (
        {_label(value) for value in given or ()} for given in (condition.any_of, condition.none_of)
    )
    name = cells.reader(cells.identifier)
    measure = cells.reader(lambda text: n if isinstance(n := cells.number(text), float) else cells.time(text))

    def test(cell: Any) -> bool:
        if bounds:
            amount = measure(cell)
            if not isinstance(amount, int | float | None):
                raise ValueError(f"{cells.column}: should be a number or a time (got {amount!r:.60})")
            if amount is None or not all(holds(amount, limit) for holds, limit in bounds):
                return False
        value = name(cell)
        if condition.pattern and not condition.pattern.search("" if value is None else str(as_text(value))):
            return False
        return _label(value) not in unwanted and (condition.any_of is None or _label(value) in wanted)

    return lru_cache(REMEMBERED_CELLS)(test) if cells.table.delimiter else test
