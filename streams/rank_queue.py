"""Requests that wait to be ranked. Those that arrive together are ranked together, which is quicker."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence

from slatepace.streams.backend import Overloaded, RankCall

MOST_WAITING, LONGEST_WAIT = 256, 0.5
# The event loop gets a turn after each batch, so these bound how long anything else waits.
BATCH_ITEMS, BATCH_BYTES = 320, 300_000


class RankQueue:
    """`rank` answers a batch."""

    def __init__(self, rank: Callable[[Sequence[RankCall]], list[bytes]]) -> None:
        self._rank = rank
        self._waiting: deque[tuple[RankCall, asyncio.Future[bytes]]] = deque()

    def is_busy(self) -> bool:
        return bool(self._waiting)

    def submit(self, call: RankCall) -> asyncio.Future[bytes]:
        loop, waiting = asyncio.get_running_loop(), self._waiting
        if not waiting:
            loop.call_soon(self._take_batch)
        elif len(waiting) >= MOST_WAITING or time.time() - waiting[0][0].received_at > LONGEST_WAIT:
            raise Overloaded(f"{len(waiting)} requests are waiting to be ranked")
        waiting.append((call, answer := loop.create_future()))
        return answer

    def _take_batch(self) -> None:
        loop, batch, items, size = asyncio.get_running_loop(), [], 0, 0
        while self._waiting and items < BATCH_ITEMS and size < BATCH_BYTES:
            call, answer = self._waiting.popleft()
            if not answer.cancelled():
                batch.append((call, answer))
                items, size = items + call.request.k, size + len(call.payload)
        self._answer(batch)
        if self._waiting:
            loop.call_soon(self._take_batch)

    def _answer(self, batch: list[tuple[RankCall, asyncio.Future[bytes]]]) -> None:
        try:
            results = self._rank([call for call, _ in batch])
        except Exception as error:
            if len(batch) == 1:
                batch[0][1].set_exception(error)
            else:
                # Only the request at fault should fail.
                for each in batch:
                    self._answer([each])
        else:
            for (_, answer), result in zip(batch, results, strict=True):
                answer.set_result(result)
