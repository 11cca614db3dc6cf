"""What every kind of rule is to `rank`."""

from typing import Any, ClassVar

import numpy as np

from slatepace.engine.arrays import Floats, Ints, Mask
from slatepace.engine.decoding.outcome import Outcome
from slatepace.engine.decoding.rules import Bound, Cap
from slatepace.ranking.candidates import CandidateSet
from slatepace.ranking.query import Query
from slatepace.schemas.outputs import QuotaOutcome
from slatepace.schemas.rules import Quota, RuleSpec
from slatepace.state.item_table import ItemTable


class Rule:
    """One rule of a policy, turned into arrays over a table of items.

    A kind of rule is a subclass that says which sections of a policy it `handles`, and overrides the method
    of the stage that it acts in. Each array that it keeps has a row for each item, which depends only on that
    item's fields in `spec.fields`, so that an edit can be patched in.
    """

    kinds: ClassVar[list[type["Rule"]]] = []
    # Whether it reads `items.percentiles`, which move for every item at a refresh.
    reads_percentiles = False
    # Set by a kind that covers only some of its matches.
    _covered: Mask | None = None

    def __init_subclass__(cls) -> None:
        if "handles" in vars(cls):
            Rule.kinds.append(cls)

    def __init__(self, spec: Any, items: ItemTable, now: float) -> None:
        self.spec, self.name = spec, spec.name
        self.matches: Mask = items.matching(spec.match, now)

    @staticmethod
    def handles(spec: RuleSpec) -> bool:
        raise NotImplementedError

    @staticmethod
    def of(spec: RuleSpec, items: ItemTable, now: float) -> "Rule":
        return Rule.kind_of(spec)(spec, items, now)

    @staticmethod
    def kind_of(spec: RuleSpec) -> type["Rule"]:
        return next(kind for kind in Rule.kinds if kind.handles(spec))

    @classmethod
    def screens(cls, spec: Any) -> bool:
        """Whether it may ban or remove items."""
        bans = spec.is_ban if cls.bans is SlateRule.bans else cls.bans is not Rule.bans
        return bool(bans) or cls.removes is not Rule.removes

    @property
    def covered(self) -> Mask:
        """The items that the rule has anything to say about."""
        return self.matches if self._covered is None else self._covered

    def bans(self) -> Mask | None:
        """For screening: the items that nobody may be given."""
        return None

    def lifts(self) -> Floats | None:
        """For steering: what to add to each item's relevance."""
        return None

    def removes(self, query: Query, candidates: CandidateSet) -> Ints | None:
        """For screening: the places of the candidates that this user may not be given, by their record."""
        return None


class SlateRule(Rule):
    """A rule that the decoder keeps while it fills a slate. Earlier ones outrank later ones."""

    spec: Quota
    # For a sum: which items add about as much, from 0 for nothing to AMOUNT_BANDS.
    bands: Ints | None = None

    def bans(self) -> Mask | None:
        return self.covered if self.spec.is_ban else None

    def constraint(self, k: int, eta: float) -> Bound | Cap:
        """For decoding: the rule in a slate of `k`, with one entry for each item."""
        raise NotImplementedError

    def outcome(self, counted: Outcome, k: int) -> QuotaOutcome:
        """For the answer: how the rule fared, given the decoder's count in a slate of `k`."""
        target, achieved, met, reason = counted
        return QuotaOutcome(name=self.name, target=target, achieved=achieved, met=met, reason=reason)


def has_field(items: ItemTable, name: str) -> Mask:
    return np.asarray(items.field(name).codes[: items.rows, 0] >= 0)
