"""Hands the inbox agent the records that this worker has just routed to it, without fetching them back.

A record that the broker has acknowledged at the very offset that would be read next is the record that
a fetch would bring. That saves a request a whole round. Any other is left to the fetch.
"""

import asyncio
from collections.abc import Iterator, MutableMapping
from typing import NamedTuple

from aiokafka import ConsumerRecord, TopicPartition

from slatepace.streams.kafka.outbox import Receipt

LONGEST_WAIT = 0.05


class Sent(NamedTuple):
    """One batch, whose receipt has the offset of its first value."""

    place: TopicPartition
    values: list[bytes]
    receipt: Receipt


class Shortcut:
    def __init__(self) -> None:
        self.sent: list[Sent] = []

    async def records(self, positions: MutableMapping[TopicPartition, int]) -> list[ConsumerRecord]:
        """Moves `positions`, which has the next offset of each partition being read, past those it gives."""
        sent, self.sent = self.sent, []
        # With other workers, most of the wait would be for nothing.
        if not sent or any(each.place not in positions for each in sent):
            return []
        await asyncio.wait([each.receipt for each in sent], timeout=LONGEST_WAIT)
        return list(_next_in_line(sent, positions))


def _next_in_line(
    sent: list[Sent], positions: MutableMapping[TopicPartition, int]
) -> Iterator[ConsumerRecord]:
    for place, values, receipt in sent:
        if (
            receipt.done()
            and not receipt.exception()
            and (stored := receipt.result()).offset == positions[place]
        ):
            for offset, value in enumerate(values, stored.offset):
                stamp = offset, stored.timestamp, stored.timestamp_type
                yield ConsumerRecord(*place, *stamp, None, value, None, -1, len(value), ())
            positions[place] += len(values)
