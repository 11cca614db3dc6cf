"""The router agent: checks what a team sends, and passes it to the inbox or to the checked topics."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from heapq import merge
from itertools import islice, repeat
from operator import attrgetter
from typing import cast

from aiokafka import TopicPartition

from slatepace.agents.router import check, check_event, partition_of
from slatepace.schemas.errors import MessageError
from slatepace.schemas.fields import MAX_MESSAGE_BYTES
from slatepace.schemas.inputs import LONG_REQUEST_BYTES, Item, ItemUpdate, Request
from slatepace.schemas.policy import Policy
from slatepace.streams.kafka.consumer import Batch, SentBatch
from slatepace.streams.kafka.formats import (
    PACK_BYTES,
    Entry,
    Envelope,
    Kind,
    encode_envelope,
    packs,
)
from slatepace.streams.kafka.ownership import Ownership
from slatepace.streams.kafka.pack import ReadAhead
from slatepace.streams.kafka.publisher import Publisher
from slatepace.streams.kafka.sender import Sender, let_sends_out
from slatepace.streams.kafka.settings import BusSettings

# A record is handled whole, so this bounds how long its first answer waits for its last.
PACK_ENTRIES = {"events": 1024, "requests": 64}
ENVELOPE_BYTES = 100


class Router:
    """Events and requests reach the inbox at least once; all else goes to the publisher."""

    def __init__(
        self,
        publisher: Publisher,
        sender: Sender,
        ownership: Ownership,
        settings: BusSettings,
        partitions: int,
        ahead: ReadAhead,
    ) -> None:
        self._publisher, self._sender, self._ownership = publisher, sender, ownership
        self._settings, self._partitions, self._ahead = settings, partitions, ahead
        self._routed: dict[TopicPartition, int] = {}
        self._committing = asyncio.Lock()

    async def take(self, batches: Sequence[Batch]) -> list[SentBatch]:
        """Routes one round's batches, and returns what it sent to the inbox."""
        envelopes: dict[int, list[list[Envelope]]] = defaultdict(list)
        routed, sent = {}, []
        for batch in batches:
            if (name := self._settings.name_of(batch.topic)) in PACK_ENTRIES:
                await self._pack(batch, "events" if name == "events" else "requests", envelopes)
                routed[TopicPartition(batch.topic, batch.partition)] = batch.end
            else:
                await self._publisher.take(batch)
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
        self._ahead.clear()
        if self._ownership.owns(each.place for each in sent):
            self._read_ahead(envelope for runs in envelopes.values() for run in runs for envelope in run)
        return sent

    def _read_ahead(self, envelopes: Iterable[Envelope]) -> None:
        """Parses a long request for this worker's own inbox, while the broker takes as long to store it."""
        for envelope in envelopes:
            entry = envelope.entries[0]
            if envelope.kind == "requests" and len(entry.payload) > LONG_REQUEST_BYTES:
                with suppress(MessageError):
                    request = cast(Request, check("requests", entry.payload, entry.time))
                    self._ahead[envelope.partition, entry.offset, entry.time] = request
                return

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
        if name == "events":
            return partition_of(check_event(entry.payload, entry.time), self._partitions)
        message = check(name, entry.payload, entry.time)
        assert not isinstance(message, Item | ItemUpdate | Policy)
        return partition_of(message, self._partitions)

    async def commit(self) -> None:
        """Commits the events and requests that the inbox has acknowledged."""
        async with self._committing:
            routed, self._routed = self._routed, {}
            await self._sender.settle()
            await self._ownership.commit(routed)

    async def release(self) -> None:
        await self._publisher.release()
        await self.commit()
