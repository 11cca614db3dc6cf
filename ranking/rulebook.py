"""A policy's rules as arrays, compiled once for a catalogue."""

from collections.abc import Sequence

import numpy as np

from slatepace.engine.arrays import Floats
from slatepace.engine.decoding.rules import Bound, Cap, columns_of, limits_of
from slatepace.ranking.query import Query
from slatepace.ranking.rules import Rule, SlateRule
from slatepace.schemas.fields import MINUTE
from slatepace.schemas.policy import DEFAULT_SURFACE
from slatepace.state.catalogue import AGE_FIELD, Catalogue
from slatepace.state.snapshot import Snapshot, Variant


class RuleSet:
    """The rules that apply to a request. `arrays` has a column for each of the `quotas`."""

    def __init__(self, rules: Sequence[Rule], size: int, eta: float) -> None:
        self.rules, self._eta = rules, eta
        self.quotas = [rule for rule in rules if isinstance(rule, SlateRule)]
        self.arrays = columns_of(self._constraints(1), size)
        self._limits: dict[int, Floats] = {}

    def _constraints(self, k: int) -> list[Bound | Cap]:
        etas = (self._eta if quota.spec.eta is None else quota.spec.eta for quota in self.quotas)
        return [quota.constraint(k, eta) for quota, eta in zip(self.quotas, etas, strict=True)]

    def limits(self, k: int) -> Floats:
        """The quotas' bounds in a slate of `k`."""
        if k not in self._limits:
            self._limits[k] = limits_of(self._constraints(k), k)
        return self._limits[k]


class Rulebook:
    """Compiles a policy again only when a field that it reads, or the set of rules in force, changes."""

    def __init__(self, variant: Variant) -> None:
        self._specs, self._eta = variant.policy.rules, variant.policy.eta
        self._fields = sorted({name for spec in self._specs for name in spec.fields})
        self._compiled: tuple[object, RuleSet] | None = None

    def rules(self, catalogue: Catalogue, now: float) -> RuleSet:
        in_force = [spec for spec in self._specs if spec.is_active(now)]
        minute = now // MINUTE * MINUTE
        versions = [
            (minute, catalogue.version) if name == AGE_FIELD else catalogue.field(name).version
            for name in self._fields
        ]
        basis = catalogue.rows, in_force, versions
        if self._compiled is None or self._compiled[0] != basis:
            rules = [Rule.of(spec, catalogue, minute) for spec in in_force]
            self._compiled = basis, RuleSet(rules, catalogue.rows, self._eta)
        return self._compiled[1]


def rules_for(query: Query, catalogue: Catalogue) -> RuleSet:
    return query.variant.derived(Rulebook).rules(catalogue, query.now)


def match_counts(snapshot: Snapshot, now: float) -> dict[str, int]:
    """How many items each quota could draw on."""
    catalogue, counts = snapshot.catalogue, {}
    # Without listings the items may only ever come as candidates, so one that a rule names counts.
    exists = catalogue.members() if catalogue.has_listings else np.arange(catalogue.rows) < len(catalogue.ids)
    for variant in snapshot.variants:
        for quota in variant.policy.quota:
            label = quota.name if variant.name == DEFAULT_SURFACE else f"{variant.name}/{quota.name}"
            counts[label] = int((Rule.of(quota, catalogue, now).covered & exists).sum())
    return counts
