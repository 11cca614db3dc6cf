"""Sends without waiting, and keeps the receipts so that nothing is committed before it is acknowledged."""

import asyncio
import logging

from aiokafka import AIOKafkaProducer
from aiokafka.structs import RecordMetadata

from slatepace.schemas.outputs import DeadLetter
from slatepace.streams.kafka.metrics import DEAD_LETTERS
from slatepace.streams.kafka.settings import BusSettings
from slatepace.streams.kafka.topics import MAX_RECORD_BYTES

log = logging.getLogger(__name__)

# A broker that is away for longer than this stops the worker, if its queue for a partition has filled.
SEND_TIMEOUT_MS = 60_000


def open_producer(settings: BusSettings) -> AIOKafkaProducer:
    """Idempotent, so that a retry keeps a partition's order."""
    return AIOKafkaProducer(
        **settings.connection(),
        client_id="slatepace-worker",
        enable_idempotence=True,
        max_request_size=MAX_RECORD_BYTES,
        max_batch_size=2**19,
        request_timeout_ms=SEND_TIMEOUT_MS,
    )


class Outbox:
    def __init__(self, producer: AIOKafkaProducer, settings: BusSettings) -> None:
        self._producer = producer
        self._settings = settings
        self._receipts: list[asyncio.Future[RecordMetadata]] = []

    async def send(
        self, name: str, key: bytes | None, value: bytes | None, partition: int | None = None
    ) -> None:
        receipt = await self._producer.send(self._settings.topic(name), value, key, partition)
        self._receipts.append(receipt)

    async def refuse(self, payload: bytes, reason: str, name: str, partition: int, offset: int) -> None:
        letter = DeadLetter.of(payload, reason, self._settings.topic(name), offset, partition)
        DEAD_LETTERS.labels(name).inc()
        if name == "policy":
            log.warning("a policy was refused, and the last good one stays: %s", reason)
        await self.send("dead-letters", None, letter.model_dump_json().encode())

    def hand_over(self) -> "Outbox":
        """A new outbox takes the receipts so far, to settle them while this one goes on sending."""
        other = Outbox(self._producer, self._settings)
        other._receipts, self._receipts = self._receipts, []
        return other

    async def settle(self) -> int | None:
        """Waits for everything sent so far, raises if any of it failed, and gives the last one's offset."""
        receipts, self._receipts = self._receipts, []
        offset = None
        for receipt in receipts:
            offset = (await receipt).offset
        return offset
