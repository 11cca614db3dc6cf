"""Applies one rule of a mapping to the rows of one file."""

import operator
import re
import shlex
from collections.abc import Callable
from difflib import get_close_matches
from typing import Any

from slatepace.files.cells import Cells, Reader
from slatepace.files.mapping import EventRule, Mapping, RowCondition, Rule, Where
from slatepace.files.tables import Row, Table
from slatepace.schemas.errors import InputError
from slatepace.schemas.fields import SECONDS_PER_UNIT, as_epoch_seconds, as_text
from slatepace.schemas.inputs import Event, Item, Request

ROW_ID = "#row"
SHOWN_COLUMNS = 40
TIMES = {"timestamp", "published_at", "expires_at", "updated_at"}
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

Model = type[Event] | type[Item] | type[Request]
Test = Callable[[Row], bool]


class MissingColumn(InputError):
    def __init__(self, table: Table, name: str, field: str | None = None) -> None:
        listed = ", ".join(column or '""' for column in table.columns[:SHOWN_COLUMNS])
        text = f"{table.path}: no column {name!r}. Its columns are: {listed}."
        if field:
            nearest = [*get_close_matches(name, table.columns, 1), "COLUMN"][0]
            text += f" Name the one that holds {field} with --column {shlex.quote(f'{field}={nearest}')}"
            text += {
                "type": ", or give every row one with --set type=click",
                "request_id": f" ({ROW_ID} numbers the rows)",
            }.get(field, "")
        super().__init__(text)


class RowReader:
    """Gives the fields of the messages that one rule makes from a row."""

    def __init__(
        self, table: Table, mapping: Mapping, model: Model, rule: Rule, keeps_all: bool = False
    ) -> None:
        """`keeps_all` is for a catalogue, whose other columns are the team's own fields."""
        self.table, self.mapping, self.model = table, mapping, model
        self.each = rule.each if isinstance(rule, EventRule) else []
        self.delay = rule.delay if isinstance(rule, EventRule) else 0.0
        self.positions = isinstance(rule, EventRule) and rule.positions
        self.sources = self._sources(rule, keeps_all)
        self.filtered = [name for name in mapping.where if self._column(name) is not None]
        self.tests = self._tests({name: mapping.where[name] for name in self.filtered}) + self._tests(
            rule.where
        )
        cases = mapping.case if model is Event else []
        self.cases = [(self._tests(case.where), self._constants(case.set)) for case in cases]
        shared = {
            field: value
            for field, value in mapping.set.items()
            if field in model.model_fields and field not in rule.columns
            if model is not Item or field not in Event.model_fields
        }
        self.constants = self._constants(shared | rule.set)
        self.readers = [
            (field, column, self._reader(field, column))
            for field, column in self.sources.items()
            if field not in self.constants
        ]
        given = {*self.sources, *self.constants, *(field for case in cases for field in case.set)}
        for field, info in model.model_fields.items():
            if field not in given and (info.is_required() or field in self.each or self._needs(field)):
                raise MissingColumn(table, [*mapping.columns.get(field, []), field][0], field)

    def read(self, row: Row) -> list[Row]:
        for test in self.tests:
            if not test(row):
                return []
        fields = self.constants.copy()
        for field, column, read in self.readers:
            if column in row and ((value := read(row[column])) is not None or field == "user_id"):
                fields[field] = value
        for tests, constants in self.cases:
            if all(test(row) for test in tests):
                fields |= constants
                break
        messages = self._spread(fields) if self.each else [fields]
        if self.delay:
            for message in messages:
                if type(message.get("timestamp")) in (int, float):
                    message["timestamp"] = as_epoch_seconds(message["timestamp"]) + self.delay
        return messages

    def _needs(self, field: str) -> bool:
        return field == "item_id" and self.table.find("weights") is None

    def _spread(self, fields: Row) -> list[Row]:
        lists = {field: fields.pop(field) for field in self.each if field in fields}
        lengths = {len(entries) for entries in lists.values()}
        if len(lengths) > 1:
            sizes = ", ".join(f"{self.sources[field]} has {len(entries)}" for field, entries in lists.items())
            raise ValueError(f"the lists differ in length: {sizes}")
        if self.positions and lengths:
            lists["position"] = range(1, max(lengths) + 1)
        return [
            fields | dict(zip(lists, entries, strict=True)) for entries in zip(*lists.values(), strict=True)
        ]

    def _column(self, name: str) -> str | None:
        """The column that goes by this name, the file's own or ours."""
        names = [*self.mapping.columns.get(name, []), name]
        found = (name if name == ROW_ID else self.table.find(name) for name in names)
        return next((column for column in found if column is not None), None)

    def _required(self, name: str) -> str:
        column = name if name == ROW_ID else self.table.find(name)
        if column is None and (column := self._column(name)) is None:
            raise MissingColumn(self.table, name)
        return column

    def _sources(self, rule: Rule, keeps_all: bool) -> dict[str, str]:
        fields = list(self.model.model_fields)
        if keeps_all:
            others = {*Event.model_fields, *Request.model_fields}
            fields += [field for field in self.mapping.columns if field not in others]
        elif self.model is Item:
            fields = ["item_id"]
        found = {field: self._column(field) for field in fields if field not in rule.columns}
        sources = {field: column for field, column in found.items() if column is not None}
        if self.model is Item and not keeps_all and "updated_at" not in rule.columns:
            sources["updated_at"] = self._required("timestamp")
        sources |= {field: self._required(name) for field, name in rule.columns.items()}
        for column in self.table.columns if keeps_all else ():
            if column and column not in sources.values():
                sources.setdefault(
                    re.sub(r"\s+", "_", column.lower()) if self.table.delimiter else column, column
                )
        return sources

    def _constants(self, given: Row) -> Row:
        return {
            field: self._reader(field, field)(value) if isinstance(value, str) else value
            for field, value in given.items()
        }

    def _reader(self, field: str, column: str) -> Reader:
        cells = Cells(self.table, column, self.mapping.format)
        read = self._entry_reader(field, cells)
        if field not in LISTS and field not in self.each:
            return read
        split, keeps_gaps = cells.reader(cells.entries), field in self.each

        def read_list(cell: Any) -> list[Any] | None:
            if (entries := split(cell)) is None:
                return None
            entries = entries if isinstance(entries, list) else [entries]
            values = [entry if isinstance(entry, dict | list) else read(entry) for entry in entries]
            return values if keeps_gaps else [value for value in values if value is not None]

        return read_list

    def _entry_reader(self, field: str, cells: Cells) -> Reader:
        if field in TIMES:
            read = cells.reader(cells.time)
        elif field in NUMBERS:
            read = cells.reader(cells.number)
        elif field in STRUCTURES:
            read = cells.reader(cells.structure)
        elif field == "type":
            read = cells.reader(str.lower)
        elif field == "title":
            read = cells.reader(str, nulls=False)
        elif field in self.model.model_fields:
            read = cells.reader(cells.identifier)
        else:
            read = cells.reader(cells.own, nulls=False)
        if renamed := self.mapping.values.get(field):
            return _renaming(read, renamed)
        if unit := next((unit for name, unit in self.mapping.units.items() if name == field), None):
            return _scaling(read, 1000 * SECONDS_PER_UNIT[unit])
        return read

    def _tests(self, where: Where) -> list[Test]:
        return [self._test(self._required(name), condition) for name, condition in where.items()]

    def _test(self, column: str, condition: RowCondition) -> Test:
        cells = Cells(self.table, column, self.mapping.format)
        bounds = [
            (holds, limit) for key, holds in BOUNDS.items() if (limit := getattr(condition, key)) is not None
        ]
        wanted, unwanted = (
            {_label(value) for value in given or ()} for given in (condition.any_of, condition.none_of)
        )
        label = cells.reader(cells.identifier)
        measure = cells.reader(
            lambda text: n if isinstance(n := cells.number(text), float) else cells.time(text)
        )

        def test(row: Row) -> bool:
            cell = row.get(column)
            if bounds:
                if (amount := measure(cell)) is None:
                    return False
                if not isinstance(amount, int | float):
                    raise ValueError(f"{column}: should be a number or a time (got {amount!r:.60})")
                for holds, limit in bounds:
                    if not holds(amount, limit):
                        return False
            if condition.pattern and not condition.pattern.search(str(as_text(label(cell) or ""))):
                return False
            if condition.any_of is None and not unwanted:
                return True
            text = _label(label(cell))
            return text not in unwanted and (condition.any_of is None or text in wanted)

        return test


def _label(value: Any) -> str:
    return "" if value is None else str(as_text(value)).casefold()


def _renaming(read: Reader, renamed: Row) -> Reader:
    by_label = {_label(theirs): ours for theirs, ours in renamed.items()}
    return lambda cell: by_label.get(_label(value := read(cell)), value)


def _scaling(read: Reader, factor: float) -> Reader:
    return lambda cell: value * factor if type(value := read(cell)) in (int, float) else value
