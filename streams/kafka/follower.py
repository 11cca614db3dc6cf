"""Keeps a worker's snapshot up with the compacted topics, which it reads outside any consumer group."""

import asyncio
import logging
import time

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from slatepace.ranking.rulebook import match_counts
from slatepace.schemas.inputs import Item
from slatepace.schemas.outputs import Front
from slatepace.schemas.policy import Policy
from slatepace.state.snapshot import Snapshot
from slatepace.streams.kafka.metrics import FRONT_AGE, QUOTA_MATCHES
from slatepace.streams.kafka.rush import Rush
from slatepace.streams.kafka.settings import BusSettings
from slatepace.streams.kafka.topics import Layout

log = logging.getLogger(__name__)

SHARED_TOPICS = ("checked-items", "checked-policy", "fronts", "sums")
# The statistics are being refreshed for at most this share of the time.
REFRESH_SHARE = 0.05
SOONEST_REFRESH, LATEST_REFRESH = 10.0, 60.0
MOST_PENDING_SUMS = 50_000


class Follower:
    def __init__(self, snapshot: Snapshot, settings: BusSettings, layout: Layout) -> None:
        self._snapshot = snapshot
        self._settings = settings
        self.consumer = AIOKafkaConsumer(
            **settings.connection(),
            client_id="slatepace-worker",
            auto_offset_reset="earliest",
            enable_auto_commit=False,
            fetch_max_wait_ms=100,
            max_poll_records=500,
        )
        self._partitions = [
            TopicPartition(settings.topic(name), number)
            for name in SHARED_TOPICS
            for number in range(layout.partitions[name])
        ]
        self._catching_up = asyncio.Lock()
        self._caught_up_at = float("-inf")
        self._front_times: dict[str, float] = {}
        self._rules_or_items_changed = True
        self._unmatched: set[str] = set()

    async def start(self) -> None:
        await self.consumer.start()
        self.consumer.assign(self._partitions)

    async def follow(self) -> None:
        while True:
            for tp, records in (await self.consumer.getmany(timeout_ms=1000)).items():
                for record in records:
                    self._take(self._settings.name_of(tp.topic), record)
            if len(self._snapshot.sums.pending) > MOST_PENDING_SUMS:
                self._snapshot.refresh()
            await asyncio.sleep(0)

    async def catch_up(self, since: float) -> None:
        """Returns once the snapshot holds everything that was published before this monotonic time."""
        async with self._catching_up:
            if self._caught_up_at > since:
                return
            began = time.monotonic()
            for tp, end in (await self.consumer.end_offsets(self._partitions)).items():
                while await self.consumer.position(tp) < end:
                    await asyncio.sleep(0.01)
            self._snapshot.refresh()
            self._report()
            self._caught_up_at = began

    async def keep_fresh(self, rush: Rush) -> None:
        while True:
            began = time.monotonic()
            async for _ in rush.in_slices(self._snapshot.refresh_in_steps()):
                pass
            self._report()
            spacing = (time.monotonic() - began) / REFRESH_SHARE
            await asyncio.sleep(min(max(spacing, SOONEST_REFRESH), LATEST_REFRESH))

    def _report(self) -> None:
        if self._rules_or_items_changed:
            self._rules_or_items_changed = False
            self._report_matches()
        if self._front_times:
            FRONT_AGE.labels("newest").set(time.time() - max(self._front_times.values()))
            FRONT_AGE.labels("oldest").set(time.time() - min(self._front_times.values()))

    def _report_matches(self) -> None:
        counts = match_counts(self._snapshot, time.time())
        QUOTA_MATCHES.clear()
        for name, count in counts.items():
            QUOTA_MATCHES.labels(name).set(count)
        unmatched = {name for name, count in counts.items() if not count}
        for name in sorted(unmatched - self._unmatched):
            log.warning("quota %r matches no item yet", name)
        self._unmatched = unmatched

    def _take(self, name: str, record: ConsumerRecord) -> None:
        try:
            self._apply(name, record.key.decode(), record.value, record.timestamp / 1000)
        except Exception as error:
            # Anyone may write to `fronts`, and a newer worker may have accepted a key that we do not know.
            log.warning("%s at offset %d was passed over: %.300s", record.topic, record.offset, error)

    def _apply(self, name: str, key: str, value: bytes | None, published_at: float) -> None:
        snapshot = self._snapshot
        self._rules_or_items_changed |= name.startswith("checked-")
        match name, value:
            case "checked-items", None:
                snapshot.remove_item(key)
            case "checked-items", bytes():
                snapshot.put_item(Item.model_validate_json(value))
            case "checked-policy", None:
                snapshot.remove_policy(key)
            case "checked-policy", bytes():
                policy = Policy.model_validate_json(value)
                snapshot.put_policy(policy)
                fields = {"surface": key, "policy_version": policy.resolved_version()}
                log.info("policy in force", extra={"fields": fields})
            case "fronts", bytes():
                snapshot.put_front(Front.model_validate_json(value))
                self._front_times[key] = published_at
            case "sums", bytes():
                snapshot.put_sums({key: value})
