import asyncio

import pytest
from aiokafka.conn import create_conn
from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol.metadata import MetadataRequest

from slatepace.streams.kafka.event_loop import use_uvloop


@pytest.fixture(scope="module", autouse=True)
def on_uvloop():
    use_uvloop()
    yield
    asyncio.set_event_loop_policy(None)


@pytest.mark.parametrize("turns", range(4))
def test_a_write_to_a_socket_that_just_closed_is_an_error_that_is_retried(broker, turns):
    async def run():
        connection = await create_conn("127.0.0.1", broker.port)
        connection._writer.transport.abort()
        for _ in range(turns):
            await asyncio.sleep(0)
        with pytest.raises(KafkaConnectionError):
            await connection.send(MetadataRequest([]))

    asyncio.run(run())
