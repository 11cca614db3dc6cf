"""A bare Faust agent: repartitions events by user and counts them in a RocksDB table.

Arguments: broker, topic, folder. Prints its total at every thousandth.
"""

import asyncio
import sys

import faust

broker, topic, folder = sys.argv[1:]


async def main():
    app = faust.App(
        f"{topic}.faust",
        broker=f"kafka://{broker}",
        store="rocksdb://",
        datadir=folder,
        topic_partitions=8,
        web_enabled=False,
        # Tuned: with the defaults it sends nearly every message in a request of its own.
        cython_optimizations=True,
        producer_linger=0.05,
        producer_max_batch_size=2**18,
        stream_buffer_maxsize=2**15,
    )
    counts = app.Table("counts", default=int)

    @app.agent(app.topic(topic))
    async def count(stream):
        total = 0
        async for event in stream.group_by(lambda event: event["user_id"], name="user"):
            counts[event["user_id"]] += 1
            total += 1
            if total % 1000 == 0:
                print(total, flush=True)

    await app.start()
    await app.wait_until_stopped()


asyncio.run(main())
