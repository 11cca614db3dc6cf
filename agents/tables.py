"""One partition's records, and the order in which their changes must be stored."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from slatepace.agents.records import (
    GUESTS_PREFIX,
    ITEM_PREFIX,
    LEDGER_KEY,
    Guests,
    ItemSums,
    Ledger,
    R,
    Record,
    User,
    decode,
    encode,
    user_key,
)
from slatepace.agents.sums import item_sums_key, served_key


class Store(Protocol):
    def get(self, key: str, /) -> bytes | None: ...

    def items(self) -> Iterable[tuple[str, bytes]]: ...


class Checkpoint(NamedTuple):
    """Publish `sums`, then store each stage whole before the next. None deletes a key.

    Aggregates go before users, because a user's old record is what lets a redelivered event work out
    the same change to the aggregates again; the ledger, which drops duplicates, goes last.
    """

    sums: dict[str, bytes]
    stages: list[dict[str, bytes | None]]


class Tables:
    """Holds the records in use since the last checkpoint, and no others."""

    def __init__(self, number: int, store: Store) -> None:
        self._number, self.store = number, store
        self.ledger = self._load(Ledger, LEDGER_KEY)
        self.has_served = False
        self._users: dict[str, User] = {}
        self._guests: dict[str, Guests] = {}
        self._items: dict[str, ItemSums] = {}
        self._changed_users: set[str] = set()
        self._unpublished: set[str] = set()

    def __len__(self) -> int:
        return len(self._users) + len(self._guests) + len(self._items)

    def _load(self, kind: type[R], key: str) -> R:
        stored = self.store.get(key)
        return kind() if stored is None else decode(kind, stored)

    def user(self, user_id: str) -> User:
        if user_id not in self._users:
            self._users[user_id] = self._load(User, user_key(user_id))
        return self._users[user_id]

    def put_user(self, user_id: str, user: User) -> None:
        self._users[user_id] = user
        self._changed_users.add(user_id)

    def guests(self, item_id: str) -> Guests:
        if item_id not in self._guests:
            self._guests[item_id] = self._load(Guests, GUESTS_PREFIX + item_id)
        return self._guests[item_id]

    def item(self, item_id: str) -> ItemSums:
        """For changing."""
        self._unpublished.add(item_id)
        if item_id not in self._items:
            self._items[item_id] = self._load(ItemSums, ITEM_PREFIX + item_id)
        return self._items[item_id]

    def take_sums(self) -> dict[str, bytes]:
        sums = {
            item_sums_key(self._number, item): encode(self._items[item]) for item in sorted(self._unpublished)
        }
        if self.has_served:
            sums[served_key(self._number)] = encode(self.ledger.served)
        self._unpublished, self.has_served = set(), False
        return sums

    def checkpoint(self, offset: int) -> Checkpoint:
        def stamped(record: Record) -> bytes:
            record.offset = max(record.offset, offset)
            return encode(record)

        aggregates: dict[str, bytes | None] = {
            ITEM_PREFIX + item: stamped(sums) for item, sums in self._items.items()
        }
        people: dict[str, bytes | None] = {
            GUESTS_PREFIX + item: stamped(each) for item, each in self._guests.items()
        }
        for user_id in self._changed_users:
            user = self._users[user_id]
            people[user_key(user_id)] = None if user == User() else stamped(user)
        ledger: dict[str, bytes | None] = (
            {LEDGER_KEY: stamped(self.ledger)} if offset > self.ledger.offset else {}
        )
        sums = self.take_sums()
        self._users, self._guests, self._items, self._changed_users = {}, {}, {}, set()
        return Checkpoint(sums, [aggregates, people, ledger])
