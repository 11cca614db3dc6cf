"""A file of partial updates to items."""

from collections.abc import Iterator
from pathlib import Path

from slatepace.files.mapping import Mapping
from slatepace.files.messages import Source, check_columns
from slatepace.files.tables import JsonLines
from slatepace.schemas.inputs import ItemUpdate


class UpdateFile:
    """The updates in the file's order. Only JSON's null removes a field: an empty cell changes nothing."""

    def __init__(self, path: Path, mapping: Mapping) -> None:
        source = Source(path, mapping, "items")
        check_columns([source], mapping)
        fields = {column: field for reader in source.readers for field, column in reader.sources.items()}
        nulls = {
            line: {fields[key]: None for key, value in cells.items() if value is None and key in fields}
            for line, cells, _ in (source.table if isinstance(source.table, JsonLines) else ())
            if isinstance(cells, dict)
        }
        self._updates = [
            ItemUpdate.model_validate(nulls.get(line, {}) | row)
            for _, frame in source
            for line, row in zip(frame.lines, frame.rows(), strict=True)
        ]
        self.dead_letters = source.dead_letters

    def __iter__(self) -> Iterator[ItemUpdate]:
        return iter(self._updates)
