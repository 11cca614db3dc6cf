"""What a backtest keeps of a slate: its outcomes, and how it stands against the policy's rules."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from slatepace.backtest.measures import Slate, outcome_table
from slatepace.backtest.visits import Visit
from slatepace.engine.arrays import Floats, Mask
from slatepace.engine.decoding.pool import BARRED
from slatepace.ranking.candidates import NOWHERE
from slatepace.ranking.decode import DecodedSlate
from slatepace.ranking.objectives import MEASURES
from slatepace.ranking.rules import Rule
from slatepace.ranking.score import ScoredCandidates
from slatepace.ranking.screen import consumed_wait


class Served(NamedTuple):
    """A slate, and for each rule that applies to its request which items match, and its multipliers.

    `unmet` names the quotas that the slate breaks.
    """

    slate: Slate
    matches: dict[str, Mask]
    unmet: set[str]
    multipliers: dict[str, Floats]

    def under(self, rule: str) -> Slate:
        """The slate with this rule's matches, and whether it keeps the rule."""
        if rule not in self.matches:
            return self.slate
        return self.slate._replace(matches=1.0 * self.matches[rule], met=rule not in self.unmet)


def served_of(slate: DecodedSlate, main: DecodedSlate, rules: Mapping[str, Rule], visit: Visit) -> Served:
    """`main` is the same request's slate under the whole policy, and `rules` are some of that slate's."""
    places = slate.pool.items[slate.decoded.rows] if slate.pool and slate.decoded else NOWHERE
    ids, rows = slate.candidates.ids_at(places), slate.candidates.table_rows(places)
    quotas, unmet, multipliers = main.rules.quotas, set(), {}
    if len(places) and any(rule in quotas for rule in rules.values()):
        counted = replace(slate, rules=main.rules).quota_outcomes(places)
        is_met = {quota: outcome.met for quota, outcome in zip(quotas, counted, strict=True)}
    else:
        is_met = {quota: quota.spec.bounds(slate.query.request.k)[0] <= 0 for quota in quotas}
    for name, rule in rules.items():
        if not is_met.get(rule, True):  # type: ignore[call-overload]
            unmet.add(name)
        if slate.decoded and rule in slate.rules.quotas:
            column = slate.rules.quotas.index(rule)
            multipliers[name] = slate.decoded.multipliers[:, column]
        for own in slate.traffic:
            if own.rule is rule:
                multipliers[name] = own.at(places)
                unmet.update([] if own.rule.outcome(own.pace).met else [name])
    measures = np.array([slate.measures.get(name, 0.0) for name in MEASURES])
    matches = {name: rule.covered[rows] for name, rule in rules.items()}
    return Served(
        Slate(ids, outcome_table(visit, ids), np.zeros(len(ids)), measures), matches, unmet, multipliers
    )


def weaknesses_of(scored: ScoredCandidates, visit: Visit) -> dict[str, int]:
    """What this slate adds to each count of `Weaknesses`."""
    taken, places = visit.taken, scored.candidates.places(visit.taken)
    is_out = (
        (places < 0) | (scored.states[places] == BARRED) if len(scored.states) else np.ones(len(taken), bool)
    )
    is_repeat = np.array([scored.query.user.consumed.get(item_id, (0, 0))[1] > 0 for item_id in taken], bool)
    is_repeat &= consumed_wait(scored.query, scored.candidates, scored.items) != "always"
    return {
        "outcomes": len(taken),
        "unseen_in_training": int(scored.items.is_new[scored.items.catalogue.indices(taken)].sum()),
        "barred_by_repeat_rules": int((is_out & is_repeat).sum()),
        "otherwise_out_of_reach": int((is_out & ~is_repeat).sum()),
        "requests_with_no_choice": int(np.count_nonzero(scored.states != BARRED) <= scored.query.request.k),
        "requests_with_no_outcome": not taken,
        "short_slates": scored.k < scored.query.request.k,
    }
