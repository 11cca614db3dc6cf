"""The Faust table that holds the agents' records: one RocksDB for each inbox partition."""

import asyncio
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import faust
import rocksdict
from faust.stores import rocksdb

from slatepace.state.cache import LruCache

MB = 2**20
# What Python adds to each record that is kept.
ENTRY_BYTES = 300
# Touched at each compaction. Its age says how far behind the changelog an unused copy may be.
MARKER = "compacted"


class SharedOptions(rocksdb.RocksDBOptions):
    """One block cache and one write budget for all partitions; Faust gives each 2 GB and 192 MB."""

    def __init__(self) -> None:
        super().__init__(max_open_files=256, write_buffer_size=16 * MB, max_write_buffer_number=2)
        self._cache = rocksdict.Cache(32 * MB)
        self._budget = rocksdict.WriteBufferManager(64 * MB, False)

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


class Store(rocksdb.Store):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.rocksdb_options = SharedOptions()

    def _open_for_partition(self, partition: int) -> rocksdict.Rdict:
        db = super()._open_for_partition(partition)
        if not (marker := self.partition_path(partition) / MARKER).exists():
            marker.touch()
        return db

    def slice(self, partition: int, kept_bytes: int = 0) -> "Slice":
        return Slice(self._db_for_partition(partition), self.partition_path(partition), kept_bytes)

    def apply_changelog_batch(self, batch: Iterable[Any], to_key: Any, to_value: Any) -> None:
        for event in batch:
            (fetched,) = event.message.batches
            changes = {record.key.decode(): record.value for record in fetched.records}
            self.slice(fetched.partition).write(changes, fetched.end - 1)

    def remove_unused(self, older_than: float) -> None:
        """Deletes copies that others have taken over: they hold erased users, and miss the erasures."""
        in_use = {self.partition_path(partition) for partition in self._dbs}
        for marker in self.path.parent.glob(f"*/*.db/{MARKER}"):
            if marker.parent not in in_use and time.time() - marker.stat().st_mtime > older_than:
                shutil.rmtree(marker.parent)


class Table(faust.Table):
    def _new_store(self) -> Store:
        return Store("rocksdb://", self.app, self, table_name=self.name, loop=self.loop)


class Slice:
    """One partition of the table, as the agents read it.

    It keeps what it wrote last, which RocksDB would read back from a file: a busy disk stalls every request.
    """

    def __init__(self, db: rocksdict.Rdict, folder: Path, kept_bytes: int) -> None:
        self._db = db
        self._written: LruCache[bytes] = LruCache(kept_bytes)
        self._marker = folder / MARKER
        # Records on their way to the changelog, which reads must see and the disk must not yet.
        self.in_flight: dict[str, bytes | None] = {}

    def get(self, key: str) -> bytes | None:
        if key in self.in_flight:
            return self.in_flight[key]
        stored, size = self._written.take(key)
        if stored is not None:
            self._written.put(key, stored, size)
            return stored
        try:
            return self._db.get(key.encode())
        except Exception as error:
            # rocksdict raises a bare Exception, which would pass for the fault of the message in hand.
            raise OSError(f"RocksDB: {error}") from error

    def items(self) -> Iterator[tuple[str, bytes]]:
        pairs: Iterable[tuple[Any, bytes]] = self._db.items()
        return ((key.decode(), value) for key, value in pairs if key != Store.offset_key)

    def write(self, changes: Mapping[str, bytes | None], changelog_offset: int) -> None:
        """Stores what the changelog holds up to this offset, all of it or none."""
        batch = rocksdict.WriteBatch(raw_mode=True)
        for key, value in changes.items():
            if value is None:
                batch.delete(key.encode())
                self._written.take(key)
            else:
                batch.put(key.encode(), value)
                self._written.put(key, value, len(value) + ENTRY_BYTES)
        batch.put(Store.offset_key, str(changelog_offset).encode())
        self._db.write(batch)

    def compacted_at(self) -> float:
        return self._marker.stat().st_mtime

    async def compact(self) -> None:
        """Rewrites every file, so that replaced and deleted records leave the disk."""
        options = rocksdict.CompactOptions()
        options.set_bottommost_level_compaction(rocksdict.BottommostLevelCompaction.force())
        await asyncio.to_thread(self._db.compact_range, None, None, options)
        self._marker.touch()
