"""Sends each slate at once, and its pacing events, which nobody is waiting for, a little later.

Writing and sending them is a fifth of a request's work. Done in small steps, it falls into the worker's
waits for the broker, and queueing requests can put it off.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Mapping, Sequence

from slatepace.ranking.answer import Answer
from slatepace.ranking.pacing import PacingRecord, pacing_of
from slatepace.streams.kafka.sender import Sender, let_sends_out
from slatepace.streams.kafka.settings import BusSettings
from slatepace.streams.kafka.throttle import SLICE, Throttle

log = logging.getLogger(__name__)

BETWEEN_STEPS, SEND_EVERY = 0.001, 0.1
# In pacing events. A slate holds on to its pool until they are written.
STEP, BEHIND_FROM, NEARLY_MOST, MOST_OWED = 40, 1000, 11_000, 12_000


class AnswerSender(Sender):
    """Sends answers and dead letters itself, and pacing events through `pacing`."""

    def __init__(
        self, settings: BusSettings, limits: Mapping[str, int], pacing: Sender, throttle: Throttle
    ) -> None:
        super().__init__(settings, limits)
        self._pacing, self._throttle = pacing, throttle
        self._unwritten: deque[PacingRecord] = deque()
        self._owed = 0
        self._unsent: list[tuple[str, list[bytes]]] = []
        self._sending = asyncio.Lock()

    @property
    def is_behind(self) -> bool:
        return self._owed >= BEHIND_FROM

    async def send_answers(self, answers: Sequence[Answer]) -> None:
        slates = (
            (slate.user_id or slate.request_id, [slate.model_dump_json().encode()]) for slate, _ in answers
        )
        await self.send_by_key("recommendations", slates)
        await let_sends_out()
        for _, record in answers:
            if record:
                self._unwritten.append(record)
                self._owed += len(record.item_ids)
        self._write(self._owed - MOST_OWED)

    def _write(self, events: int) -> None:
        left = max(self._owed - events, 0)
        while self._owed > left:
            record = self._unwritten.popleft()
            self._owed -= len(record.item_ids)
            try:
                self._unsent.append((record.request_id, pacing_of(record)))
            except Exception:
                # The slate has gone out, and its request would stop every worker that took it up again.
                log.exception("a slate's pacing events could not be written")

    async def _send_pacing(self) -> None:
        async with self._sending:
            written, self._unsent = self._unsent, []
            await self._pacing.send_by_key("pacing", written)

    async def keep_up(self) -> None:
        """Writes for a while, and then sends what it wrote in one go."""
        send_at = time.monotonic() + SEND_EVERY
        while (left := send_at - time.monotonic()) > 0:
            pause_at = time.monotonic() + SLICE
            while self._unwritten and time.monotonic() < pause_at:
                self._write(1)
            await asyncio.sleep(BETWEEN_STEPS if self._unwritten else left)
            # Past the limit they are written in the rounds, and the waits for the broker would go unused.
            if self._owed < NEARLY_MOST:
                await self._throttle.give_way()
        await self._send_pacing()

    async def settle(self) -> None:
        """Includes the pacing events of every slate sent so far."""
        for _ in range(0, self._owed, STEP):
            self._write(STEP)
            await asyncio.sleep(0)
        await self._send_pacing()
        await self._pacing.settle()
        await super().settle()
