"""Publishes what was answered over HTTP, in batches: the answers, their pacing events and their effects."""

import asyncio
from collections import defaultdict
from typing import NamedTuple

from prometheus_client import Counter

from slatepace.streams.kafka.formats import MAX_ENTRIES, Entry, Envelope, encode_envelope, packs
from slatepace.streams.kafka.sender import Sender

SEND_EVERY = 0.1
MOST_BYTES = 64_000_000

DROPPED = Counter("slatepace_unpublished_answers", "HTTP answers that were dropped from a full buffer")


class Slate(NamedTuple):
    """One answered request, encoded for its three topics. `key` places the answer."""

    key: str
    request_id: str
    recommendation: bytes
    pacing: list[bytes]
    partition: int
    served: Entry


class ServedPublisher:
    """Holds up to `MOST_BYTES` while the broker is away. Later slates are served and not published."""

    def __init__(self, sender: Sender) -> None:
        self.sender = sender
        self._waiting: list[Slate] = []
        self._bytes = 0
        self._sending = asyncio.Lock()

    def add(self, slate: Slate) -> None:
        if self._bytes > MOST_BYTES:
            DROPPED.inc()
        else:
            self._waiting.append(slate)
            self._bytes += _size(slate)

    async def publish(self) -> None:
        """Returns once the broker has acknowledged all that was waiting."""
        async with self._sending:
            slates, self._waiting = self._waiting, []
            if not slates:
                return
            entries: dict[int, list[Entry]] = defaultdict(list)
            for slate in slates:
                entries[slate.partition].append(slate.served)
            for partition, own in entries.items():
                envelopes = (Envelope(1, "served", pack) for pack in packs(own, MAX_ENTRIES))
                await self.sender.send("inbox", ((None, encode_envelope(e)) for e in envelopes), partition)
            await asyncio.sleep(0)
            await self.sender.send_by_key("recommendations", ((s.key, [s.recommendation]) for s in slates))
            await asyncio.sleep(0)
            await self.sender.send_by_key("pacing", ((s.request_id, s.pacing) for s in slates if s.pacing))
            await self.sender.settle()
            self._bytes -= sum(map(_size, slates))


def _size(slate: Slate) -> int:
    return len(slate.recommendation) + sum(map(len, slate.pacing)) + len(slate.served.payload)
