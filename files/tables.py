"""Rows of a CSV, JSON Lines or Parquet file, each with its place."""

import csv
import re
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json

from slatepace.files.mapping import Format
from slatepace.files.text import UNICODE, encoding_of, numbered_lines, open_bytes
from slatepace.schemas.errors import FileError
from slatepace.schemas.fields import MAX_MESSAGE_BYTES

DELIMITERS = ",;\t|"
HEADER_WITHIN_LINES = 50
PARQUET_BATCH_ROWS = 2000
UNDECODED = re.compile("[\udc80-\udcff]")
TOO_LONG = f"is longer than {MAX_MESSAGE_BYTES:,} characters"

# A cell that a JSON object does not have, as opposed to a null one.
ABSENT = ...

# The line's number, its cells (or, as text, why it has none), and what a dead letter would keep.
Line = tuple[int, Any, str | dict[str, Any]]


def plain(name: str) -> str:
    """A column's name without the case, spaces and marks that people vary.

    >>> plain(" User ID"), plain("userId"), plain("user_id")
    ('userid', 'userid', 'userid')
    """
    return re.sub(r"[\W_]", "", name).casefold() or name.strip()


def as_bytes(original: str | dict[str, Any]) -> bytes:
    if isinstance(original, str):
        return original.rstrip("\n").encode(errors="surrogateescape")
    return to_json(original, bytes_mode="base64", fallback=str)


class Table(ABC):
    path: Path
    columns: list[str]
    # Set only in a file whose cells are all text.
    delimiter: str | None = None

    @abstractmethod
    def __iter__(self) -> Iterator[Line]: ...

    def find(self, name: str) -> str | None:
        alike = [column for column in self.columns if plain(column) == plain(name)]
        if len(alike) > 1 and alike.count(name) != 1:
            raise FileError(f"{self.path}: {len(alike)} columns could be {name!r}; rename all but one")
        return name if name in alike else next(iter(alike), None)

    def cells(self, column: str, lines: Iterable[Line]) -> list[Any]:
        return [row.get(column, ABSENT) for _, row, _ in lines]


class Delimited(Table):
    """The header is the line, split by the delimiter, that holds most of the names we look for."""

    delimiter: str

    def __init__(self, path: Path, settings: Format, wanted: Collection[str]) -> None:
        self.path, self.encoding = path, settings.encoding or encoding_of(path)
        names = {plain(name) for name in wanted} - {""}
        readings = [
            (number, delimiter, [cell.strip("\ufeff").strip() for cell in cells])
            for delimiter in settings.delimiter or DELIMITERS
            for number, cells, _ in islice(self._records(delimiter), HEADER_WITHIN_LINES)
            if isinstance(cells, list)
        ]
        if not readings:
            raise FileError(f"{path}: no usable line")
        self.header_line, self.delimiter, self.columns = max(
            readings, key=lambda reading: _likeness_to_header(reading[2], names)
        )
        while not self.columns[-1] and len(self.columns) > 1:
            self.columns.pop()

    def __iter__(self) -> Iterator[Line]:
        return self._records(self.delimiter, self.header_line, self.columns)

    def cells(self, column: str, lines: Iterable[Line]) -> list[Any]:
        index = self.columns.index(column)
        return [row[index] for _, row, _ in lines]

    def _records(self, delimiter: str, after: int = 0, header: list[str] | None = None) -> Iterator[Line]:
        source = numbered_lines(self.path, self.encoding)
        unread = deque[tuple[int, str]]()
        blank, width = f'{delimiter} \t\n"\xa0\x1a', len(header or ())

        def continuing(taken: list[tuple[int, str]]) -> Iterator[str]:
            while following := unread.popleft() if unread else next(source, None):
                taken.append(following)
                yield following[1]

        while first := unread.popleft() if unread else next(source, None):
            number, text = first
            if number <= after or not text.lstrip(blank):
                continue
            taken: list[tuple[int, str]] = []
            try:
                if len(text) > MAX_MESSAGE_BYTES:
                    raise csv.Error(TOO_LONG)
                if '"' in text:
                    lines = chain([text], continuing(taken))
                    cells = next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
                else:
                    cells = text.rstrip("\n").split(delimiter)
                if header and len(cells) != width and (len(cells) < width or "".join(cells[width:]).strip()):
                    raise csv.Error(f"has {len(cells)} cells where the header has {width}")
            except csv.Error as error:
                # A quote left open costs its own line, not the lines that it ran over.
                unread.extendleft(reversed(taken))
                yield (
                    number,
                    f"has a quote that is not closed on its line ({error})" if taken else str(error),
                    text,
                )
                continue
            if taken:
                text += "".join(line for _, line in taken)
            if not text.isascii() and UNDECODED.search(text):
                yield number, f"is not {self.encoding} text; set format.encoding in a --mapping file", text
            elif cells != header:
                yield number, cells, text


def _likeness_to_header(cells: list[str], names: set[str]) -> tuple[int, int]:
    filled = [plain(cell) for cell in cells if cell]
    return len(names.intersection(filled)), len(filled)


class JsonLines(Table):
    def __init__(self, path: Path, settings: Format) -> None:
        self.path, self.encoding = path, settings.encoding or encoding_of(path, UNICODE)
        keys: dict[str, Any] = {}
        for _, row, _ in self:
            if isinstance(row, dict):
                keys |= row
        self.columns = list(keys)
        if not keys:
            first = next((f"; line {number}: {row}" for number, row, _ in self), "")
            raise FileError(f"{path}: no usable line (JSON Lines has one object on each){first}")

    def __iter__(self) -> Iterator[Line]:
        for number, text in numbered_lines(self.path, self.encoding):
            if text.isspace():
                continue
            try:
                row = from_json(text.encode(errors="surrogateescape"))
                row = row if isinstance(row, dict) else "is not a JSON object"
            except ValueError as error:
                row = f"is not JSON: {str(error).replace('line 1 ', '')}"
            yield number, TOO_LONG if len(text) > MAX_MESSAGE_BYTES else row, text


class Parquet(Table):
    """Its rows are numbered from 1."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.columns = next((list(row) for _, row, _ in self), [])
        if not self.columns:
            raise FileError(f"{path}: no usable line")

    def __iter__(self) -> Iterator[Line]:
        import polars as pl  # slow to import, and only Parquet needs it

        try:
            with open_bytes(self.path) as stream:
                frame = pl.scan_parquet(stream if hasattr(stream, "raw") else stream.read())
                batches = frame.collect_batches(chunk_size=PARQUET_BATCH_ROWS)
                rows = chain.from_iterable(batch.iter_rows(named=True) for batch in batches)
                yield from ((number, row, row) for number, row in enumerate(rows, 1))
        except pl.exceptions.PolarsError as error:
            raise FileError(f"{self.path}: damaged Parquet file: {error}") from None


def open_table(path: Path, settings: Format, wanted: Collection[str]) -> Table:
    with open_bytes(path) as stream:
        start = stream.read(64)
    if start.startswith(b"PAR1"):
        return Parquet(path)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise FileError(f"{path}: is a workbook or a zip archive; save it as CSV")
    if start.lstrip().startswith(b"{") or {".jsonl", ".ndjson", ".json"} & set(
        map(str.lower, path.suffixes[-2:])
    ):
        return JsonLines(path, settings)
    return Delimited(path, settings, wanted)
