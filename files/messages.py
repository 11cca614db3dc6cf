"""Validated messages from a file, and a dead letter for each line that gives none."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from difflib import get_close_matches
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import TypeAdapter, ValidationError

from slatepace.files.mapping import FIELDS, EventRule, Mapping, Rule
from slatepace.files.rows import Frame, MissingColumn, Model, RowReader
from slatepace.files.tables import Line, as_bytes, open_table
from slatepace.schemas.errors import FileError, describe
from slatepace.schemas.fields import refuse_future
from slatepace.schemas.inputs import Event, Item, Request
from slatepace.schemas.outputs import DeadLetter

BATCH_LINES = 512
TOTALS = re.compile(r"((grand |sub-?)?totals?|sum):?", re.IGNORECASE)

Topic = Literal["events", "items", "requests"]
MODELS: dict[Topic, Model] = {"events": Event, "items": Item, "requests": Request}


class Source:
    """One file, read for the first of `topics`. The others are those that the mapping draws from its rows."""

    def __init__(self, path: Path, mapping: Mapping, *topics: Topic) -> None:
        rules = [*mapping.events, *mapping.requests, *mapping.items]
        names = [name for names in mapping.columns.values() for name in names]
        names += [name for rule in rules for name in (*rule.columns.values(), *rule.where)]
        self.table = open_table(path, mapping.format, {*FIELDS, *mapping.where, *names})
        self.dead_letters: list[DeadLetter] = []
        self.readers: list[RowReader] = []
        self.skipped: list[tuple[Rule, MissingColumn]] = []
        self._apply(mapping, topics[0])
        self.is_catalogue = topics[0] == "items" and not self.readers
        if not self.readers:
            if topics[0] == "events" and self.skipped:
                raise self.skipped[0][1]
            self.readers = [RowReader(self.table, mapping, MODELS[topics[0]], Rule(), self.is_catalogue)]
        if self.readers[0].model is not Event:
            self.skipped.clear()
        for topic in topics[1:]:
            self._apply(mapping, topic)

    def _apply(self, mapping: Mapping, topic: Topic) -> None:
        for rule in getattr(mapping, topic):
            try:
                self.readers.append(RowReader(self.table, mapping, MODELS[topic], rule))
            except MissingColumn as fault:
                self.skipped.append((rule, fault))

    def __iter__(self) -> Iterator[tuple[Model, Frame]]:
        """Reads the file, which can be done once."""
        lines, has_rows, has_messages = iter(self.table), False, False
        while batch := list(islice(lines, BATCH_LINES)):
            has_rows = True
            for model, frame in self._frames(batch):
                if frame.lines:
                    has_messages = True
                    yield model, frame
        if not has_messages:
            causes = [f"line {letter.offset}: {letter.reason}" for letter in self.dead_letters[:1]]
            causes.append("the mapping's filters drop every row" if has_rows else "it has only a header")
            raise FileError(f"{self.table.path}: no usable line; {causes[0]}")

    def _frames(self, lines: list[Line]) -> list[tuple[Model, Frame]]:
        """Halves a batch until each bad line stands alone. A line counts whole or not at all."""
        try:
            if unreadable := [cells for _, cells, _ in lines if type(cells) is str]:
                raise ValueError(unreadable[0])
            frames = [(r.model, _validated(r.model, r.read(lines), len(lines) == 1)) for r in self.readers]
            if self.is_catalogue and self.table.delimiter:
                _refuse_totals(frames[0][1])
            return frames
        except FileError:
            raise
        except ValueError as error:
            if half := len(lines) // 2:
                return self._frames(lines[:half]) + self._frames(lines[half:])
            [(number, _, original)] = lines
            cause = describe(error) if isinstance(error, ValidationError) else str(error)
            self.dead_letters.append(DeadLetter.of(as_bytes(original), cause, str(self.table.path), number))
            return []


def _refuse_totals(items: Frame) -> None:
    """A spreadsheet's row of totals would become an item, and be recommended."""
    for index, item_id in enumerate(items.fields["item_id"]):
        if TOTALS.fullmatch(item_id or ""):
            others = (cells[index] for name, cells in items.fields.items() if name != "item_id")
            if not any(isinstance(cell, str | list) and cell for cell in others):
                raise ValueError(f"{item_id!r} looks like a row of totals; if it is an item, give it a title")


def _validated(model: Model, frame: Frame, explain: bool) -> Frame:
    """Events and items are checked a column at a time, by their fields' own types; it is much quicker."""
    fields = frame.fields
    spans_fields = model is Request or (
        model is Event and (None in fields.get("item_id", [None]) or "preference" in fields["type"])
    )
    if spans_fields or explain:
        for row in frame.rows():
            model.model_validate(row)
    checked = {
        name: _checked(model, name, each)
        for name, each in fields.items()
        if model is not Request or name == "timestamp"
    }
    if model is not Item:
        try:
            refuse_future(max(filter(None, checked.get("timestamp", ())), default=0), time.time())
        except FileError as error:
            raise ValueError(str(error)) from None  # a fault of the line, not of the file
    return frame if model is Request else Frame(frame.lines, checked)


def _checked(model: Model, field: str, values: list[Any]) -> list[Any]:
    if field not in model.model_fields:
        return values
    validate = _validator(model, field)
    if set(map(type, values)) <= {str, type(None)} and validate(distinct := list(set(values))) == distinct:
        return values
    checked = validate(values)
    return (
        [None if v is None else c for v, c in zip(values, checked, strict=True)] if model is Item else checked
    )


@cache
def _validator(model: Model, field: str) -> Callable[[list[Any]], list[Any]]:
    info = model.model_fields[field]
    kind: Any = Annotated[info.annotation, None, *info.metadata]
    return TypeAdapter(list[kind]).validate_python


def check_columns(sources: Sequence[Source], mapping: Mapping) -> None:
    """A misspelt column must not pass for one that is merely absent."""
    readers = [reader for source in sources for reader in source.readers]
    found = {field for reader in readers for field in (*reader.sources, *reader.constants)}
    for field, names in mapping.columns.items():
        owners = {model for model in MODELS.values() if field in model.model_fields} or {Item}
        tables = [reader.table for reader in readers if reader.model in owners]
        if field not in found and tables and not any(table.find(name) for table in tables for name in names):
            raise MissingColumn(tables[0], names[0], field)
    for source in sources:
        # A mapping whose event rules all fit this file describes no other kind of file.
        is_only_kind = not any(isinstance(rule, EventRule) for rule, _ in source.skipped)
        for rule, fault in source.skipped:
            named = (*rule.columns.values(), *rule.where)
            is_near = all(get_close_matches(name, source.table.columns, cutoff=0.8) for name in named)
            if (is_only_kind or is_near) and not any(reader.rule is rule for reader in readers):
                raise fault
    for name in mapping.where:
        tables = [reader.table for reader in readers if reader.model is Event]
        if tables and not any(name in reader.filtered for reader in readers):
            raise MissingColumn(tables[0], name)
