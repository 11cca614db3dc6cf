"""The cost of a rule, or of a whole policy, in hits and value."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from slatepace.backtest.intervals import Estimate, UserBootstrap, estimate
from slatepace.backtest.measures import TAKEN, VALUE, Slates
from slatepace.backtest.results import Change, Example, ExampleItem, RuleCost
from slatepace.backtest.served import Served
from slatepace.backtest.visits import Visit
from slatepace.engine.arrays import Floats, Mask
from slatepace.schemas.rules import Quota, RuleSpec

FEWEST_USERS, FEWEST_HITS = 20, 20
EXAMPLES = 3


class CostEstimator:
    """Compares two ways to fill the same slates, with intervals from resampling their users."""

    def __init__(self, visits: Sequence[Visit], seed: int) -> None:
        self.visits, self._seed = visits, seed
        self._users = np.array([visit.user for visit in visits])
        self._requests = np.array([visit.request.request_id for visit in visits])

    @cached_property
    def bootstrap(self) -> UserBootstrap:
        return UserBootstrap(self._users.tolist(), self._seed)

    def among(self, visits: Sequence[Visit]) -> "CostEstimator":
        """The same for some of its slates."""
        return self if len(visits) == len(self.visits) else CostEstimator(visits, self._seed)

    def slates(self, served: Sequence[Served], rule: str) -> Slates:
        return Slates([each.under(rule) for each in served], self.visits)

    def changes(self, before: Slates, after: Slates) -> list[Change]:
        is_returning = np.array([visit.is_returning for visit in self.visits])
        segments = {"all": np.ones_like(is_returning), "returning": is_returning, "new": ~is_returning}
        return [self._change(name, members, before, after) for name, members in segments.items()]

    def _change(self, segment: str, members: Mask, before: Slates, after: Slates) -> Change:
        old, new = (slates.outcomes.sum(axis=1) * members[:, None] for slates in (before, after))
        slates, users, hits = max(int(members.sum()), 1), len(set(self._users[members])), old[:, TAKEN].sum()
        means = {"hits_before": hits / slates, "hits_after": new[:, TAKEN].sum() / slates}
        change = Change(segment=segment, requests=len(set(self._requests[members])), users=users, **means)
        if users < FEWEST_USERS or hits < FEWEST_HITS:
            change.too_little = (
                f"{users} users and {hits:.0f} hits are too few; it takes {FEWEST_USERS} and {FEWEST_HITS}"
            )
            return change
        pairs: list[tuple[Floats, Floats]] = [(old[:, column], new[:, column]) for column in (TAKEN, VALUE)]
        pairs.append((before.ndcg()[0] * members, after.ndcg()[0] * members))
        found: list[Estimate | None] = list(
            map(estimate, self.bootstrap.ratios([(later - earlier, earlier) for earlier, later in pairs]))
        )
        change.hits, change.value, change.ndcg = found
        return change

    def cost(
        self, name: str, rule: RuleSpec, without: Sequence[Served], with_it: Sequence[Served]
    ) -> RuleCost:
        """Changes count every row of a page, since one row's rule leaves other items for the next.

        The other figures count only the rows that the rule applies to.
        """
        if not self.visits:
            return RuleCost(rule=name, kind=rule.kind_name)
        changes = self.changes(self.slates(without, name), self.slates(with_it, name))
        rows = [row for row, served in enumerate(with_it) if name in served.matches]
        own = self.among([self.visits[row] for row in rows])
        before, after = (own.slates([served[row] for row in rows], name) for served in (without, with_it))
        binds = np.mean([old.ids != new.ids for old, new in zip(before.each, after.each, strict=True)])
        if isinstance(rule, Quota) and rule.scope == "slate":
            binds = 1 - before.met.mean()
        has_share = bool(rule.match) and not (isinstance(rule, Quota) and rule.per)
        return RuleCost(
            rule=name,
            kind=rule.kind_name,
            requests=changes[0].requests,
            share_before=before.mean("share") if has_share else None,
            share_after=after.mean("share") if has_share else None,
            item_hits_before=before.matching_hits if rule.match else None,
            item_hits_after=after.matching_hits if rule.match else None,
            binds=binds,
            met=after.met.mean(),
            changes=changes,
            before=before.measures(own.bootstrap),
            after=after.measures(own.bootstrap),
        )

    def examples(
        self, rule: str, without: Sequence[Served], with_it: Sequence[Served], titles: Mapping[str, str]
    ) -> list[Example]:
        """Some slates before and after, evenly spaced among those that the rule changed."""

        def items(served: Served) -> list[ExampleItem]:
            slate = served.under(rule)
            rows = zip(slate.ids, slate.matches, slate.outcomes[:, TAKEN], strict=True)
            return [
                ExampleItem(title=titles.get(name, name), matches=bool(m), taken=bool(t))
                for name, m, t in rows
            ]

        changed = [
            row for row, (a, b) in enumerate(zip(without, with_it, strict=True)) if a.slate.ids != b.slate.ids
        ]
        return [
            Example(
                request_id=self.visits[row].request.request_id,
                before=items(without[row]),
                after=items(with_it[row]),
                multipliers=with_it[row].multipliers.get(rule, np.zeros(0)).tolist(),
            )
            for row in changed[len(changed) // (2 * EXAMPLES) :: max(len(changed) // EXAMPLES, 1)][:EXAMPLES]
        ]
