"""Keeps a worker's snapshot up with the compacted topics, which it reads outside any consumer group."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaError
from pydantic import ValidationError

from slatepace.ranking.rulebook import match_counts_in_steps
from slatepace.schemas.errors import StateError, describe
from slatepace.schemas.fields import MOST_CLOCK_SKEW
from slatepace.schemas.inputs import Item
from slatepace.schemas.outputs import Front
from slatepace.schemas.policy import Policy
from slatepace.state.snapshot import Snapshot
from slatepace.streams.kafka.formats import (
    PART_PREFIX,
    WITHDRAWN,
    StoredPolicies,
    decode_withdrawal,
    join_value,
)
from slatepace.streams.kafka.metrics import FRONT_AGE, QUOTA_MATCHES, report_paces
from slatepace.streams.kafka.reading import read_records
from slatepace.streams.kafka.settings import BusSettings
from slatepace.streams.kafka.throttle import Throttle

log = logging.getLogger(__name__)

# The statistics are being refreshed for at most this share of the time.
REFRESH_SHARE = 0.05
SOONEST_REFRESH, LATEST_REFRESH = 10.0, 60.0
MOST_PENDING_SUMS = 50_000
ASKING_SECONDS = 2


class SnapshotReader:
    def __init__(self, snapshot: Snapshot, settings: BusSettings) -> None:
        self.snapshot, self._settings = snapshot, settings
        consumer = partial(AIOKafkaConsumer, **settings.connection(), client_id="slatepace-worker")
        self._consumer = consumer(
            auto_offset_reset="earliest",
            enable_auto_commit=False,
            isolation_level="read_committed",
            fetch_max_wait_ms=100,
            max_poll_records=500,
        )
        # Reads no record. It only asks for the end offsets that lie beyond an open transaction.
        self._uncommitted = consumer()
        self._appliers: dict[str, Callable[[str, bytes | None, float], None]] = {
            settings.topic("checked-items"): self._apply_item,
            settings.topic("checked-policy"): self._apply_policy,
            settings.topic("fronts"): self._apply_front,
            settings.topic("sums"): self._apply_sums,
        }
        self._partitions = [TopicPartition(topic, 0) for topic in self._appliers]
        self._catching_up = asyncio.Lock()
        self._caught_up_at = float("-inf")
        self._is_loaded = False
        self.policies = StoredPolicies()
        # The offset of the last record of `checked-items` that the snapshot holds.
        self.items_read_to = -1
        # By surface: when the policy was stored, and why it cannot be read.
        self._unreadable: dict[str, tuple[float, str]] = {}
        self._parts: dict[str, bytes] = {}
        self._front_times: dict[str, float] = {}
        self._rules_or_items_changed = True
        self._unmatched: set[str] = set()

    async def start(self) -> None:
        await self._consumer.start()
        await self._uncommitted.start()
        self._consumer.assign(self._partitions)

    async def stop(self) -> None:
        await self._consumer.stop()
        await self._uncommitted.stop()

    async def follow(self) -> None:
        """Applies records as they come, for ever."""
        while True:
            for records in (await self._consumer.getmany(timeout_ms=1000)).values():
                for record in records:
                    self._take(record)
            if self._is_loaded:
                self._refuse_unreadable_policy()
            if len(self.snapshot.sums.pending) > MOST_PENDING_SUMS:
                self.snapshot.refresh()
            await asyncio.sleep(0)

    async def load(self) -> None:
        """Returns once the snapshot is up to the first open transaction, whose worker may be dead."""
        await self._reach(await self._consumer.end_offsets(self._partitions), lambda: True)
        for name, (stored_at, _) in list(self._unreadable.items()):
            self._take_replacement(name, stored_at)
        self._refuse_unreadable_policy()
        self._is_loaded = True

    async def catch_up(self, since: float, is_wanted: Callable[[], bool] = lambda: True) -> None:
        """Returns once the snapshot holds all that was committed before this monotonic time.

        Only a rebalance may end an open transaction, so one that is waiting must make `is_wanted` false.
        """
        async with self._catching_up:
            if self._caught_up_at <= since:
                began = time.monotonic()
                if await self._reach(await self._uncommitted.end_offsets(self._partitions), is_wanted):
                    self._caught_up_at = began

    async def end_offsets(self, partitions: list[TopicPartition]) -> dict[TopicPartition, int]:
        """Beyond any open transaction. Empty if the broker does not answer."""
        try:
            async with asyncio.timeout(ASKING_SECONDS):
                return dict(await self._uncommitted.end_offsets(partitions))
        except (KafkaError, TimeoutError):
            await asyncio.sleep(0.1)
            return {}

    async def _reach(self, ends: dict[TopicPartition, int], is_wanted: Callable[[], bool]) -> bool:
        for tp, end in ends.items():
            while await self._consumer.position(tp) < end:
                if not is_wanted():
                    return False
                await asyncio.sleep(0.01)
        self.snapshot.refresh()
        deque(self._report_in_steps(), 0)
        return True

    async def keep_fresh(self, throttle: Throttle) -> None:
        """Takes new sums into the statistics, for ever."""
        while True:
            began = time.monotonic()
            async for _ in throttle.in_slices(
                chain(self.snapshot.refresh_in_steps(), self._report_in_steps())
            ):
                pass
            spacing = (time.monotonic() - began) / REFRESH_SHARE
            await asyncio.sleep(min(max(spacing, SOONEST_REFRESH), LATEST_REFRESH))

    def _report_in_steps(self) -> Iterator[None]:
        report_paces(self.snapshot)
        if self._rules_or_items_changed:
            self._rules_or_items_changed = False
            yield from self._report_matches()
        if self._front_times:
            FRONT_AGE.labels("newest").set(time.time() - max(self._front_times.values()))
            FRONT_AGE.labels("oldest").set(time.time() - min(self._front_times.values()))

    def _report_matches(self) -> Iterator[None]:
        counts = {}
        for name, count in match_counts_in_steps(self.snapshot, time.time()):
            counts[name] = count
            yield
        QUOTA_MATCHES.clear()
        for name, count in counts.items():
            QUOTA_MATCHES.labels(name).set(count)
        unmatched = {name for name, count in counts.items() if not count}
        for name in sorted(unmatched - self._unmatched):
            log.warning("rule %r matches no item yet", name)
        self._unmatched = unmatched

    def _take(self, record: ConsumerRecord) -> None:
        self._appliers[record.topic](
            record.key.decode(errors="replace"), record.value, record.timestamp / 1000
        )
        if record.topic == self._partitions[0].topic:
            self.items_read_to = record.offset

    def _apply_item(self, item_id: str, value: bytes | None, stored_at: float) -> None:
        self._rules_or_items_changed = True
        if value is None or value.startswith(WITHDRAWN):
            self.snapshot.remove_item(item_id, decode_withdrawal(value) if value else None)
            return
        try:
            item = Item.model_validate_json(value)
        except ValidationError as error:
            # An older version of it might lack the very field that a ban matches.
            log.warning("the stored item %r cannot be read, and is left out: %s", item_id, describe(error))
            self.snapshot.remove_item(item_id)
            return
        if item.updated_at is not None and item.updated_at > stored_at + MOST_CLOCK_SKEW:
            # The first release let these in, and every later version would look older.
            item.updated_at = stored_at
        self.snapshot.put_item(item)

    def _apply_policy(self, key: str, value: bytes | None, stored_at: float) -> None:
        name, value = key.casefold(), self.policies.put(key, value)
        self._rules_or_items_changed = True
        self._unreadable.pop(name, None)
        if value is None:
            self.snapshot.remove_policy(name)
            return
        try:
            policy = Policy.model_validate_json(value)
        except ValidationError as error:
            self._unreadable[name] = stored_at, describe(error)
            return
        self.snapshot.put_policy(policy)
        fields = {"surface": name, "policy_version": policy.resolved_version()}
        log.info("policy in force", extra={"fields": fields})

    def _take_replacement(self, name: str, since: float) -> None:
        """No router runs while workers cannot start, so a policy sent to put that right is read directly."""
        for record in read_records(self._settings, "policy", since):
            with suppress(ValidationError):
                named = Policy.model_validate_json(record.value).name.encode() if record.value else record.key
                if (named or b"").decode(errors="replace").casefold() == name:
                    self._apply_policy(name, record.value, since)

    def _refuse_unreadable_policy(self) -> None:
        for name, (_, cause) in self._unreadable.items():
            raise StateError(
                f"the policy {name!r} in topic {self._settings.topic('checked-policy')} cannot be read, and "
                f"without it its rules would lapse; upgrade this worker, or send the policy anew: {cause}"
            )

    def _apply_front(self, key: str, value: bytes | None, stored_at: float) -> None:
        try:
            if value is not None:
                self.snapshot.put_front(Front.model_validate_json(value))
                self._front_times[key] = stored_at
        except ValidationError as error:
            log.warning("the front %r was passed over: %s", key, describe(error))

    def _apply_sums(self, key: str, value: bytes | None, _: float) -> None:
        if value is not None and key.startswith(PART_PREFIX):
            self._parts[key] = value
        # Compaction drops a value's parts only once a newer value follows it.
        elif value is not None and (
            whole := join_value(key, value, lambda part: self._parts.pop(part, None))
        ):
            self.snapshot.put_sums({key: whole})
