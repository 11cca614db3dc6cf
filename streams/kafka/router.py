"""The router agent: checks what a team sends, and passes it to the inbox or to the checked topics."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from heapq import merge
from itertools import islice, repeat
from operator import attrgetter

from aiokafka import ConsumerRecord, TopicPartition

from slatepace.agents.router import check, partition_of
from slatepace.schemas.errors import MessageError
from slatepace.schemas.fields import MAX_ID_LENGTH, MAX_MESSAGE_BYTES
from slatepace.schemas.inputs import LONG_REQUEST_BYTES, Item, Request
from slatepace.schemas.policy import Policy
from slatepace.state.snapshot import Snapshot
from slatepace.streams.kafka.consumer import Batch, SentBatch
from slatepace.streams.kafka.formats import (
    PACK_BYTES,
    Entry,
    Envelope,
    Kind,
    StoredPolicies,
    encode_envelope,
    encode_withdrawal,
    packs,
)
from slatepace.streams.kafka.ownership import Ownership
from slatepace.streams.kafka.sender import Message, Sender, let_sends_out
from slatepace.streams.kafka.settings import BusSettings

# A record is handled whole, so this bounds how long its first answer waits for its last.
PACK_ENTRIES = {"events": 1024, "requests": 64}
ENVELOPE_BYTES = 100
MOST_UNPUBLISHED_BYTES = 8_000_000


class Router:
    """Events and requests reach the inbox at least once; items and policies are published in transactions."""

    def __init__(
        self,
        snapshot: Snapshot,
        sender: Sender,
        ownership: Ownership,
        settings: BusSettings,
        partitions: int,
        policies: StoredPolicies,
    ) -> None:
        self._snapshot, self._sender, self._ownership = snapshot, sender, ownership
        self._settings, self._partitions, self._policies = settings, partitions, policies
        self._routed: dict[TopicPartition, int] = {}
        self._committing = asyncio.Lock()
        # By source partition: the offset reached, and the good items or policies before it.
        self._unpublished: dict[TopicPartition, tuple[int, list[Message]]] = {}
        self._unpublished_bytes = 0
        self._has_unpublished, self._publishing = asyncio.Event(), asyncio.Lock()
        # Of the items checked since the last assignment; the snapshot has yet to see some.
        self._oldest_accepted: dict[str, float | None] = {}

    async def take(self, batches: Sequence[Batch]) -> list[SentBatch]:
        """Routes one round's batches, and returns what it sent to the inbox."""
        envelopes: dict[int, list[list[Envelope]]] = defaultdict(list)
        routed, sent = {}, []
        for batch in batches:
            if (name := self._settings.name_of(batch.topic)) in PACK_ENTRIES:
                await self._pack(batch, "events" if name == "events" else "requests", envelopes)
                routed[TopicPartition(batch.topic, batch.partition)] = batch.end
            else:
                await self._check_shared(batch, name)
        for partition, runs in envelopes.items():
            values = [encode_envelope(each) for each in merge(*runs, key=attrgetter("waiting_since"))]
            place, unsent = TopicPartition(self._settings.topic("inbox"), partition), iter(values)
            # Long requests would otherwise double what the broker writes to its disk, and it would stall.
            is_long = any(len(value) > PACK_BYTES // 2 for value in values)
            receipts = await self._sender.send("inbox", zip(repeat(None), values), partition, is_long)
            sent += [SentBatch(place, list(islice(unsent, length)), receipt) for receipt, length in receipts]
        # Only now, since a commit may come at any pause, and must find these sends among the receipts.
        self._routed |= routed
        await let_sends_out()
        return sent

    async def _pack(self, batch: Batch, kind: Kind, envelopes: dict[int, list[list[Envelope]]]) -> None:
        runs: dict[int, list[Entry]] = defaultdict(list)
        for record in batch.records:
            entry = Entry(record.offset, record.timestamp / 1000, record.value or b"")
            try:
                runs[self._partition_for(kind, entry)].append(entry)
            except MessageError as error:
                await self._sender.refuse(entry.payload, str(error), kind, batch.partition, record.offset)
        for partition, entries in runs.items():
            own = [Envelope(1, kind, pack, batch.partition) for pack in packs(entries, PACK_ENTRIES[kind])]
            envelopes[partition].append(own)

    def _partition_for(self, name: str, entry: Entry) -> int:
        if LONG_REQUEST_BYTES < len(entry.payload) <= MAX_MESSAGE_BYTES:
            if fault := self._sender.size_fault("inbox", len(entry.payload) + ENVELOPE_BYTES):
                raise MessageError(fault)
            if name == "requests":
                # Reading its candidates is most of the work of such a request, so only the inbox does.
                with suppress(ValueError):
                    return partition_of(Request.around_candidates(entry.payload)[0], self._partitions)
        message = check(name, entry.payload, entry.time)
        assert not isinstance(message, Item | Policy)
        return partition_of(message, self._partitions)

    async def _check_shared(self, batch: Batch, name: str) -> None:
        """Only good values reach a checked topic, so that compaction never drops the last good one."""
        good = []
        for record in batch.records:
            try:
                good += self._checked(name, record)
            except MessageError as error:
                payload = record.value or b""
                await self._sender.refuse(payload, str(error), name, batch.partition, record.offset)
        source = TopicPartition(batch.topic, batch.partition)
        self._unpublished[source] = batch.end, self._unpublished.get(source, (0, []))[1] + good
        self._unpublished_bytes += sum(len(value or b"") for _, value in good)
        self._has_unpublished.set()
        if self._unpublished_bytes > MOST_UNPUBLISHED_BYTES:
            await self._publish()

    def _checked(self, name: str, record: ConsumerRecord) -> list[Message]:
        if record.value is None:
            key = _key_to_remove(record.key)
            if name == "policy":
                return [(each.encode(), None) for each in self._policies.keys_to_remove(key)]
            return [(key.encode(), self._withdrawal(key))]
        message = check(name, record.value, record.timestamp / 1000)
        if fault := self._sender.size_fault(f"checked-{name}", len(record.value)):
            raise MessageError(fault)
        if isinstance(message, Policy):
            return [(message.name.casefold().encode(), record.value)]
        assert isinstance(message, Item)
        # A snapshot would ignore a late, older version, but compaction would keep it over the newer one.
        oldest = self._oldest(message.item_id)
        if oldest is not None and message.updated_at is not None and message.updated_at < oldest:
            return []
        self._oldest_accepted[message.item_id] = message.updated_at
        return [(message.item_id.encode(), record.value)]

    def _oldest(self, item_id: str) -> float | None:
        return self._oldest_accepted.get(item_id, self._snapshot.catalogue.oldest_accepted(item_id))

    def _withdrawal(self, item_id: str) -> bytes:
        updated_at = self._oldest(item_id)
        self._oldest_accepted[item_id] = None if updated_at is None else math.nextafter(updated_at, math.inf)
        return encode_withdrawal(updated_at)

    async def publish_next(self) -> None:
        """Waits for checked items or policies, and publishes them while the rounds go on."""
        await self._has_unpublished.wait()
        await self._publish()

    async def _publish(self) -> None:
        async with self._publishing:
            unpublished, self._unpublished, self._unpublished_bytes = self._unpublished, {}, 0
            self._has_unpublished.clear()
            await self._sender.settle()
            for source, (end, messages) in unpublished.items():
                checked = f"checked-{self._settings.name_of(source.topic)}"
                await self._ownership.save(source, end, [(checked, 0, messages)])

    async def commit(self) -> None:
        """Commits the events and requests that the inbox has acknowledged."""
        async with self._committing:
            routed, self._routed = self._routed, {}
            await self._sender.settle()
            await self._ownership.commit(routed)

    async def release(self) -> None:
        await self._publish()
        await self.commit()
        self._oldest_accepted.clear()


def _key_to_remove(key: bytes | None) -> str:
    with suppress(UnicodeDecodeError):
        if key and len(text := key.decode()) <= MAX_ID_LENGTH:
            return text
    raise MessageError("a null value needs the item's id or the surface's name as its key")
