"""Has aiokafka fetch only while asked: what it fetched ahead would be a round old when it was read.

Pausing and resuming every partition would do the same, at a millisecond a round.
"""

from types import SimpleNamespace
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition


class OnDemand:
    def __init__(self, consumer: AIOKafkaConsumer) -> None:
        self._consumer, self._fetcher = consumer, consumer._fetcher
        self._asked: list[TopicPartition] = []
        self._plan_all, self._fetcher._get_actions_per_node = self._fetcher._get_actions_per_node, self._plan

    def _plan(self, assignment: Any) -> Any:
        asked = [tp for tp in self._asked if tp in assignment.tps]
        return self._plan_all(SimpleNamespace(tps=asked, state_value=assignment.state_value))

    async def getmany(
        self, wanted: list[TopicPartition], **limits: int
    ) -> dict[TopicPartition, list[ConsumerRecord]]:
        self._asked = wanted
        self._fetcher._notify(self._fetcher._wait_consume_future)
        try:
            return await self._consumer.getmany(*wanted, **limits)
        finally:
            self._asked = []
