"""`slatepace`, with a fault built in.

DIE_AFTER=N ends the process after the Nth step of a checkpoint that has users in it.
POISON=USER makes the agents raise once they have applied a run that holds that user's event.
NO_PACING_FOR=REQUEST makes writing that request's pacing events raise.
SIGUSR1 starts a rebalance.
"""

import os
import signal

from slatepace.agents.partition import Partition
from slatepace.cli.main import app
from slatepace.streams.kafka import answers
from slatepace.streams.kafka.app import App
from slatepace.streams.kafka.saving import Saver
from slatepace.streams.kafka.table import Slice

steps_left = None
checkpoint, accept, write = Partition.checkpoint, Partition.accept, Slice.write


def step():
    global steps_left
    if steps_left is not None:
        steps_left -= 1
        if not steps_left:
            os._exit(9)


def counted_checkpoint(self):
    global steps_left
    saved = checkpoint(self)
    if isinstance(self.tables.store, Slice) and len(saved.changes) > 2 and "DIE_AFTER" in os.environ:
        steps_left = int(os.environ["DIE_AFTER"])
    return saved


def counted(publish):
    async def counted_publish(*arguments):
        offset = await publish(*arguments)
        step()
        return offset

    return counted_publish


def counted_write(*arguments):
    write(*arguments)
    step()


def poisoned_accept(self, deliveries, batch):
    answers = accept(self, deliveries, batch)
    if any(delivery.message.user_id == os.environ.get("POISON", "") for delivery in deliveries):
        raise ZeroDivisionError("a fault that only this message meets")
    return answers


def poisoned_pacing(record):
    if record.request_id == os.environ.get("NO_PACING_FOR"):
        raise ZeroDivisionError("a fault that only this slate meets")
    return pacing_of(record)


def start_rebalancing_on_signal(self):
    thread = self.consumer._thread
    rejoin = thread._ensure_consumer()._coordinator.request_rejoin
    signal.signal(signal.SIGUSR1, lambda *_: thread.thread_loop.call_soon_threadsafe(rejoin))
    end_rebalance(self)


pacing_of, answers.pacing_of = answers.pacing_of, poisoned_pacing
end_rebalance, App.on_rebalance_end = App.on_rebalance_end, start_rebalancing_on_signal
Partition.checkpoint, Partition.accept = counted_checkpoint, poisoned_accept
Saver._publish_sums, Saver._publish_stage = counted(Saver._publish_sums), counted(Saver._publish_stage)
Slice.write = counted_write
if __name__ == "__main__":
    app()
