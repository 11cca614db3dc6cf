"""A user's preference: how much each objective matters to them, read from their record and their group's."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from slatepace.engine.arrays import Floats
from slatepace.engine.hashing import stable_generator
from slatepace.engine.preference import learner
from slatepace.engine.preference import statistics as counted
from slatepace.engine.preference.evidence import (
    Baseline,
    Evidence,
    baseline_of,
    evidence_of,
    own_lifts,
)
from slatepace.engine.preference.guardrail import has_fallen
from slatepace.engine.preference.weights import blended, shifted, smoothed, with_stated
from slatepace.ranking.interactions import Interactions
from slatepace.ranking.objectives import OBJECTIVES, item_features, objective_columns
from slatepace.ranking.query import Query
from slatepace.schemas.fields import DAY
from slatepace.schemas.learning import Guardrail
from slatepace.schemas.policy import Policy
from slatepace.state.item_arrays import ItemArrays
from slatepace.state.snapshot import Snapshot, Variant

NO_LEAN = ""
# Tastes narrow a slate, so everyone gets these demands without asking. Chosen on the validation periods.
STANDING_DEMANDS = {"diversity": 1.3, "novelty": 0.5}


class Preference(NamedTuple):
    """Weights over the policy's objectives, and the names of the guardrails that shifted them.

    `lean` is the objective that the outcome learner tried, or None if it took no part.
    """

    weights: Floats
    guardrails: list[str]
    lean: str | None
    is_stated: bool = False


def preference_for(query: Query, interactions: Interactions, snapshot: Snapshot) -> Preference:
    """A user's stated weights are served as they are, with no experiment or guardrail on top."""
    settings, names, lean = query.policy.preferences, query.policy.objectives, None
    weights = (
        group_weights(query, snapshot) if query.is_stale else learned_weights(query, interactions, snapshot)
    )
    if query.user.stated_weights and (stated := dict(query.user.stated_weights[1])):
        weights = with_stated(weights, np.array([stated.get(name, np.nan) for name in names]))
        return Preference(smoothed(weights, settings.step), [], None, is_stated=True)
    if settings.learn_from_outcomes and not query.is_stale:
        weights, lean = _leaned(weights, query)
    if rails := _tripped_guardrails(query, snapshot):
        shifts = [sum(rail.shift for rail in rails if rail.objective == name) for name in names]
        weights = shifted(weights, np.array(shifts))
    return Preference(smoothed(weights, settings.step), [rail.name for rail in rails], lean)


def demands_of(preference: Preference, variant: Variant) -> Floats | None:
    """How much of the budget each objective has earned, by its weight above an even share.

    None if the whole budget is to be spent, because the user or the policy asked for objectives.
    """
    if preference.is_stated or (standing := variant.derived(_standing_demands)) is None:
        return None
    even = 1 / len(standing)
    return standing + np.maximum(preference.weights - even, 0) / (1 - even or 1)


def _standing_demands(variant: Variant) -> Floats | None:
    policy = variant.policy
    # A policy that lists objectives of its own has asked for them.
    usual = "on-demand" if set(policy.objectives) == set(Policy().objectives) else "weighted-sum"
    if (policy.selection or usual) != "on-demand":
        return None
    return np.array([STANDING_DEMANDS.get(name, 0.0) for name in policy.objectives])


def learned_weights(query: Query, interactions: Interactions, snapshot: Snapshot) -> Floats:
    """The group's weights, moved toward what the user's own events say."""
    items, signal = snapshot.items, snapshot.signals["return_interval"]
    shared = items.derived(item_features)[:2]
    returning, usual = (signal.strength, float(signal.half_life)), items.derived(_baseline)[:]
    own = Evidence(*own_lifts(interactions[:], float(query.now), returning, *shared, usual))
    return _moved(group_weights(query, snapshot), own, query.policy.preferences.bound, query.variant, items)


def group_weights(query: Query, snapshot: Snapshot) -> Floats:
    """Even weights, moved toward what the group's events say."""
    group = query.group if snapshot.sums.has_group(query.group) else None
    known, key = snapshot.items.derived(_known_weights), (query.variant.digest, group)
    if key not in known:
        items, count = snapshot.items, len(query.policy.objectives)
        even = np.full(count, 1 / count)
        known[key] = (
            _moved(even, items.derived(group_evidence, group), 1.0, query.variant, items) if group else even
        )
    return known[key]


def _known_weights(items: ItemArrays) -> dict[tuple[str, str | None], Floats]:
    """A cache for `group_weights`, by the policy's digest and the group."""
    return {}


def _moved(prior: Floats, evidence: Evidence, bound: float, variant: Variant, items: ItemArrays) -> Floats:
    # Everyone's lifts say little: items that people click are, by that fact, often clicked.
    lifts = evidence.lifts - items.derived(group_evidence, None).lifts
    own = lifts[variant.derived(objective_columns)]
    return blended(prior, own, evidence.amount, variant.policy.preferences.prior_evidence, bound)


def group_evidence(items: ItemArrays, group: str | None) -> Evidence:
    """What a group's events say, or with None everyone's."""
    return evidence_of(items.sums.tally(group), items.derived(item_features), items.derived(_baseline))


def _baseline(items: ItemArrays) -> Baseline:
    """What is usually offered: the impressions or, where none are logged, what people take."""
    impressions = items.counts[:, counted.IMPRESSIONS]
    offered = impressions if impressions.any() else items.counts[:, counted.WEEKS]
    return baseline_of(items.derived(item_features), offered)


def _leaned(weights: Floats, query: Query) -> tuple[Floats, str]:
    """The weights that the outcome learner tries this time, and the objective that they lean toward."""
    request_id, columns = query.request.request_id, query.variant.derived(objective_columns)
    trials = [trial for trial in query.user.trials if trial[1] != request_id]
    rewards = Counter(rewarded for _, rewarded in query.user.rewards)
    lean = learner.draw_lean(
        columns,
        np.array([query.now - time for time, _, _ in trials]),
        np.array([OBJECTIVES.index(name) if name else learner.STAY for _, _, name in trials]),
        np.array([rewards[tried] for _, tried, _ in trials]),
        stable_generator("lean", request_id),
    )
    if lean == learner.STAY:
        return weights, NO_LEAN
    return shifted(weights, learner.LEAN * (columns == lean)), OBJECTIVES[lean]


def _tripped_guardrails(query: Query, snapshot: Snapshot) -> list[Guardrail]:
    name, today = query.variant.name, int(query.now // DAY)
    return [
        rail
        for rail in query.policy.guardrail
        if rail.objective in query.policy.objectives
        and has_fallen(snapshot.sums.daily_means(name, rail.metric, today), rail.drop, rail.days)
    ]
