"""Compares the arms of an experiment, from the slates served and the events that followed."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

import numpy as np
from pydantic import BaseModel
from scipy.stats import chisquare

from slatepace.backtest.experiment_slates import Slate, served_slates
from slatepace.backtest.intervals import Estimate, UserBootstrap, estimate
from slatepace.engine.arrays import Floats
from slatepace.engine.models.scorer import Model
from slatepace.schemas.errors import PolicyError
from slatepace.schemas.fields import HOUR
from slatepace.schemas.inputs import Event, Item
from slatepace.schemas.outputs import Recommendation
from slatepace.schemas.policy import Policy
from slatepace.schemas.rules import Quota
from slatepace.state.catalogue import Catalogue

LEAST_USERS = 30
MISMATCH_BELOW = 0.001

# A metric's numerator and denominator for each slate.
Ratio = tuple[Floats, Floats]


class ArmResult(BaseModel):
    name: str
    users: int
    expected_users: float
    requests: int
    metrics: dict[str, float | None]


class Difference(BaseModel):
    """`arm` minus `against`, with a 95% interval, or None with too little data."""

    metric: str
    arm: str
    against: str
    estimate: Estimate | None
    significant: bool


class ExperimentResult(BaseModel):
    arms: list[ArmResult]
    differences: list[Difference]
    sample_ratio_p: float
    sample_ratio_ok: bool
    notes: list[str]


def compare_arms(
    policy: Policy,
    recommendations: Iterable[Recommendation],
    events: Iterable[Event],
    items: Sequence[Item] = (),
    window: float = HOUR,
    seed: int = 0,
    model: Model | None = None,
) -> ExperimentResult:
    """An event without a `request_id` goes to the user's last slate that held its item, within `window`."""
    if len(policy.arm) < 2:
        raise PolicyError("the policy needs at least two [[arm]] sections to compare")
    notes = Counter[str]()
    first_events: dict[str, float] = {}
    slates = served_slates(policy, model, recommendations, _noting_first(events, first_events), window, notes)
    ratios = _engagement(slates) | _quota_shares(policy, slates, items, first_events, notes)

    bootstrap = UserBootstrap([slate.user for slate in slates], seed)
    arm_of_slate = np.array([slate.arm for slate in slates])
    draws = {
        (metric, arm.name): bootstrap.ratio(*(part * (arm_of_slate == arm.name) for part in ratio))
        for metric, ratio in ratios.items()
        for arm in policy.arm
    }
    users = Counter(arm for _, arm in {(slate.user, slate.arm) for slate in slates})
    shares = np.array([arm.share for arm in policy.arm])
    arms = [
        ArmResult(
            name=arm.name,
            users=users[arm.name],
            expected_users=expected,
            requests=int((arm_of_slate == arm.name).sum()),
            metrics={m: None if np.isnan(value := draws[m, arm.name][0]) else value for m in ratios},
        )
        for arm, expected in zip(policy.arm, shares / shares.sum() * users.total(), strict=True)
    ]
    differences = []
    for against, arm in combinations(arms, 2):
        for metric in ratios:
            is_enough = min(arm.users, against.users) >= LEAST_USERS
            found = estimate(draws[metric, arm.name] - draws[metric, against.name]) if is_enough else None
            is_clear = found is not None and (found.low > 0 or found.high < 0)
            differences.append(
                Difference(
                    metric=metric, arm=arm.name, against=against.name, estimate=found, significant=is_clear
                )
            )
    notes[f"arms with under {LEAST_USERS} users, too few for an interval"] = sum(
        a.users < LEAST_USERS for a in arms
    )
    p = float(chisquare([arm.users for arm in arms], [arm.expected_users for arm in arms]).pvalue)
    return ExperimentResult(
        arms=arms,
        differences=differences,
        sample_ratio_p=p,
        sample_ratio_ok=p >= MISMATCH_BELOW,
        notes=[f"{note}: {count:,}" for note, count in notes.items() if count],
    )


def _noting_first(events: Iterable[Event], first_events: dict[str, float]) -> Iterator[Event]:
    """An item with no `published_at` is as old as its first event."""
    for event in events:
        if event.item_id:
            first_events[event.item_id] = min(event.timestamp, first_events.get(event.item_id, np.inf))
        yield event


def _engagement(slates: list[Slate]) -> dict[str, Ratio]:
    ones, is_first = np.ones(len(slates)), np.zeros(len(slates))
    is_first[list({(slate.user, slate.arm): row for row, slate in enumerate(slates)}.values())] = 1
    return {
        "requests per user": (ones, is_first),
        "clicks per request": (np.array([len(slate.clicked) for slate in slates], float), ones),
        "dwell seconds per request": (
            np.array([sum(slate.dwell_ms.values()) / 1000 for slate in slates]),
            ones,
        ),
        "skips per request": (np.array([len(slate.skipped) for slate in slates], float), ones),
    }


def _quota_shares(
    policy: Policy,
    slates: list[Slate],
    items: Sequence[Item],
    first_events: dict[str, float],
    notes: Counter[str],
) -> dict[str, Ratio]:
    """The share of slots that each quota's items took, in arms without the quota too."""
    by_arm = {arm.name: [quota for quota in policy.for_arm(arm).quota if quota.match] for arm in policy.arm}
    quotas: dict[str, Quota] = {}
    for arm, own in by_arm.items():
        for quota in own:
            known = quotas.setdefault(f"{quota.name} share", quota)
            if known.match != quota.match:
                quotas[f"{quota.name} share, as {arm} matches it"] = quota
    sizes = np.array([len(slate.items) for slate in slates], float)
    if items:
        counts = _matching_counts(list(quotas.values()), slates, items, first_events, notes)
    else:
        counts = np.array([[_reported(quota, by_arm[s.arm], s) for s in slates] for quota in quotas.values()])
        notes["quotas whose share in some arm needs --items"] = sum(np.isnan(row).any() for row in counts)
    return {
        name: (np.nan_to_num(row), sizes * ~np.isnan(row)) for name, row in zip(quotas, counts, strict=True)
    }


def _reported(quota: Quota, in_arm: list[Quota], slate: Slate) -> float:
    """The slate's own count, where that is a count over the whole slate."""
    for own in in_arm:
        if (
            own.match == quota.match
            and own.scope == "slate"
            and not (own.per or own.top or own.position or own.sum)
        ):
            return slate.achieved.get(own.name, np.nan)
    return np.nan


def _matching_counts(
    quotas: list[Quota],
    slates: list[Slate],
    items: Sequence[Item],
    first_events: dict[str, float],
    notes: Counter[str],
) -> Floats:
    """Items are matched as they were when served, or as first known if that is later."""
    catalogue, counts, applied = Catalogue(), np.zeros((len(quotas), len(slates))), 0
    for item in {item.item_id: item for item in reversed(items)}.values():
        catalogue.put(item)
    rows = np.array([catalogue.intern(item_id) for item_id in first_events], int)
    catalogue.note_first_events(rows, np.array(list(first_events.values())))
    for column, slate in enumerate(slates if quotas else ()):
        while applied < len(items) and (items[applied].updated_at or 0.0) <= slate.time:
            catalogue.put(items[applied])
            applied += 1
        served = [catalogue.intern(item_id) for item_id in slate.items]
        notes["served items missing from the catalogue"] += sum(
            catalogue.items[row] is None for row in served
        )
        counts[:, column] = [catalogue.matching(quota.match, slate.time)[served].sum() for quota in quotas]
    return counts
