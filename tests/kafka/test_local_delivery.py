import asyncio

import pytest
from aiokafka import TopicPartition

from slatepace.streams.kafka.consumer import SentBatch, deliver_locally
from support import workload


@pytest.mark.parametrize(
    ("writers", "is_owned", "taken"),
    [("us us us", True, 3), ("us them us", True, 1), ("them us us", True, 0), ("us us", False, 0)],
)
def test_only_records_that_come_next_skip_the_fetch(bus, writers, is_owned, taken):
    place, sent = TopicPartition(bus.settings.topic("inbox"), 0), []
    positions = {place: 0} if is_owned else {}

    async def run():
        async with workload.open_producer(bus.settings.broker) as producer:
            for number, writer in enumerate(writers.split()):
                receipt = await producer.send(place.topic, value := b"%d" % number, partition=0)
                if writer == "us":
                    sent.append(SentBatch(place, [value], receipt))
            await producer.flush()
            return await deliver_locally(sent, positions)

    records = asyncio.run(run())
    assert [(record.offset, record.value) for record in records] == [(n, b"%d" % n) for n in range(taken)]
    assert positions.get(place, 0) == taken
