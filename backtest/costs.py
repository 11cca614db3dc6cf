"""The cost of a rule, or of a whole policy, in hits and value."""

from collections.abc import Mapping, Sequence

import numpy as np

from slatepace.backtest.intervals import Estimate, UserBootstrap, estimate
from slatepace.backtest.measures import TAKEN, VALUE, Slates
from slatepace.backtest.recording import Served
from slatepace.backtest.results import Change, Example, ExampleItem, RuleCost
from slatepace.backtest.visits import Visit
from slatepace.engine.arrays import Floats, Mask
from slatepace.schemas.rules import Quota, RuleSpec

FEWEST_USERS, FEWEST_HITS = 20, 20
EXAMPLES = 3


class Judge:
    def __init__(self, visits: Sequence[Visit], seed: int) -> None:
        self.visits = visits
        self._users = np.array([visit.user for visit in visits])
        self.bootstrap = UserBootstrap(self._users.tolist(), seed)

    def slates(self, served: Sequence[Served], rule: str) -> Slates:
        return Slates([each.under(rule) for each in served], self.visits)

    def changes(self, before: Slates, after: Slates) -> list[Change]:
        is_returning = np.array([visit.is_returning for visit in self.visits])
        segments = {"all": np.ones_like(is_returning), "returning": is_returning, "new": ~is_returning}
        return [self._change(name, members, before, after) for name, members in segments.items()]

    def _change(self, segment: str, members: Mask, before: Slates, after: Slates) -> Change:
        old, new = (slates.outcomes.sum(axis=1) * members[:, None] for slates in (before, after))
        requests, users, hits = int(members.sum()), len(set(self._users[members])), old[:, TAKEN].sum()
        means = {"hits_before": hits / max(requests, 1), "hits_after": new[:, TAKEN].sum() / max(requests, 1)}
        change = Change(segment=segment, requests=requests, users=users, **means)
        if users < FEWEST_USERS or hits < FEWEST_HITS:
            change.too_little = (
                f"{users} users and {hits:.0f} hits are too few; it takes {FEWEST_USERS} and {FEWEST_HITS}"
            )
            return change

        def relative(earlier: Floats, later: Floats) -> Estimate | None:
            return estimate(self.bootstrap.ratio(later - earlier, earlier))

        change.hits, change.value = (relative(old[:, column], new[:, column]) for column in (TAKEN, VALUE))
        change.ndcg = relative(before.ndcg()[0] * members, after.ndcg()[0] * members)
        return change

    def cost(self, rule: RuleSpec, without: Sequence[Served], with_it: Sequence[Served]) -> RuleCost:
        before, after = self.slates(without, rule.name), self.slates(with_it, rule.name)
        has_share = isinstance(rule, Quota) and rule.per is None
        binds = 1 - before.met.mean()
        if isinstance(rule, Quota) and rule.scope == "traffic":
            binds = np.mean([np.any(each.multipliers.get(rule.name, 0)) for each in with_it])
        return RuleCost(
            rule=rule.name,
            share_before=before.mean("share") if has_share else None,
            share_after=after.mean("share") if has_share else None,
            binds=binds,
            met=after.met.mean(),
            changes=self.changes(before, after),
            before=before.measures(self.bootstrap),
            after=after.measures(self.bootstrap),
        )

    def examples(
        self, rule: str, without: Sequence[Served], with_it: Sequence[Served], titles: Mapping[str, str]
    ) -> list[Example]:
        """Evenly spaced among the requests whose slate the rule changed."""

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
