"""The rules that apply to one request, with their arrays put together for screening and decoding."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.decoding.quota_classes import QuotaClasses
from slatepace.engine.decoding.rules import AMOUNT_BANDS, Bound, Cap, RuleArrays, limits_of
from slatepace.ranking.live_rule import LiveRule
from slatepace.ranking.row_classes import RowClasses
from slatepace.ranking.rules import PacedRule, Rule, SlateRule
from slatepace.schemas.policy import MAX_QUOTAS, Policy
from slatepace.schemas.rules import Exclusion, RuleSpec
from slatepace.state.cache import LruCache
from slatepace.state.changes import ChangeLog, ChangeReader
from slatepace.state.item_table import ItemTable

UNKNOWN_ITEM = "unknown_item"
# Past this, what every item adds to every quota is too much to keep for each set of quotas.
LARGE_TABLE = 32_768
ALL, LEAST_BYTES = slice(None), 4096

Rows = Ints | slice


class Bans(NamedTuple):
    """What removes items for every user. `by_row` has each item's first cause or −1."""

    causes: list[str]
    by_row: Ints


class Shared(NamedTuple):
    """What a policy's rule sets over the catalogue share: its live rules, and arrays made from several."""

    live: Mapping[Rule, LiveRule]
    arrays: LruCache[tuple[ChangeReader, Any]]
    row_changes: ChangeLog


class _KeptArrays:
    """A small table's amounts, keys and classes, which are looked up and patched as one."""

    def __init__(self, parts: tuple[Floats, Ints, Ints]) -> None:
        self.amounts, self.keys, self.classes = parts[0], parts[1], RowClasses(parts[2])
        self.nbytes = self.amounts.nbytes + self.keys.nbytes + self.classes.nbytes

    def __setitem__(self, rows: Ints, parts: tuple[Floats, Ints, Ints]) -> None:
        self.amounts[rows], self.keys[rows], self.classes[rows] = parts


class RuleSet:
    """The rules that apply to a request, over one table of items.

    The decoder keeps MAX_QUOTAS `quotas`: the hard ones and the first others. The rest are `left_out`.
    """

    def __init__(
        self, rules: Sequence[Rule], items: ItemTable, policy: Policy, shared: Shared | None = None
    ) -> None:
        self.rules, self._items, self._policy, self._shared = rules, items, policy, shared
        self.size = items.rows
        quotas = [rule for rule in rules if isinstance(rule, SlateRule)]
        hard = [quota for quota in quotas if quota.spec.is_hard and not quota.spec.is_ban]
        self.left_out = [quota for quota in quotas if quota not in hard][max(MAX_QUOTAS - len(hard), 0) :]
        self.quotas = [quota for quota in quotas if quota not in self.left_out]
        self.boosts = [rule for rule in rules if rule.lifts() is not None]
        self.paced = [rule for rule in rules if isinstance(rule, PacedRule)]
        self._limits: dict[int, Floats] = {}
        self._unshared: dict[str, Any] = {}

    def without(self, specs: Collection[RuleSpec]) -> "RuleSet":
        return RuleSet(
            [rule for rule in self.rules if rule.spec not in specs], self._items, self._policy, self._shared
        )

    @property
    def is_superseded(self) -> bool:
        """Whether one of its rules has been compiled anew."""
        return (
            any(live.rule is not rule for rule, live in self._shared.live.items()) if self._shared else False
        )

    def _kept(
        self,
        name: str,
        rules: Sequence[Rule],
        compute: Callable[[Rows], Any],
        whole: Callable[[Any], Any] = np.asarray,
    ) -> Any:
        """`whole(compute(ALL))`, shared by every set with these `rules` and patched where they change."""
        shared = self._shared
        lives = tuple(map(shared.live.__getitem__, rules)) if shared else ()
        if not shared or any(live.rule is not rule for live, rule in zip(lives, rules, strict=True)):
            if name not in self._unshared:
                self._unshared[name] = whole(compute(ALL))
            return self._unshared[name]
        reader, kept = shared.arrays.take(key := (name, self.size, lives))[0] or (ChangeReader(), None)
        logs = [live.changes for live in lives] + [shared.row_changes] * (name == UNKNOWN_ITEM)
        if (rows := reader.changed_rows(logs)) is None or kept is None:
            kept = whole(compute(ALL))
        elif len(rows):
            kept[rows] = compute(rows)
        shared.arrays.put(key, (reader, kept), max(kept.nbytes, LEAST_BYTES))
        return kept

    def _blank(self, rows: Rows, fill: float, kind: type, *width: int) -> np.ndarray:
        return np.full((self.size if isinstance(rows, slice) else len(rows), *width), fill, kind)

    def _constraints(self, k: int) -> list[Bound | Cap]:
        etas = (self._policy.eta if quota.spec.eta is None else quota.spec.eta for quota in self.quotas)
        return [
            quota.constraint(k, eta)._replace(hard=quota.spec.is_hard)
            for quota, eta in zip(self.quotas, etas, strict=True)
        ]

    def limits(self, k: int) -> Floats:
        """The quotas' bounds in a slate of `k`."""
        if k not in self._limits:
            self._limits[k] = limits_of(self._constraints(k), k)
        return self._limits[k]

    @cached_property
    def _columns(self) -> tuple[dict[int, np.ndarray], dict[int, Ints]]:
        """The bounds' amounts and the caps' keys, by the quota's number."""
        rules = list(enumerate(self._constraints(1)))
        amounts = {number: np.asarray(rule.amounts) for number, rule in rules if isinstance(rule, Bound)}
        return amounts, {n: rule.keys.reshape(self.size, -1) for n, rule in rules if isinstance(rule, Cap)}

    @cached_property
    def _layout(self) -> RuleArrays:
        """The arrays' `key_rule` and `is_count`."""
        amounts, keys = self._columns
        key_rule = np.array([number for number, own in keys.items() for _ in range(own.shape[1])], np.int64)
        is_count = np.array(
            [n in amounts and amounts[n].dtype == bool for n in range(len(self.quotas))], bool
        )
        return RuleArrays(
            np.zeros(0), key_rule, key_rule, QuotaClasses(key_rule, key_rule, key_rule), is_count
        )

    @property
    def are_all_counts(self) -> bool:
        return bool(self._layout.is_count.all())

    def _amounts(self, rows: Rows) -> Floats:
        amounts = self._blank(rows, 0, float, len(self.quotas))
        for number, own in self._columns[0].items():
            amounts[:, number] = own[rows]
        return amounts

    def _keys(self, rows: Rows) -> Ints:
        """No two caps share a key."""
        keys = np.hstack(
            [self._blank(rows, 0, np.int64, 0), *(own[rows] for own in self._columns[1].values())]
        )
        keys *= len(self.quotas)
        keys += self._layout.key_rule
        return np.maximum(keys, -1, out=keys)

    def _signatures(self, rows: Rows) -> Ints:
        """Equal for the rows that count toward the same quotas, and add about as much to each sum."""
        signatures = self._blank(rows, 0, np.int64)
        for number, own in self._columns[0].items():
            bands = self.quotas[number].bands
            signatures *= 2 if bands is None else AMOUNT_BANDS + 1
            signatures += own[rows].astype(bool, copy=False) if bands is None else bands[rows]
        return signatures

    def _parts(self, rows: Rows) -> tuple[Floats, Ints, Ints]:
        return self._amounts(rows), self._keys(rows), self._signatures(rows)

    @property
    def classes(self) -> QuotaClasses:
        """The quota classes of all the table's rows."""
        kept: RowClasses = self._kept(
            "classes", [self.quotas[n] for n in self._columns[0]], self._signatures, RowClasses
        )
        return kept.classes

    def arrays(self, rows: Ints | None = None) -> RuleArrays:
        """What the items at these rows, or else all, contribute to each of the `quotas`."""
        if self.size <= LARGE_TABLE:
            kept = self._kept("arrays", self.quotas, self._parts, _KeptArrays)
            whole = RuleArrays(
                kept.amounts, kept.keys, self._layout.key_rule, kept.classes.classes, self._layout.is_count
            )
            return whole if rows is None else whole.of(rows)
        classes = self.classes if rows is None else RowClasses(self._signatures(rows)).classes
        taken = ALL if rows is None else rows
        return RuleArrays(
            self._amounts(taken), self._keys(taken), self._layout.key_rule, classes, self._layout.is_count
        )

    def lifts(self, rows: Ints | None = None) -> Floats | None:
        """The lift from all the `boosts` together, of the items at these rows or else of all."""
        if not self.boosts:
            return None
        # Percentiles move at every refresh, which would have each set's sum worked out again.
        moving = [rule for rule in self.boosts if rule.reads_percentiles]
        fixed = [rule for rule in self.boosts if rule not in moving]

        def total(rules: list[Rule], rows: Rows, start: Floats) -> Floats:
            for rule in rules:
                start += np.asarray(rule.lifts())[rows]
            return start

        kept = self._kept("lifts", fixed, lambda rows: total(fixed, rows, self._blank(rows, 0, float)))
        return total(moving, ALL if rows is None else rows, kept.copy() if rows is None else kept[rows])

    @cached_property
    def _banning(self) -> tuple[list[Rule], bool]:
        """The rules that ban, and whether an item of which nothing is known is banned as well."""
        rules = [rule for rule in self.rules if rule.bans() is not None]
        # An id is enough to check an exclusion of ids.
        needs_fields = any(isinstance(r.spec, Exclusion) and set(r.spec.fields) != {"item_id"} for r in rules)
        return rules, needs_fields and self._policy.unknown_items != "serve"

    @property
    def bans(self) -> Bans | None:
        rules, bans_unknown = self._banning
        if not rules:
            return None

        def first_causes(rows: Rows) -> Ints:
            causes = self._blank(rows, -1, np.int16)
            for number, rule in reversed(list(enumerate(rules, 1))):
                causes[np.asarray(rule.bans())[rows]] = number
            if bans_unknown:
                causes[~self._items.is_described()[rows]] = 0
            return causes

        by_row = self._kept(UNKNOWN_ITEM if bans_unknown else "bans", rules, first_causes)
        return Bans([UNKNOWN_ITEM, *(rule.name for rule in rules)], by_row)
