"""Hands the messages of some shards to the agents at once, and sends their answers."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence

from slatepace.agents.decode import RequestBatch
from slatepace.agents.partition import handle_together
from slatepace.schemas.errors import StateError
from slatepace.schemas.inputs import Event, Request
from slatepace.streams.kafka import metrics
from slatepace.streams.kafka.shard import Letter, Shard

log = logging.getLogger(__name__)


async def handle(
    letters: Mapping[Shard, Sequence[Letter]], when_decoded: Callable[[], None] | None = None
) -> None:
    """The caller holds each shard's lock. All share one snapshot and one outbox."""
    read = {shard: await shard.read(own) for shard, own in letters.items() if own}
    if not read:
        return
    first = next(iter(read))
    try:
        runs = [(shard.partition, deliveries) for shard, (_, deliveries) in read.items()]
        answered = handle_together(runs, RequestBatch(first.partition.snapshot))
    except (OSError, MemoryError, StateError):
        # The disk, the memory or a stored record of a newer format: no message is to blame.
        raise
    except Exception as error:
        await _isolate({shard: readable for shard, (readable, _) in read.items()}, error)
        return
    if when_decoded:
        when_decoded()
    events, asked_at = [], []
    for shard, (readable, deliveries) in read.items():
        shard.unsaved += readable
        for letter, (message, *_) in zip(readable, deliveries, strict=True):
            if type(message) is Event:
                events.append(message)
            elif type(message) is Request:
                asked_at.append(letter.entry.time)
    if answers := [answer for own in answered for answer in own]:
        await first.outbox.send_answers(answers)
    metrics.count_events(events)
    metrics.count_answers(
        [answer.recommendation for answer in answers], [time.time() - at for at in asked_at]
    )


async def _isolate(letters: Mapping[Shard, Sequence[Letter]], error: Exception) -> None:
    """Undoes a half-applied run, and splits it until each message at fault stands alone."""
    for shard in letters:
        shard.undo()
    for shard, own in letters.items():
        if len(letters) == len(own) == 1:
            log.error("a message could not be handled", exc_info=error)
            await shard.refuse(own[0], f"could not be handled: {type(error).__name__}: {error}")
            return
        for half in filter(None, (own[: len(own) // 2], own[len(own) // 2 :])):
            # Saving first keeps the next undo short.
            if shard.unsaved:
                await shard.save(force=True)
            await handle({shard: half})
