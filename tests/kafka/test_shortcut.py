import asyncio

import pytest
from aiokafka import TopicPartition

import bus_workload as workload
from slatepace.streams.kafka.shortcut import Sent, Shortcut


@pytest.mark.parametrize(
    ("writers", "is_owned", "taken"),
    [("us us us", True, 3), ("us them us", True, 1), ("them us us", True, 0), ("us us", False, 0)],
)
def test_only_records_that_come_next_skip_the_fetch(bus, writers, is_owned, taken):
    place, shortcut = TopicPartition(bus.settings.topic("inbox"), 0), Shortcut()
    positions = {place: 0} if is_owned else {}

    async def run():
        async with workload.open_producer(bus.settings.broker) as producer:
            for number, writer in enumerate(writers.split()):
                receipt = await producer.send(place.topic, value := b"%d" % number, partition=0)
                if writer == "us":
                    shortcut.sent.append(Sent(place, [value], receipt))
            await producer.flush()
            return await shortcut.records(positions)

    records = asyncio.run(run())
    assert [(record.offset, record.value) for record in records] == [(n, b"%d" % n) for n in range(taken)]
    assert positions.get(place, 0) == taken
