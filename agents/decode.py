"""The decode agent: ranks requests in batches. `effects.py` applies what serving them changes."""

from collections.abc import Callable

from slatepace.ranking.query import Query
from slatepace.ranking.rank import Ranking, rank
from slatepace.ranking.rules.campaign import allowance_left
from slatepace.state.snapshot import Snapshot

LARGEST_BATCH = 64
# Each request of a batch holds a few arrays as long as its candidates.
MOST_BATCHED_CANDIDATES = 1_000_000


class RequestBatch:
    """Requests of any partitions, waiting to be ranked together. The snapshot must not change meanwhile."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._waiting: list[tuple[Query, Callable[[Ranking], None]]] = []
        self._candidates = self._slots = 0
        self.users: set[str] = set()

    def add(self, query: Query, when_ranked: Callable[[Ranking], None]) -> None:
        self._slots += query.request.k
        if self._waiting and (query.request.rows or self._is_near_allowance(query)):
            self.decode()
            self._slots = query.request.k
        self._waiting.append((query, when_ranked))
        self._candidates += len(query.request.candidates or self._snapshot.catalogue.ids)
        self.users.update(filter(None, [query.request.known_user]))
        # These make each slate depend on the one before, which batching must not change.
        is_serial = query.request.rows or query.policy.preferences.learn_from_outcomes
        if is_serial or len(self._waiting) >= LARGEST_BATCH or self._candidates > MOST_BATCHED_CANDIDATES:
            self.decode()

    def _is_near_allowance(self, query: Query) -> bool:
        """Whether the batch, with this query, could overspend its partition's allowance for a campaign."""
        for campaign in query.policy.campaign:
            if campaign.is_active(query.now):
                key = query.variant.paced_keys[campaign.name]
                left = allowance_left(campaign, self._snapshot.pace_of(key, campaign), query.traffic, key)
                if 0 < left < self._slots:
                    return True
        return False

    def decode(self) -> None:
        if self._waiting:
            queries, receivers = zip(*self._waiting, strict=True)
            self._waiting, self._candidates, self._slots, self.users = [], 0, 0, set()
            for receive, ranking in zip(receivers, rank(queries, self._snapshot), strict=True):
                receive(ranking)
