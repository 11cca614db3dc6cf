"""Finds the column of a file that gives each field of a rule's messages."""

import shlex
from difflib import get_close_matches
from typing import Any

from slatepace.files.fields import Model
from slatepace.files.mapping import EventRule, Mapping, RowCondition, Rule, Where, head
from slatepace.files.tables import ROW_ID, Table
from slatepace.schemas.errors import FileError
from slatepace.schemas.fields import plain_name
from slatepace.schemas.inputs import Event, Item, Request
from slatepace.schemas.spelling import near_spelling

SHOWN_COLUMNS = 40
ADVICE = {
    "type": ", or give every row one with --set type=click",
    "request_id": f" ({ROW_ID} numbers the rows)",
}

Tests = list[tuple[str, RowCondition]]


class MissingColumn(FileError):
    def __init__(self, table: Table, name: str, field: str | None = None) -> None:
        listed = ", ".join(column or '""' for column in table.columns[:SHOWN_COLUMNS])
        text = f"{table.source}: no column {name!r}. Its columns are: {listed}."
        if field:
            nearest = [*get_close_matches(name, table.columns, 1), "COLUMN"][0]
            text += f" Name the one that holds {field} with --column {shlex.quote(f'{field}={nearest}')}"
            text += ADVICE.get(field, "")
        if not table.objects and (
            len(table.columns) == 1 or any(name[:1].isdigit() for name in table.columns)
        ):
            text += "\nIf that is not its header, set format.header or format.delimiter in a --mapping file."
        super().__init__(text)


class BoundRule:
    """A rule as it applies to one file. Raises MissingColumn if the file lacks what the rule needs."""

    def __init__(
        self, table: Table, mapping: Mapping, model: Model, rule: Rule, keeps_all: bool = False
    ) -> None:
        """`keeps_all` is for a catalogue, whose other columns are the team's own fields."""
        self.table, self.mapping, self.model, self.rule, self.keeps_all = (
            table,
            mapping,
            model,
            rule,
            keeps_all,
        )
        extras = rule if isinstance(rule, EventRule) else EventRule()
        self.each, self.positions, self.delay = extras.each, extras.positions, extras.delay
        self.sources = self._sources()
        self.filtered = {name: test for name, test in mapping.where.items() if self._column(name) is not None}
        self.tests = self._tests(self.filtered) + self._tests(rule.where)
        self.cases = [(self._tests(case.where), case.set) for case in mapping.case if model is Event]
        self.constants: dict[str, Any] = {
            field: value
            for field, value in mapping.set.items()
            if head(field) in model.model_fields and field not in (*rule.columns, *self.each)
            if model is not Item or field not in Event.model_fields
        } | rule.set
        given = {*self.sources, *self.constants, *(field for _, fields in self.cases for field in fields)}
        for field, info in model.model_fields.items():
            is_needed = field in self.each or (field == "item_id" and table.find("weights") is None)
            if field not in given and (info.is_required() or is_needed):
                raise MissingColumn(table, [*mapping.columns.get(field, []), field][0], field)
        # A request's filter that was ignored would serve what it should have removed.
        for column in table.columns if model is Request and not mapping.requests else ():
            meant = near_spelling(column, Request.model_fields)
            if meant and plain_name(meant) != plain_name(column) and column not in self.sources.values():
                raise FileError(f"{table.source}: unknown column {column!r}; did you mean {meant!r}?")

    def _column(self, name: str) -> str | None:
        """The column that goes by this name, the file's own or ours."""
        found = map(self.table.find, [*self.mapping.columns.get(name, []), name])
        return next((column for column in found if column is not None), None)

    def _required(self, name: str) -> str:
        if (column := self.table.find(name) or self._column(name)) is None:
            raise MissingColumn(self.table, name)
        return column

    def _tests(self, where: Where) -> Tests:
        return [(self._required(name), condition) for name, condition in where.items()]

    def _sources(self) -> dict[str, str]:
        fields, named = list(self.model.model_fields), self.rule.columns
        if self.keeps_all:
            ours = Event.model_fields | Request.model_fields
            fields += [field for field in self.mapping.columns if head(field) == field and field not in ours]
        elif self.model is Item:
            fields, named = ["item_id"], {"updated_at": "timestamp"} | named
        elif self.model is Request:
            fields += [field for field in self.mapping.columns if head(field) != field]
        sources = {
            field: column for field in fields if field not in named and (column := self._column(field))
        }
        sources |= {field: self._required(name) for field, name in named.items()}
        return self._with_candidates(sources) if self.model is Request else sources

    def _with_candidates(self, sources: dict[str, str]) -> dict[str, str]:
        """A file with no list of candidates may have a row for each, with its `item_id` and `score`."""
        of_rows = {field: column for field, column in sources.items() if field.startswith("candidates.")}
        if "candidates" in sources:
            return {field: column for field, column in sources.items() if field not in of_rows}
        found = {f"candidates.{key}": column for key in ("item_id", "score") if (column := self._column(key))}
        if of_rows or (len(found) == 2 and not self.mapping.requests):
            return (
                {"candidates.item_id": of_rows.get("candidates.item_id") or self._required("item_id")}
                | found
                | sources
            )
        if "candidates.item_id" in found and "request_id" in sources and not self.mapping.requests:
            request, item = (
                self.table.locate(c)[0] for c in (sources["request_id"], found["candidates.item_id"])
            )
            if self.table.store.run(
                f"SELECT 1 FROM {self.table.name} GROUP BY {request} HAVING min({item}) < max({item}) LIMIT 1"
            ):
                raise MissingColumn(self.table, "score", "candidates.score")
        return sources
