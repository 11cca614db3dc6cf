"""A private DuckDB database that spills to disk, and reaches nothing outside its own folder."""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count, islice
from pathlib import Path
from typing import Any, TypeVar

import duckdb
from pydantic_core import to_json

from slatepace.engine.arrays import Floats

T = TypeVar("T")
PAGE_ROWS, PAGE_CHARACTERS, BLOCK_BYTES = 4096, 2_000_000, 100_000
MEMORY_MB, MOST_MEMORY_MB = 128, 1 << 16
SETTINGS: dict[str, Any] = {
    "threads": 2,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_persistent_secrets": False,
    "python_enable_replacements": False,
}


def literal(text: object) -> str:
    """Text as an SQL constant."""
    return "'" + str(text).replace("'", "''") + "'"


class Store:
    def __init__(self, memory_mb: int = MEMORY_MB) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="slatepace-")).resolve()
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        own = {"temp_directory": str(self.folder / "spill"), "memory_limit": f"{memory_mb}MB"}
        self._database = duckdb.connect(config=SETTINGS | own)
        self._memory_mb, self._numbers = memory_mb, count()
        self.run(
            f"""SET GLOBAL TimeZone = 'UTC'; SET allowed_directories = [{literal(self.folder)}];
            SET enable_external_access = false; SET allowed_configs = ['memory_limit'];
            SET lock_configuration = true"""
        )

    def run(self, sql: str, *parameters: Any) -> list[Any]:
        return self._executed(sql, parameters, lambda result: result.fetchall())

    def numbers(self, sql: str, *parameters: Any) -> Floats:
        """The only column of a query."""
        return self._executed(sql, parameters, lambda result: result.fetchnumpy().popitem()[1])

    def _executed(self, sql: str, parameters: Sequence[Any], fetch: Callable[[Any], T]) -> T:
        """Very long cells and some queries cannot spill, so they are given more memory."""
        while True:
            try:
                return fetch(self._database.cursor().execute(sql, parameters))
            except duckdb.OutOfMemoryException:
                if self._memory_mb >= MOST_MEMORY_MB:
                    raise
                self._memory_mb *= 2
                self._database.execute(f"SET memory_limit = '{self._memory_mb}MB'")

    def create(self, definition: str, *parameters: Any) -> str:
        """Makes a table from `(COLUMNS)` or `AS QUERY`, and gives its name."""
        name = f"t{next(self._numbers)}"
        self.run(f"CREATE TABLE {name} {definition}", *parameters)
        return name

    def insert(self, table: str, rows: Iterable[Sequence[Any]]) -> None:
        """Rows go in as JSON, which is many times quicker than binding each value."""
        rows = iter(rows)
        for first in rows:
            page = [first, *islice(rows, _rows_like(first) - 1)]
            cells = ", ".join(f"cells[{number + 1}]" for number in range(len(page[0])))
            unpacked = """SELECT unnest(from_json(?, '[["VARCHAR"]]')) AS cells"""
            self.run(f"INSERT INTO {table} SELECT {cells} FROM ({unpacked})", to_json(page).decode())

    def rows(self, table: str) -> Iterator[Any]:
        """A table's rows in order, a page at a time."""
        start, step = 0, 16
        while page := self.run(f"FROM {table} WHERE rowid BETWEEN {start} AND {start + step - 1}"):
            yield from page
            if len(page) < step:
                return
            start, step = start + step, _rows_like(page[-1])

    def write_lines(self, query: str) -> Path:
        """A file with a line for each row of the query's only column, which is JSON on one line."""
        path = self.folder / f"lines-{next(self._numbers)}"
        as_is = "FORMAT csv, HEADER false, QUOTE '', ESCAPE '', DELIMITER '\x1f'"
        self.run(f"COPY ({query}) TO {literal(path)} ({as_is})")
        return path

    def blocks_of(self, lines: Path) -> Iterator[bytes]:
        """Whole lines. No file stays open, whose position a copy of this process would share."""
        start = 0
        while True:
            with lines.open("rb") as stream:
                stream.seek(start)
                block = stream.read(BLOCK_BYTES) + stream.readline()
            if not block:
                return
            start += len(block)
            yield block


def _rows_like(row: Sequence[Any]) -> int:
    """How many such rows make a page."""
    return min(PAGE_CHARACTERS // len(str(row)) + 1, PAGE_ROWS)
