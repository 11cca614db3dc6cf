"""Sends records without waiting, and keeps the receipts so that nothing is committed before it is stored."""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import repeat
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.partitioner import DefaultPartitioner
from aiokafka.structs import RecordMetadata

from slatepace.schemas.outputs import DeadLetter
from slatepace.streams.kafka.internals import new_batch
from slatepace.streams.kafka.metrics import DEAD_LETTERS
from slatepace.streams.kafka.settings import BusSettings
from slatepace.streams.kafka.throttle import BETWEEN_SLICES, SLICE

log = logging.getLogger(__name__)

# A broker that is away for longer than this stops the worker, if a batch is waiting behind another.
SEND_TIMEOUT_MS = 60_000
TURNS_TO_SEND = 4
BATCH_BYTES = 2**19
# A key, and what Kafka adds to a record and a request.
OVERHEAD_BYTES = 8000
REASON_CHARACTERS = 10_000

Message = tuple[bytes | None, bytes | None]
Receipt = asyncio.Future[RecordMetadata]


async def let_sends_out() -> None:
    """A producer needs a few turns of the event loop to reach its socket. A timer would take 1 ms."""
    for _ in range(TURNS_TO_SEND):
        await asyncio.sleep(0)


class Sender:
    """One idempotent producer. `limits` has the largest record that each topic takes, in bytes."""

    def __init__(
        self, settings: BusSettings, limits: Mapping[str, int], transactional_id: str | None = None
    ) -> None:
        self.producer = AIOKafkaProducer(
            **settings.connection(),
            client_id="slatepace-worker",
            enable_idempotence=True,
            transactional_id=transactional_id,
            request_timeout_ms=SEND_TIMEOUT_MS,
        )
        self._settings, self._limits = settings, limits
        self._is_transactional = transactional_id is not None
        self._request_bytes = max(limits.values()) - OVERHEAD_BYTES
        # With their sizes. A failed receipt stays for good, so that nothing is ever committed past it.
        self._unsettled: dict[Receipt, int] = {}
        # aiokafka lets one task starve another that sends to the same partition, and soon gives up on it.
        self._turns: dict[tuple[str, int], asyncio.Lock] = defaultdict(asyncio.Lock)

    def largest_value(self, name: str) -> int:
        return self._limits[name] - OVERHEAD_BYTES

    def size_fault(self, name: str, size: int) -> str | None:
        """Why a value of this size cannot go to a topic, if it cannot."""
        if size <= (largest := self.largest_value(name)):
            return None
        return f"{size:,} bytes are more than the {largest:,} that topic {self._settings.topic(name)} takes"

    async def send(
        self, name: str, messages: Iterable[Message], partition: int = 0, compress: bool = False
    ) -> list[tuple[Receipt, int]]:
        """Sends whole batches, and gives each one's receipt and length. A value too large is refused."""
        batches: list[Any] = []
        largest = self.largest_value(name)
        pause_at = time.monotonic() + SLICE if self._is_transactional else math.inf
        for key, value in messages:
            # Nobody is waiting for a transaction, and its records are many.
            if time.monotonic() > pause_at:
                await asyncio.sleep(BETWEEN_SLICES)
                pause_at = time.monotonic() + SLICE
            if value is not None and len(value) > largest:
                await self.refuse(value, self.size_fault(name, len(value)) or "", name)
                continue
            while not batches or batches[-1].append(key=key, value=value, timestamp=None) is None:
                batches.append(new_batch(BATCH_BYTES, compress, self._is_transactional))
        sent = []
        for batch in batches:
            size, length = batch.size(), batch.record_count()
            # A producer puts all that is waiting into one request, whose size a cluster may limit too.
            while self._unsettled and sum(self._unsettled.values()) + size > self._request_bytes:
                await (oldest := next(iter(self._unsettled)))
                self._unsettled.pop(oldest, None)
            async with self._turns[name, partition]:
                receipt = await self.producer.send_batch(
                    batch, self._settings.topic(name), partition=partition
                )
            self._unsettled[receipt] = size
            receipt.add_done_callback(self._drop_if_acknowledged)
            sent.append((receipt, length))
        return sent

    def _drop_if_acknowledged(self, receipt: Receipt) -> None:
        if not receipt.cancelled() and receipt.exception() is None:
            self._unsettled.pop(receipt, None)

    async def send_by_key(self, name: str, messages: Iterable[tuple[str, Iterable[bytes]]]) -> None:
        """Sends each key's values to the partition that Java's default partitioner gives it."""
        numbers = sorted(await self.producer.partitions_for(self._settings.topic(name)))
        runs: dict[int, list[Message]] = defaultdict(list)
        for text, values in messages:
            key = text.encode()
            runs[DefaultPartitioner()(key, numbers, numbers)] += zip(repeat(key), values)
        for partition, run in runs.items():
            await self.send(name, run, partition)

    async def refuse(
        self, payload: bytes, reason: str, name: str, partition: int | None = None, offset: int | None = None
    ) -> None:
        """Sends a dead letter for a message of topic `name`."""
        reason = reason[:REASON_CHARACTERS]
        letter = DeadLetter.of(payload, reason, self._settings.topic(name), offset, partition)
        DEAD_LETTERS.labels(name).inc()
        if name == "policy":
            log.warning("a policy was refused, and the last good one stays: %s", reason)
        await self.send("dead-letters", [(None, letter.model_dump_json().encode())])

    async def settle(self) -> None:
        """Waits for everything sent so far, and raises if any of it failed."""
        for receipt in list(self._unsettled):
            await receipt
