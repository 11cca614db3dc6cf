"""Seeded, made-up messages for the Kafka tests and benchmarks, and the state that a replay makes of them."""

import asyncio
import json
import logging
import random
import time
from collections import deque

from aiokafka import AIOKafkaProducer

from slatepace.schemas.inputs import Event, Forget, Item
from slatepace.schemas.policy import Policy
from slatepace.streams.kafka.settings import MAX_RECORD_BYTES
from slatepace.streams.local.pipeline import Pipeline
from support.tables import read_state

TYPES = {"impression": 50, "click": 18, "skip": 12, "view": 12, "like": 3, "purchase": 4, "dislike": 1}
POLICY = {
    "version": "first",
    "quota": [
        {"name": "indie", "match": {"tags": "indie"}, "min_share": 0.3},
        {"name": "author-cap", "per": "author", "max_count": 2},
        {"name": "dear", "match": {"value": {"gte": 80}}, "max_count": 3},
    ],
}


def items(count):
    rng = random.Random(0)
    return [
        {
            "item_id": f"i{number}",
            "title": f"Title {number}",
            "categories": [f"c{category}" for category in rng.sample(range(20), 2)],
            "tags": ["indie"] if number % 7 == 3 else [],
            "author": f"a{rng.randrange(max(20, count // 10))}",
            "duration_ms": rng.randrange(10_000, 200_000),
            "value": rng.randrange(1, 100),
        }
        for number in range(count)
    ]


def events(count, users, item_count, seed=0):
    """One a tenth of a second, ending about now. Half of the users are in one group."""
    rng = random.Random(seed)
    start = int(time.time() - count / 10)
    made = []
    for number, kind in enumerate(rng.choices(list(TYPES), list(TYPES.values()), k=count)):
        user = rng.randrange(users)
        event = {
            "event_id": f"e{seed}-{number}",
            "user_id": f"u{user}",
            "item_id": f"i{int(item_count * rng.random() ** 2)}",
            "type": kind,
            "timestamp": start + number / 10,
            "group": "hot" if user % 2 else f"g{user % 8}",
        }
        made.append(event | {"dwell_ms": rng.randrange(100_000)} if kind == "view" else event)
    return made


def replayed_state(catalogue, log, policy=POLICY, forgotten=()):
    pipeline = Pipeline(policies=[Policy.model_validate(policy)])
    for item in catalogue:
        pipeline.snapshot.put_item(Item.model_validate(item))
    deque(pipeline.feed(map(Event.model_validate, log)), 0)
    deque(pipeline.feed(Forget(user_id=user, timestamp=time.time()) for user in forgotten), 0)
    pipeline.flush()
    return read_state(pipeline.stores)


def write_lines(path, messages):
    path.write_text("".join(json.dumps(message) + "\n" for message in messages))
    return path


def open_producer(address):
    # It warns at each retry while a new topic's partitions are being opened.
    logging.getLogger("aiokafka.producer").setLevel(logging.ERROR)
    return AIOKafkaProducer(
        bootstrap_servers=address,
        enable_idempotence=True,
        max_batch_size=2**17,
        max_request_size=MAX_RECORD_BYTES,
    )


def load(address, topic, messages, key="user_id"):
    """Several times quicker than the client, and checks nothing."""

    async def send():
        async with open_producer(address) as producer:
            receipts = [
                await producer.send(topic, json.dumps(message).encode(), message[key].encode())
                for message in messages
            ]
            for receipt in receipts:
                await receipt

    asyncio.run(send())
