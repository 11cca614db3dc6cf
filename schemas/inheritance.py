"""What a surface takes from the default policy, and an arm from its main one."""

from typing import Any

from slatepace.schemas.rules import RuleSpec, Section


def extended(base: Section, own: Section, left_out: set[str]) -> dict[str, Any]:
    """The keys that `base` sets with those of `own` laid over them. Rules are added or replaced by name."""
    keys = {key: getattr(base, key) for key in base.model_fields_set - left_out}
    names = {rule.name: key for key, rules in rule_lists(own).items() for rule in rules}
    for key, rules in rule_lists(base).items():
        keys[key] = [rule for rule in rules if names.get(rule.name, key) == key]
    for key in own.model_fields_set:
        inherited, value = keys.get(key), getattr(own, key)
        if isinstance(inherited, Section):
            value = inherited.model_copy(update=extended(inherited, value, set()))
        elif key in rule_lists(base):
            value = list({rule.name: rule for rule in (*keys[key], *value)}.values())
        keys[key] = value
    return keys


def rule_lists(section: Section) -> dict[str, list[RuleSpec]]:
    """The keys that hold rules, with those rules."""
    lists = {key: value for key, value in section if isinstance(value, list) and value}
    return {key: value for key, value in lists.items() if isinstance(value[0], RuleSpec)}
