"""Two small caches: one of stored records, and one of values derived from an object."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Generic, TypeVar

T = TypeVar("T")
_UNKNOWN: Any = object()


class LruCache(Generic[T]):
    """The most recently used records, up to a total size in bytes."""

    def __init__(self, most_bytes: int) -> None:
        self._room = most_bytes
        self._records: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()

    def take(self, key: Hashable) -> tuple[T | None, int]:
        """Removes a record and returns it with its size, because its taker may change it."""
        record, size = self._records.pop(key, (None, 0))
        self._room += size
        return record, size

    def put(self, key: Hashable, record: T, size: int) -> None:
        self._room += self._records.pop(key, (None, 0))[1] - size
        self._records[key] = record, size
        while self._room < 0:
            self._room += self._records.popitem(last=False)[1][1]


class Memoised:
    """An object that remembers what higher layers derive from it, for as long as it lives."""

    def __init__(self) -> None:
        # What has been asked for, and what was worked out beforehand in case it would be.
        self._derived: dict[tuple[Any, ...], Any] = {}
        self._prepared: dict[tuple[Any, ...], Any] = {}

    def derived(self, compute: Callable[..., T], *args: Hashable) -> T:
        """`compute(self, *args)`, worked out once."""
        if (found := self._derived.get(key := (compute, args), _UNKNOWN)) is _UNKNOWN:
            found = self._prepared.pop(key) if key in self._prepared else compute(self, *args)
            self._derived[key] = found
        return found

    def prepare_like(self, old: "Memoised") -> Iterator[None]:
        """Works out, a step at a time, what was asked of the object that this one replaces."""
        yield
        for key in list(old._derived):
            if key not in self._derived:
                self._prepared[key] = key[0](self, *key[1])
            yield
