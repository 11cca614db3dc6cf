"""Whether a rule applies to a request: its times, and its `when` and `unless` on the request's context."""

import math
import operator
from collections.abc import Mapping
from typing import Any

from slatepace.schemas.fields import plain_name
from slatepace.schemas.match import Condition, Match
from slatepace.schemas.rules import RuleSpec
from slatepace.state.fields import label_of, number_of

# Each field's values as folded text, by its plain name. A field with no value is left out.
PlainContext = dict[str, tuple[str, ...]]
COMPARISONS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


def plain_context(context: Mapping[str, Any]) -> PlainContext:
    plain: PlainContext = {}
    for name, value in context.items():
        given = value if isinstance(value, list) else [value]
        if labels := tuple(filter(None, (_folded(each) for each in given if each is not None))):
            plain[plain_name(name)] = plain.get(plain_name(name), ()) + labels
    return plain


def _folded(value: Any) -> str:
    return label_of(value).strip().casefold()


def applies(rule: RuleSpec, context: PlainContext, now: float) -> bool:
    """A rule that fails closed also applies when the context cannot answer one of its conditions."""
    if not rule.is_active(now):
        return False
    when, unless = _answers(rule.when, context), _answers(rule.unless, context)
    if rule.fails_closed and None in (*when, *unless):
        return True
    return _holds(rule.when, when) and not (rule.unless and _holds(rule.unless, unless))


def _holds(match: Match, answers: list[bool | None]) -> bool:
    """As with items, a missing field fails every condition except `not`."""
    return all(
        condition.model_dump(exclude_none=True).keys() == {"not"} if answer is None else answer
        for condition, answer in zip(match.values(), answers, strict=True)
    )


def _answers(match: Match, context: PlainContext) -> list[bool | None]:
    return [_answer(condition, context.get(plain_name(name), ())) for name, condition in match.items()]


def _answer(condition: Condition, labels: tuple[str, ...]) -> bool | None:
    """None if the field is missing, or is not the one number that a range needs."""
    bounds = [(compare, getattr(condition, key)) for key, compare in COMPARISONS.items()]
    bounds = [(compare, bound) for compare, bound in bounds if bound is not None]
    number = number_of(labels[0]) if bounds and len(labels) == 1 else math.nan
    if not labels or (bounds and not math.isfinite(number)):
        return None
    if condition.any_of is not None and set(map(_folded, condition.any_of)).isdisjoint(labels):
        return False
    if condition.none_of is not None and not set(map(_folded, condition.none_of)).isdisjoint(labels):
        return False
    return all(compare(number, bound) for compare, bound in bounds)
