"""Reads a file into messages, and makes a dead letter of each line that gives none."""

import re
from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import to_json

from slatepace.files.catalogue import ItemMaker
from slatepace.files.columns import BoundRule, MissingColumn
from slatepace.files.fields import Model
from slatepace.files.lookups import FATAL, OWN_TYPE
from slatepace.files.mapping import FIELDS, EventRule, Mapping, Rule, head
from slatepace.files.query import apply_query
from slatepace.files.rules import messages_query
from slatepace.files.store import Store
from slatepace.files.tables import Table
from slatepace.schemas.errors import FileError, describe
from slatepace.schemas.fields import EventType, plain_name
from slatepace.schemas.inputs import Event, Item, Request

MODELS: dict[str, Model] = {"events": Event, "requests": Request, "items": Item}
KINDS = EVENT, REQUEST, ITEM = range(3)
MESSAGES = """(kind TINYINT, file INT, rule INT, line BIGINT, entry INT, time DOUBLE,
    fault VARCHAR, needs_model BOOLEAN, body VARCHAR)"""
SHOWN_TYPES = 30


class Source:
    """One file, read for the first of `topics`. The others are those that the mapping draws from its rows."""

    def __init__(self, store: Store, path: Path, mapping: Mapping, *topics: str) -> None:
        rules = [*mapping.events, *mapping.requests, *mapping.items]
        names = [name for names in mapping.columns.values() for name in names]
        names += [name for rule in rules for name in (*rule.columns.values(), *rule.where)]
        names += [*FIELDS, *mapping.where, *re.findall(r'(?<=")[^"]+(?=")|\w{2,}', mapping.query or "")]
        self.table = Table(store, path, mapping.format, set(map(plain_name, names)))
        self.query_fault = apply_query(self.table, mapping.query) if mapping.query else None
        self.table.copy.unlink(missing_ok=True)
        self.rules: list[BoundRule] = []
        self.skipped: list[tuple[Rule, MissingColumn]] = []
        self.catalogue: dict[int, Item] = {}
        self._bind(mapping, topics[0])
        try:
            if not self.rules and topics[0] == "events" and self.skipped:
                raise self.skipped[0][1]
            self.rules = self.rules or [
                BoundRule(self.table, mapping, MODELS[topics[0]], Rule(), topics[0] == "items")
            ]
        except MissingColumn as fault:
            raise FileError(f"{self.query_fault}\n{fault}") if self.query_fault else fault from None
        if topics[0] != "events":
            self.skipped.clear()
        for topic in topics[1:]:
            self._bind(mapping, topic)

    def _bind(self, mapping: Mapping, topic: str) -> None:
        for rule in getattr(mapping, topic):
            try:
                self.rules.append(BoundRule(self.table, mapping, MODELS[topic], rule))
            except MissingColumn as fault:
                self.skipped.append((rule, fault))

    def read(self, messages: str, file: int) -> None:
        """Adds to a table of MESSAGES. A line counts whole or not at all."""
        table, store, lookups = self.table, self.table.store, dict[Any, str]()
        for number, rule in enumerate(self.rules):
            kind, sql = list(MODELS.values()).index(rule.model), messages_query(rule, lookups)
            store.run(f"INSERT INTO {messages} SELECT {kind}, {file}, {number}, * FROM ({sql})")
        own = f"FROM {messages} WHERE file = {file}"
        if causes := self._cell_faults(own) | self._model_faults(own):
            table.refuse(causes)
            store.run(f"DELETE {own} AND line IN (SELECT unnest(?::JSON::BIGINT[]))", str(list(causes)))
        table.dead_letters.sort(key=lambda letter: letter.offset or 0)
        if not store.run(f"{own} LIMIT 1"):
            reasons = [f"line {letter.offset}: {letter.reason}" for letter in table.dead_letters[:1]]
            reasons += ["the mapping's filters drop every row"] * len(store.run(f"FROM {table.name} LIMIT 1"))
            raise FileError(f"{table.source}: no usable line; {[*reasons, 'it has only a header'][0]}")
        for name in filter(None, (table.name, table.objects, *lookups.values())):
            store.run(f"DROP TABLE {name}")

    def _cell_faults(self, messages: str) -> dict[int, str]:
        """One odd event type is a bad line, but one that recurs is the team's own, and stops the command."""
        found = f"SELECT line, min(fault) {messages} AND fault IS NOT NULL GROUP BY line ORDER BY line"
        faults = dict(self.table.store.run(found))
        for line, fault in faults.items():
            if fault.startswith(FATAL):
                raise FileError(f"{self.table.source}, line {line}: {fault[2:]}")
        own = Counter(fault[2:] for fault in faults.values() if fault.startswith(OWN_TYPE))
        if max(own.values(), default=0) > 1:
            raise FileError(f"{self.table.source}: {_own_types(own)}")
        return {
            line: _own_types(Counter([fault[2:]])) if fault.startswith(OWN_TYPE) else fault[2:]
            for line, fault in faults.items()
        }

    def _model_faults(self, messages: str) -> dict[int, str]:
        """Validates the messages whose fields cannot be judged one by one, and keeps a catalogue's items."""
        store, causes = self.table.store, {}
        rows = f"SELECT line, kind, body {messages} AND needs_model AND fault IS NULL"
        maker = ItemMaker(self.rules[0]) if self.rules[0].keeps_all else None
        whole = store.create(
            f"AS FROM ({rows}) JOIN {self.table.name} USING (line) ORDER BY line" if maker else f"AS {rows}"
        )
        for line, kind, body, *cells in store.rows(whole):
            try:
                if maker:
                    self.catalogue[line] = maker.item(body, cells)
                else:
                    (Request.from_json if kind == REQUEST else Event.model_validate_json)(body.encode())
            except FileError as error:
                raise FileError(f"{self.table.source}, line {line}: {error}") from None
            except ValueError as error:
                causes[line] = describe(error) if isinstance(error, ValidationError) else str(error)
        store.run(f"DROP TABLE {whole}")
        return causes


def _own_types(counts: Counter[str]) -> str:
    shown = {to_json(name[:60]).decode(): count for name, count in counts.most_common(SHOWN_TYPES)}
    return (
        f"type: found {', '.join(f'{name} ({count:,})' for name, count in shown.items())}. "
        f"In a --mapping file, translate each to one of {', '.join(get_args(EventType))}, "
        "or drop its rows in [where]:\n[values.type]" + "".join(f'\n{name} = "..."' for name in shown)
    )


def check_columns(sources: Sequence[Source], mapping: Mapping) -> None:
    """A misspelt column must not pass for one that is merely absent."""
    if sources and all(source.query_fault for source in sources):
        raise sources[0].query_fault or FileError
    rules = [rule for source in sources for rule in source.rules]
    found = {field for rule in rules for field in (*rule.sources, *rule.constants)}
    for field, names in mapping.columns.items():
        owners = {model for model in MODELS.values() if head(field) in model.model_fields} or {Item}
        tables = [rule.table for rule in rules if rule.model in owners]
        is_key = head(field) == "candidates" != field and "candidates" in found
        if (
            not is_key
            and field not in found
            and tables
            and not any(r.table.find(n) for r in rules for n in names)
        ):
            raise MissingColumn(tables[0], names[0], field)
    for source in sources:
        # A mapping whose event rules all fit this file describes no other kind of file.
        is_only_kind = not any(isinstance(rule, EventRule) for rule, _ in source.skipped)
        for rule, fault in source.skipped:
            named = (*rule.columns.values(), *rule.where)
            is_near = all(get_close_matches(name, source.table.columns, cutoff=0.8) for name in named)
            if (is_only_kind or is_near) and not any(bound.rule is rule for bound in rules):
                raise fault
    for name in mapping.where:
        tables = [rule.table for rule in rules if rule.model is Event]
        if tables and not any(name in rule.filtered for rule in rules):
            raise MissingColumn(tables[0], name)
