"""The router on the bus: checks what a team sends, and passes it to the inbox or the checked topics."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from heapq import merge
from itertools import islice, repeat
from operator import attrgetter

from aiokafka import ConsumerRecord, TopicPartition

from slatepace.agents.router import check, partition_of
from slatepace.schemas.errors import MessageError
from slatepace.schemas.fields import MAX_MESSAGE_BYTES
from slatepace.schemas.inputs import LONG_REQUEST_BYTES, Item, Request
from slatepace.schemas.policy import Policy
from slatepace.state.snapshot import Snapshot
from slatepace.streams.kafka import envelope
from slatepace.streams.kafka.envelope import Entry, Envelope
from slatepace.streams.kafka.membership import Membership
from slatepace.streams.kafka.outbox import Outbox, let_sends_out
from slatepace.streams.kafka.settings import BusSettings
from slatepace.streams.kafka.shortcut import Sent, Shortcut
from slatepace.streams.kafka.transport import Batch

PACK_BYTES = 128_000
# A record is handled whole, so this bounds how long its first answer waits for its last.
PACK_ENTRIES = {"events": 1024, "requests": 64}


def packs(entries: list[Entry], most: int) -> Iterator[list[Entry]]:
    """Splits a run so that only a single message can make a pack larger than PACK_BYTES."""
    pack: list[Entry] = []
    size = 0
    for entry in entries:
        size += len(entry.payload)
        if pack and (size > PACK_BYTES or len(pack) == most):
            yield pack
            pack, size = [], len(entry.payload)
        pack.append(entry)
    if pack:
        yield pack


class Router:
    def __init__(
        self,
        snapshot: Snapshot,
        outbox: Outbox,
        shortcut: Shortcut,
        membership: Membership,
        settings: BusSettings,
        partitions: int,
    ) -> None:
        self._snapshot = snapshot
        self._outbox = outbox
        self._shortcut = shortcut
        self._membership = membership
        self._settings = settings
        self._partitions = partitions
        # When the items routed since the last assignment were updated; the snapshot has yet to see some.
        self._updated_at: dict[bytes, float | None] = {}
        self._routed: dict[TopicPartition, int] = {}
        self._committing = asyncio.Lock()

    async def take(self, batches: Sequence[Batch]) -> None:
        envelopes: dict[int, list[list[Envelope]]] = defaultdict(list)
        for batch in batches:
            await self._route(batch, envelopes)
        for partition, runs in envelopes.items():
            values = [envelope.encode(each) for each in merge(*runs, key=attrgetter("waiting_since"))]
            place, unsent = TopicPartition(self._settings.topic("inbox"), partition), iter(values)
            # Long requests would otherwise double what the broker writes to its disk, and it would stall.
            is_long = any(len(value) > PACK_BYTES // 2 for value in values)
            messages = zip(repeat(None), values)
            for receipt, length in await self._outbox.send_run("inbox", messages, partition, is_long):
                self._shortcut.sent.append(Sent(place, list(islice(unsent, length)), receipt))
        # Only now, since a commit may come at any pause, and must find these sends in the outbox.
        self._routed |= {TopicPartition(batch.topic, batch.partition): batch.end for batch in batches}
        await let_sends_out()

    async def _route(self, batch: Batch, envelopes: dict[int, list[list[Envelope]]]) -> None:
        name = self._settings.name_of(batch.topic)
        runs: dict[int, list[Entry]] = defaultdict(list)
        for record in batch.records:
            try:
                if name in PACK_ENTRIES:
                    entry = Entry(record.offset, record.timestamp / 1000, record.value or b"")
                    runs[self._partition_for(name, entry)].append(entry)
                else:
                    await self._share(name, record)
            except MessageError as error:
                await self._outbox.refuse(
                    record.value or b"", str(error), name, batch.partition, record.offset
                )
        kind: envelope.Kind = "events" if name == "events" else "requests"
        for partition, entries in runs.items():
            own = [Envelope(1, kind, pack, batch.partition) for pack in packs(entries, PACK_ENTRIES[name])]
            envelopes[partition].append(own)

    def _partition_for(self, name: str, entry: Entry) -> int:
        if name == "requests" and LONG_REQUEST_BYTES < len(entry.payload) <= MAX_MESSAGE_BYTES:
            # Reading its candidates is most of the work of such a request, so only the inbox does.
            with suppress(ValueError):
                return partition_of(Request.around_candidates(entry.payload)[0], self._partitions)
        message = check(name, entry.payload, entry.time)
        assert not isinstance(message, Item | Policy)
        return partition_of(message, self._partitions)

    async def _share(self, name: str, record: ConsumerRecord) -> None:
        """Only good values reach the checked topic, so that compaction never drops the last good one."""
        key, message = record.key, None
        if record.value is not None:
            message = check(name, record.value, record.timestamp / 1000)
            assert isinstance(message, Item | Policy)
            key = (message.item_id if isinstance(message, Item) else message.name).encode()
        if name == "items":
            updated_at = message.updated_at if isinstance(message, Item) else None
            if self._is_outdated(key, updated_at):
                return
            self._updated_at[key] = updated_at
        await self._outbox.send(f"checked-{name}", key, record.value)

    def _is_outdated(self, key: bytes, updated_at: float | None) -> bool:
        """A snapshot would ignore a late, older version, but compaction would keep it over the newer one."""
        listed = self._snapshot.catalogue.get(key.decode(errors="replace"))
        latest = self._updated_at.get(key, listed.updated_at if listed else None)
        return updated_at is not None and latest is not None and updated_at < latest

    async def release(self) -> None:
        self._updated_at.clear()
        await self.commit()

    async def commit(self) -> None:
        async with self._committing:
            routed, self._routed = self._routed, {}
            await self._outbox.settle()
            if routed:
                await self._membership.commit(routed)
