"""Makes a catalogue's items, whose other columns are the team's own fields."""

import re
from collections.abc import Iterator
from typing import Any

from pydantic_core import from_json

from slatepace.files.cells import Cells
from slatepace.files.columns import BoundRule
from slatepace.files.fields import Reader, entry_reader
from slatepace.schemas.inputs import Item

TOTALS = re.compile(r"((grand |sub-?)?totals?|sum):?", re.IGNORECASE)


class ItemMaker:
    """Own fields are read here and not joined in SQL, since there can be hundreds."""

    def __init__(self, rule: BoundRule) -> None:
        self.table = table = rule.table
        self._readers: dict[str, tuple[int, Cells, Reader]] = {}
        for number, column in enumerate(table.columns):
            field = re.sub(r"\s+", "_", column.lower()) if table.delimiter else column
            if column and column not in rule.sources.values() and field not in rule.sources | rule.constants:
                cells = Cells(table, column, rule.mapping.format)
                self._readers.setdefault(
                    field, (number, cells, entry_reader(cells, rule.mapping, Item, field))
                )

    def item(self, body: str, row: list[Any]) -> Item:
        """From Slatepace's fields as JSON, and the row's cells."""
        item = Item.model_validate(from_json(body) | dict(self._own_fields(row)))
        texts = (value for name, value in item if name != "item_id" and isinstance(value, str | list))
        # A spreadsheet's row of totals would become an item, and be recommended.
        if self.table.delimiter and TOTALS.fullmatch(item.item_id) and not any(texts):
            raise ValueError(
                f"{item.item_id!r} looks like a row of totals; if it is an item, give it a title"
            )
        return item

    def _own_fields(self, row: list[Any]) -> Iterator[tuple[str, Any]]:
        for field, (number, cells, read) in self._readers.items():
            if row[number] is not None and (value := read(cells.decode(row[number]))) is not None:
                yield field, value
