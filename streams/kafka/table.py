"""The Faust table that holds the agents' records: one RocksDB for each inbox partition."""

import asyncio
import shutil
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any
from weakref import WeakSet

import rocksdict
from faust.stores import rocksdb

from slatepace.schemas.errors import StateError
from slatepace.state.cache import LruCache
from slatepace.streams.kafka.formats import PART_PREFIX, join_value, part_key, split_value
from slatepace.streams.kafka.internals import BaseStore, BaseTable

MB = 2**20
# What Python adds to each record that is kept.
ENTRY_BYTES = 300
STEP_BYTES = 100_000
# Touched at each compaction. Its age says how far behind the changelog an unused copy may be.
MARKER = "compacted"

Changes = Mapping[str, bytes | None]


class SharedOptions(rocksdb.RocksDBOptions):
    """One block cache and one write budget for all partitions; Faust gives each 2 GB and 192 MB."""

    def __init__(self) -> None:
        super().__init__(max_open_files=256, write_buffer_size=16 * MB, max_write_buffer_number=2)
        self._cache = rocksdict.Cache(32 * MB)
        self._budget = rocksdict.WriteBufferManager(64 * MB, False)
        self.in_use: WeakSet[PartitionStore] = WeakSet()

    def as_options(self) -> rocksdict.Options:
        blocks = rocksdict.BlockBasedOptions()
        blocks.set_block_cache(self._cache)
        # Most reads are of records that do not exist yet, and each false match goes to the disk.
        blocks.set_bloom_filter(24, False)
        blocks.set_cache_index_and_filter_blocks(True)
        options = super().as_options()
        options.set_block_based_table_factory(blocks)
        options.set_write_buffer_manager(self._budget)
        options.set_keep_log_file_num(2)
        # The manifest names the first and last key of files long deleted, until it is rewritten.
        options.set_max_manifest_file_size(1)
        return options

    def open(self, path: Path, *, read_only: bool = False) -> rocksdict.Rdict:
        # Faust closes a database by dropping it, so slow work on a lost partition keeps it open and locked.
        for store in self.in_use:
            if store.folder == path:
                return store.db
        # Without `column_families`, a database that exists is given a cache of its own.
        db = rocksdict.Rdict(str(path), self.as_options(), column_families={"default": self.as_options()})
        if not (path / MARKER).exists():
            (path / MARKER).touch()
        return db


class Store(BaseStore):
    """All partitions of the table. `on_failure` hears of a restore that fails, which Faust only logs."""

    on_failure: Callable[[Exception], None]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.rocksdb_options = self._shared = SharedOptions()

    def partition(self, number: int, kept_bytes: int = 0) -> "PartitionStore":
        store = PartitionStore(self.database(number), self.partition_path(number), kept_bytes)
        self._shared.in_use.add(store)
        return store

    def apply_changelog_batch(self, batch: Iterable[Any], to_key: Any, to_value: Any) -> None:
        try:
            for event in batch:
                (fetched,) = event.message.batches
                changes = {record.key.decode(): record.value for record in fetched.records}
                self.partition(fetched.partition).write(changes, fetched.end - 1)
        except Exception as error:
            self.on_failure(error)
            raise

    def remove_unused(self, older_than: float) -> None:
        """Deletes copies that others have taken over: they hold erased users, and miss the erasures."""
        in_use = set(map(self.partition_path, self.open_partitions()))
        for marker in self.path.parent.glob(f"*/*.db/{MARKER}"):
            if marker.parent not in in_use and time.time() - marker.stat().st_mtime > older_than:
                shutil.rmtree(marker.parent)
                self._shared.in_use -= {
                    store for store in self._shared.in_use if store.folder == marker.parent
                }


class Table(BaseTable):
    Store = Store


class PartitionStore:
    """One partition of the table, as the agents read it.

    It keeps what it wrote last, which RocksDB would read back from a file: a busy disk stalls every request.
    """

    def __init__(self, db: rocksdict.Rdict, folder: Path, kept_bytes: int) -> None:
        self.db, self.folder = db, folder
        self._written: LruCache[bytes] = LruCache(kept_bytes)
        # Records on their way to the changelog, which reads must see and the disk must not yet.
        self.in_flight: Changes = {}

    @contextmanager
    def _disk_errors(self) -> Iterator[None]:
        """rocksdict raises a bare Exception, which would pass for the fault of the message in hand."""
        try:
            yield
        except Exception as error:
            raise OSError(f"RocksDB in {self.folder}: {error}") from error

    def get(self, key: str) -> bytes | None:
        if key in self.in_flight:
            return self.in_flight[key]
        stored, size = self._written.take(key)
        if stored is not None:
            self._written.put(key, stored, size)
        elif (stored := self._read(key)) is None:
            return None
        if (value := join_value(key, stored, self._read)) is None:
            raise StateError(f"the stored record {key} lacks some of its parts")
        return value

    def _read(self, key: str) -> bytes | None:
        with self._disk_errors():
            return self.db.get(key.encode())

    def items(self) -> Iterator[tuple[str, bytes]]:
        pairs: Iterable[tuple[Any, bytes]] = self.db.items()
        for encoded, stored in pairs:
            is_record = encoded != Store.offset_key and not (key := encoded.decode()).startswith(PART_PREFIX)
            # This runs beside saves, and passes over a record whose parts are being replaced.
            if is_record and (value := join_value(key, stored, self._read)):
                yield key, value

    def fitted(self, changes: Changes, largest: int) -> Changes:
        """The changes as they are stored: values over `largest` bytes in parts, and former parts deleted."""
        keys: Iterable[Any] = self.db.keys(from_key=PART_PREFIX.encode())
        parts = takewhile(lambda key: key.startswith(PART_PREFIX.encode()), keys)
        counts = Counter(key.decode().split(":", 2)[2] for key in parts)
        stored: dict[str, bytes | None] = {
            part_key(key, number): None for key in counts if key in changes for number in range(counts[key])
        }
        for key, value in changes.items():
            if value is not None and len(value) > largest:
                stored |= split_value(key, value, largest)
            else:
                stored[key] = value
        return stored

    def write(self, changes: Changes, changelog_offset: int) -> None:
        deque(self.write_in_steps(changes, changelog_offset), 0)

    def write_in_steps(self, changes: Changes, changelog_offset: int) -> Iterator[None]:
        """Stores what the changelog holds up to this offset. RocksDB holds Python's lock while it writes.

        The offset goes last, so a restore does the whole again if this is cut short.
        """
        batch, size = rocksdict.WriteBatch(raw_mode=True), 0
        for key, value in changes.items():
            if value is None:
                batch.delete(key.encode())
                self._written.take(key)
            else:
                batch.put(key.encode(), value)
                self._written.put(key, value, len(value) + ENTRY_BYTES)
            if (size := size + len(value or b"") + ENTRY_BYTES) > STEP_BYTES:
                self._write(batch)
                batch, size = rocksdict.WriteBatch(raw_mode=True), 0
                yield
        batch.put(Store.offset_key, str(changelog_offset).encode())
        self._write(batch)

    def _write(self, batch: rocksdict.WriteBatch) -> None:
        with self._disk_errors():
            self.db.write(batch)

    def compacted_at(self) -> float:
        return (self.folder / MARKER).stat().st_mtime

    async def compact(self) -> None:
        """Rewrites every file, so that replaced and deleted records leave the disk."""
        options = rocksdict.CompactOptions()
        options.set_bottommost_level_compaction(rocksdict.BottommostLevelCompaction.force())
        await asyncio.to_thread(self.db.compact_range, None, None, options)
        (self.folder / MARKER).touch()
