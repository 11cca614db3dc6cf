"""Replays a log with each request put to several policies, and keeps what is needed to judge them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from slatepace.agents.decode import Work
from slatepace.agents.eligibility import consumed_wait
from slatepace.agents.task import Task
from slatepace.backtest.measures import Slate, outcome_table
from slatepace.backtest.visits import Visit, before_their_events
from slatepace.engine.arrays import Floats, Mask
from slatepace.engine.decoding.gather import gather
from slatepace.engine.decoding.objectives import measure
from slatepace.engine.decoding.outcome import outcomes
from slatepace.engine.decoding.pool import BARRED
from slatepace.engine.models.scorer import Model
from slatepace.engine.preference.objectives import MEASURES
from slatepace.files.log import Log
from slatepace.schemas.inputs import Event, Request
from slatepace.schemas.learning import SIGNALS
from slatepace.schemas.policy import DEFAULT_SURFACE, Policy
from slatepace.streams.local.pipeline import Pipeline
from slatepace.streams.local.timeline import as_it_happened

POLICY, NO_OBJECTIVES, RELEVANCE_ONLY = "the policy", "the policy without objectives", "relevance only"


def without(rule: str) -> str:
    return f"without {rule}"


def variants_of(policy: Policy) -> dict[str, Policy]:
    no_exploring = policy.new_items.model_copy(update={"explore_share": 0.0})
    bare = policy.changed(relevance_budget=0, quota=[], frequency_cap=[], new_items=no_exploring)
    variants = {POLICY: policy, NO_OBJECTIVES: policy.changed(relevance_budget=0), RELEVANCE_ONLY: bare}
    for rule in policy.rules:
        quotas = [quota for quota in policy.quota if quota is not rule]
        caps = [cap for cap in policy.frequency_cap if cap is not rule]
        variants[without(rule.name)] = policy.changed(quota=quotas, frequency_cap=caps)
    return variants


class Served(NamedTuple):
    """A slate as the main policy's rules see it: by rule name, who counts toward it and whether it holds."""

    slate: Slate
    amounts: dict[str, Floats]
    kept: dict[str, bool]
    multipliers: dict[str, Floats]

    def under(self, rule: str) -> Slate:
        matches = 1.0 * (self.amounts[rule] != 0) if rule in self.amounts else self.slate.matches
        return self.slate._replace(matches=matches, met=self.kept.get(rule, True))


class Recording:
    """`variants[POLICY]` is the main one. Equal policies share a surface, and so their slates."""

    def __init__(
        self, variants: Mapping[str, Policy], also: Callable[[Work, Visit], None] | None = None
    ) -> None:
        self._surfaces: dict[str, Policy] = {}
        self._surface_of: dict[str, str] = {}
        for label, policy in variants.items():
            policy = policy.changed(name=DEFAULT_SURFACE, version=None, arm=[], pacing_sample=0)
            same = [surface for surface, other in self._surfaces.items() if other == policy]
            self._surface_of[label] = (
                same[0] if same else f"v{len(self._surfaces)}" if self._surfaces else DEFAULT_SURFACE
            )
            self._surfaces[self._surface_of[label]] = policy
        self._also, self._main_tasks = also, dict[str, Task]()
        self._visits: dict[str, Visit] = {}
        self._served: dict[str, dict[str, Served]] = defaultdict(dict)
        self.weaknesses: Counter[str] = Counter()

    def served(self, label: str, visits: Sequence[Visit]) -> list[Served]:
        return [self._served[self._surface_of[label]][each.request.request_id] for each in visits]

    def run(self, log: Log, model: Model | None, visits: Sequence[Visit]) -> Pipeline:
        self._visits = {visit.request.request_id: visit for visit in visits}
        policies = [_as_surface(policy, surface) for surface, policy in self._surfaces.items()]
        pipeline = Pipeline(model, policies, watcher=self._watch)
        messages = self._put_to_each(before_their_events(log.events(), visits))
        for _ in pipeline.feed(as_it_happened(messages, log.item_versions, hides_future=True)):
            pass
        return pipeline

    def _put_to_each(self, messages: Iterator[Event | Request]) -> Iterator[Event | Request]:
        for message in messages:
            if isinstance(message, Event):
                yield message
                continue
            for surface in self._surfaces:
                events = message.events if surface == DEFAULT_SURFACE else []
                yield message.model_copy(update={"surface": surface, "events": events})

    def _watch(self, work: Work) -> None:
        name, surface = work.task.request.request_id, work.task.variant.name
        visit = self._visits[name]
        if surface == DEFAULT_SURFACE:
            self._main_tasks[name] = work.task
            if visit.is_judged:
                self.weaknesses.update(_weaknesses(work.task, visit))
                if self._also:
                    self._also(work, visit)
        self._served[surface][name] = _served(work, self._main_tasks[name], visit)
        if surface == next(reversed(self._surfaces)):
            del self._main_tasks[name]


def _as_surface(policy: Policy, surface: str) -> Policy:
    if surface == DEFAULT_SURFACE:
        return policy
    shared = policy.preferences.model_copy(update={"signals": SIGNALS})
    return policy.changed(name=surface, positive_types=None, preferences=shared)


def _served(work: Work, main: Task, visit: Visit) -> Served:
    task, quotas = work.task, main.rules.quotas
    if not work.pool or not work.decoded:
        nothing = Slate([], outcome_table(visit, []), np.zeros(0), np.zeros(len(MEASURES)))
        return Served(nothing, {}, {quota.name: quota.bounds(task.request.k)[0] <= 0 for quota in quotas}, {})
    places, k = work.pool.items[work.decoded.rows], task.k
    ids, rows, order = (
        task.offer.ids_at(places),
        task.offer.rows_at(places),
        np.arange(k),
    )
    slate = Slate(ids, outcome_table(visit, ids), np.zeros(k), measure(work.pool, work.decoded.rows[None])[0])
    parts = (
        main.view.features.of(rows),
        main.rules.columns.of(rows),
        main.variant.rulebook.limits(main.rules, k),
    )
    alone = gather(order, np.zeros(k), np.zeros(k, np.int8), *parts, k, 0.0, 1.0)
    kept = {quota.name: outcome.met for quota, outcome in zip(quotas, outcomes(alone, order), strict=True)}
    is_barred: Mask = main.states[main.offer.places_among(ids)] == BARRED
    kept |= {cap.name: not is_barred.any() for cap in main.variant.policy.frequency_cap}
    multipliers = {
        quota.name: work.decoded.multipliers[:, rule] + work.pushes.get(rule, 0)
        for rule, quota in enumerate(task.rules.quotas)
    }
    return Served(
        slate, dict(zip((quota.name for quota in quotas), alone.amounts.T, strict=True)), kept, multipliers
    )


def _weaknesses(task: Task, visit: Visit) -> dict[str, int]:
    taken, places = visit.taken, task.offer.places(visit.taken)
    is_out = (places < 0) | (task.states[places] == BARRED) if len(task.states) else np.ones(len(taken), bool)
    is_repeat = np.array([task.user.consumed.get(item_id, (0, 0))[1] > 0 for item_id in taken], bool)
    is_repeat &= consumed_wait(task.variant.policy, task.offer, task.view) != "always"
    return {
        "outcomes": len(taken),
        "unseen_in_training": int(task.view.is_new[task.view.catalogue.indices(taken)].sum()),
        "barred_by_repeat_rules": int((is_out & is_repeat).sum()),
        "otherwise_out_of_reach": int((is_out & ~is_repeat).sum()),
        "requests_with_no_choice": int(np.count_nonzero(task.states != BARRED) <= task.request.k),
        "requests_with_no_outcome": not taken,
        "short_slates": task.k < task.request.k,
    }
