"""Whether a worker may answer over HTTP from a partition's tables, which another may have taken over."""

import asyncio
import math
import time
from contextlib import suppress
from weakref import WeakKeyDictionary

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from slatepace.streams.backend import Unavailable
from slatepace.streams.kafka.app import App
from slatepace.streams.kafka.partition import OwnedPartition

RENEW_SECONDS, TICK_SECONDS = 0.5, 0.05
# Counted in ticks of the event loop, so that a worker which was frozen does not blame the broker.
OFFLINE_TICKS = 30


class Lease:
    """The group gives a worker's partitions away no sooner than `session_timeout` after its last heartbeat.

    A worker cannot tell a broker's outage from being cut off, so without an answer it goes on `offline_for`.
    """

    def __init__(self, app: App, offline_for: float) -> None:
        self._app, self._offline_for = app, max(offline_for, app.settings.session_timeout)
        self._confirmed_at, self._unanswered_ticks = -math.inf, 0
        # Where each inbox partition ended when it was assigned.
        self._ends: WeakKeyDictionary[OwnedPartition, int] = WeakKeyDictionary()

    @property
    def is_offline(self) -> bool:
        return self._unanswered_ticks >= OFFLINE_TICKS

    def check(self) -> None:
        """Raises unless this worker's view of the group may be trusted."""
        if not self._app.ownership.serving:
            raise Unavailable("partitions are being assigned and restored")
        age = time.monotonic() - self._confirmed_at
        if age > (self._offline_for if self.is_offline else self._app.settings.session_timeout):
            raise Unavailable("the broker has not confirmed that this worker still has its partitions")

    def has_caught_up(self, number: int) -> bool:
        owned = self._app.inbox_agent.partitions.get(number)
        return owned is not None and owned.handled_to >= self._ends.get(owned, math.inf)

    async def renew(self) -> None:
        """Waits until there is reason to, and asks the broker."""
        app, due = self._app, self._confirmed_at + RENEW_SECONDS
        await asyncio.sleep(TICK_SECONDS)
        new = [owned for owned in app.inbox_agent.partitions.values() if owned not in self._ends]
        if not app.ownership.serving:
            self._confirmed_at, self._unanswered_ticks = -math.inf, 0
        elif new or time.monotonic() > due:
            asking = asyncio.ensure_future(self._ask(new))
            while app.ownership.serving and not (await asyncio.wait([asking], timeout=TICK_SECONDS))[0]:
                self._unanswered_ticks += 1
            if asking.done():
                asking.result()
            else:
                asking.cancel()

    async def _ask(self, new: list[OwnedPartition]) -> None:
        consumer, began = self._app.consumer, time.monotonic()
        places = {TopicPartition(self._app.settings.topic("inbox"), owned.number): owned for owned in new}
        with suppress(KafkaError):
            is_member = await consumer.in_thread(consumer.confirm_membership())
            self._confirmed_at, self._unanswered_ticks = began if is_member else -math.inf, 0
            if is_member and places:
                for place, end in (
                    await consumer.in_thread(consumer.client.end_offsets(list(places)))
                ).items():
                    self._ends[places[place]] = end
