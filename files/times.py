"""Reads a column of times by one rule: the layout that the mapping gives, or dates and epoch numbers."""

import re
import warnings
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cached_property

from dateutil import parser as dates

from slatepace.files.cells import WHOLE_FLOAT, Cells, ambiguous
from slatepace.schemas.errors import FileError
from slatepace.schemas.fields import DAY

LONGEST_TIME, SAMPLED_CELLS = 100, 200
PER_SECOND = {"epoch-s": 1, "epoch-ms": 1e3, "epoch-us": 1e6, "epoch-ns": 1e9}
# The sizes that tell an epoch number's unit, with the number to a second. The gaps hold dates with no marks.
EPOCHS = {(1e8, 1e11): 1, (3e11, 1e13): 1e3, (3e14, 1e16): 1e6, (3e17, 1e19): 1e9}
SPREADSHEET_DAY_ZERO, SPREADSHEET_DAYS = datetime(1899, 12, 30), (29_221, 54_789)
UNMARKED = ["%Y", "%Y%m", "%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S", "%Y%m%d%H%M%S%f"]
UNMARKED += ["%d%m%Y", "%m%d%Y", "%y%m%d", "%y%m%d%H", "%y%m%d%H%M%S"]
DAY_AND_MONTH = re.compile(r"(?<![\d:./-])(\d\d?)([/. -]) ?(\d\d?)\2 ?\d\d(?!:)")
# dateutil reads GMT+2 as POSIX does, two hours behind, so the name goes. So does a browser's "(Zone Name)".
ZONE_NAME = re.compile(r"(GMT|UTC?)\s*(?=[+-]\d)|(?<=\d)\s*\([^)]*\)$", re.IGNORECASE)
TWO_DEFAULTS = datetime(2000, 1, 1), datetime(2004, 3, 3)


class Times:
    def __init__(self, cells: Cells, field: str) -> None:
        self.cells, self.column, self.setting = cells, cells.column, f"format.times.{field}"
        self.layout = next((layout for name, layout in cells.settings.times.items() if name == field), None)

    def read(self, text: str) -> float:
        """Epoch seconds. Raises ValueError for a bad cell, and FileError if the column is in doubt."""
        if self.layout:
            return self._as_told(text, self.layout)
        if (number := self._number(text)) is None:
            return self._date(text)
        if self._disguise:
            setting = f'{self.setting} = "{self._disguise}", or "epoch-s" or "epoch-ms"'
            raise ambiguous(self.column, text, "may be a date or an epoch time", setting)
        for (low, high), per_second in EPOCHS.items():
            if low <= number < high:
                return number / per_second
        if not self._is_modern and abs(number) < 1e8:
            return number
        layout = next(iter(_layouts(text, number)), "epoch-s" if abs(number) < 1e11 else "epoch-ms")
        raise ValueError(
            f"{self.column}: {text!r} would lie decades from the column's other times. "
            f'If the column is written so, set {self.setting} = "{layout}" in a --mapping file'
        )

    def _number(self, text: str) -> float | None:
        if text.isascii() and text.isdecimal():
            return float(text)
        number = text if ":" in text else self.cells.number(self.cells.identifier(text))
        return number if isinstance(number, float) else None

    def _epoch(self, moment: datetime) -> float:
        return (moment if moment.tzinfo else moment.replace(tzinfo=self.cells.settings.timezone)).timestamp()

    def _as_told(self, text: str, layout: str) -> float:
        try:
            if layout in PER_SECOND:
                return float(self.cells.number(text)) / PER_SECOND[layout]
            if layout == "spreadsheet":
                seconds = round(float(self.cells.number(text)) * DAY, 3)
                return self._epoch(SPREADSHEET_DAY_ZERO + timedelta(seconds=seconds))
            return self._epoch(datetime.strptime(_digits(text), layout))
        except FileError:
            raise
        except (ValueError, OverflowError, re.error):
            raise ValueError(f"{self.column}: {text!r:.80} is not a time written as {layout}") from None

    def _date(self, text: str) -> float:
        with suppress(ValueError):
            return self._epoch(datetime.fromisoformat(text))
        order = self._date_order if DAY_AND_MONTH.search(text[:LONGEST_TIME]) else "month-first"
        if not order:
            cause = "is in a column that may put the day or the month first"
            raise ambiguous(self.column, text, cause, 'format.dates = "day-first" or "month-first"')
        with suppress(ValueError, ArithmeticError, Warning), warnings.catch_warnings(action="error"):
            # dateutil fills in what is missing, so two defaults agree only on a whole date.
            bare = ZONE_NAME.sub("", text) if len(text) <= LONGEST_TIME else ""
            first, second = (
                dates.parse(bare, default=day, dayfirst=order == "day-first", yearfirst=order == "year-first")
                for day in TWO_DEFAULTS
            )
            if first == second:
                return self._epoch(first)
        raise ValueError(f"{self.column}: {text!r:.80} is not a time; {self.setting} can name its layout")

    @cached_property
    def _sample(self) -> dict[str, float | None]:
        """Cells that hold a digit, each with its number if it is one."""
        sample: dict[str, float | None] = {}
        for text in self.cells.texts(SAMPLED_CELLS):
            with suppress(ValueError):
                sample |= {text: self._number(text)} if re.search(r"\d", text) else {}
            if len(sample) >= SAMPLED_CELLS:
                break
        return sample

    @cached_property
    def _is_modern(self) -> bool:
        """False for a column of small numbers, which count steps or seconds from a start."""
        for text, number in self._sample.items():
            with suppress(ValueError):
                if self._date(text) if number is None else 1e8 <= number < 1e19:
                    return True
        return False

    @cached_property
    def _disguise(self) -> str | None:
        """A layout of dates that most of the column fits, although its cells are numbers."""
        found = [each for text, number in self._sample.items() if number for each in _layouts(text, number)]
        return next(
            (each for each in dict.fromkeys(found) if 2 * found.count(each) > len(self._sample)), None
        )

    @cached_property
    def _date_order(self) -> str | None:
        if self.cells.settings.dates:
            return self.cells.settings.dates
        orders = set()
        for parts in filter(None, map(DAY_AND_MONTH.search, self.cells.texts())):
            first, second = int(parts[1]), int(parts[3])
            if first != second and min(first, second) <= 12:
                orders.add("day-first" if first > 12 else "month-first" if second > 12 else "either")
        proven = orders - {"either"}
        return min(proven, default="day-first") if len(proven) == 1 or not orders else None


def _digits(text: str) -> str:
    return whole[1] if (whole := WHOLE_FLOAT.fullmatch(text)) else text


def _layouts(text: str, number: float) -> list[str]:
    """The layouts in which a number would be a likely date."""
    found, digits = (
        ["spreadsheet"] if SPREADSHEET_DAYS[0] <= number < SPREADSHEET_DAYS[1] else [],
        _digits(text),
    )
    for layout in UNMARKED:
        with suppress(ValueError):
            moment = datetime.strptime(digits, layout)
            is_whole = digits in (written := moment.strftime(layout), written.lstrip("0"), written[:17])
            if is_whole and (1700 if layout == "%Y" else 1900) <= moment.year <= 2100:
                found.append(layout)
    return found
