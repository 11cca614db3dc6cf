"""Stops a backtest whose quota matches nothing, and says what was probably meant."""

import difflib

from slatepace.files.log import Log
from slatepace.ranking.rules import Rule
from slatepace.schemas.errors import PolicyError
from slatepace.schemas.policy import Policy
from slatepace.schemas.rules import Quota
from slatepace.state.catalogue import Catalogue
from slatepace.state.fields import label_of
from slatepace.state.item_table import AGE_FIELD


def checked_match_counts(policy: Policy, log: Log) -> dict[str, int]:
    catalogue, counts = Catalogue(), {}
    for item in log.items:
        catalogue.put(item.model_copy(update={"available": True}))
    if not log.items:
        for item_id in dict.fromkeys(event.item_id for event in log.events() if event.item_id):
            catalogue.intern(item_id)
    for quota in policy.quota:
        # Every item was of every age once.
        ageless = quota.model_copy(update={"match": {n: c for n, c in quota.match.items() if n != AGE_FIELD}})
        counts[quota.name] = int(Rule.of(ageless, catalogue, 0).covered[:-1].sum())
        if not counts[quota.name]:
            raise PolicyError(f"quota {quota.name!r} matches no item: {_likely_cause(ageless, catalogue)}")
    return counts


def _nearest(wanted: str, known: list[str]) -> str:
    spelling = {name.casefold(): name for name in known}
    close = difflib.get_close_matches(wanted.casefold(), spelling, n=3, cutoff=0)
    return ", ".join(repr(spelling[name]) for name in close)


def _likely_cause(quota: Quota, catalogue: Catalogue) -> str:
    fields = sorted(
        {"item_id"} | {n for item in catalogue.items if item for n, v in item if v not in (None, [])}
    )
    for name in quota.fields:
        if name not in fields:
            advice = "" if catalogue.has_listings else " (give a catalogue with --items)"
            return f"no item has a field {name!r}; the nearest are {_nearest(name, fields)}{advice}"
    for name, condition in quota.match.items():
        if not catalogue.matching({name: condition}, 0)[:-1].any():
            wanted = label_of(condition.any_of[0]) if condition.any_of else ""
            values = _nearest(wanted, list(catalogue.field(name).vocabulary)[:100_000])
            return f"no item's {name} is {wanted or 'in that range'!r}; the nearest values are {values}"
    return "each of its conditions matches some item, but none matches them all"
