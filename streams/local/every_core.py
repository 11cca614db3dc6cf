"""Feeds a log to a new pipeline, and spreads the events before its first request over the cores.

As workers do on Kafka, each copy of the process takes some partitions. Then it hands them back.
"""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain

from slatepace.agents.front import Groups
from slatepace.engine.processes import alongside, most_processes
from slatepace.schemas.inputs import Request
from slatepace.streams.local.pipeline import Message, Output, Pipeline

# With fewer, handing the partitions back takes as long as was saved.
FEWEST_EVENTS = 200_000
MESSAGES_PER_REPORT = 5000


def feed_on_every_core(
    pipeline: Pipeline, messages: Iterator[Message], leading_events: int, report: Callable[[float], None]
) -> Iterator[Output]:
    """As `pipeline.feed`. `report` is told the share of the `leading_events` that is done.

    A copy has no threads, so `messages` must need no database up to and including the first request.
    """
    numbers, held = range(len(pipeline.partitions)), list[Message]()
    count = min(most_processes(), len(numbers)) if leading_events >= FEWEST_EVENTS else 1

    def leading(report: Callable[[float], None]) -> Iterator[Message]:
        for done, message in enumerate(messages):
            if type(message) is Request:
                held.append(message)
                return
            if done % MESSAGES_PER_REPORT == 0:
                report(min(done / max(leading_events, 1), 1))
            yield message

    def learn(own: range) -> tuple[list[dict[str, bytes]], dict[int, Groups]]:
        deque(pipeline.handle(leading(lambda _: None), only=own), 0)
        return pipeline.hand_over(own)

    own, *others = (numbers[first::count] for first in range(count))
    with alongside(learn, others) as handed_back:
        yield from pipeline.handle(leading(report), only=own)
        for each in handed_back:
            pipeline.take_over(*each)
    report(1)
    yield from pipeline.feed(chain(held, messages))
