"""Validated messages from a file, and a dead letter for each line that gives none."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from slatepace.files.mapping import FIELDS, Mapping, Rule
from slatepace.files.rows import ROW_ID, MissingColumn, Model, RowReader
from slatepace.files.tables import Table, as_bytes, open_table
from slatepace.schemas.errors import InputError, describe
from slatepace.schemas.inputs import Event, Item, Request
from slatepace.schemas.outputs import DeadLetter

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
        self.readers, faults = _readers(self.table, mapping, topics[0])
        self.is_drawn = bool(self.readers)
        if not self.readers:
            try:
                self.readers = [
                    RowReader(self.table, mapping, MODELS[topics[0]], Rule(), topics[0] == "items")
                ]
            except MissingColumn as fault:
                raise [*faults, fault][0] from None
        for topic in topics[1:]:
            self.readers += _readers(self.table, mapping, topic)[0]

    def __iter__(self) -> Iterator[Event | Item | Request]:
        """A row counts whole or not at all, so a mended dead letter can be sent again."""
        steps = [
            (reader.read, reader.model.__pydantic_validator__.validate_python) for reader in self.readers
        ]
        numbers_rows = any(ROW_ID in reader.sources.values() for reader in self.readers)
        path, rows, used = self.table.path, 0, False
        self.dead_letters.clear()
        for number, row, original in self.table:
            rows += 1
            try:
                if isinstance(row, str):
                    raise ValueError(row)
                if numbers_rows:
                    row = row | {ROW_ID: f"{path.name}:{number}"}
                messages = [validate(fields) for read, validate in steps for fields in read(row)]
            except InputError:
                raise
            except ValueError as error:
                cause = describe(error) if isinstance(error, ValidationError) else str(error)
                self.dead_letters.append(DeadLetter.of(as_bytes(original), cause, str(path), number))
            else:
                used = used or bool(messages)
                yield from messages
        if not used:
            causes = [f"line {letter.offset}: {letter.reason}" for letter in self.dead_letters[:1]]
            causes.append("the mapping's filters drop every row" if rows else "it has only a header")
            raise InputError(f"{path}: no usable line; {causes[0]}")


def _readers(table: Table, mapping: Mapping, topic: Topic) -> tuple[list[RowReader], list[MissingColumn]]:
    readers, faults = [], []
    for rule in getattr(mapping, topic):
        try:
            readers.append(RowReader(table, mapping, MODELS[topic], rule))
        except MissingColumn as fault:
            faults.append(fault)
    return readers, faults


def check_columns(sources: Sequence[Source], mapping: Mapping) -> None:
    """A misspelt column must not pass for one that is merely absent."""
    readers = [reader for source in sources for reader in source.readers]
    found = {field for reader in readers for field in (*reader.sources, *reader.constants)}
    for field, names in mapping.columns.items():
        owners = {model for model in MODELS.values() if field in model.model_fields} or {Item}
        tables = [reader.table for reader in readers if reader.model in owners]
        if field not in found and tables and not any(table.find(name) for table in tables for name in names):
            raise MissingColumn(tables[0], names[0], field)
    for name in mapping.where:
        tables = [reader.table for reader in readers if reader.model is Event]
        if tables and not any(name in reader.filtered for reader in readers):
            raise MissingColumn(tables[0], name)
