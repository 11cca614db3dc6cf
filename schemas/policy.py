"""The policy: everything that the business can change without retraining."""

import hashlib
import json
import math
from collections import Counter
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from slatepace.schemas.errors import describe
from slatepace.schemas.fields import MINUTE, Duration, EventType, Id, ObjectiveName, Share, Text
from slatepace.schemas.learning import DIVERSITY_GUARDRAIL, SIGNALS, Guardrail, NewItems, Preferences
from slatepace.schemas.rules import Eta, FrequencyCap, Quota, Repeats, RuleSpec, Section

DEFAULT_SURFACE = "default"
DEFAULT_ETA = 2.0
MAX_QUOTAS = 24


class Arm(Section):
    """A share of users in an experiment. Each key of `policy` replaces the same key of the main policy."""

    name: Text
    share: float = Field(gt=0, le=1)
    policy: dict[str, Any] = Field(default_factory=dict)


class Policy(Section):
    """`name` is the surface that it serves. Without a `version`, its content's hash stands for one."""

    name: Id = DEFAULT_SURFACE
    version: Id | None = None
    relevance_budget: Share = 0.02
    objectives: list[ObjectiveName] = Field(["click", "depth", "diversity", "novelty"], min_length=1)
    floors: dict[ObjectiveName, Share] = Field(default_factory=dict)
    selection: Literal["weighted-sum", "nearest"] = "weighted-sum"
    front_period: Duration = 5 * MINUTE
    decoder: Literal["default", "spdd-paper"] = "default"
    eta: Eta = DEFAULT_ETA
    feedback: Share = 0.3
    pacing_sample: Share = 1.0
    positive_types: list[EventType] | None = Field(None, min_length=1)
    hide_own: Text | None = None
    repeats: Repeats = Field(default_factory=Repeats)
    preferences: Preferences = Field(default_factory=Preferences)
    new_items: NewItems = Field(default_factory=NewItems)
    quota: list[Quota] = Field(default_factory=list, max_length=MAX_QUOTAS)
    frequency_cap: list[FrequencyCap] = Field(default_factory=list, max_length=MAX_QUOTAS)
    guardrail: list[Guardrail] = Field([DIVERSITY_GUARDRAIL], max_length=MAX_QUOTAS)
    experiment: Text = "experiment"
    arm: list[Arm] = Field(default_factory=list, max_length=16)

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
        for arm in self.arm:
            if fixed := {"name", "version", "arm", "experiment", "positive_types"} & set(arm.policy):
                raise ValueError(f"arm {arm.name!r}: policy.{min(fixed)} cannot differ between arms")
            if isinstance(learning := arm.policy.get("preferences"), dict) and "signals" in learning:
                raise ValueError(f"arm {arm.name!r}: policy.preferences.signals cannot differ between arms")
            try:
                self.for_arm(arm)
            except ValidationError as error:
                raise ValueError(f"arm {arm.name!r}: policy.{describe(error)}") from None
        return self

    @property
    def rules(self) -> list[RuleSpec]:
        """The rules of every kind, with the quotas in their order of rank."""
        return [rule for rules in self._rule_lists().values() for rule in rules]

    def _rule_lists(self) -> dict[str, list[RuleSpec]]:
        lists = {key: value for key, value in self if isinstance(value, list) and value}
        return {key: value for key, value in lists.items() if isinstance(value[0], RuleSpec)}

    def without(self, *rules: RuleSpec) -> "Policy":
        lists = self._rule_lists().items()
        return self.changed(**{key: [each for each in own if each not in rules] for key, own in lists})

    def digest(self) -> str:
        content = json.dumps(self.model_dump(mode="json"), sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()[:12]

    def resolved_version(self) -> str:
        return self.version or self.digest()

    def changed(self, **keys: Any) -> "Policy":
        """A validated copy with these keys replaced."""
        return Policy.model_validate(dict(self) | keys)

    def for_arm(self, arm: Arm) -> "Policy":
        return self.changed(**arm.policy, arm=[], version=self.resolved_version())
