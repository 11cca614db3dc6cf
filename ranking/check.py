"""Checks a policy against a catalogue and the other live policies, before it is put in force."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from slatepace.engine.arrays import Mask
from slatepace.ranking.conflicts import applying_with, unmet_quotas
from slatepace.ranking.delivery import campaign_delivery, expected_slots
from slatepace.ranking.matches import (
    covered_items,
    missed_spellings,
    no_such_field,
    unknown_fields,
    why_unmatched,
)
from slatepace.schemas.errors import PolicyError
from slatepace.schemas.fields import DAY
from slatepace.schemas.policy import DEFAULT_SURFACE, Policy
from slatepace.schemas.rules import Boost, Campaign, Exclusion, Quota, RuleSpec
from slatepace.state.catalogue import Catalogue
from slatepace.state.snapshot import Snapshot, Surface

USUAL_K = 10


class RuleMatch(BaseModel):
    """How many of the catalogue's items a rule covers, or None without a catalogue."""

    rule: str
    kind: str
    items: int | None


class PolicyCheck(BaseModel):
    """What a check found. `errors` keep the policy from being sent, unless it is forced."""

    surface: str
    rules: list[RuleMatch]
    errors: list[str]
    warnings: list[str]
    notes: list[str]

    def refuse_errors(self, how_to_force: str) -> None:
        if self.errors:
            advice = f"If only candidates or later items have it, use {how_to_force}."
            raise PolicyError(f"{'. '.join(self.errors)}. {advice}")


class _Rules(NamedTuple):
    """The distinct rules of a surface's arms, with the name of each in messages and the items it covers."""

    specs: list[RuleSpec]
    labels: list[str]
    covered: list[Mask]

    @classmethod
    def of(cls, surface: Surface, main: Policy, catalogue: Catalogue, now: float) -> "_Rules":
        specs, labels = list[RuleSpec](), []
        for arm, variant in surface.variants.items():
            for spec in variant.policy.rules:
                if spec not in specs:
                    specs.append(spec)
                    labels.append(spec.name if spec in main.rules else f"{arm}/{spec.name}")
        return cls(specs, labels, [covered_items(spec, catalogue, now) for spec in specs])

    def label(self, spec: RuleSpec) -> str:
        return f"{spec.kind_name} {self.labels[self.specs.index(spec)]!r}"

    def items(self, spec: RuleSpec) -> Mask:
        return self.covered[self.specs.index(spec)]


def check_policy(policy: Policy, snapshot: Snapshot, now: float, k: int | None = None) -> PolicyCheck:
    """Changes nothing. With `k` it also tries the quotas together in slates that long, which can be slow."""
    catalogue, default = snapshot.catalogue, snapshot.surfaces[DEFAULT_SURFACE].policy
    is_default = policy.name == DEFAULT_SURFACE
    surface, main = snapshot.surface_of(policy), policy if is_default else policy.under(default)
    rules = _Rules.of(surface, main, catalogue, now)
    errors, warnings = list[str](), list(_dropped_rules(surface, main, snapshot))
    warnings += [
        f"{rules.label(s)} has ended" for s in rules.specs if s.ends_at is not None and s.ends_at <= now
    ]
    if catalogue.has_listings:
        for spec in rules.specs:
            # The default policy's rules were checked, or forced, when it was sent.
            is_own = is_default or spec not in default.rules
            if is_own and (unknown := unknown_fields(spec.fields, catalogue)):
                errors += [f"{rules.label(spec)}: {no_such_field(name, catalogue)}" for name in unknown]
            else:
                warnings += _match_warnings(spec, rules, catalogue, now)
        hidden = [variant.policy.hide_own for variant in surface.variants.values()]
        inherited = None if is_default else default.hide_own
        for name in unknown_fields((name for name in hidden if name and name != inherited), catalogue):
            errors.append(f"hide_own: {no_such_field(name, catalogue)}")
        for variant in surface.variants.values():
            warnings += _banned_promotions(variant.policy, rules, now)
            unmet = unmet_quotas(variant.policy, snapshot, now, k) if k else ()
            warnings += [
                f"{rules.label(quota)} {cause}" for quota, cause in unmet if rules.items(quota).any()
            ]
    notes = list[str]()
    for spec in (spec for spec in rules.specs if spec.ends_at is None or now < spec.ends_at):
        if isinstance(spec, Campaign):
            fits, text = _campaign_fit(spec, snapshot, now, k or USUAL_K)
        elif isinstance(spec, Quota) and spec.kind == "floor" and catalogue.has_listings:
            fits, text = _floor_fit(spec, rules.items(spec), snapshot, now)
        else:
            continue
        (notes if fits else warnings).append(f"{rules.label(spec)} {text}")
    matches = [
        RuleMatch(
            rule=label, kind=spec.kind_name, items=int(covered.sum()) if catalogue.has_listings else None
        )
        for spec, label, covered in zip(*rules, strict=True)
    ]
    return PolicyCheck(
        surface=policy.name, rules=matches, errors=errors, warnings=[*dict.fromkeys(warnings)], notes=notes
    )


def _campaign_fit(campaign: Campaign, snapshot: Snapshot, now: float, k: int) -> tuple[bool, str]:
    """Whether the traffic may be enough, and how much is needed."""
    found = campaign_delivery(snapshot, campaign, now)
    unit = "slots" if campaign.slots else "impressions"
    if found.reachable is None:
        days = (campaign.ends_at - max(campaign.starts_at, now)) / DAY
        needed = math.ceil(campaign.count / campaign.most_in_slate(k) / days)
        return (
            True,
            f"needs at least {needed:,} slates of {k} a day; there is no traffic to compare that with",
        )
    if found.can_be_delivered:
        return (
            True,
            f"fits: the traffic allows up to {found.reachable:,.0f} {unit}, and it needs {found.asked:,}",
        )
    return (
        False,
        f"does not fit the traffic, which allows about {found.reachable:,.0f} of its {found.asked:,} {unit}",
    )


def _floor_fit(floor: Quota, covered: Mask, snapshot: Snapshot, now: float) -> tuple[bool, str]:
    """Whether there may be slots enough for every value, and how many they take."""
    codes = snapshot.catalogue.field(floor.per or "").codes[: len(covered)][covered]
    values = len(np.unique(codes[codes >= 0]))
    subject = f"for {values:,} values of {floor.per}"
    if floor.min_share is not None:
        return floor.min_share * values <= 1, f"needs {floor.min_share * values:.1%} of all slots, {subject}"
    needed, slots = (
        (floor.min_count or 0) * values,
        expected_slots(snapshot, now, now + floor.floor_period, now),
    )
    expected = "" if slots is None else f", and about {slots:,.0f} are expected"
    return slots is None or needed <= slots, f"needs {needed:,} slots in each period, {subject}{expected}"


def _is_ban(spec: RuleSpec) -> bool:
    return isinstance(spec, Exclusion) or (isinstance(spec, Quota) and spec.is_ban)


def _match_warnings(spec: RuleSpec, rules: _Rules, catalogue: Catalogue, now: float) -> Iterator[str]:
    if not rules.items(spec).any():
        yield f"{rules.label(spec)} matches no item: {why_unmatched(spec, catalogue, now)}"
    elif _is_ban(spec) and (rules.items(spec) == catalogue.members()).all():
        yield f"{rules.label(spec)} removes every item"
    for missed in missed_spellings(spec, catalogue, now):
        yield f"{rules.label(spec)} misses {missed}, since text is compared exactly"


def _banned_promotions(policy: Policy, rules: _Rules, now: float) -> Iterator[str]:
    """The boosts, campaigns and floors that have no item left once the bans have removed theirs."""
    bans = [spec for spec in policy.rules if _is_ban(spec)]
    for spec in policy.rules if bans else ():
        is_floor = isinstance(spec, Quota) and spec.kind == "floor"
        if not (is_floor or isinstance(spec, Campaign) or (isinstance(spec, Boost) and spec.lift > 0)):
            continue
        left, causes = rules.items(spec), list[str]()
        for ban in applying_with(spec, bans, now):
            if (left & rules.items(ban)).any():
                left, causes = left & ~rules.items(ban), [*causes, repr(ban.name)]
        if causes and not left.any():
            yield f"{rules.label(spec)} conflicts with {', '.join(causes)}: all of its items are removed"


def _dropped_rules(surface: Surface, main: Policy, snapshot: Snapshot) -> Iterator[str]:
    """The main policy's rules that an arm lacks, and the default policy's that a surface lacks."""
    pairs = [(f"arm {arm!r}", each.policy, "main", main) for arm, each in surface.variants.items() if arm]
    if main.name != DEFAULT_SURFACE:
        pairs.append((f"surface {main.name!r}", main, "default", snapshot.surfaces[DEFAULT_SURFACE].policy))
    else:
        others = (each.policy for name, each in snapshot.surfaces.items() if name != DEFAULT_SURFACE)
        pairs += [(f"surface {other.name!r}", other.under(main), "default", main) for other in others]
    for subject, policy, base_name, base in pairs:
        kept = {rule.name for rule in policy.rules}
        if dropped := ", ".join(repr(rule.name) for rule in base.rules if rule.name not in kept):
            advice = f'extends = "{base_name}" would keep them'
            yield f"{subject} drops the {base_name} policy's {dropped}; {advice}"
