"""The RocksDB of `slatepace serve`: sections of keys, written together or not at all."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import rocksdict

from slatepace.schemas.errors import SettingsError, StateError

MB = 2**20
FORMAT = b"1"

Changes = Mapping[str, bytes | None]


class Section:
    """The keys under one prefix."""

    def __init__(self, db: rocksdict.Rdict, name: str) -> None:
        self._db, self.prefix = db, f"{name}/".encode()

    def get(self, key: str, /) -> bytes | None:
        try:
            return self._db.get(self.prefix + key.encode())
        except Exception as error:
            # rocksdict raises a bare Exception, which would pass for the fault of the message in hand.
            raise OSError(f"RocksDB: {error}") from error

    def items(self, start: str = "") -> Iterator[tuple[str, bytes]]:
        """The records whose keys begin with `start`."""
        wanted = self.prefix + start.encode()
        pairs: Iterable[tuple[Any, bytes]] = self._db.items(from_key=wanted)
        for key, value in pairs:
            if not key.startswith(wanted):
                return
            yield key[len(self.prefix) :].decode(), value


class Database:
    """A write has reached the operating system when it returns, so it outlives the process."""

    def __init__(self, folder: Path) -> None:
        blocks = rocksdict.BlockBasedOptions()
        blocks.set_block_cache(rocksdict.Cache(32 * MB))
        blocks.set_bloom_filter(16, False)
        options = rocksdict.Options(raw_mode=True)
        options.set_block_based_table_factory(blocks)
        options.set_max_open_files(256)
        options.set_keep_log_file_num(2)
        # The manifest names the first and last key of files long deleted, until it is rewritten.
        options.set_max_manifest_file_size(1)
        try:
            self._db = rocksdict.Rdict(str(folder), options)
        except Exception as error:
            if "lock" in str(error):
                raise SettingsError(
                    f"{folder.parent} is in use; give each server its own --data-dir"
                ) from None
            raise StateError(f"{folder} cannot be opened: {error}") from None
        self.notes = self.section("notes")
        if (found := self.notes.get("format") or FORMAT) != FORMAT:
            raise StateError(f"{folder} has format {found.decode()}; this version reads {FORMAT.decode()}")
        self.write((self.notes, {"format": FORMAT}))

    def section(self, name: str) -> Section:
        return Section(self._db, name)

    def write(self, *writes: tuple[Section, Changes]) -> None:
        """None deletes a key."""
        batch = rocksdict.WriteBatch(raw_mode=True)
        for section, changes in writes:
            for key, value in changes.items():
                if value is None:
                    batch.delete(section.prefix + key.encode())
                else:
                    batch.put(section.prefix + key.encode(), value)
        try:
            self._db.write(batch)
        except Exception as error:
            raise OSError(f"RocksDB: {error}") from error

    def compact(self) -> None:
        """Rewrites every file, so that replaced and deleted records leave the disk."""
        options = rocksdict.CompactOptions()
        options.set_bottommost_level_compaction(rocksdict.BottommostLevelCompaction.force())
        self._db.compact_range(None, None, options)

    def sync(self) -> None:
        self._db.flush_wal(True)
