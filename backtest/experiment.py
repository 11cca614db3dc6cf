"""Compares the arms of an experiment, from the slates served and the events that followed."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, groupby

import numpy as np
from pydantic import BaseModel
from scipy.stats import chisquare

from slatepace.backtest.experiment_slates import Slate, served_slates
from slatepace.backtest.intervals import Estimate, UserBootstrap, estimate
from slatepace.engine.arrays import Floats
from slatepace.engine.models.scorer import Model
from slatepace.schemas.errors import PolicyError
from slatepace.schemas.events import AnyEvent
from slatepace.schemas.fields import HOUR
from slatepace.schemas.inputs import Item
from slatepace.schemas.outputs import Recommendation
from slatepace.schemas.policy import DEFAULT_SURFACE, Policy
from slatepace.schemas.rules import Quota, RuleSpec
from slatepace.state.candidate_table import CandidateTable
from slatepace.state.catalogue import Catalogue
from slatepace.state.item_table import AGE_FIELD

LEAST_USERS = 30
MISMATCH_BELOW = 0.001

# A metric's numerator and denominator for each slate.
Ratio = tuple[Floats, Floats]


class ArmResult(BaseModel):
    """One arm's figures. Each guest's request is placed alone, so `expected_users` counts `guests` too."""

    name: str
    users: int
    guests: int
    expected_users: float
    requests: int
    metrics: dict[str, float | None]

    @property
    def units(self) -> int:
        return self.users + self.guests


class Difference(BaseModel):
    """`arm` minus `against`, with a 95% interval, or None with too little data."""

    metric: str
    arm: str
    against: str
    estimate: Estimate | None
    significant: bool


class ExperimentResult(BaseModel):
    """The arms, the differences between each pair, and whether users were split as the policy says."""

    arms: list[ArmResult]
    differences: list[Difference]
    sample_ratio_p: float
    sample_ratio_ok: bool
    notes: list[str]


def policy_under_test(policies: Sequence[Policy]) -> Policy:
    """The one that has arms, with what its surface takes from the default policy."""
    with_arms = [policy for policy in policies if policy.arm] or policies[:1]
    if len(with_arms) > 1:
        names = " and ".join(repr(policy.name) for policy in with_arms)
        raise PolicyError(f"the policies {names} each have arms; compare one surface at a time")
    default = next((policy for policy in policies if policy.name == DEFAULT_SURFACE), Policy())
    if (policy := with_arms[0]).name == DEFAULT_SURFACE:
        return policy
    return policy.under(default).model_copy(update={"positive_types": default.positive_types})


def compare_arms(
    policy: Policy,
    recommendations: Iterable[Recommendation],
    events: Iterable[AnyEvent],
    items: Sequence[Item] = (),
    window: float = HOUR,
    seed: int = 0,
    model: Model | None = None,
) -> ExperimentResult:
    """Each arm's metrics on the policy's surface, and their differences.

    An event without a `request_id` goes to the user's last slate that held its item, within `window`.
    """
    if len(policy.arm) < 2:
        raise PolicyError("the policy needs at least two [[arm]] sections to compare")
    notes = Counter[str]()
    first_events: dict[str, float] = {}
    slates = served_slates(policy, model, recommendations, _noting_first(events, first_events), window, notes)
    ratios = _engagement(slates) | _rule_shares(policy, slates, items, first_events, notes)

    bootstrap = UserBootstrap([slate.unit for slate in slates], seed)
    arm_of_slate = np.array([slate.arm for slate in slates])
    in_arm = {arm.name: arm_of_slate == arm.name for arm in policy.arm}
    parts = {
        (metric, arm): (above * is_own, below * is_own)
        for metric, (above, below) in ratios.items()
        for arm, is_own in in_arm.items()
    }
    draws = dict(zip(parts, bootstrap.ratios(list(parts.values())), strict=True))
    users = Counter(arm for _, arm in {(slate.user_id, slate.arm) for slate in slates if slate.user_id})
    guests = Counter(slate.arm for slate in slates if not slate.user_id)
    shares = np.array([arm.share for arm in policy.arm])
    arms = [
        ArmResult(
            name=arm.name,
            users=users[arm.name],
            guests=guests[arm.name],
            expected_users=expected,
            requests=int((arm_of_slate == arm.name).sum()),
            metrics={m: None if np.isnan(value := draws[m, arm.name][0]) else value for m in ratios},
        )
        for arm, expected in zip(policy.arm, shares / shares.sum() * (users + guests).total(), strict=True)
    ]
    differences = []
    for against, arm in combinations(arms, 2):
        for metric in ratios:
            is_enough = min(arm.units, against.units) >= LEAST_USERS
            found = estimate(draws[metric, arm.name] - draws[metric, against.name]) if is_enough else None
            is_clear = found is not None and (found.low > 0 or found.high < 0)
            differences.append(
                Difference(
                    metric=metric, arm=arm.name, against=against.name, estimate=found, significant=is_clear
                )
            )
    notes[f"arms with under {LEAST_USERS} users, too few for an interval"] = sum(
        a.units < LEAST_USERS for a in arms
    )
    p = float(chisquare([arm.units for arm in arms], [arm.expected_users for arm in arms]).pvalue)
    return ExperimentResult(
        arms=arms,
        differences=differences,
        sample_ratio_p=p,
        sample_ratio_ok=p >= MISMATCH_BELOW,
        notes=[f"{note}: {count:,}" for note, count in notes.items() if count],
    )


def _noting_first(events: Iterable[AnyEvent], first_events: dict[str, float]) -> Iterator[AnyEvent]:
    """An item with no `published_at` is as old as its first event."""
    for event in events:
        if event.item_id:
            first_events[event.item_id] = min(event.timestamp, first_events.get(event.item_id, np.inf))
        yield event


def _engagement(slates: list[Slate]) -> dict[str, Ratio]:
    """Figures per user leave guests out."""
    ones, is_first = np.ones(len(slates)), np.zeros(len(slates))
    is_known = np.array([slate.user_id is not None for slate in slates], float)
    is_first[list({(s.user_id, s.arm): row for row, s in enumerate(slates) if s.user_id}.values())] = 1
    ratios: dict[str, Ratio] = {
        "requests per user": (is_known, is_first),
        "clicks per request": (np.array([len(slate.clicked) for slate in slates], float), ones),
        "dwell seconds per request": (
            np.array([sum(slate.dwell_ms.values()) / 1000 for slate in slates]),
            ones,
        ),
        "skips per request": (np.array([len(slate.skipped) for slate in slates], float), ones),
    }
    if any(slate.purchases for slate in slates):
        revenue = np.array([sum(slate.purchases.values()) for slate in slates], float)
        ratios |= {"revenue per request": (revenue, ones), "revenue per user": (revenue * is_known, is_first)}
    return ratios


def _rule_shares(
    policy: Policy,
    slates: list[Slate],
    items: Sequence[Item],
    first_events: dict[str, float],
    notes: Counter[str],
) -> dict[str, Ratio]:
    """The share of slots that each rule's items took, in arms without the rule too."""
    by_arm = {arm.name: [rule for rule in policy.for_arm(arm).rules if rule.match] for arm in policy.arm}
    rules: dict[str, RuleSpec] = {}
    for arm, own in by_arm.items():
        for rule in own:
            known = rules.setdefault(f"{rule.name} share", rule)
            if known.match != rule.match:
                rules[f"{rule.name} share, as {arm} matches it"] = rule
    sizes = np.array([len(slate.items) for slate in slates], float)
    if items:
        counts = _matching_counts(list(rules.values()), slates, items, first_events, notes)
    else:
        counts = np.array([[_reported(rule, by_arm[s.arm], s) for s in slates] for rule in rules.values()])
        notes["rules whose share in some arm needs --items"] = sum(np.isnan(row).any() for row in counts)
    return {
        name: (np.nan_to_num(row), sizes * ~np.isnan(row)) for name, row in zip(rules, counts, strict=True)
    }


def _reported(rule: RuleSpec, in_arm: list[RuleSpec], slate: Slate) -> float:
    """The slate's own count, where that is a count over the whole slate."""
    for own in in_arm:
        if isinstance(own, Quota) and own.match == rule.match and own.scope == "slate" and own.is_share:
            return slate.achieved.get(own.name, np.nan)
    return np.nan


def _matching_counts(
    rules: list[RuleSpec],
    slates: list[Slate],
    items: Sequence[Item],
    first_events: dict[str, float],
    notes: Counter[str],
) -> Floats:
    """Items are matched as they were when served, or as first known if that is later."""
    catalogue, counts, applied = Catalogue(), np.zeros((len(rules), len(slates))), 0
    for item in {item.item_id: item for item in reversed(items)}.values():
        catalogue.put(item)
    rows = np.array([catalogue.intern(item_id) for item_id in first_events], int)
    catalogue.note_first_events(rows, np.array(list(first_events.values())))
    # A version is known from the latest time so far, since they are applied in order.
    known_at = np.maximum.accumulate([item.updated_at or 0.0 for item in items])
    versions = known_at.searchsorted([slate.time for slate in slates], side="right").tolist()
    reads_age, start = any(AGE_FIELD in rule.match for rule in rules), 0
    moments = zip(versions, [slate.time if reads_age else 0.0 for slate in slates], strict=True)
    for (known, now), alike in groupby(moments if rules else ()):
        for item in items[applied:known]:
            catalogue.put(item)
        applied, own = known, slates[start : start + len(list(alike))]
        served = catalogue.intern_each([item_id for slate in own for item_id in slate.items])
        notes["served items missing from the catalogue"] += sum(
            catalogue.items[row] is None for row in served.tolist()
        )
        table = CandidateTable(catalogue, served, {}, {})
        owners = np.repeat(np.arange(len(own)), [len(slate.items) for slate in own])
        for row, rule in zip(counts, rules, strict=True):
            row[start : start + len(own)] = np.bincount(owners, table.matching(rule.match, now), len(own))
        start += len(own)
    return counts
