"""Requests that wait to be decoded together, from any number of partitions."""

from collections.abc import Callable, Mapping

from slatepace.agents.decode import Work, decode_requests
from slatepace.agents.task import Task
from slatepace.engine.decoding.loop import DECODERS, DecoderFactory
from slatepace.state.records import PartitionState
from slatepace.state.snapshot import Snapshot

LARGEST_BATCH = 64
# Each request of a batch holds a few arrays as long as its candidates.
MOST_BATCHED_CANDIDATES = 1_000_000


class RequestBatch:
    """The snapshot must not change while a request waits."""

    def __init__(self, snapshot: Snapshot, decoders: Mapping[str, DecoderFactory] = DECODERS) -> None:
        self._snapshot, self._decoders = snapshot, decoders
        self._waiting: list[tuple[Task, PartitionState, Callable[[Work], None]]] = []
        self._candidates = 0
        self.users: set[str] = set()

    def add(self, task: Task, ledger: PartitionState, when_decoded: Callable[[Work], None]) -> None:
        self._waiting.append((task, ledger, when_decoded))
        self._candidates += task.offer.size
        self.users.add(task.request.user_id)
        # These two make each slate depend on the one before, which batching must not change.
        is_serial = task.variant.paces_traffic or task.variant.policy.preferences.learn_from_outcomes
        if is_serial or len(self._waiting) >= LARGEST_BATCH or self._candidates > MOST_BATCHED_CANDIDATES:
            self.decode()

    def decode(self) -> None:
        if self._waiting:
            tasks, ledgers, receivers = zip(*self._waiting, strict=True)
            self._waiting, self._candidates, self.users = [], 0, set()
            works = decode_requests(tasks, ledgers, self._snapshot, self._decoders)
            for receive, work in zip(receivers, works, strict=True):
                receive(work)
