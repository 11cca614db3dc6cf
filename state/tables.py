"""One partition's records, and their changes since the last checkpoint."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol, cast

from slatepace.state.cache import LruCache
from slatepace.state.records import (
    GUESTS_PREFIX,
    ITEM_PREFIX,
    NEVER,
    PARTITION_KEY,
    Guests,
    ItemSums,
    PartitionState,
    R,
    Record,
    User,
    decode,
    encode,
    user_key,
)
from slatepace.state.sums import item_sums_key, served_key
from slatepace.state.traffic import COUNTS_PREFIX, TrafficPart


class Store(Protocol):
    def get(self, key: str, /) -> bytes | None: ...

    def items(self) -> Iterable[tuple[str, bytes]]: ...


class Checkpoint(NamedTuple):
    """What to store: `sums` for every partition to read, and the table's `changes`. None deletes a key."""

    sums: dict[str, bytes]
    changes: dict[str, bytes | None]


def _stamped(record: Record, offset: int) -> bytes:
    record.offset = max(record.offset, offset)
    return encode(record)


def _is_anyone(user: User) -> bool:
    return user.user_id is not None or user.forgotten_at > NEVER


class Tables:
    """Holds the records in use since the last checkpoint, and up to `kept_bytes` of people's before."""

    def __init__(self, number: int, store: Store, kept_bytes: int = 0) -> None:
        self._number, self.store = number, store
        self._recent: LruCache[Record] = LruCache(kept_bytes)
        self._loaded_sizes: dict[str, int] = {}
        self.partition_state = self._load(PartitionState, PARTITION_KEY)
        self.traffic = TrafficPart(partition=number, counts=self.partition_state.traffic_counts)
        self.has_served = self.has_traffic = False
        self._users: dict[str, User] = {}
        self._guests: dict[str, Guests] = {}
        self._items: dict[str, ItemSums] = {}
        self._changed_users: set[str] = set()
        self._unpublished: set[str] = set()
        # Of records that have not changed since `encode_ahead` reached them.
        self._encoded_users: dict[str, bytes] = {}
        self._encoded_items: dict[str, bytes] = {}

    def __len__(self) -> int:
        return len(self._users) + len(self._guests) + len(self._items)

    def _load(self, kind: type[R], key: str) -> R:
        record, size = self._recent.take(key)
        if record is None and (stored := self.store.get(key)) is not None:
            record, size = decode(kind, stored), len(stored)
        self._loaded_sizes[key] = size
        return kind() if record is None else cast(R, record)

    def user(self, user_id: str) -> User:
        if user_id not in self._users:
            self._users[user_id] = self._load(User, user_key(user_id))
        return self._users[user_id]

    def has_user(self, user_id: str) -> bool:
        return user_id in self._users or self.store.get(user_key(user_id)) is not None

    def peek_user(self, user_id: str) -> User:
        """For reading only. The record is not held until the next checkpoint, which may never come."""
        if user_id in self._users:
            return self._users[user_id]
        user = self._load(User, key := user_key(user_id))
        if size := self._loaded_sizes.pop(key):
            self._recent.put(key, user, size)
        return user

    def put_user(self, user_id: str, user: User) -> None:
        self._users[user_id] = user
        self._changed_users.add(user_id)
        self._encoded_users.pop(user_id, None)

    def guests(self, item_id: str) -> Guests:
        if item_id not in self._guests:
            self._guests[item_id] = self._load(Guests, GUESTS_PREFIX + item_id)
        return self._guests[item_id]

    def item(self, item_id: str) -> ItemSums:
        """For changing."""
        self._unpublished.add(item_id)
        self._encoded_items.pop(item_id, None)
        if item_id not in self._items:
            stored = self.store.get(ITEM_PREFIX + item_id)
            self._items[item_id] = ItemSums() if stored is None else decode(ItemSums, stored)
        return self._items[item_id]

    def take_sums(self) -> dict[str, bytes]:
        return self._sums(lambda item: encode(self._items[item]))

    def _sums(self, encoded: Callable[[str], bytes]) -> dict[str, bytes]:
        sums = {item_sums_key(self._number, item): encoded(item) for item in sorted(self._unpublished)}
        if self.has_served:
            sums[served_key(self._number)] = encode(self.partition_state.served)
        self._unpublished, self.has_served = set(), False
        return sums

    def encode_ahead(self, offset: Callable[[], int]) -> Iterator[None]:
        """Does most of the next checkpoint's work, a record at a time. Messages may be applied in between.

        Users are complete up to `offset()` at any time, and items only up to where it stands at the start.
        """
        users, items, start = list(self._changed_users), list(self._items), offset()
        user_records, item_records = self._users, self._items
        encoded_users, encoded_items = self._encoded_users, self._encoded_items
        for user_id in users:
            encoded_users[user_id] = _stamped(user_records[user_id], offset())
            yield
        for item_id in items:
            encoded_items[item_id] = _stamped(item_records[item_id], start)
            yield

    def checkpoint(self, offset: int) -> Checkpoint:
        def saved(key: str, record: Record, encoded: bytes | None = None) -> bytes:
            self._recent.put(key, record, len(stored := encoded or _stamped(record, offset)))
            return stored

        # These are read once between checkpoints, which is not worth the memory of keeping them.
        items = {
            ITEM_PREFIX + item: self._encoded_items.get(item) or _stamped(sums, offset)
            for item, sums in self._items.items()
        }
        changes: dict[str, bytes | None] = {**items}
        for item, guests in self._guests.items():
            changes[GUESTS_PREFIX + item] = saved(GUESTS_PREFIX + item, guests)
        for user_id, user in self._users.items():
            key = user_key(user_id)
            if user_id in self._changed_users:
                changes[key] = (
                    saved(key, user, self._encoded_users.get(user_id)) if _is_anyone(user) else None
                )
            elif size := self._loaded_sizes[key]:
                self._recent.put(key, user, size)
        if offset > self.partition_state.offset:
            changes[PARTITION_KEY] = _stamped(self.partition_state, offset)
        sums = self._sums(lambda item: items[ITEM_PREFIX + item])
        if self.has_traffic:
            sums[f"{COUNTS_PREFIX}{self._number}"], self.has_traffic = encode(self.traffic), False
        self._users, self._guests, self._items, self._changed_users = {}, {}, {}, set()
        self._loaded_sizes, self._encoded_users, self._encoded_items = {}, {}, {}
        return Checkpoint(sums, changes)
