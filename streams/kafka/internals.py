"""Every use of a private name of Faust or aiokafka, each with its reason.

Both are pinned to a minor version, and a test checks that each name exists.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from functools import cache, wraps
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

import faust
import rocksdict
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.conn import AIOKafkaConnection, CloseReason
from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.producer.transaction_manager import TransactionManager
from aiokafka.record.default_records import DefaultRecordBatch
from aiokafka.structs import OffsetAndMetadata
from faust.stores import rocksdb
from faust.transport.drivers import aiokafka as driver

T = TypeVar("T")

# A partition with a backlog can wait this long behind a fetch for the idle ones.
FETCH_WAIT_MS = 100


class Progress(NamedTuple):
    """How far a partition has been fetched, and when the broker last answered for it, in seconds."""

    position: int | None
    highwater: int
    answered_at: float


class ConsumerThread(driver.AIOKafkaConsumerThread):
    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        """Faust waits 1.5 s a fetch, and reads aborted records unless it runs the transactions itself."""
        consumer = super()._create_worker_consumer(transport)
        consumer._fetch_max_wait_ms = FETCH_WAIT_MS
        consumer._isolation_level = "read_committed"
        return consumer

    async def on_start(self) -> None:
        """Has aiokafka fetch only when asked: what it fetched ahead would be a round old when it was read.

        Pausing and resuming every partition would do the same, at a millisecond a round.
        """
        await super().on_start()
        self.asked: list[TopicPartition] = []
        fetcher = self._ensure_consumer()._fetcher
        plan_all = fetcher._get_actions_per_node

        def plan_asked(assignment: Any) -> Any:
            asked = [tp for tp in self.asked if tp in assignment.tps]
            return plan_all(SimpleNamespace(tps=asked, state_value=assignment.state_value))

        fetcher._get_actions_per_node = plan_asked


class BaseConsumer(driver.Consumer):
    """Faust's consumer, opened up. Methods marked "in the thread" are run through `in_thread`."""

    _thread: ConsumerThread

    def _new_consumer_thread(self) -> ConsumerThread:
        return ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def _drain_messages(self, fetcher: Any) -> None:
        """Faust's loop takes 2,500 messages a second where ours takes 20,000, and commits unsaved work."""
        while not (self.should_stop or fetcher.should_stop):
            await self.next_round()

    async def next_round(self) -> None:
        raise NotImplementedError

    @property
    def client(self) -> AIOKafkaConsumer:
        """The aiokafka consumer, for commits with metadata and for seeks."""
        return self._thread._ensure_consumer()

    @property
    def has_started(self) -> bool:
        return hasattr(self._thread, "asked")

    def in_thread(self, work: Coroutine[Any, Any, T]) -> Awaitable[T]:
        """Runs work beside the fetch. Faust's own queue to its thread takes two calls at a time."""
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._thread.thread_loop))

    def unpaused(self) -> list[TopicPartition]:
        """The partitions that Faust's recovery allows to be fetched."""
        return [TopicPartition(*tp) for tp in self._get_active_partitions()]

    async def poll(self, wanted: list[TopicPartition], **limits: int) -> dict[Any, list[ConsumerRecord]]:
        """In the thread. Fetches these partitions now."""
        self._thread.asked, fetcher = wanted, self.client._fetcher
        fetcher._notify(fetcher._wait_consume_future)
        try:
            return await self.client.getmany(*wanted, **limits)
        finally:
            self._thread.asked = []

    def progress(self, tp: TopicPartition) -> Progress:
        """In the thread. The public `position` would wait for the broker."""
        state = self.client._subscription.subscription.assignment.state_value(tp)
        position = state.position if state.has_valid_position else None
        return Progress(position, state.highwater or 0, (state.timestamp or 0) / 1000)

    async def committed_offsets(self, tps: list[TopicPartition]) -> dict[TopicPartition, OffsetAndMetadata]:
        """In the thread. The public `committed` leaves out the metadata."""
        return await self.client._coordinator.fetch_committed_offsets(tps)

    async def confirm_membership(self) -> bool:
        """In the thread. Asks the broker whether this assignment is the group's latest."""
        coordinator = self.client._coordinator
        while not coordinator.need_rejoin(self.client._subscription.subscription):
            await coordinator.ensure_coordinator_known()
            if await coordinator._do_heartbeat():
                return True
            await asyncio.sleep(0.1)
        return False

    def rejoin(self) -> None:
        """Starts a rebalance, for which aiokafka has no public call."""
        self._thread.thread_loop.call_soon_threadsafe(self.client._coordinator.request_rejoin)

    async def raise_group_errors(self) -> None:
        """In the thread. aiokafka keeps a refusal to join for the next fetch, which then never comes."""
        self.client._coordinator.check_errors()


class BaseStore(rocksdb.Store):
    """Faust's RocksDB store, opened up: its public methods take one key, and need a current event."""

    def database(self, partition: int) -> rocksdict.Rdict:
        return self._db_for_partition(partition)

    def open_partitions(self) -> list[int]:
        return list(self._dbs)


class BaseTable(faust.Table):
    """Faust takes a store only by the name of one of its own."""

    Store: type[BaseStore]

    def _new_store(self) -> BaseStore:
        return self.Store("rocksdb://", self.app, self, table_name=self.name, loop=self.loop)


def new_batch(size: int, compress: bool, is_transactional: bool) -> BatchBuilder:
    """The public `create_batch` compresses every batch of a producer or none.

    Snappy shrinks nothing more than about 20 times, so a fetch's limit still bounds a reader's memory.
    """
    codec = DefaultRecordBatch.CODEC_SNAPPY if compress else DefaultRecordBatch.CODEC_NONE
    return BatchBuilder(size, codec, is_transactional=is_transactional)


def _noticing_a_closed_socket(write: Callable[..., Any]) -> Callable[..., Any]:
    """uvloop raises RuntimeError at such a write. aiokafka would take it as fatal, and not reconnect."""

    @wraps(write)
    def checked(connection: AIOKafkaConnection, *args: Any, **kwargs: Any) -> Any:
        if connection._writer is not None and connection._writer.is_closing():
            connection.close(reason=CloseReason.CONNECTION_BROKEN)
        return write(connection, *args, **kwargs)

    return checked


def _wrap_sequence_to_zero(manager: TransactionManager, tp: TopicPartition, increment: int) -> None:
    """After 2³¹ records to one partition aiokafka goes on below zero, which the broker refuses."""
    manager._sequence_numbers[tp] = (manager._sequence_numbers[tp] + increment) % 2**31


def _is_abort_marker(_: PartitionRecords, batch: Any) -> bool:
    """Compaction can leave a transaction's marker empty, and aiokafka then raises at every fetch."""
    marker = next(batch, None)
    # The key is a version and a type, of which 0 means abort.
    return marker is not None and marker.key[2:4] == b"\0\0"


@cache
def patch_aiokafka() -> None:
    """Puts right three faults that would stop a worker."""
    AIOKafkaConnection.send = _noticing_a_closed_socket(AIOKafkaConnection.send)
    AIOKafkaConnection._send_sasl_token = _noticing_a_closed_socket(AIOKafkaConnection._send_sasl_token)
    TransactionManager.increment_sequence_number = _wrap_sequence_to_zero
    PartitionRecords._contains_abort_marker = _is_abort_marker
