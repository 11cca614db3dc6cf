"""Applies one rule of a mapping to the rows of one file, a column at a time."""

import re
import shlex
from difflib import get_close_matches
from itertools import chain, compress
from typing import Any, NamedTuple

from slatepace.files.cells import Cells, Reader
from slatepace.files.fields import condition_test, field_reader
from slatepace.files.mapping import EventRule, Mapping, Rule, Where
from slatepace.files.tables import ABSENT, Line, Table
from slatepace.schemas.errors import FileError
from slatepace.schemas.fields import as_epoch_seconds
from slatepace.schemas.inputs import Event, Item, Request

ROW_ID = "#row"
SHOWN_COLUMNS = 40

Model = type[Event] | type[Item] | type[Request]
Tests = list[tuple[str, Reader]]


class Frame(NamedTuple):
    """Messages as columns, with the line that each came from. None leaves a field unset."""

    lines: list[int]
    fields: dict[str, list[Any]]

    def rows(self) -> list[dict[str, Any]]:
        """A null user is a guest, so it is kept."""
        return [
            {
                field: v
                for field, v in zip(self.fields, row, strict=True)
                if v is not (ABSENT if field == "user_id" else None)
            }
            for row in zip(*self.fields.values(), strict=True)
        ]


class MissingColumn(FileError):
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
        self.table, self.mapping, self.model, self.rule = table, mapping, model, rule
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
            if field in model.model_fields and field not in (*rule.columns, *self.each)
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

    def read(self, lines: list[Line]) -> Frame:
        """Raises ValueError if any line has a cell that cannot be read."""
        lines = self._matching(lines, self.tests)
        numbers = [line[0] for line in lines]
        fields = {field: [value] * len(lines) for field, value in self.constants.items()}
        for field, column, read in self.readers:
            cells = self._cells(column, lines)
            fields[field] = list(map(read, cells))
            if field == "user_id" and not self.table.delimiter:
                fields[field] = [c if c is ABSENT else v for c, v in zip(cells, fields[field], strict=True)]
        for tests, constants in self.cases:
            chosen = {line[0] for line in self._matching(lines, tests)}
            lines = [line for line in lines if line[0] not in chosen]
            for field, value in constants.items():
                before = fields.get(field, [None] * len(numbers))
                fields[field] = [
                    value if n in chosen else old for n, old in zip(numbers, before, strict=True)
                ]
        frame = self._spread(Frame(numbers, fields)) if self.each else Frame(numbers, fields)
        if self.delay:
            times = frame.fields["timestamp"]
            times[:] = [as_epoch_seconds(t) + self.delay if type(t) is float else t for t in times]
        return frame

    def _cells(self, column: str, lines: list[Line]) -> list[Any]:
        if column == ROW_ID:
            return [f"{self.table.path.name}:{line[0]}" for line in lines]
        return self.table.cells(column, lines)

    def _matching(self, lines: list[Line], tests: Tests) -> list[Line]:
        for column, test in tests:
            lines = list(compress(lines, map(test, self._cells(column, lines))))
        return lines

    def _needs(self, field: str) -> bool:
        return field == "item_id" and self.table.find("weights") is None

    def _spread(self, frame: Frame) -> Frame:
        """One message for each entry of a row's parallel lists."""
        sizes = []
        for lists in zip(*(frame.fields[field] for field in self.each), strict=True):
            lengths = {
                field: len(entries) for field, entries in zip(self.each, lists, strict=True) if entries
            }
            if len(set(lengths.values())) > 1:
                raise ValueError(f"the lists differ in length: {lengths}")
            sizes.append(max(lengths.values(), default=0))

        def spread(values: list[Any], are_lists: bool) -> list[Any]:
            pairs = zip(values, sizes, strict=True)
            return list(chain.from_iterable(v or [None] * n if are_lists else [v] * n for v, n in pairs))

        fields = {field: spread(values, field in self.each) for field, values in frame.fields.items()}
        if self.positions:
            fields["position"] = [position for size in sizes for position in range(1, size + 1)]
        return Frame(spread(frame.lines, False), fields)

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

    def _constants(self, given: dict[str, Any]) -> dict[str, Any]:
        """The models read these as they stand, except that an empty one is unset."""
        return {field: None if value == "" else value for field, value in given.items()}

    def _reader(self, field: str, column: str) -> Reader:
        cells = Cells(self.table, column, self.mapping.format, field)
        return field_reader(cells, self.mapping, field in self.model.model_fields, field in self.each)

    def _tests(self, where: Where) -> Tests:
        columns = [(self._required(name), condition) for name, condition in where.items()]
        return [(c, condition_test(Cells(self.table, c, self.mapping.format), cond)) for c, cond in columns]
