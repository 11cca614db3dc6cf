"""Finds the header of a delimited file, and settles the lines that are not plain records."""

import csv
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from copy import copy
from itertools import chain, islice, takewhile, tee
from statistics import mode
from typing import NamedTuple

from slatepace.schemas.fields import plain_name

DELIMITERS = "\t", "::", ",", ";", "|", " "
HEADER_WITHIN_LINES = 50
BLANK = ' \t"\xa0\x1a'


class Header(NamedTuple):
    """`line` is its last line, or 0 where the mapping names the columns."""

    line: int
    delimiter: str
    names: list[str]

    @property
    def named(self) -> int:
        """How many cells a row needs. A trailing delimiter adds a column with no name."""
        return max(number for number, name in enumerate(self.names, 1) if name)

    def likeness(self, wanted: Collection[str]) -> tuple[float, int]:
        """Spaces split any title into words, so they must find a name more than another delimiter does."""
        filled = [plain_name(name) for name in self.names if name]
        return len(set(filled).intersection(wanted)) - (self.delimiter == " ") / 2, len(filled)


def _split(lines: Iterable[str], delimiter: str) -> tuple[list[str], int]:
    """The first record's cells, and how many lines it takes."""
    mark = delimiter if len(delimiter) == 1 else "\x1f"
    marked = (line.replace(delimiter, mark) + "\n" for line in lines)
    reader = csv.reader(marked, delimiter=mark, skipinitialspace=True, strict=True)
    return [cell.replace(mark, delimiter).strip("\ufeff").strip() for cell in next(reader)], reader.line_num


def find_header(top: list[str], delimiter: str | None, wanted: set[str], given: list[str]) -> Header | None:
    """The line, split by a delimiter, that holds most wanted names. `given` serve where none holds two."""
    headers = []
    for mark in [delimiter] if delimiter else DELIMITERS:
        for start in range(len(top)):
            with suppress(csv.Error):
                names, size = _split(top[start:], mark)
                headers += [Header(start + size, mark, names)] if any(names) else []
    best = max(headers, key=lambda header: header.likeness(wanted), default=None)
    fitting = [header.delimiter for header in headers if len(header.names) == len(given)]
    if best and fitting and best.likeness(wanted)[0] <= 1:
        return Header(0, mode(fitting), given)
    return best


def settle(lines: Iterable[tuple[int, str]], header: Header) -> Iterator[tuple[int, str, list[str] | str]]:
    """Each record's line, its text, and its cells or why it has none. A stray quote costs only its line."""
    delimiter, width, named = header.delimiter, len(header.names), header.named
    [lines] = tee(lines, 1)
    for number, text in lines:
        if not text.strip(delimiter + BLANK):
            continue
        cells = [cell.strip("\ufeff").strip() for cell in text.split(delimiter)]
        if '"' in text or delimiter == " ":
            try:
                cells, size = _quoted_record(number, text, copy(lines), header)
                text = "\n".join([text, *(line for _, line in islice(lines, size - 1))])
            except csv.Error:
                # Files with other delimiters are often written unquoted, so there a quote is text.
                if delimiter in ",;":
                    yield number, text, "has a quote that is not closed at the end of its cell"
                    continue
        if len(cells) < named or any(cells[width:]):
            yield number, text, f"has {len(cells)} cells where the header has {named}"
        elif cells[:named] != header.names[:named]:
            yield number, text, (cells + [""] * width)[:width]


def _quoted_record(
    number: int, text: str, later: Iterator[tuple[int, str]], header: Header
) -> tuple[list[str], int]:
    adjacent = takewhile(lambda each: each[0] == each[1][0], enumerate(copy(later), number + 1))
    cells, size = _split(chain([text], (line for _, (_, line) in adjacent)), header.delimiter)
    if size > 1:
        # Two stray quotes begin and end in lines that are whole rows. In prose, a space follows a comma.
        ends, width = (text, next(islice(later, size - 2, None))[1]), len(header.names)
        counts = {line.replace(", ", "").replace("; ", "").count(header.delimiter) + 1 for line in ends}
        if counts == {width} or len(cells) < header.named or any(cells[width:]):
            raise csv.Error
    return cells, size
