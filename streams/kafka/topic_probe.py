"""Asks the broker how some topics stand, cheaply enough to do so in a round.

aiokafka has no request that gives topics' ids, and kafka-python takes milliseconds to read the answer to its
own. This one is only compared with the last, and never read.
"""

import asyncio
from collections.abc import Sequence
from io import BytesIO
from typing import Any

from aiokafka.client import AIOKafkaClient
from aiokafka.errors import KafkaError
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int32, Int64, Schema, TaggedFields

from slatepace.streams.kafka.settings import BusSettings

TIMEOUT_SECONDS = 2
TEXT, TAGS = CompactString("utf-8"), ("tags", TaggedFields)


class _Unread:
    @staticmethod
    def decode(data: BytesIO) -> bytes:
        return data.read()


class _Answer(Response):
    API_KEY, API_VERSION = 3, 10
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("brokers", CompactArray(("id", Int32), ("host", TEXT), ("port", Int32), ("rack", TEXT), TAGS)),
        ("cluster_id", TEXT),
        ("controller_id", Int32),
        ("topics", _Unread),
    )


class _Metadata(RequestStruct):
    """Version 10, the first whose answer has the ids."""

    API_KEY, API_VERSION, RESPONSE_TYPE, FLEXIBLE_VERSION = 3, 10, _Answer, True
    SCHEMA = Schema(
        ("topics", CompactArray(("id_high", Int64), ("id_low", Int64), ("name", TEXT), TAGS)),
        ("allow_auto_topic_creation", Boolean),
        ("include_cluster_authorized_operations", Boolean),
        ("include_topic_authorized_operations", Boolean),
        TAGS,
    )


class _Question(Request[_Metadata]):
    API_KEY = 3

    def __init__(self, topics: Sequence[str]) -> None:
        self._topics = topics

    def build(self, request_struct_class: Any) -> Any:
        return request_struct_class([(0, 0, topic, {}) for topic in self._topics], False, False, False, {})


class TopicProbe:
    """`has_ids` turns false if the broker is too old to give topics any."""

    def __init__(self, settings: BusSettings) -> None:
        self.client = AIOKafkaClient(**settings.connection(), client_id="slatepace-worker")
        self.has_ids = True
        self._settings, self._node = settings, None

    async def ask(self, names: Sequence[str]) -> bytes | None:
        """Bytes that change whenever the topics' ids or partitions do, or None if there is no answer."""
        if self._node is None:
            self._node = self.client.get_random_node()
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                answer = await self.client.send(self._node, _Question([*map(self._settings.topic, names)]))
            return bytes(answer.topics)
        except NotImplementedError:
            self.has_ids = False
        except (KafkaError, TimeoutError):
            self._node = None
            self.client.force_metadata_update()
        return None
