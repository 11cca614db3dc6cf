"""Reads the cells of one column as people spell them. The message models then judge the values."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from typing import Any
from unicodedata import normalize

from pydantic_core import from_json

from slatepace.files.mapping import Format
from slatepace.files.tables import Table
from slatepace.schemas.errors import FileError
from slatepace.schemas.fields import EXACT_INTEGERS_BELOW, plain_name

WHOLE_FLOAT = re.compile(r"(-?\d+)[.,]0+")
EXPONENT_FORM = re.compile(r"\d[.,]\d+[eE]\+\d\d|\de\+\d\d")
# A space between digits is a thousands mark only before three of them.
PADDING = re.compile(r"['\u2019$€£¥]|(?<!\d)\s|\s(?!\d)|\s(?=\d{3}(?!\d))")
# One mark before exactly three digits: 1,234 is about one or about a thousand.
EITHER_MARK = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
NUMBERS = {
    ".": re.compile(r"[+-]?(\d+|[1-9]\d{0,2}(,\d{2,3})*,\d{3}|(?=\.\d))(\.\d*)?([eE][+-]?\d+)?"),
    ",": re.compile(r"[+-]?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?([eE][+-]?\d+)?"),
}
SIGN_AFTER = re.compile(r"\((.+)\)|(.+)-")
BRACKETED = re.compile(r"\[.*\]|\{.*\}|\(['\"].*\)", re.DOTALL)
# Quoted text, a number that spaces set apart, or bare text up to a comma.
ENTRY = re.compile(
    r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|([-+\d.e]+(?=[-+\d.e\s]*\])|[^\s,\[\]{}][^,\[\]{}]*)"""
)


def ambiguous(column: str, text: str, cause: str, setting: str) -> FileError:
    """The error that stops a command, since a guess could misread the whole column."""
    return FileError(f"{column} {text!r} {cause}. In a --mapping file, write {setting}")


class Cells:
    """A column's distinct cells, and ways to read one. Where a spelling is ambiguous, the column decides."""

    def __init__(self, table: Table, column: str, settings: Format) -> None:
        self.table, self.column, self.settings = table, column, settings
        self.sql, self.keys = table.locate(column)
        self.is_text = table.delimiter is not None
        self.nulls = {"", *(settings.nulls if self.is_text else ())}

    @cached_property
    def distinct(self) -> str:
        """A table of each `cell` once."""
        return self.table.store.create(f"AS SELECT DISTINCT {self.sql} AS cell FROM {self.table.name}")

    def decode(self, cell: str | None) -> Any:
        """A stored cell as text, or as the JSON value that the column's path leads to."""
        value = from_json(cell) if cell and self.table.objects else cell
        for key in self.keys:
            value = _inside(self.structure(value) if isinstance(value, str) else value, key)
        return value

    def texts(self, most: int | None = None) -> Iterator[str]:
        """The column's distinct entries: all, or those of a fixed sample of cells."""
        store, sample = self.table.store, f"FROM {self.distinct} ORDER BY hash(cell) LIMIT {most}"
        for (cell,) in store.run(sample) if most else store.rows(self.distinct):
            with suppress(ValueError):
                texts = (
                    str(entry).strip() for entry in self.listed(self.decode(cell)) or () if entry is not None
                )
                yield from (text for text in texts if text not in self.nulls)

    def identifier(self, text: str) -> str:
        if not self.is_text:
            return text
        if not EXPONENT_FORM.fullmatch(text):
            return whole[1] if (whole := WHOLE_FLOAT.fullmatch(text)) else text
        number = Decimal(text.replace(",", "."))
        _, digits, missing = number.as_tuple()
        # R writes 100000 as 1e+05, but a spreadsheet's E or a long run of digits stands for lost ones.
        if number >= EXACT_INTEGERS_BELOW or (int(missing) > 0 and ("E" in text or len(digits) > 3)):
            raise ValueError(f"{self.column}: a spreadsheet rounded this to {text}; save the column as text")
        return str(int(number)) if number == int(number) else text

    def number(self, text: str) -> float | str:
        """The text itself when it is no number."""
        digits, factor = PADDING.sub("", normalize("NFKC", text)).replace("−", "-").replace("–", "-"), 1.0
        if negative := SIGN_AFTER.fullmatch(digits):
            digits, factor = negative[1] or negative[2], -1.0
        if digits.endswith("%"):
            digits, factor = digits[:-1], factor * 100
        marks = [mark for mark in self.settings.decimal or NUMBERS if NUMBERS[mark].fullmatch(digits)]
        if not marks:
            return text
        mark = self._decimal_mark if len(marks) > 1 and EITHER_MARK.fullmatch(digits) else marks[0]
        if not mark:
            cause = "may have a decimal mark or a thousands mark"
            raise ambiguous(self.column, text, cause, 'format.decimal = "." or ","')
        return float(digits.replace("," if mark == "." else ".", "").replace(",", ".")) / factor

    def entries(self, text: str) -> Any:
        """A list, as JSON, Python, NumPy or Postgres writes it, or with a separator."""
        separator = self.settings.list_separator
        if text.startswith("[") or '{"' in text:
            if (listed := self.structure(text)) is not text:
                return listed
            if not BRACKETED.fullmatch(text) and '"' in text:
                raise ValueError(f"{self.column}: is not a JSON array")
        if BRACKETED.fullmatch(text) and not re.search(rf"[\]}}]\s*{re.escape(separator)}", text):
            found = ENTRY.findall(text[1:-1] if text.startswith("(") else text)
            return [
                re.sub(r"\\(.)", r"\1", single or double) or bare.strip() for single, double, bare in found
            ]
        return [entry.strip() for entry in text.split(separator)] if separator in text else [text]

    def listed(self, cell: Any) -> list[Any] | None:
        """Any cell as a list, or None if it is empty."""
        if isinstance(cell, str):
            text = cell.strip() if self.is_text else cell
            cell = None if text in self.nulls else self.entries(text)
        return cell if isinstance(cell, list) else None if cell is None or cell != cell else [cell]

    def structure(self, text: str) -> Any:
        """An object or a list, as JSON or Python writes it. Otherwise the text itself."""
        with suppress(ValueError):
            return from_json(text)
        with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            if text.startswith(("{'", "[{'")):
                return ast.literal_eval(text)
        return text

    def own(self, text: str) -> Any:
        """A team's own field: a list, a truth value, a number or text. Leading zeros mark a code."""
        if not self.is_text or re.match(r"0\d|\d{16}", text):
            return text
        if text in self.nulls and not (text == "NA" and self._holds_codes):
            return None
        if self.settings.list_separator in text or re.fullmatch(r"(?s)\[.*|\{[^:]*\}|\('.*\)", text):
            with suppress(ValueError):
                return [
                    e for e in self.entries(text) if not (isinstance(e, str) and e in self.nulls - {"NA"})
                ]
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
        number = text if re.search(r"[^\W\d]", re.sub(r"[eE][+-]\d+$", "", text)) else self.number(text)
        return int(number) if isinstance(number, float) and number.is_integer() else number

    @cached_property
    def _holds_codes(self) -> bool:
        """Among codes such as DK or EMEA, NA is Namibia or North America."""
        is_set = "nulls" in self.settings.model_fields_set
        return not is_set and all(re.fullmatch("[A-Z]{2,5}", text) for text in self.texts())

    @cached_property
    def _decimal_mark(self) -> str | None:
        is_doubtful = False
        for text in self.texts():
            digits = PADDING.sub("", text).rstrip("%")
            if len(marks := [mark for mark in NUMBERS if NUMBERS[mark].fullmatch(digits)]) == 1:
                return marks[0]
            is_doubtful |= bool(EITHER_MARK.fullmatch(digits)) and (
                "," in digits or self.table.delimiter == ";"
            )
        return None if is_doubtful else "."


def _inside(value: Any, key: str) -> Any:
    """The value under a key of an object, or of each object in a list."""
    if isinstance(value, list):
        return [_inside(entry, key) for entry in value]
    if not isinstance(value, dict):
        return None
    return value.get(key, next((v for k, v in value.items() if plain_name(str(k)) == plain_name(key)), None))
