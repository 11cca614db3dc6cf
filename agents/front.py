"""The front agent: samples each group's requests and users, and makes a job when its front is due."""

from bisect import insort
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from operator import itemgetter

from slatepace.agents.front_job import SEARCHED, FrontJob
from slatepace.engine.decoding.pool import Pool
from slatepace.ranking.candidates import find_candidates
from slatepace.ranking.exploration import draw_new_item
from slatepace.ranking.objectives import objective_columns
from slatepace.ranking.query import Query
from slatepace.ranking.score import ScoredCandidates, score
from slatepace.ranking.screen import screen
from slatepace.ranking.steer import pool_of
from slatepace.schemas.inputs import Request
from slatepace.schemas.outputs import EVERYONE, Front, front_key
from slatepace.state.records import NEVER, User
from slatepace.state.snapshot import Snapshot, Variant

# Each group keeps this many pools, or among many groups only as many as a search reads.
SAMPLE, MOST_LARGE_SAMPLES = 192, 16
SMALLEST_GROUP = 16
MOST_GROUPS = 256


@dataclass
class _Sample:
    """A group's latest pools under one version of a policy and model, with their requests' times and ids."""

    versions: tuple[str, str | None]
    pools: list[tuple[tuple[float, str], Pool]] = field(default_factory=list)
    pools_seen: int = 0
    # How things stood at the last build.
    built_at: float = NEVER
    version: int = 0
    pools_then: int = 0
    events_then: int = 0


@dataclass
class _Group:
    """A group's latest active users, and its sample for each variant."""

    users: dict[str, None] = field(default_factory=dict)
    events: int = 0
    samples: dict[str, _Sample] = field(default_factory=dict)
    is_ours: bool = True


Groups = dict[str, _Group]


class FrontAgent:
    """One partition's. `builder_for` finds the agent that builds a group's fronts, if this process has it."""

    def __init__(self, snapshot: Snapshot, user_of: Callable[[str], User]) -> None:
        self._snapshot, self._user_of = snapshot, user_of
        self.groups: Groups = {EVERYONE: _Group()}
        self.builder_for: Callable[[str], FrontAgent] = lambda group: self

    def _add_group(self, name: str) -> _Group:
        if len(self.groups) > MOST_GROUPS:
            others = (other for other in self.groups if other != EVERYONE)
            del self.groups[min(others, key=lambda other: self.groups[other].events)]
        self.groups[name] = _Group()
        return self.groups[name]

    def _sample(self, group: _Group, variant: Variant) -> _Sample:
        versions = variant.digest, self._snapshot.model_version
        if variant.name not in group.samples or group.samples[variant.name].versions != versions:
            group.samples[variant.name] = _Sample(versions)
        return group.samples[variant.name]

    def note_user(self, name: str, user_id: str, events: int) -> None:
        for group in (self.groups[EVERYONE], self.groups.get(name) or self._add_group(name)):
            group.events += events
            if group.is_ours and user_id not in group.users:
                group.users[user_id] = None
                if len(group.users) > SEARCHED:
                    del group.users[next(iter(group.users))]

    def forget_user(self, user_id: str) -> None:
        for group in self.groups.values():
            group.users.pop(user_id, None)

    def note_pool(self, query: Query, pool: Pool) -> None:
        for name in {query.group, EVERYONE}:
            self.builder_for(name)._add_pool(name, query, pool)

    def _add_pool(self, name: str, query: Query, pool: Pool) -> None:
        group = self.groups.get(name) or self._add_group(name)
        if group.is_ours:
            sample = self._sample(group, query.variant)
            # In order of time, since batches reach here partition by partition.
            insort(sample.pools, ((query.now, query.request.request_id), pool), key=itemgetter(0))
            del sample.pools[: -(SAMPLE if len(self.groups) <= MOST_LARGE_SAMPLES else SEARCHED)]
            sample.pools_seen += 1

    def jobs(self, now: float, owns: Callable[[str], bool]) -> Iterator[FrontJob | None]:
        """The jobs that are due. None comes between slow steps, where a worker can turn to requests."""
        variants = [variant for variant in self._snapshot.variants if variant.policy.relevance_budget]
        for name, group in list(self.groups.items()):
            group.is_ours = owns(name)
            if not group.is_ours:
                group.samples.clear()
                continue
            for variant in variants:
                sample = self._sample(group, variant)
                if self._is_due(name, group, sample, variant, now):
                    yield from self._job(name, group, sample, variant, now)

    def _is_due(self, name: str, group: _Group, sample: _Sample, variant: Variant, now: float) -> bool:
        """A front is due once a period, if about half of what it was built from is new."""
        if now < sample.built_at + variant.policy.front_period:
            return False
        if len(sample.pools) + len(group.users) < (1 if name == EVERYONE else SMALLEST_GROUP):
            return False
        if sample.built_at == NEVER and not self._snapshot.current_front(name, variant):
            return True
        if sample.pools_seen - sample.pools_then >= min(max(sample.pools_then, SMALLEST_GROUP), SAMPLE // 2):
            return True
        return len(sample.pools) < SMALLEST_GROUP and group.events >= 2 * sample.events_then + SEARCHED

    def _scored(self, user: User, variant: Variant, now: float) -> ScoredCandidates:
        """The catalogue, scored as if this user had asked for a slate."""
        snapshot, name = self._snapshot, user.user_id or "newcomer"
        time = now if snapshot.items.clock == NEVER else snapshot.items.clock
        query = Query.of(
            Request(request_id=name, user_id=name, timestamp=time), user, snapshot, variant=variant
        )
        return score([screen(query, find_candidates(query, snapshot), snapshot)])[0]

    def _job(
        self, name: str, group: _Group, sample: _Sample, variant: Variant, now: float
    ) -> Iterator[FrontJob | None]:
        snapshot, pools = self._snapshot, [pool for _, pool in sample.pools]
        sample.built_at, sample.pools_then, sample.events_then = now, sample.pools_seen, group.events
        # Real pools are what will be served; histories stand in only until there are enough of them.
        stand_ins = list(group.users)[: SEARCHED - len(pools)] if len(pools) < SMALLEST_GROUP else []
        for user in stand_ins:
            if (scored := self._scored(self._user_of(user), variant, now)).k:
                pools.append(pool_of(scored, draw_new_item(scored)))
            yield None
        if not pools:
            sample.built_at = NEVER
            return
        last = snapshot.fronts.get(front_key(name, variant.name))
        sample.version = max(sample.version, last.version if last else 0) + 1
        draft = Front(
            group=name,
            variant=variant.name,
            version=sample.version,
            built_at=now,
            policy_version=variant.version,
            policy_digest=variant.digest,
            model_version=sample.versions[1],
            points=last.points if last else [],
        )
        newcomer = self._scored(User(), variant, now)
        slate_pool = pool_of(newcomer, draw_new_item(newcomer)) if newcomer.k else None
        slate_ids = newcomer.candidates.ids_at(slate_pool.items) if slate_pool else []
        yield FrontJob(
            draft,
            objective_columns(variant).tolist(),
            variant.policy.relevance_budget,
            pools,
            slate_pool,
            slate_ids,
        )
