"""What a rule matches in a catalogue and, when that is nothing, what was probably meant."""

from collections.abc import Iterable

import numpy as np

from slatepace.engine.arrays import Mask
from slatepace.ranking.rules import Rule
from slatepace.ranking.rules.base import has_field
from slatepace.schemas.rules import RuleSpec
from slatepace.schemas.spelling import nearest
from slatepace.state.catalogue import Catalogue
from slatepace.state.fields import label_of
from slatepace.state.item_table import AGE_FIELD

# Enough to suggest a spelling, and few enough to refuse quickly.
MOST_ITEMS_READ, MOST_VALUES_READ = 10_000, 100_000


def covered_items(spec: RuleSpec, catalogue: Catalogue, now: float) -> Mask:
    return Rule.of(spec, catalogue, now).covered & catalogue.members()


def unknown_fields(names: Iterable[str], catalogue: Catalogue) -> list[str]:
    """Those of these fields that no item has."""
    own = (name for name in dict.fromkeys(names) if name not in ("item_id", AGE_FIELD))
    return [name for name in own if not has_field(catalogue, name).any()]


def no_such_field(name: str, catalogue: Catalogue) -> str:
    rows = np.flatnonzero(catalogue.members())
    items = (catalogue.get(catalogue.ids[row]) for row in rows[:: len(rows) // MOST_ITEMS_READ + 1].tolist())
    known = {"item_id", AGE_FIELD} | {
        key for item in items for key, own in item or () if own not in (None, [])
    }
    return f"no item has a field {name!r}; the nearest are {nearest(name, sorted(known))}"


def why_unmatched(spec: RuleSpec, catalogue: Catalogue, now: float) -> str:
    """The likely cause, for a rule that covers no item."""
    if unknown := unknown_fields(spec.fields, catalogue):
        return no_such_field(unknown[0], catalogue)
    for name, condition in spec.match.items():
        if (catalogue.matching({name: condition}, now) & catalogue.members()).any():
            continue
        if not condition.any_of:
            return f"no item's {name} meets {condition.model_dump(exclude_none=True)}"
        wanted, values = label_of(condition.any_of[0]), list(catalogue.field(name).vocabulary)
        others = [value for value in values[:MOST_VALUES_READ] if value != wanted]
        return f"no item's {name} is {wanted!r}; the nearest values are {nearest(wanted, others)}"
    if not (catalogue.matching(spec.match, now) & catalogue.members()).any():
        return "each of its conditions matches some item, but none matches them all"
    return f"no matching item has a usable {spec.fields[-1]}"


def missed_spellings(spec: RuleSpec, catalogue: Catalogue, now: float) -> list[str]:
    """For each field, the values that differ from the rule's only in case or spaces, and so escape it."""
    found = []
    for name, condition in spec.match.items():
        if not condition.any_of:
            continue
        listed = {label_of(value) for value in (*condition.any_of, *(condition.none_of or ()))}
        folded = {label_of(value).strip().casefold() for value in condition.any_of}
        values = catalogue.field(name).vocabulary
        if alike := [value for value in values if value.strip().casefold() in folded and value not in listed]:
            wider = spec.match | {name: condition.model_copy(update={"any_of": alike})}
            missed = catalogue.matching(wider, now) & ~catalogue.matching(spec.match, now)
            if count := int((missed & catalogue.members()).sum()):
                found.append(f"{count:,} with {name} spelt {', '.join(map(repr, alike[:5]))}")
    return found
