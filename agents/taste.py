"""Reads a user's record as the preference to serve."""

from collections import Counter
from itertools import chain

import numpy as np

from slatepace.engine.arrays import Floats
from slatepace.engine.hashing import stable_generator
from slatepace.engine.preference import learner
from slatepace.engine.preference.decay import fade
from slatepace.engine.preference.evidence import Tally, evidence_of, return_weights
from slatepace.engine.preference.guardrail import has_fallen
from slatepace.engine.preference.objectives import MEASURES, OBJECTIVES
from slatepace.engine.preference.weights import blended, shifted, with_stated
from slatepace.schemas.fields import DAY
from slatepace.schemas.inputs import Request
from slatepace.schemas.learning import Guardrail, Signal
from slatepace.state.catalogue import Catalogue
from slatepace.state.records import User
from slatepace.state.snapshot import Snapshot, Variant

NO_LEAN = ""


def tally_of(user: User, catalogue: Catalogue, now: float, returning: Signal | None = None) -> Tally:
    traces = user.reactions + user.impressions
    times, items, *sums, half_lives = zip(*traces, strict=True) if traces else [()] * 6
    columns = np.fromiter(chain(times, half_lives, *sums), float, 5 * len(traces)).reshape(5, -1)
    faded = columns[2:] * fade(np.maximum(now - columns[0], 0), columns[1])
    if returning is not None:
        reactions = slice(len(user.reactions))
        credit = return_weights(columns[0, reactions], now, returning) * (faded[0, reactions] > 0)
        faded[0, reactions] += credit
        faded[1, reactions] += np.abs(credit)
    return Tally.of(catalogue.indices(items), faded)


def _distinctive(lifts: Floats, snapshot: Snapshot, variant: Variant) -> Floats:
    """Less everyone's lifts. Those say little: items that people click are, by that fact, often clicked."""
    return (lifts - snapshot.view.evidence(None).lifts)[variant.objectives]


def group_preference(snapshot: Snapshot, variant: Variant, group: str) -> Floats:
    known, key = snapshot.view.group_preferences, (variant.digest, group)
    if key not in known:
        even, settings = (
            np.full(len(variant.objectives), 1 / len(variant.objectives)),
            variant.policy.preferences,
        )
        lifts, amount = snapshot.view.evidence(group)
        known[key] = blended(
            even, _distinctive(lifts, snapshot, variant), amount, settings.prior_evidence, 1.0
        )
    return known[key]


def learned_preference(snapshot: Snapshot, variant: Variant, user: User, group: str, now: float) -> Floats:
    settings, view = variant.policy.preferences, snapshot.view
    tally = tally_of(user, snapshot.catalogue, now, snapshot.signals["return_interval"])
    lifts, amount = evidence_of(tally, view.features, view.baseline)
    prior = group_preference(snapshot, variant, group)
    return blended(
        prior, _distinctive(lifts, snapshot, variant), amount, settings.prior_evidence, settings.bound
    )


def stated_preference(learned: Floats, variant: Variant, user: User) -> Floats | None:
    if not user.stated_weights or not user.stated_weights[1]:
        return None
    stated = dict(user.stated_weights[1])
    return with_stated(learned, np.array([stated.get(name, np.nan) for name in variant.policy.objectives]))


def leaned(weights: Floats, variant: Variant, user: User, request: Request, now: float) -> tuple[Floats, str]:
    """The weights that the outcome learner tries this time, and the objective that they lean toward."""
    trials = [trial for trial in user.trials if trial[1] != request.request_id]
    rewards = Counter(request_id for _, request_id in user.rewards)
    lean = learner.draw_lean(
        variant.objectives,
        np.array([now - time for time, _, _ in trials]),
        np.array([OBJECTIVES.index(name) if name else learner.STAY for _, _, name in trials]),
        np.array([rewards[request_id] for _, request_id, _ in trials]),
        stable_generator("lean", request.request_id),
    )
    if lean == learner.STAY:
        return weights, NO_LEAN
    return shifted(weights, learner.LEAN * (variant.objectives == lean)), OBJECTIVES[lean]


def tripped_guardrails(snapshot: Snapshot, variant: Variant, now: float) -> list[Guardrail]:
    days = snapshot.sums.daily_means(variant.name, int(now // DAY))
    if variant.tripped is None or variant.tripped[0] is not days:
        rails = [
            rail
            for rail in variant.policy.guardrail
            if rail.objective in variant.policy.objectives
            and has_fallen(days[:, MEASURES.index(rail.metric)].tolist(), rail.drop, rail.days)
        ]
        variant.tripped = days, rails
    return variant.tripped[1]


def guarded(weights: Floats, variant: Variant, rails: list[Guardrail]) -> Floats:
    names = variant.policy.objectives
    return shifted(weights, np.array([sum(r.shift for r in rails if r.objective == name) for name in names]))
