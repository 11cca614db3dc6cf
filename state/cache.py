"""Records that are kept after a checkpoint, since an active user's next event is seldom far off."""

from collections import OrderedDict
from typing import Generic, TypeVar

T = TypeVar("T")


class LruCache(Generic[T]):
    """The latest records, up to a total size."""

    def __init__(self, most_bytes: int) -> None:
        self._room = most_bytes
        self._records: OrderedDict[str, tuple[T, int]] = OrderedDict()

    def take(self, key: str) -> tuple[T | None, int]:
        """Gives the record up, with its size, because its taker may change it."""
        record, size = self._records.pop(key, (None, 0))
        self._room += size
        return record, size

    def put(self, key: str, record: T, size: int) -> None:
        self._room += self._records.pop(key, (None, 0))[1] - size
        self._records[key] = record, size
        while self._room < 0:
            self._room += self._records.popitem(last=False)[1][1]
