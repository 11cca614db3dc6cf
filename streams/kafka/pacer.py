"""Runs the pacer agent on the worker that owns the first inbox partition, and publishes its paces."""

import asyncio
import logging
import math
import time
from collections.abc import Callable

from slatepace.agents.pacer import PacerAgent
from slatepace.state.records import encode
from slatepace.state.traffic import PACE_PREFIX
from slatepace.streams.kafka.inbox import Inbox
from slatepace.streams.kafka.partition import Services, fitted_sums
from slatepace.streams.kafka.sender import Sender

log = logging.getLogger(__name__)

LOOK_EVERY = 0.2


class Pacer:
    """Reads this worker's own partitions as they are, and the others as of their last saves."""

    def __init__(
        self, services: Services, inbox: Inbox, sender: Sender, is_owner: Callable[[], bool]
    ) -> None:
        self._services, self._inbox, self._sender, self._is_owner = services, inbox, sender, is_owner
        self._agent: PacerAgent | None = None

    async def look(self) -> None:
        """Solves and publishes the rules that are due."""
        snapshot, partitions = self._services.snapshot, self._services.layout.user_partitions
        if not snapshot.paced or not self._is_owner():
            self._agent, snapshot.traffic.live = None, {}
            return
        if self._agent is None:
            lag_looks = math.ceil(self._services.settings.checkpoint_every / LOOK_EVERY) + 1
            self._agent = PacerAgent(snapshot, partitions, lag_looks)
        snapshot.traffic.live = {
            n: owned.agents.tables.traffic for n, owned in self._inbox.partitions.items()
        }
        solved = {}
        try:
            for key, pace in self._agent.solve(time.time()):
                solved[PACE_PREFIX + key] = encode(pace)
                await asyncio.sleep(0)
        except Exception:
            # Slates can go on with the last multipliers, so this is no reason to stop serving.
            log.exception("multipliers could not be solved")
        if solved:
            await self._sender.send("sums", fitted_sums(solved, self._sender.largest_value("sums")))
            await self._sender.settle()
