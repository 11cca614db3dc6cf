"""The policy: everything that the business can change without retraining."""

import hashlib
import json
import math
from collections import Counter
from typing import Any, Literal, Self, get_args

from pydantic import Field, ValidationError, field_validator, model_validator
from pydantic_core import PydanticCustomError

from slatepace.schemas.errors import describe
from slatepace.schemas.fields import MINUTE, Duration, EventType, Id, ObjectiveName, Share, Text
from slatepace.schemas.inheritance import extended, rule_lists
from slatepace.schemas.learning import DIVERSITY_GUARDRAIL, SIGNALS, Guardrail, NewItems, Preferences, Tastes
from slatepace.schemas.rules import (
    Boost,
    Campaign,
    Eta,
    Exclusion,
    FrequencyCap,
    Quota,
    Repeats,
    RuleSpec,
    Section,
)

DEFAULT_SURFACE = "default"
DEFAULT_ETA = 2.0
MAX_RULES, MAX_QUOTAS = 200, 24
NOT_INHERITED = {"name", "version", "experiment", "arm"}


class Arm(Section):
    """A share of users in an experiment.

    Each key of `policy` replaces the main policy's whole or, with `extends`, is laid over it.
    """

    name: Text
    share: float = Field(gt=0, le=1)
    extends: Literal["main"] | None = None
    policy: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _extends_may_stand_in_policy(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(own := given.get("policy"), dict) and "extends" in own:
            return given | {
                "extends": own["extends"],
                "policy": {k: v for k, v in own.items() if k != "extends"},
            }
        return given


class Policy(Section):
    """The rules and settings of one surface. docs/policy.md describes each key.

    `name` is the surface that it serves. Without a `version`, its content's hash stands for one.

    Raises:
        pydantic.ValidationError: A key is unknown or invalid. `Ranker` and `Client` raise `PolicyError`.

    >>> Policy(quota=[{"name": "once", "per": "author", "max_count": 1}]).quota[0].max_count
    1
    """

    name: Id = DEFAULT_SURFACE
    version: Id | None = None
    extends: Literal["default"] | None = None
    scores: Literal["auto", "caller"] = "auto"
    unknown_items: Literal["remove", "serve"] | None = None
    relevance_budget: Share = 0.02
    objectives: list[ObjectiveName] = Field(["click", "depth", "diversity", "novelty"], min_length=1)
    floors: dict[ObjectiveName, Share] = Field(default_factory=dict)
    selection: Literal["on-demand", "weighted-sum", "nearest"] | None = None
    front_period: Duration = 5 * MINUTE
    decoder: Literal["default", "spdd-paper"] = "default"
    eta: Eta = DEFAULT_ETA
    feedback: Share | None = None
    pacing_sample: Share = 1.0
    positive_types: list[EventType] | None = Field(None, min_length=1)
    hide_own: Text | None = None
    repeats: Repeats = Field(default_factory=Repeats)
    tastes: Tastes = Field(default_factory=Tastes)
    preferences: Preferences = Field(default_factory=Preferences)
    new_items: NewItems = Field(default_factory=NewItems)
    quota: list[Quota] = Field(default_factory=list, max_length=MAX_RULES)
    campaign: list[Campaign] = Field(default_factory=list, max_length=MAX_RULES)
    exclude: list[Exclusion] = Field(default_factory=list, max_length=MAX_RULES)
    boost: list[Boost] = Field(default_factory=list, max_length=MAX_RULES)
    frequency_cap: list[FrequencyCap] = Field(default_factory=list, max_length=MAX_RULES)
    guardrail: list[Guardrail] = Field([DIVERSITY_GUARDRAIL], max_length=MAX_QUOTAS)
    experiment: Text = "experiment"
    arm: list[Arm] = Field(default_factory=list, max_length=16)

    @field_validator("name")
    @classmethod
    def _default_in_any_case(cls, name: str) -> str:
        return DEFAULT_SURFACE if name.casefold() == DEFAULT_SURFACE else name

    @model_validator(mode="after")
    def _rules_are_within_limits(self) -> Self:
        for what, count, most in (
            ("rules", len(self.rules), MAX_RULES),
            ("quotas that apply to every request", sum(not q.is_conditional for q in self.quota), MAX_QUOTAS),
            ("hard quotas", sum(q.is_hard and not q.is_ban for q in self.quota), MAX_QUOTAS),
        ):
            if count > most:
                raise ValueError(f"{count} {what} are more than the limit of {most}")
        if self.extends and self.name == DEFAULT_SURFACE:
            raise ValueError("extends: only the policy of a named surface can extend the default one")
        return self

    @model_validator(mode="after")
    def _names_are_consistent(self) -> Self:
        for kind, names in (
            ("rule", [rule.name for rule in self.rules]),
            ("arm", [arm.name for arm in self.arm]),
            ("objective", self.objectives),
        ):
            if repeated := [name for name, count in Counter(names).items() if count > 1]:
                raise ValueError(f"the {kind} name {repeated[0]!r} is used twice")
        if unlisted := set(self.floors) - set(self.objectives):
            raise ValueError(f"floors: {min(unlisted)!r} is not among the objectives")
        return self

    @model_validator(mode="after")
    def _one_policy_reads_events(self) -> Self:
        if self.name != DEFAULT_SURFACE and (self.positive_types or self.preferences.signals != SIGNALS):
            raise ValueError(
                f"surfaces share what is learned from events, so only the policy named {DEFAULT_SURFACE!r} "
                "can set positive_types and preferences.signals"
            )
        return self

    @model_validator(mode="after")
    def _arms_are_whole_policies(self) -> Self:
        total = sum(arm.share for arm in self.arm)
        if self.arm and not math.isclose(total, 1, abs_tol=1e-6):
            raise ValueError(f"the arms' shares add up to {total:g}, not 1")
        for number, arm in enumerate(self.arm):
            if fixed := {"name", "version", "arm", "experiment", "positive_types"} & set(arm.policy):
                raise ValueError(f"arm {arm.name!r}: policy.{min(fixed)} cannot differ between arms")
            if isinstance(learning := arm.policy.get("preferences"), dict) and "signals" in learning:
                raise ValueError(f"arm {arm.name!r}: policy.preferences.signals cannot differ between arms")
            try:
                self.changed(**arm.policy, arm=[])
            except ValidationError as error:
                cause = f"arm {arm.name!r}: policy.{describe(error)}"
                place = "arm", number, "policy", *error.errors()[0]["loc"]
                raise PydanticCustomError("arm", "{cause}", {"cause": cause, "loc": place}) from None
        return self

    @property
    def rules(self) -> list[RuleSpec]:
        """The rules of every kind, with the quotas in their order of rank."""
        return [rule for rules in rule_lists(self).values() for rule in rules]

    def without(self, *rules: RuleSpec) -> "Policy":
        lists = rule_lists(self).items()
        return self.changed(**{key: [each for each in own if each not in rules] for key, own in lists})

    def written_keys(self, with_nulls: bool = True) -> dict[str, Any]:
        """The keys to store or send, as JSON. Under `extends`, one set to its default still counts."""
        extends = bool(self.extends) or any(arm.extends for arm in self.arm)
        return self.model_dump(
            mode="json", exclude_unset=extends, exclude_defaults=not extends, exclude_none=not with_nulls
        )

    def digest(self) -> str:
        content = json.dumps(self.model_dump(mode="json"), sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()[:12]

    def resolved_version(self) -> str:
        return self.version or self.digest()

    def changed(self, **keys: Any) -> "Policy":
        """A validated copy with these keys replaced."""
        return Policy.model_validate({key: getattr(self, key) for key in self.model_fields_set} | keys)

    def under(self, default: "Policy") -> "Policy":
        """This surface's policy as it is served, with what it takes from the default one."""
        policy = self
        if self.extends:
            keys = extended(default, self, NOT_INHERITED)
            # Both are valid, and neither may be refused because of the other.
            policy = self.model_copy(update=keys)
        return policy._keeping_exclusions_of(default)

    def for_arm(self, arm: Arm) -> "Policy":
        """The policy that an arm's users get."""
        # An arm's floors may name the main policy's objectives.
        own = Policy.model_validate({"objectives": get_args(ObjectiveName)} | arm.policy)
        own.model_fields_set.intersection_update(arm.policy)
        keys = extended(self, own, set()) if arm.extends else {key: getattr(own, key) for key in arm.policy}
        policy = self.model_copy(update=keys | {"arm": [], "version": self.resolved_version()})
        return policy._keeping_exclusions_of(self)

    def _keeping_exclusions_of(self, other: "Policy") -> "Policy":
        if not (missing := [rule for rule in other.exclude if rule not in self.exclude]):
            return self
        keys = {
            "exclude": [*missing, *self.exclude],
            "unknown_items": self.unknown_items or other.unknown_items,
        }
        return self.model_copy(update=keys)
