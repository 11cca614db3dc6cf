"""The router's part for items, their updates and policies: checks them, and publishes the good ones."""

import asyncio
import math
from collections import deque
from contextlib import suppress
from typing import NamedTuple

from aiokafka import ConsumerRecord, TopicPartition

from slatepace.agents.router import check
from slatepace.schemas.errors import MessageError
from slatepace.schemas.fields import MAX_ID_LENGTH
from slatepace.schemas.inputs import Item, ItemUpdate
from slatepace.schemas.policy import Policy
from slatepace.streams.kafka.consumer import Batch
from slatepace.streams.kafka.formats import encode_withdrawal
from slatepace.streams.kafka.layout import Layout
from slatepace.streams.kafka.ownership import Ownership
from slatepace.streams.kafka.record_queue import RecordQueue
from slatepace.streams.kafka.sender import Message, Sender
from slatepace.streams.kafka.settings import BusSettings
from slatepace.streams.kafka.snapshot_reader import SnapshotReader

MOST_UNPUBLISHED_BYTES = 8_000_000
RECORDS_PER_STEP = 100
PAIRED = ("items", "item-updates")


class Accepted(NamedTuple):
    """An item's latest version, or None if it is withdrawn, and the oldest `updated_at` that may follow."""

    item: Item | None
    oldest: float | None


class Publisher:
    """Only good values reach a checked topic, and only whole items, so that compaction loses nothing.

    `items` and `item-updates` go to one worker, since they have equally many partitions. It takes them in
    the order of the broker's times, and commits both offsets in the transaction that publishes them.
    """

    def __init__(
        self,
        reader: SnapshotReader,
        sender: Sender,
        ownership: Ownership,
        settings: BusSettings,
        layout: Layout,
    ) -> None:
        self._reader, self._sender, self._ownership = reader, sender, ownership
        self._settings, self._layout = settings, layout
        self._pair = [TopicPartition(settings.topic(name), 0) for name in PAIRED]
        self._queue, self._queued_bytes = RecordQueue(), 0
        self._has_unpublished, self._publishing = asyncio.Event(), asyncio.Lock()
        # The items that the snapshot may have yet to see, and each transaction's last offset and items.
        self._ahead: dict[str, Accepted] = {}
        self._published: deque[tuple[int, dict[str, Accepted]]] = deque()

    async def take(self, batch: Batch) -> None:
        self._queue.add(batch)
        self._queued_bytes += sum(len(record.value or b"") for record in batch.records)
        self._has_unpublished.set()
        if self._queued_bytes > MOST_UNPUBLISHED_BYTES:
            await self._publish()

    async def publish_next(self) -> None:
        """Waits for items or policies, and publishes them while the rounds go on."""
        await self._has_unpublished.wait()
        await self._publish()

    async def release(self) -> None:
        """What is still held back is not committed, and so goes to the next owner."""
        await self._publish()
        self._queue = RecordQueue()
        self._ahead.clear()
        self._published.clear()

    @property
    def _is_paired(self) -> bool:
        return all(self._layout.partitions[name] == 1 for name in PAIRED) and self._ownership.owns(self._pair)

    async def _publish(self) -> None:
        async with self._publishing:
            self._has_unpublished.clear()
            fetched, self._queued_bytes = dict(self._queue.fetched), 0
            pair = self._pair if self._is_paired else []
            for sources in [[source] for source in fetched if source not in pair] + [pair]:
                ends = {}
                if sources is pair and self._queue.has_records(pair):
                    ends = await self._reader.end_offsets(pair)
                    if not ends:
                        self._has_unpublished.set()
                records, offsets = self._queue.take(sources, fetched, ends)
                if offsets:
                    await self._save(sources[0], records, offsets)

    async def _save(
        self, source: TopicPartition, records: list[ConsumerRecord], offsets: dict[TopicPartition, int]
    ) -> None:
        while self._published and self._published[0][0] <= self._reader.items_read_to:
            for item_id, version in self._published.popleft()[1].items():
                if self._ahead.get(item_id) is version:
                    del self._ahead[item_id]
        good, accepted = list[Message](), dict[str, Accepted]()
        for number, record in enumerate(records, 1):
            name = self._settings.name_of(record.topic)
            try:
                good += self._checked(name, record, accepted)
            except MessageError as error:
                await self._sender.refuse(
                    record.value or b"", str(error), name, record.partition, record.offset
                )
            if number % RECORDS_PER_STEP == 0:
                await asyncio.sleep(0)
        await self._sender.settle()
        checked = _checked_topic(self._settings.name_of(source.topic))
        last = await self._ownership.save(source, offsets, [(checked, 0, good)])
        if accepted and last is not None:
            self._published.append((last, accepted))

    def _checked(self, name: str, record: ConsumerRecord, accepted: dict[str, Accepted]) -> list[Message]:
        def accept(item_id: str, version: Accepted, value: bytes) -> list[Message]:
            self._ahead[item_id] = accepted[item_id] = version
            return [(item_id.encode(), value)]

        if (value := record.value) is None:
            key = _key_to_remove(name, record.key)
            if name == "policy":
                return [(each.encode(), None) for each in self._reader.policies.keys_to_remove(key)]
            oldest = self._latest(key).oldest
            following = None if oldest is None else math.nextafter(oldest, math.inf)
            return accept(key, Accepted(None, following), encode_withdrawal(oldest))
        message = check(name, value, record.timestamp / 1000)
        if isinstance(message, ItemUpdate):
            if not self._is_paired:
                raise MessageError(
                    f"updates need the topics {' and '.join(PAIRED)} to have one partition each"
                )
            if not (merged := message.applied_to(self._latest(message.item_id).item)):
                return []
            message, value = merged, merged.model_dump_json(exclude_defaults=True).encode()
        if fault := self._sender.size_fault(_checked_topic(name), len(value)):
            raise MessageError(fault)
        if isinstance(message, Policy):
            return [(message.name.casefold().encode(), value)]
        assert isinstance(message, Item)
        # A snapshot would ignore a late, older version, but compaction would keep it over the newer one.
        oldest = self._latest(message.item_id).oldest
        if oldest is not None and message.updated_at is not None and message.updated_at < oldest:
            return []
        return accept(message.item_id, Accepted(message, message.updated_at), value)

    def _latest(self, item_id: str) -> Accepted:
        catalogue = self._reader.snapshot.catalogue
        return self._ahead.get(item_id) or Accepted(
            catalogue.get(item_id), catalogue.oldest_accepted(item_id)
        )


def _checked_topic(name: str) -> str:
    return "checked-policy" if name == "policy" else "checked-items"


def _key_to_remove(name: str, key: bytes | None) -> str:
    if name == "item-updates":
        raise MessageError("an update cannot be null; to withdraw an item, send the null value to items")
    with suppress(UnicodeDecodeError):
        if key and len(text := key.decode()) <= MAX_ID_LENGTH:
            return text
    raise MessageError("a null value needs the item's id or the surface's name as its key")
