"""`slatepace`, with a fault built in.

DIE_AT=STEP ends the process at that step of a save that has users in it, and FREEZE_AT=STEP stops it there
once. The steps are `begin`, `commit` (with all records written), `committed` and `stored`.
POISON=USER makes the agents raise once they have applied a run that holds that user's event.
NO_PACING_FOR=REQUEST makes writing that request's pacing events raise.
SIGUSR1 starts a rebalance.
"""

import os
import signal
from contextvars import ContextVar

from aiokafka import AIOKafkaProducer

from slatepace.agents.events import EventRun
from slatepace.agents.partition import Partition
from slatepace.cli.main import app
from slatepace.streams.kafka import answers
from slatepace.streams.kafka.app import App
from slatepace.streams.kafka.partition import OwnedPartition

has_users = ContextVar("has_users", default=False)
save, accept = OwnedPartition._save, Partition.accept


def step(name):
    if has_users.get() and os.environ.get("DIE_AT") == name:
        os._exit(9)
    if has_users.get() and os.environ.get("FREEZE_AT") == name:
        del os.environ["FREEZE_AT"]
        os.kill(os.getpid(), signal.SIGSTOP)


async def marked_save(self, checkpoint, end):
    has_users.set(any(key.startswith("u:") for key in checkpoint.changes))
    await save(self, checkpoint, end)
    step("stored")


def between_steps(before, method, after=""):
    async def stepped(self):
        step(before)
        await method(self)
        step(after)

    return stepped


def poisoned_accept(self, deliveries, batch):
    answers = accept(self, deliveries, batch)
    runs = (each.events if isinstance(each, EventRun) else [each.message] for each in deliveries)
    if any(message.user_id == os.environ.get("POISON", "") for run in runs for message in run):
        raise ZeroDivisionError("a fault that only this message meets")
    return answers


def poisoned_pacing(record):
    if record.request_id == os.environ.get("NO_PACING_FOR"):
        raise ZeroDivisionError("a fault that only this slate meets")
    return pacing_of(record)


def start_rebalancing_on_signal(self):
    signal.signal(signal.SIGUSR1, lambda *_: self.consumer.rejoin())
    end_rebalance(self)


pacing_of, answers.pacing_of = answers.pacing_of, poisoned_pacing
end_rebalance, App.on_rebalance_end = App.on_rebalance_end, start_rebalancing_on_signal
OwnedPartition._save, Partition.accept = marked_save, poisoned_accept
AIOKafkaProducer.begin_transaction = between_steps("begin", AIOKafkaProducer.begin_transaction)
AIOKafkaProducer.commit_transaction = between_steps(
    "commit", AIOKafkaProducer.commit_transaction, "committed"
)
if __name__ == "__main__":
    app()
