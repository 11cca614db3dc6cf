"""Sends without waiting, and keeps the receipts so that nothing is committed before it is acknowledged."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterable
from itertools import repeat

from aiokafka import AIOKafkaProducer
from aiokafka.partitioner import DefaultPartitioner
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.record.default_records import DefaultRecordBatch
from aiokafka.structs import RecordMetadata

from slatepace.schemas.outputs import DeadLetter
from slatepace.streams.kafka.metrics import DEAD_LETTERS
from slatepace.streams.kafka.settings import BusSettings
from slatepace.streams.kafka.topics import MAX_RECORD_BYTES

log = logging.getLogger(__name__)

# A broker that is away for longer than this stops the worker, if a batch is waiting behind another.
SEND_TIMEOUT_MS = 60_000
TURNS_TO_SEND = 4
BATCH_BYTES = 2**19

Message = tuple[bytes | None, bytes | None]
Receipt = asyncio.Future[RecordMetadata]


def open_producer(settings: BusSettings) -> AIOKafkaProducer:
    """Idempotent, so that a retry keeps a partition's order."""
    return AIOKafkaProducer(
        **settings.connection(),
        client_id="slatepace-worker",
        enable_idempotence=True,
        max_request_size=MAX_RECORD_BYTES,
        max_batch_size=BATCH_BYTES,
        request_timeout_ms=SEND_TIMEOUT_MS,
    )


async def let_sends_out() -> None:
    """A producer needs a few turns of the event loop to reach its socket. A timer would take 1 ms."""
    for _ in range(TURNS_TO_SEND):
        await asyncio.sleep(0)


class Outbox:
    def __init__(self, producer: AIOKafkaProducer, settings: BusSettings) -> None:
        self._producer = producer
        self._settings = settings
        # A failed receipt stays for good, so that nothing is ever committed past it.
        self._unsettled: set[Receipt] = set()

    def _keep(self, receipt: Receipt) -> None:
        self._unsettled.add(receipt)
        receipt.add_done_callback(self._drop_if_acknowledged)

    def _drop_if_acknowledged(self, receipt: Receipt) -> None:
        if not receipt.cancelled() and receipt.exception() is None:
            self._unsettled.discard(receipt)

    async def send(
        self, name: str, key: bytes | None, value: bytes | None, partition: int | None = None
    ) -> None:
        self._keep(await self._producer.send(self._settings.topic(name), value, key, partition))

    async def send_by_key(self, name: str, messages: Iterable[tuple[str, Iterable[bytes | None]]]) -> None:
        """Each key's values, placed by Java's default partitioner."""
        numbers = sorted(await self._producer.partitions_for(self._settings.topic(name)))
        runs: dict[int, list[Message]] = defaultdict(list)
        for text, values in messages:
            key = text.encode()
            runs[DefaultPartitioner()(key, numbers, numbers) if len(numbers) > 1 else 0] += zip(
                repeat(key), values
            )
        for partition, run in runs.items():
            if run:
                await self.send_run(name, run, partition)

    async def send_run(
        self, name: str, messages: Iterable[Message], partition: int, compress: bool = False
    ) -> list[tuple[Receipt, int]]:
        """In whole batches, which is many times quicker. Gives each batch's receipt and length.

        Snappy shrinks nothing more than about 20 times, so a fetch's limit still bounds a reader's memory.
        """
        codec = DefaultRecordBatch.CODEC_SNAPPY if compress else DefaultRecordBatch.CODEC_NONE
        batches = [BatchBuilder(BATCH_BYTES, codec)]
        for key, value in messages:
            while batches[-1].append(key=key, value=value, timestamp=None) is None:
                batches.append(BatchBuilder(BATCH_BYTES, codec))
        sent = []
        for batch in batches:
            length = batch.record_count()
            self._keep(
                receipt := await self._producer.send_batch(
                    batch, self._settings.topic(name), partition=partition
                )
            )
            sent.append((receipt, length))
        return sent

    async def refuse(self, payload: bytes, reason: str, name: str, partition: int, offset: int) -> None:
        letter = DeadLetter.of(payload, reason, self._settings.topic(name), offset, partition)
        DEAD_LETTERS.labels(name).inc()
        if name == "policy":
            log.warning("a policy was refused, and the last good one stays: %s", reason)
        await self.send("dead-letters", None, letter.model_dump_json().encode())

    async def settle(self) -> None:
        """Waits for everything sent so far, and raises if any of it failed."""
        for receipt in list(self._unsettled):
            await receipt
