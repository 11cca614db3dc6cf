"""The slates that a request would have got under other rules. Ranking them leaves no trace."""

from collections.abc import Sequence
from dataclasses import fields

import numpy as np

from slatepace.engine.decoding.pool import BARRED
from slatepace.ranking.candidates import find_candidates
from slatepace.ranking.decode import DecodedSlate, decode
from slatepace.ranking.query import Query
from slatepace.ranking.rule_set import UNKNOWN_ITEM
from slatepace.ranking.rulebook import rules_for
from slatepace.ranking.rules import Rule
from slatepace.ranking.score import ScoredCandidates, score
from slatepace.ranking.screen import screen
from slatepace.ranking.steer import steer
from slatepace.schemas.inheritance import rule_lists
from slatepace.schemas.rules import Exclusion, FrequencyCap
from slatepace.state.snapshot import Snapshot, Variant


def without_objectives(variant: Variant) -> Variant:
    return Variant(variant.policy.model_copy(update={"relevance_budget": 0.0}))


def relevance_only(variant: Variant) -> Variant:
    policy = variant.policy
    no_exploring = policy.new_items.model_copy(update={"explore_share": 0.0})
    no_rules: dict[str, object] = {key: [] for key in rule_lists(policy)}
    return Variant(policy.model_copy(update=no_rules | {"relevance_budget": 0.0, "new_items": no_exploring}))


def could_matter(rule: Rule, slate: DecodedSlate) -> bool:
    """Whether the slate might be another without this rule, which applies to it."""
    if rule.name in slate.removed or (isinstance(rule.spec, Exclusion) and UNKNOWN_ITEM in slate.removed):
        return True
    if isinstance(rule.spec, Exclusion | FrequencyCap):
        return False
    if _is_narrowed(slate):
        return bool(rule.covered.any())
    is_covered = slate.candidates.select(rule.covered)[: len(slate.states)]
    return bool(slate.rules.left_out) or bool((is_covered & (slate.states != BARRED)).any())


def page_again(
    page: Sequence[DecodedSlate], queries: Sequence[Query], snapshot: Snapshot
) -> list[DecodedSlate]:
    """One request's slates, a row each, for queries that have fewer rules. Earlier rows choose first."""
    slates, taken = list[DecodedSlate](), list[str]()
    for served, query in zip(page, queries, strict=True):
        scored = _scored_again(served, query._replace(on_page=tuple(taken)), snapshot)
        slates += decode([steer(scored, snapshot, served.preference)])
        if query.row and (pool := slates[-1].pool) and (decoded := slates[-1].decoded):
            taken += scored.candidates.ids_at(pool.items[decoded.rows])
    return slates


def _scored_again(served: DecodedSlate, query: Query, snapshot: Snapshot) -> ScoredCandidates:
    """Rules change no score, and where they removed nothing they change no candidate either."""
    if _is_narrowed(served):
        return score([screen(query, find_candidates(query, snapshot), snapshot)])[0]
    own = {field.name: getattr(served, field.name) for field in fields(ScoredCandidates)}
    causes = {UNKNOWN_ITEM, *(rule.name for rule in served.query.policy.rules)}
    if query.row or causes & served.removed.keys():
        own |= vars(screen(query, served.candidates, snapshot))
    else:
        k = min(query.request.k, int(np.count_nonzero(served.states != BARRED)))
        own |= {"query": query, "k": k, "rules": rules_for(query, served.candidates.table)}
    if served.model and served.feedback_strength and (model := served.items.model):
        # The served slate's session has been told of its items.
        session = model.scorer.start([served.model.history], query.request.k)
        own["model"] = served.model._replace(session=session, size=1, row=0)
    return ScoredCandidates(**own)


def _is_narrowed(slate: DecodedSlate) -> bool:
    """Whether only a part of a large catalogue was scored, which rules may have helped to choose."""
    return slate.query.request.candidates is None and slate.candidates.rows is not None
