"""Replays a log with each request put to several policies, and keeps what is needed to judge them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from slatepace.backtest.measures import Slate, outcome_table
from slatepace.backtest.visits import Visit, before_their_events
from slatepace.engine.arrays import Floats, Mask
from slatepace.engine.decoding.gather import gather
from slatepace.engine.decoding.outcome import outcomes
from slatepace.engine.decoding.pool import BARRED, Features
from slatepace.engine.models.scorer import Model
from slatepace.files.log import Log
from slatepace.ranking.decode import DecodedSlate
from slatepace.ranking.objectives import MEASURES
from slatepace.ranking.score import ScoredCandidates
from slatepace.ranking.screen import consumed_wait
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
    bare = policy.without(*policy.rules).changed(relevance_budget=0, new_items=no_exploring)
    variants = {POLICY: policy, NO_OBJECTIVES: policy.changed(relevance_budget=0), RELEVANCE_ONLY: bare}
    return variants | {without(rule.name): policy.without(rule) for rule in policy.rules}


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
        self, variants: Mapping[str, Policy], also: Callable[[DecodedSlate, Visit], None] | None = None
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
        self._also, self._main_slates = also, dict[str, ScoredCandidates]()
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

    def _watch(self, slate: DecodedSlate) -> None:
        name, surface = slate.query.request.request_id, slate.query.variant.name
        visit = self._visits[name]
        if surface == DEFAULT_SURFACE:
            self._main_slates[name] = slate
            if visit.is_judged:
                self.weaknesses.update(_weaknesses(slate, visit))
                if self._also:
                    self._also(slate, visit)
        self._served[surface][name] = _served(slate, self._main_slates[name], visit)
        if surface == next(reversed(self._surfaces)):
            del self._main_slates[name]


def _as_surface(policy: Policy, surface: str) -> Policy:
    if surface == DEFAULT_SURFACE:
        return policy
    shared = policy.preferences.model_copy(update={"signals": SIGNALS})
    return policy.changed(name=surface, positive_types=None, preferences=shared)


def _served(slate: DecodedSlate, main: ScoredCandidates, visit: Visit) -> Served:
    quotas, k = main.rules.quotas, slate.k
    if not slate.pool or not slate.decoded:
        nothing = Slate([], outcome_table(visit, []), np.zeros(0), np.zeros(len(MEASURES)))
        kept = {quota.name: quota.spec.bounds(slate.query.request.k)[0] <= 0 for quota in quotas}
        return Served(nothing, {}, kept, {})
    places, order = slate.pool.items[slate.decoded.rows], np.arange(k)
    ids, rows = slate.candidates.ids_at(places), slate.candidates.rows_at(places)
    parts = Features.plain(k), main.rules.arrays.of(rows), main.rules.limits(k)
    alone = gather(order, np.zeros(k), np.zeros(k, np.int8), *parts, k, 0.0, 1.0)
    is_barred: Mask = main.states[main.candidates.places_among(ids)] == BARRED
    kept = {rule.name: not is_barred.any() for rule in main.rules.rules}
    kept |= {quota.name: outcome.met for quota, outcome in zip(quotas, outcomes(alone, order), strict=True)}
    multipliers = {
        quota.name: slate.decoded.multipliers[:, column] + slate.traffic_multipliers.get(column, 0)
        for column, quota in enumerate(slate.rules.quotas)
    }
    amounts = {quota.name: column for quota, column in zip(quotas, alone.amounts.T, strict=True)}
    measures = np.array(list(slate.measures.values()))
    return Served(Slate(ids, outcome_table(visit, ids), np.zeros(k), measures), amounts, kept, multipliers)


def _weaknesses(scored: ScoredCandidates, visit: Visit) -> dict[str, int]:
    taken, places = visit.taken, scored.candidates.places(visit.taken)
    is_out = (
        (places < 0) | (scored.states[places] == BARRED) if len(scored.states) else np.ones(len(taken), bool)
    )
    is_repeat = np.array([scored.query.user.consumed.get(item_id, (0, 0))[1] > 0 for item_id in taken], bool)
    is_repeat &= consumed_wait(scored.query, scored.candidates, scored.items) != "always"
    return {
        "outcomes": len(taken),
        "unseen_in_training": int(scored.items.is_new[scored.items.catalogue.indices(taken)].sum()),
        "barred_by_repeat_rules": int((is_out & is_repeat).sum()),
        "otherwise_out_of_reach": int((is_out & ~is_repeat).sum()),
        "requests_with_no_choice": int(np.count_nonzero(scored.states != BARRED) <= scored.query.request.k),
        "requests_with_no_outcome": not taken,
        "short_slates": scored.k < scored.query.request.k,
    }
