"""Reads the cells of one column as people spell them. The message models then judge the values."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any

from dateutil import parser as dates
from pydantic_core import from_json

from slatepace.files.mapping import Format
from slatepace.files.tables import Table
from slatepace.schemas.errors import InputError

REMEMBERED_CELLS = 1 << 15
LONGEST_TIME = 64
WHOLE_FLOAT = re.compile(r"(-?\d+)[.,]0+")
ROUNDED_ID = re.compile(r"\d[.,]\d+E\+\d+")
PADDING = re.compile(r"[\s'\u2019$€£¥]")
# One mark before exactly three digits: 1,234 is about one or about a thousand.
EITHER_MARK = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
NUMBERS = {
    ".": re.compile(r"[+-]?(\d+|[1-9]\d{0,2}(,\d{2,3})*,\d{3}|(?=\.\d))(\.\d*)?([eE][+-]?\d+)?"),
    ",": re.compile(r"[+-]?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?([eE][+-]?\d+)?"),
}
DAY_AND_MONTH = re.compile(r"(?<![\d:./-])(\d\d?)([/.-]) ?(\d\d?)\2 ?\d\d")
TWO_DEFAULTS = datetime(2000, 1, 1), datetime(2004, 3, 3)

Reader = Callable[[Any], Any]


class Cells:
    """Each method reads one cell that holds text. Where a spelling is ambiguous, the column decides."""

    def __init__(self, table: Table, column: str, settings: Format) -> None:
        self.table, self.column, self.settings = table, column, settings

    def reader(self, read_text: Callable[[str], Any], nulls: bool = True) -> Reader:
        """Reads any cell: text by `read_text`, and an empty one as None."""
        is_typed = self.table.delimiter is None
        empty = {"", *(self.settings.nulls if nulls and not is_typed else ())}

        def read(cell: Any) -> Any:
            if type(cell) is str:
                text = cell if is_typed else cell.strip()
                return None if text in empty else read_text(text)
            if isinstance(cell, datetime):
                return self._epoch(cell)
            return None if cell != cell else float(cell) if isinstance(cell, Decimal) else cell

        return read if is_typed else lru_cache(REMEMBERED_CELLS)(read)

    def identifier(self, text: str) -> str:
        if self.table.delimiter is None:
            return text
        if ROUNDED_ID.fullmatch(text):
            raise ValueError(
                f"{self.column}: a spreadsheet rounded this id to {text}; save the column as text"
            )
        return whole[1] if (whole := WHOLE_FLOAT.fullmatch(text)) else text

    def number(self, text: str) -> float | str:
        """The text itself when it is no number."""
        digits = PADDING.sub("", text).replace("−", "-")
        if digits.endswith("%") and isinstance(percent := self.number(digits.rstrip("%")), float):
            return percent / 100
        marks = [mark for mark in self.settings.decimal or NUMBERS if NUMBERS[mark].fullmatch(digits)]
        if not marks:
            return text
        mark = self._decimal_mark if len(marks) > 1 and EITHER_MARK.fullmatch(digits) else marks[0]
        return float(digits.replace("," if mark == "." else ".", "").replace(",", "."))

    def time(self, text: str) -> float | str:
        """The text itself when it is no time."""
        layout = self.settings.time_format
        if not layout and text.isdecimal():
            return float(text)
        try:
            return self._epoch(datetime.strptime(text, layout) if layout else datetime.fromisoformat(text))
        except ValueError:
            if layout or len(text) > LONGEST_TIME:
                return text
        return number if isinstance(number := self.number(text), float) else self._spelled_time(text)

    def entries(self, text: str) -> Any:
        """A list, written as JSON or with a separator."""
        if text.startswith("["):
            with suppress(ValueError):
                return from_json(text)
            if text.endswith("]") and self.settings.list_separator not in text:
                return [entry.strip(" '\"") for entry in text[1:-1].split(",")]
        if self.table.delimiter is None and self.settings.list_separator not in text:
            return [text]
        return [entry.strip() for entry in text.split(self.settings.list_separator)]

    def structure(self, text: str) -> Any:
        with suppress(ValueError):
            return from_json(text)
        return text

    def own(self, text: str) -> Any:
        """A team's own field: a list, a truth value, a number or text. Leading zeros mark a code."""
        if self.table.delimiter is None or re.match(r"0\d|\d{16}", text):
            return text
        if text.startswith("[") or self.settings.list_separator in text:
            return self.entries(text)
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
        number = text if re.search(r"[^\W\d]", text) else self.number(text)
        return int(number) if isinstance(number, float) and number.is_integer() else number

    def _epoch(self, moment: datetime) -> float:
        return (moment if moment.tzinfo else moment.replace(tzinfo=self.settings.timezone)).timestamp()

    def _spelled_time(self, text: str) -> float | str:
        order = self._date_order if DAY_AND_MONTH.search(text) else None
        with suppress(ValueError, OverflowError, Warning), warnings.catch_warnings(action="error"):
            # dateutil fills in what is missing, so two defaults agree only on a whole date.
            first, second = (
                dates.parse(text, default=day, dayfirst=order == "day-first", yearfirst=order == "year-first")
                for day in TWO_DEFAULTS
            )
            if first == second:
                return self._epoch(first)
        return text

    def _texts(self) -> Iterator[tuple[int, str]]:
        for number, cell in self.table.cells(self.column):
            yield from (
                (number, entry)
                for entry in (cell if isinstance(cell, list) else [cell])
                if type(entry) is str
            )

    def _ambiguous(self, example: tuple[int, str], cause: str, setting: str) -> InputError:
        return InputError(
            f"{self.table.path}, line {example[0]}: {self.column} {example[1]!r} {cause}. "
            f"In a --mapping file, write {setting}"
        )

    @cached_property
    def _decimal_mark(self) -> str:
        example = None
        for number, text in self._texts():
            digits = PADDING.sub("", text).rstrip("%")
            if len(marks := [mark for mark in NUMBERS if NUMBERS[mark].fullmatch(digits)]) == 1:
                return marks[0]
            if EITHER_MARK.fullmatch(digits) and ("," in digits or self.table.delimiter == ";"):
                example = example or (number, text)
        if example:
            setting = 'format.decimal = "." or ","'
            raise self._ambiguous(example, "may have a decimal mark or a thousands mark", setting)
        return "."

    @cached_property
    def _date_order(self) -> str:
        if self.settings.dates:
            return self.settings.dates
        examples: dict[str, tuple[int, str]] = {}
        for number, text in self._texts():
            if parts := DAY_AND_MONTH.search(text):
                first, second = int(parts[1]), int(parts[3])
                if first != second and min(first, second) <= 12:
                    order = "day-first" if first > 12 else "month-first" if second > 12 else "either"
                    examples.setdefault(order, (number, text))
        proven = examples.keys() - {"either"}
        if len(proven) == 1 or not examples:
            return min(proven, default="day-first")
        setting = 'format.dates = "day-first" or "month-first"'
        raise self._ambiguous(
            min(examples.values()), "is in a column that may put the day or the month first", setting
        )
