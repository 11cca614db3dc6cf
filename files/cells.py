"""Reads the cells of one column as people spell them. The message models then judge the values."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any

from dateutil import parser as dates
from pydantic_core import from_json

from slatepace.files.mapping import Format
from slatepace.files.tables import ABSENT, Table
from slatepace.schemas.errors import FileError
from slatepace.schemas.fields import DAY

REMEMBERED_CELLS = 1 << 15
LONGEST_TIME = 64
WHOLE_FLOAT = re.compile(r"(-?\d+)[.,]0+")
ROUNDED_ID = re.compile(r"\d[.,]\d+E\+\d\d")
PADDING = re.compile(r"[\s'\u2019$€£¥]")
# One mark before exactly three digits: 1,234 is about one or about a thousand.
EITHER_MARK = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
NUMBERS = {
    ".": re.compile(r"[+-]?(\d+|[1-9]\d{0,2}(,\d{2,3})*,\d{3}|(?=\.\d))(\.\d*)?([eE][+-]?\d+)?"),
    ",": re.compile(r"[+-]?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?([eE][+-]?\d+)?"),
}
DAY_AND_MONTH = re.compile(r"(?<![\d:./-])(\d\d?)([/.-]) ?(\d\d?)\2 ?\d\d")
TWO_DEFAULTS = datetime(2000, 1, 1), datetime(2004, 3, 3)
SIGN_AFTER = re.compile(r"\((.+)\)|(.+)-")
PER_SECOND = {"epoch-s": 1, "epoch-ms": 1e3, "epoch-us": 1e6, "epoch-ns": 1e9}
SPREADSHEET_DAY_ZERO = datetime(1899, 12, 30)
PLAINLY_EPOCH = 1e8, 1e13
# A column of numbers that all lie in one of these spans is more likely this than epoch times.
DISGUISED_DATES = {
    "%Y": (1800, 2100),
    "spreadsheet": (25_569, 73_051),
    "%Y%m%d": (1800_01_01, 2100_01_01),
    "%Y%m%d%H%M%S": (1800_01_01_000000, 2100_01_01_000000),
}

Reader = Callable[[Any], Any]


class Cells:
    """Each method reads one cell that holds text. Where a spelling is ambiguous, the column decides."""

    def __init__(self, table: Table, column: str, settings: Format, field: str = "timestamp") -> None:
        self.table, self.column, self.settings, self.field = table, column, settings, field
        self.layout = next((layout for name, layout in settings.times.items() if name == field), None)
        self._disguises = dict(DISGUISED_DATES)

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
            if isinstance(cell, date):
                return read_text(cell.isoformat())
            if cell is ABSENT or cell != cell:
                return None
            return float(cell) if isinstance(cell, Decimal) else cell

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
        factor = 1.0
        if negative := SIGN_AFTER.fullmatch(digits):
            digits, factor = negative[1] or negative[2], -1.0
        if digits.endswith("%"):
            digits, factor = digits[:-1], factor * 100
        marks = [mark for mark in self.settings.decimal or NUMBERS if NUMBERS[mark].fullmatch(digits)]
        if not marks:
            return text
        mark = self._decimal_mark if len(marks) > 1 and EITHER_MARK.fullmatch(digits) else marks[0]
        return float(digits.replace("," if mark == "." else ".", "").replace(",", ".")) / factor

    def time_reader(self) -> Reader:
        """Takes numbers in JSON and Parquet as it takes them in text."""
        read = self.reader(self.time)
        is_text, has_layout = self.table.delimiter is not None, self.layout is not None

        def read_time(cell: Any) -> Any:
            if is_text:
                # Epoch seconds are common and seldom repeat, so remembering them only costs time.
                return float(cell) if len(cell) == 10 and cell.isdecimal() and not has_layout else read(cell)
            if type(cell) not in (int, float) or cell != cell:
                return read(cell)
            return (
                float(cell)
                if PLAINLY_EPOCH[0] < cell < PLAINLY_EPOCH[1] and not has_layout
                else self.time(str(cell))
            )

        return read_time

    def time(self, text: str) -> float | str:
        """The text itself when it is no time."""
        if len(text) > LONGEST_TIME:
            return text
        if self.layout:
            return self._time_as_told(text, self.layout)
        if text.isdecimal():
            return self._undisguised(float(text))
        try:
            return self._epoch(datetime.fromisoformat(text))
        except ValueError:
            number = self.number(text)
        return self._undisguised(number) if isinstance(number, float) else self._spelled_time(text)

    def entries(self, text: str) -> Any:
        """A list, written as JSON or with a separator."""
        if text.startswith("[") or '{"' in text:
            try:
                return from_json(text)
            except ValueError as error:
                if '"' in text:
                    raise ValueError(f"{self.column}: is not a JSON array: {error}") from None
            if text.endswith("]") and self.settings.list_separator not in text:
                return [entry.strip(" '") for entry in text[1:-1].split(",")]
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
            with suppress(ValueError):
                return self.entries(text)
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
        number = text if re.search(r"[^\W\d]", text) else self.number(text)
        return int(number) if isinstance(number, float) and number.is_integer() else number

    def _epoch(self, moment: datetime) -> float:
        return (moment if moment.tzinfo else moment.replace(tzinfo=self.settings.timezone)).timestamp()

    def _time_as_told(self, text: str, layout: str) -> float:
        try:
            if layout in PER_SECOND:
                return float(self.number(text)) / PER_SECOND[layout]
            if layout == "spreadsheet":
                seconds = round(float(self.number(text)) * DAY, 3)
                return self._epoch(SPREADSHEET_DAY_ZERO + timedelta(seconds=seconds))
            return self._epoch(
                datetime.strptime(whole[1] if (whole := WHOLE_FLOAT.fullmatch(text)) else text, layout)
            )
        except FileError:
            raise
        except (ValueError, OverflowError, re.error):
            raise ValueError(f"{self.column}: {text!r} is not a time written as {layout}") from None

    def _undisguised(self, number: float) -> float:
        if PLAINLY_EPOCH[0] < number < PLAINLY_EPOCH[1]:
            return number
        for layout, (low, high) in list(self._disguises.items()):
            if low <= number < high:
                others = (self.number(str(cell)) for _, cell in self._entries() if cell == cell)
                if all(low <= other < high for other in others if isinstance(other, float)):
                    setting = f'format.times.{self.field} = "{layout}", or "epoch-s" or "epoch-ms"'
                    raise self._ambiguous(next(self._entries()), "may be a date or an epoch time", setting)
                del self._disguises[layout]
        return number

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

    def _entries(self) -> Iterator[tuple[int, Any]]:
        """The whole column again, from the top."""
        for line in self.table:
            if not isinstance(line[1], str):
                [cell] = self.table.cells(self.column, [line])
                yield from ((line[0], entry) for entry in (cell if isinstance(cell, list) else [cell]))

    def _texts(self) -> Iterator[tuple[int, str]]:
        return ((number, entry) for number, entry in self._entries() if type(entry) is str)

    def _ambiguous(self, example: tuple[int, str], cause: str, setting: str) -> FileError:
        return FileError(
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
