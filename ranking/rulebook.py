"""A policy's rules as arrays, compiled once for a catalogue, and the set of them that a request gets."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.decoding.rules import Bound, Cap, RuleArrays, columns_of, limits_of
from slatepace.ranking.conditions import applies, plain_context
from slatepace.ranking.query import Query
from slatepace.ranking.rules import Rule, SlateRule
from slatepace.schemas.fields import MINUTE, plain_name
from slatepace.schemas.policy import DEFAULT_SURFACE, MAX_QUOTAS, Policy
from slatepace.schemas.rules import Exclusion, RuleSpec
from slatepace.state.catalogue import Catalogue
from slatepace.state.item_table import AGE_FIELD, ItemTable
from slatepace.state.snapshot import Snapshot, Variant

UNKNOWN_ITEM = "unknown_item"
MOST_RULE_SETS, MOST_CONTEXTS = 16, 1024


class Bans(NamedTuple):
    """What removes items for every user. `by_row` has each item's first cause or −1, and `rows` those."""

    causes: list[str]
    by_row: Ints
    rows: Ints


class RuleSet:
    """The rules that apply to a request, over one table of items.

    The decoder keeps MAX_QUOTAS `quotas`: the hard ones and the first others. The rest are `left_out`.
    """

    def __init__(self, rules: Sequence[Rule], items: ItemTable, policy: Policy) -> None:
        self.rules, self._items, self._policy = rules, items, policy
        quotas = [rule for rule in rules if isinstance(rule, SlateRule)]
        hard = [quota for quota in quotas if quota.spec.is_hard and not quota.spec.is_ban]
        self.left_out = [quota for quota in quotas if quota not in hard][max(MAX_QUOTAS - len(hard), 0) :]
        self.quotas = [quota for quota in quotas if quota not in self.left_out]
        self.boosts = [rule for rule in rules if rule.lifts() is not None]
        self._limits: dict[int, Floats] = {}

    def _constraints(self, k: int) -> list[Bound | Cap]:
        etas = (self._policy.eta if quota.spec.eta is None else quota.spec.eta for quota in self.quotas)
        return [quota.constraint(k, eta) for quota, eta in zip(self.quotas, etas, strict=True)]

    @cached_property
    def arrays(self) -> RuleArrays:
        """What each item contributes to each of the `quotas`."""
        return columns_of(self._constraints(1), self._items.rows)

    def limits(self, k: int) -> Floats:
        """The quotas' bounds in a slate of `k`."""
        if k not in self._limits:
            self._limits[k] = limits_of(self._constraints(k), k)
        return self._limits[k]

    @cached_property
    def lifts(self) -> Floats | None:
        """Each item's lift from all the `boosts` together."""
        lifts = [lift for boost in self.boosts if (lift := boost.lifts()) is not None]
        return sum(lifts[1:], lifts[0]) if lifts else None

    @cached_property
    def bans(self) -> Bans | None:
        masks = [(rule.name, mask) for rule in self.rules if (mask := rule.bans()) is not None]
        # An id is enough to check an exclusion of ids.
        needs_fields = any(
            isinstance(r.spec, Exclusion) and set(r.spec.fields) != {"item_id"} for r in self.rules
        )
        if needs_fields and self._policy.unknown_items != "serve":
            masks.insert(0, (UNKNOWN_ITEM, ~self._items.is_described()))
        if not masks:
            return None
        by_row = np.full(self._items.rows, -1, np.int16)
        for number, (_, mask) in reversed(list(enumerate(masks))):
            by_row[mask] = number
        return Bans([name for name, _ in masks], by_row, np.flatnonzero(by_row >= 0))


class Rulebook:
    """One variant's rules. Each is compiled again only when an item field that it reads changes."""

    def __init__(self, variant: Variant) -> None:
        self._policy, self._specs = variant.policy, variant.policy.rules
        self._times = sorted(
            {t for spec in self._specs for t in (spec.starts_at, spec.ends_at) if t is not None}
        )
        self._context_fields = sorted(
            {plain_name(n) for spec in self._specs for n in (*spec.when, *spec.unless)}
        )
        self._reads_age = any(AGE_FIELD in spec.fields for spec in self._specs)
        self._applying = lru_cache(MOST_CONTEXTS)(self._find_applying)
        self._compiled: dict[int, tuple[object, Rule]] = {}
        self._sets: dict[tuple[int, ...], tuple[object, RuleSet]] = {}

    def rules(self, items: ItemTable, query: Query) -> RuleSet:
        context = plain_context(query.request.context) if self._context_fields else {}
        values = tuple(context.get(name, ()) for name in self._context_fields)
        numbers = self._applying(values, bisect_right(self._times, query.now))
        minute = query.now // MINUTE * MINUTE
        if not isinstance(items, Catalogue):
            return RuleSet(
                [Rule.of(self._specs[number], items, minute) for number in numbers], items, self._policy
            )
        basis = items.version, items.edits, self._reads_age and minute
        known_basis, known = self._sets.pop(numbers, (None, None))
        if known is None or known_basis != basis:
            rules = [self._rule(number, items, minute) for number in numbers]
            if known is None or known.rules != rules or known_basis[0] != items.version:  # type: ignore[index]
                known = RuleSet(rules, items, self._policy)
        self._sets[numbers] = basis, known
        if len(self._sets) > MOST_RULE_SETS:
            del self._sets[next(iter(self._sets))]
        return known

    def _find_applying(self, values: tuple[tuple[str, ...], ...], times_passed: int) -> tuple[int, ...]:
        context = dict(zip(self._context_fields, values, strict=True))
        now = self._times[times_passed - 1] if times_passed else -np.inf
        return tuple(number for number, spec in enumerate(self._specs) if applies(spec, context, now))

    def _rule(self, number: int, catalogue: Catalogue, minute: float) -> Rule:
        spec: RuleSpec = self._specs[number]
        versions = [
            (minute, catalogue.version) if name == AGE_FIELD else catalogue.field(name).version
            for name in spec.fields
        ]
        if number not in self._compiled or self._compiled[number][0] != (catalogue.rows, versions):
            self._compiled[number] = (catalogue.rows, versions), Rule.of(spec, catalogue, minute)
        return self._compiled[number][1]


def rules_for(query: Query, items: ItemTable) -> RuleSet:
    rules = query.variant.derived(Rulebook).rules(items, query)
    if query.without:
        return RuleSet([rule for rule in rules.rules if rule.spec not in query.without], items, query.policy)
    return rules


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
