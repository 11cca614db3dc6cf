"""A policy's rules as arrays over the catalogue, and the set of them that a request gets."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from slatepace.ranking.conditions import applies, plain_context
from slatepace.ranking.live_rule import LiveRule
from slatepace.ranking.query import Query
from slatepace.ranking.rule_set import RuleSet, Shared
from slatepace.ranking.rules import Rule
from slatepace.schemas.fields import MINUTE, plain_name
from slatepace.schemas.policy import DEFAULT_SURFACE
from slatepace.schemas.rules import RuleSpec
from slatepace.state.cache import LruCache
from slatepace.state.catalogue import Catalogue
from slatepace.state.changes import ChangeReader
from slatepace.state.item_table import AGE_FIELD, ItemTable
from slatepace.state.snapshot import Snapshot, Variant

MOST_CONTEXTS = 1024
# For each variant, of the arrays that combine rules.
MOST_SHARED_BYTES = 400_000_000


class Rulebook:
    """One variant's rules. Each is compiled once, and then patched where the fields that it reads change."""

    def __init__(self, variant: Variant) -> None:
        self._policy, self._specs = variant.policy, variant.policy.rules
        self._times = sorted(
            {t for spec in self._specs for t in (spec.starts_at, spec.ends_at) if t is not None}
        )
        self._context_fields = sorted(
            {plain_name(n) for spec in self._specs for n in (*spec.when, *spec.unless)}
        )
        self._reads_age = any(AGE_FIELD in spec.fields for spec in self._specs)
        self._screens = [Rule.kind_of(spec).screens(spec) for spec in self._specs]
        self._applying = lru_cache(MOST_CONTEXTS)(self._find_applying)
        self.live = [LiveRule(spec) for spec in self._specs]
        self._arrays = LruCache[tuple[ChangeReader, object]](MOST_SHARED_BYTES)
        self._sets: dict[tuple[int, ...], tuple[object, RuleSet]] = {}

    def rules(self, items: ItemTable, query: Query, only_screening: bool) -> RuleSet:
        context = plain_context(query.request.context) if self._context_fields else {}
        values = tuple(context.get(name, ()) for name in self._context_fields)
        numbers = self._applying(values, bisect_right(self._times, query.now))
        minute = query.now // MINUTE * MINUTE
        if not isinstance(items, Catalogue):
            specs = [self._specs[number] for number in numbers if self._screens[number] or not only_screening]
            return RuleSet([Rule.of(spec, items, minute) for spec in specs], items, self._policy)
        basis = items.version, self._reads_age and minute
        known_basis, known = self._sets.pop(numbers, (None, None))
        if known is None or known_basis != basis:
            live = {self.live[number].at(items, minute): self.live[number] for number in numbers}
            if known is None or known.rules != list(live) or known.size != items.rows:
                # Sets that nobody asks for again would keep the arrays of superseded rules alive.
                if known:
                    self._sets = {key: each for key, each in self._sets.items() if not each[1].is_superseded}
                known = RuleSet(list(live), items, self._policy, Shared(live, self._arrays, items.changes))
        self._sets[numbers] = basis, known
        if len(self._sets) > MOST_CONTEXTS:
            del self._sets[next(iter(self._sets))]
        return known

    def _find_applying(self, values: tuple[tuple[str, ...], ...], times_passed: int) -> tuple[int, ...]:
        context = dict(zip(self._context_fields, values, strict=True))
        now = self._times[times_passed - 1] if times_passed else -np.inf
        return tuple(number for number, spec in enumerate(self._specs) if applies(spec, context, now))


def rules_for(query: Query, items: ItemTable, only_screening: bool = False) -> RuleSet:
    """With `only_screening`, rules that remove nothing may be left out."""
    rules = query.variant.derived(Rulebook).rules(items, query, only_screening)
    return rules.without(query.without) if query.without else rules


def catalogue_rule(variant: Variant, spec: RuleSpec, catalogue: Catalogue, now: float) -> Rule:
    """One of the variant's rules over the whole catalogue, whichever requests it applies to."""
    live = next(live for live in variant.derived(Rulebook).live if live.spec is spec)
    return live.at(catalogue, now // MINUTE * MINUTE)


def match_counts(snapshot: Snapshot, now: float) -> dict[str, int]:
    """How many items each rule covers."""
    return dict(match_counts_in_steps(snapshot, now))


def match_counts_in_steps(snapshot: Snapshot, now: float) -> Iterator[tuple[str, int]]:
    """A rule at a time. The catalogue may change in between."""
    catalogue = snapshot.catalogue
    for variant in snapshot.variants:
        for rule, live in zip(variant.policy.rules, variant.derived(Rulebook).live, strict=True):
            # Without listings the items may only ever come as candidates, so one that a rule names counts.
            exists = (
                catalogue.members()
                if catalogue.has_listings
                else np.arange(catalogue.rows) < len(catalogue.ids)
            )
            label = rule.name if variant.name == DEFAULT_SURFACE else f"{variant.name}/{rule.name}"
            yield label, int(np.count_nonzero(live.at(catalogue, now // MINUTE * MINUTE).covered & exists))
