"""A policy's quotas as the decoder's rules over the catalogue."""

import math
from typing import NamedTuple

import numpy as np

from slatepace.engine.arrays import Floats, Mask
from slatepace.engine.decoding.rules import Bound, Cap, Rule, RuleArrays, columns_of, limits_of
from slatepace.schemas.fields import MINUTE
from slatepace.schemas.policy import Policy
from slatepace.schemas.rules import Quota
from slatepace.state.catalogue import AGE_FIELD, Catalogue


class Rules(NamedTuple):
    """The quotas in force, in order of rank, and the items under each frequency cap."""

    quotas: list[Quota]
    columns: RuleArrays
    capped: list[Mask]


def _rule(quota: Quota, column: np.ndarray, k: int, eta: float) -> Rule:
    low, high = (-math.inf, math.inf) if quota.scope == "traffic" else quota.bounds(k)
    eta = eta if quota.eta is None else quota.eta
    if quota.per is not None:
        return Cap(column, high, quota.within, quota.top, eta)
    return Bound(column, low, high, quota.position or 1, quota.position or quota.top, eta)


def _column(quota: Quota, catalogue: Catalogue, now: float) -> np.ndarray:
    matches = catalogue.matching(quota.match, now)
    if quota.per is not None:
        return np.where(matches[:, None], catalogue.field(quota.per).codes[: catalogue.rows], -1)
    if quota.sum is not None:
        return np.nan_to_num(catalogue.numbers(quota.sum), posinf=0, neginf=0) * matches
    return matches


def covered_by(quota: Quota, catalogue: Catalogue, now: float) -> Mask:
    """The items that a quota has anything to say about."""
    matches, name = catalogue.matching(quota.match, now), quota.per or quota.sum
    return matches & (catalogue.field(name).codes[: catalogue.rows, 0] >= 0) if name else matches


def fields_of(policy: Policy) -> set[str]:
    names = {name for rule in policy.rules for name in rule.match}
    return names | {name for quota in policy.quota for name in (quota.per, quota.sum) if name}


class Rulebook:
    """Compiles again only when a field that the policy reads, or the set of quotas in force, changes."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self._fields = policy, sorted(fields_of(policy))
        self._compiled: tuple[object, Rules] | None = None
        self._limits: dict[int, Floats] = {}

    def rules(self, catalogue: Catalogue, now: float) -> Rules:
        in_force = [quota.is_active(now) for quota in self._policy.quota]
        minute = now // MINUTE * MINUTE
        versions = [
            (minute, catalogue.version) if name == AGE_FIELD else catalogue.field(name).version
            for name in self._fields
        ]
        basis = catalogue.rows, in_force, versions
        if self._compiled is None or self._compiled[0] != basis:
            quotas = [
                quota for quota, is_active in zip(self._policy.quota, in_force, strict=True) if is_active
            ]
            rules = [_rule(quota, _column(quota, catalogue, minute), 1, 0) for quota in quotas]
            capped = [catalogue.matching(cap.match, minute) for cap in self._policy.frequency_cap]
            self._compiled, self._limits = (
                (basis, Rules(quotas, columns_of(rules, catalogue.rows), capped)),
                {},
            )
        return self._compiled[1]

    def limits(self, rules: Rules, k: int) -> Floats:
        if k not in self._limits:
            self._limits[k] = limits_of([_rule(q, np.empty(0), k, self._policy.eta) for q in rules.quotas], k)
        return self._limits[k]
