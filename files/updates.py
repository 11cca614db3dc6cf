"""A file of partial updates to items."""

from collections.abc import Iterator
from pathlib import Path

from pydantic_core import from_json

from slatepace.files.mapping import Mapping
from slatepace.files.sources import MESSAGES, Source, check_columns
from slatepace.files.store import Store
from slatepace.files.text import open_bytes
from slatepace.schemas.errors import FileError
from slatepace.schemas.inputs import ItemUpdate


class UpdateFile:
    """The updates in the file's order. Only JSON's null removes a field: an empty cell changes nothing."""

    def __init__(self, path: Path, mapping: Mapping) -> None:
        source = Source(store := Store(), path, mapping, "items")
        check_columns([source], mapping)
        if not source.rules[0].keeps_all:
            raise FileError(
                f"{path}: updates are read one from each row, so the mapping cannot have [[items]]"
            )
        with open_bytes(path) as stream:
            is_json = source.table.objects and stream.read(4) != b"PAR1"
        lines = dict(store.run(f"SELECT line, c0 FROM {source.table.objects}")) if is_json else {}
        source.read(store.create(MESSAGES), 0)
        fields, self._updates = {column: field for field, column in source.rules[0].sources.items()}, []
        for line, item in source.catalogue.items():
            written = from_json(lines.get(line, "{}"))
            emptied = {fields.get(key, key): value for key, value in written.items() if value in (None, [])}
            given = {name: v for name, v in item if name in item.model_fields_set and v not in (None, [])}
            self._updates.append(ItemUpdate.model_validate(emptied | given))
        self.dead_letters = source.table.dead_letters

    def __iter__(self) -> Iterator[ItemUpdate]:
        return iter(self._updates)
