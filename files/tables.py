"""Loads a CSV, JSON or Parquet file into DuckDB, as a table of its lines' numbers and its cells."""

import re
import shutil
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb
from pydantic_core import from_json

from slatepace.files.delimited import HEADER_WITHIN_LINES, Header, find_header, settle
from slatepace.files.mapping import Format
from slatepace.files.store import Store, literal
from slatepace.files.text import UNICODE, encoding_of, numbered_lines, open_bytes
from slatepace.schemas.errors import FileError
from slatepace.schemas.fields import MAX_MESSAGE_BYTES, plain_name
from slatepace.schemas.outputs import DeadLetter

ROW_ID = "#row"
UNDECODED = re.compile("[\udc80-\udcff]")

Record = tuple[int, str, list[str] | str]


class Table:
    """`name` holds `line` and a `cN` for each column: text or, where `objects` is set, JSON."""

    name: str
    columns: list[str]
    # The table of `line` and `c0`, the whole row as JSON, for a file that is not delimited.
    objects: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    times: Collection[str] = ()

    def __init__(self, store: Store, path: Path, settings: Format, wanted: set[str]) -> None:
        self.store, self.path, self.source = store, path, str(path)
        self.dead_letters: list[DeadLetter] = []
        self.copy = store.folder / "input"
        with open_bytes(path) as stream:
            start = stream.read(256)
        opening = start.translate(None, b"\0\xef\xbb\xbf\xfe\xff \t\r\n")
        suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
        try:
            if start.startswith(b"PAR1"):
                self._copy_parquet()
                self.load_parquet(self.copy)
            elif start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
                raise FileError(f"{path}: is a workbook or a zip archive; save it as CSV")
            elif opening.startswith((b"[{", b"[]")):
                self._load_array(settings.encoding or encoding_of(path, UNICODE))
            elif opening.startswith(b"{") or suffixes & {".jsonl", ".ndjson", ".json"}:
                self._load_json_lines(settings.encoding or encoding_of(path, UNICODE))
            else:
                self._load_delimited(settings.encoding or encoding_of(path), settings, wanted)
        except duckdb.Error as error:
            cause = str(error).splitlines()[0].replace(str(self.copy), path.name)
            raise FileError(f"{path}: cannot be read: {cause}") from None

    def find(self, name: str) -> str | None:
        """The column of this name, whatever its case. A dotted path is found by its first part."""
        alike = [column for column in self.columns if plain_name(column) == plain_name(name)]
        if len(alike) > 1 and alike.count(name) != 1:
            raise FileError(f"{self.path}: {len(alike)} columns could be {name!r}; rename all but one")
        if name in (*alike, ROW_ID):
            return name
        start, dot, rest = name.partition(".")
        return (
            f"{outer}.{rest}"
            if not alike and dot and (outer := self.find(start))
            else min(alike, default=None)
        )

    def locate(self, column: str) -> tuple[str, list[str]]:
        """The SQL for a found column's cells, and the keys that lead to the value inside each."""
        if column == ROW_ID:
            number = f"{literal(self.path.name + ':')} || line"
            return f"to_json({number})::VARCHAR" if self.objects else number, []
        name, *keys = [column] if column in self.columns else column.split(".")
        # Lines of JSON may spell one key in several ways.
        alike = [other for other in self.columns if self.objects and plain_name(other) == plain_name(name)]
        return f"coalesce({', '.join(f'c{self.columns.index(each)}' for each in [name, *alike])})", keys

    def refuse(self, causes: dict[int, str]) -> None:
        """Makes a dead letter of each of these lines."""
        if self.objects:
            lines = f"SELECT line, c0 FROM {self.objects} WHERE line IN (SELECT unnest(?::JSON::BIGINT[]))"
            originals = self.store.run(lines, str(list(causes)))
        else:
            ends = {line: line + size for line, size in self._extra_lines.items() if line in causes}
            lines_needed = {*causes, *(n for line, end in ends.items() for n in range(line, end + 1))}
            texts = dict(self._lines(sorted(lines_needed)))
            originals = [(n, "\n".join(map(texts.__getitem__, range(n, ends.get(n, n) + 1)))) for n in causes]
        for line, original in originals:
            self._refuse(line, original, causes[line])

    def _refuse(self, line: int, original: str, cause: str) -> None:
        payload = original.encode(errors="surrogateescape")
        self.dead_letters.append(DeadLetter.of(payload, cause, self.source, line))

    def _lines(self, numbers: Iterable[int]) -> Iterator[tuple[int, str]]:
        """The file's lines of these rising numbers."""
        lines, last = numbered_lines(self.path, self.encoding or "utf-8"), 0
        for number in numbers:
            yield from islice(lines, number - last - 1, number - last)
            last = number

    def _load_lines(self, header: Header, quote: str, is_plain: str) -> tuple[str, Iterator[tuple[int, str]]]:
        """A table of the plain records, and the other lines. DuckDB numbers no rows, so a copy does."""
        lines, delimiter = (
            islice(numbered_lines(self.path, self.encoding or "utf-8"), header.line, None),
            header[1],
        )
        last = header.line
        with self.copy.open("w", encoding="utf-8", errors="surrogateescape", newline="") as copy:
            while page := [f"{number}{delimiter}{text}\n" for number, text in islice(lines, 256)]:
                last += len(page)
                copy.write("".join(page))
        longest = min(self.copy.stat().st_size + 1000, MAX_MESSAGE_BYTES)
        columns = {"line": "BIGINT"} | {f"c{number}": "VARCHAR" for number in range(len(header.names))}
        table = self.store.create(
            f"""AS FROM read_csv({literal(self.copy)}, columns = {columns}, delim = {literal(delimiter)},
            quote = '{quote}', escape = '{quote}', header = false, auto_detect = false, ignore_errors = true,
            parallel = false, max_line_size = {longest}, buffer_size = {2 * longest})
            WHERE {is_plain}"""
        )
        self.copy.unlink()
        others = self.store.create(
            f"AS FROM range({header.line + 1}, {last + 1}) ANTI JOIN {table} ON range = line ORDER BY range"
        )
        return table, self._lines(number for (number,) in self.store.rows(others))

    def _usable(self, records: Iterable[Record]) -> Iterator[list[Any]]:
        for line, text, cells in records:
            if len(text) > MAX_MESSAGE_BYTES:
                self._refuse(line, text, f"is longer than {MAX_MESSAGE_BYTES:,} characters")
            elif UNDECODED.search(text):
                self._refuse(
                    line, text, f"is not {self.encoding} text; set format.encoding in a --mapping file"
                )
            elif isinstance(cells, str):
                self._refuse(line, text, cells)
            else:
                if "\n" in text:
                    self._extra_lines[line] = text.count("\n")
                yield [line, *cells]

    def _load_delimited(self, encoding: str, settings: Format, wanted: set[str]) -> None:
        self.encoding, self._extra_lines = encoding, dict[int, int]()
        top = [text for _, text in islice(numbered_lines(self.path, encoding), HEADER_WITHIN_LINES)]
        by_file = settings.header if isinstance(settings.header, dict) else {"*": settings.header}
        given = next((names for pattern, names in by_file.items() if self.path.match(pattern)), [])
        if not (header := find_header(top, settings.delimiter, wanted, given)):
            raise FileError(f"{self.path}: no usable line")
        self.delimiter, self.columns = header.delimiter, [UNDECODED.sub("?", name) for name in header.names]
        cells, last = f"concat({', '.join(f'c{n}' for n in range(len(self.columns)))})", max(self.columns)
        is_plain = f"""NOT contains({cells}, chr(10)) AND NOT contains({cells}, ' "') AND ascii({cells}) > 32
            AND NOT starts_with({cells}, chr(160))
            AND NOT ends_with(rtrim(coalesce(c{self.columns.index(last)}, '')), {literal(last)})"""
        self.name, others = self._load_lines(header, '"', is_plain)
        self.store.insert(self.name, self._usable(settle(others, header)))

    def _load_json_lines(self, encoding: str) -> None:
        self.encoding = encoding
        objects, others = self._load_lines(
            Header(0, "\x1f", [""]), "", "starts_with(c0, '{') AND json_valid(c0)"
        )
        records = ((line, text, _as_object(text)) for line, text in others if text.strip(" \t\x1a"))
        self.store.insert(objects, self._usable(records))
        self._spread(objects)

    def _load_array(self, encoding: str) -> None:
        with self.copy.open("w", encoding="utf-8", errors="surrogateescape") as copy:
            copy.writelines(f"{text}\n" for _, text in numbered_lines(self.path, encoding))
        entries = f"read_json_objects({literal(self.copy)}, format = 'array')"
        self._spread(self.store.create(f"AS SELECT row_number() OVER () AS line, json AS c0 FROM {entries}"))
        self.copy.unlink()

    def _copy_parquet(self) -> None:
        """DuckDB would read a duration as a bare number, so polars writes those with their unit."""
        import polars as pl  # slow to import, and only Parquet needs it

        with open_bytes(self.path) as stream, self.copy.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        try:
            if "Duration" in str(pl.read_parquet_schema(self.copy)):
                in_lists = pl.selectors.list(pl.selectors.duration()).list.eval(pl.element().dt.to_string())
                frame = pl.scan_parquet(self.copy).with_columns(
                    pl.selectors.duration().dt.to_string(), in_lists
                )
                frame.sink_parquet(rewritten := self.copy.with_name("durations"))
                rewritten.replace(self.copy)
        except pl.exceptions.PolarsError as error:
            raise FileError(f"{self.path}: damaged Parquet file: {error}") from None

    def load_parquet(self, path: Path) -> None:
        rows = f"read_parquet({literal(path)}, hive_partitioning = false)"
        self.times = [
            name for name, kind, *_ in self.store.run(f"DESCRIBE FROM {rows}") if "TIMESTAMP" in kind
        ]
        numbered = 'row_number() OVER () AS line, to_json("#") AS c0'
        self._spread(self.store.create(f'AS SELECT {numbered} FROM {rows} AS "#"'))

    def _spread(self, objects: str) -> None:
        """Gives each key of the objects a column."""
        shapes = self.store.run(
            f"SELECT json_keys(c0) AS keys FROM {objects} GROUP BY keys ORDER BY min(line)"
        )
        self.columns = list(dict.fromkeys(key for (keys,) in shapes for key in keys))
        if not self.columns:
            first = "".join(f"; line {letter.offset}: {letter.reason}" for letter in self.dead_letters[:1])
            raise FileError(f"{self.source}: no usable line{first}")
        pointers = ", ".join(literal("/" + key.replace("~", "~0").replace("/", "~1")) for key in self.columns)
        cells = ", ".join(f"cells[{number + 1}]::VARCHAR AS c{number}" for number in range(len(self.columns)))
        extracted = f"SELECT line, json_extract(c0, [{pointers}]) AS cells FROM {objects}"
        self.objects, self.name = objects, self.store.create(f"AS SELECT line, {cells} FROM ({extracted})")


def _as_object(text: str) -> list[str] | str:
    try:
        is_object = isinstance(from_json(text.encode(errors="surrogateescape")), dict)
    except ValueError as error:
        return f"is not JSON: {str(error).replace('line 1 ', '')}"
    return [text] if is_object else "is not a JSON object"
