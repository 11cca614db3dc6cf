"""Records of several partitions, let out in the order in which the broker received them."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence

from aiokafka import ConsumerRecord, TopicPartition

from slatepace.streams.kafka.consumer import Batch


class RecordQueue:
    """Holds a record back while another partition may still bring an earlier one.

    `fetched` has the offset that each partition has been read up to.
    """

    def __init__(self) -> None:
        self.fetched: dict[TopicPartition, int] = {}
        self._records: dict[TopicPartition, deque[ConsumerRecord]] = defaultdict(deque)
        self._taken: dict[TopicPartition, int] = {}

    def add(self, batch: Batch) -> None:
        source = TopicPartition(batch.topic, batch.partition)
        self._records[source].extend(batch.records)
        self.fetched[source] = batch.end

    def has_records(self, sources: Sequence[TopicPartition]) -> bool:
        return any(self._records[source] for source in sources)

    def take(
        self,
        sources: Sequence[TopicPartition],
        fetched: Mapping[TopicPartition, int],
        ends: Mapping[TopicPartition, int],
    ) -> tuple[list[ConsumerRecord], dict[TopicPartition, int]]:
        """The records whose turn has come, and the offsets that have moved. The first source wins a tie.

        `ends` are the broker's, asked for when the sources had been read up to `fetched`. So whatever lies
        beyond `ends` is later than every record before `fetched`.
        """
        records, queues = [], {source: self._records[source] for source in sources}
        while heads := [source for source in sources if queues[source]]:
            first = min(heads, key=lambda source: queues[source][0].timestamp)
            empty = [source for source in sources if source not in heads]
            if empty and queues[first][0].offset >= fetched.get(first, 0):
                break
            if any(source not in ends or self.fetched.get(source, -1) < ends[source] for source in empty):
                break
            records.append(queues[first].popleft())
        reached = {
            s: queues[s][0].offset if queues[s] else self.fetched[s] for s in sources if s in self.fetched
        }
        moved = {source: offset for source, offset in reached.items() if self._taken.get(source) != offset}
        self._taken |= moved
        return records, moved
