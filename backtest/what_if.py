"""The slates that a request would have got under other rules. Ranking them leaves no trace."""

from collections.abc import Iterator, Sequence

from slatepace.engine.decoding.pool import BARRED
from slatepace.ranking.decode import DecodedSlate
from slatepace.ranking.query import Query
from slatepace.ranking.rank import rank
from slatepace.ranking.rule_set import UNKNOWN_ITEM
from slatepace.ranking.rules import Rule
from slatepace.schemas.inheritance import rule_lists
from slatepace.schemas.rules import Exclusion, FrequencyCap
from slatepace.state.snapshot import Snapshot, Variant

# Each query of a batch holds a few arrays as long as its candidates.
BATCH = 16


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
    # The rule may have decided which part of a large catalogue was scored.
    if slate.query.request.candidates is None and slate.candidates.rows is not None:
        return bool(rule.covered.any())
    is_covered = slate.candidates.select(rule.covered)[: len(slate.states)]
    return bool(slate.rules.left_out) or bool((is_covered & (slate.states != BARRED)).any())


def rank_pages(pages: Sequence[Sequence[Query]], snapshot: Snapshot) -> Iterator[list[DecodedSlate]]:
    """The slates of each version of one request, given as a query for each row. Earlier rows choose first."""
    for start in range(0, len(pages), BATCH):
        batch = pages[start : start + BATCH]
        slates: list[list[DecodedSlate]] = [[] for _ in batch]
        taken: list[list[str]] = [[] for _ in batch]
        for row in zip(*batch, strict=True):
            queries = [query._replace(on_page=tuple(ids)) for query, ids in zip(row, taken, strict=True)]
            for ranking, own, ids in zip(rank(queries, snapshot), slates, taken, strict=True):
                own.append(ranking.slate)
                ids += (item.item_id for item in ranking.answer.recommendation.items)
        yield from slates
