"""Counts the items that each rule matches, and stops a backtest whose rule looks misspelt."""

from collections.abc import Mapping
from functools import cache

from slatepace.files.log import Log
from slatepace.ranking.matches import covered_items, unknown_fields, why_unmatched
from slatepace.schemas.errors import PolicyError
from slatepace.schemas.fields import plain_name
from slatepace.schemas.rules import Quota, RuleSpec
from slatepace.state.catalogue import Catalogue
from slatepace.state.item_table import AGE_FIELD


def checked_match_counts(rules: Mapping[str, RuleSpec], log: Log) -> dict[str, int]:
    """Refuses a quota with no item and any rule on an unknown field, unless candidates have the field."""
    catalogue, counts = Catalogue(), {}
    for item in log.items:
        catalogue.put(item.model_copy(update={"available": True}))
    if not log.items:
        for item_id in log.index.item_ids():
            catalogue.intern(item_id)

    @cache
    def candidates_fields() -> set[str]:
        lists = (part.candidates for request in log.requests() for part in (request, *(request.rows or ())))
        return {name for candidates in lists if candidates for name in candidates.fields}

    for name, rule in rules.items():
        # Every item was of every age once.
        ageless = rule.model_copy(update={"match": {n: c for n, c in rule.match.items() if n != AGE_FIELD}})
        counts[name] = int(covered_items(ageless, catalogue, 0).sum())
        unknown = unknown_fields(rule.fields, catalogue)
        if counts[name] or not (unknown or isinstance(rule, Quota)):
            continue
        carried = [plain_name(field) in candidates_fields() for field in unknown or rule.fields]
        if not (all(carried) if unknown else any(carried)):
            advice = "" if catalogue.has_listings else " (give a catalogue with --items)"
            cause = why_unmatched(ageless, catalogue, 0)
            raise PolicyError(f"{rule.kind_name} {name!r} matches no item: {cause}{advice}")
    return counts
