"""The policies of a backtest, and which of a log's requests belong to them."""

from collections.abc import Sequence
from dataclasses import replace

from slatepace.backtest.visits import Visit
from slatepace.engine.hashing import stable_fraction
from slatepace.schemas.errors import MessageError, PolicyError
from slatepace.schemas.inheritance import rule_lists
from slatepace.schemas.policy import DEFAULT_SURFACE, Policy
from slatepace.schemas.rules import Campaign, Quota, RuleSpec
from slatepace.state.snapshot import Snapshot

Policies = Policy | Sequence[Policy]


def _as_replayed(policy: Policy) -> Policy:
    """The log's impressions are not of these slates, so a campaign counts every slot as seen."""
    campaigns = [
        each.model_copy(update={"slots": each.count, "impressions": None}) for each in policy.campaign
    ]
    own = {"campaign": campaigns} if campaigns else {}
    return policy.model_copy(update=own | {"arm": [], "pacing_sample": 0})


class Surfaces:
    """One policy for each surface, with the default one first and arms left out.

    `rules` has each rule under its name or, among several policies, a surface's own as `surface/name`.
    """

    def __init__(self, policies: Policies) -> None:
        given = [policies] if isinstance(policies, Policy) else list(policies) or [Policy()]
        self.given = sorted(given, key=lambda policy: policy.name != DEFAULT_SURFACE)
        self.policies = list(map(_as_replayed, self.given))
        self._names, self._snapshot = {policy.name.casefold() for policy in given}, Snapshot()
        if len(self._names) < len(given):
            raise PolicyError("two policies have the same name; give each the name of its surface")
        self.rules: dict[str, RuleSpec] = {}
        for policy in self.policies:
            self._snapshot.put_policy(policy)
            prefix = "" if len(given) == 1 or policy.name == DEFAULT_SURFACE else f"{policy.name}/"
            self.rules |= {prefix + rule.name: rule for rule in policy.rules}

    @property
    def default(self) -> Policy:
        return self.served(DEFAULT_SURFACE)

    @property
    def paces_traffic(self) -> bool:
        return any(
            isinstance(rule, Campaign) or (isinstance(rule, Quota) and rule.scope == "traffic")
            for rule in self.rules.values()
        )

    def owner_of(self, rule: str) -> Policy:
        """The policy, as it was given, that has the rule of this name, or else the first."""
        own = (policy for policy in self.given for each in policy.rules if each is self.rules.get(rule))
        return next(own, self.given[0])

    def served(self, name: str) -> Policy:
        """A surface's policy with what it takes from the default one."""
        return self._snapshot.surfaces[name.casefold()].variants[None].policy

    def dealt(self, visit: Visit) -> Visit:
        """A request that was made up names no surface, so its user is dealt to one."""
        if visit.is_logged:
            return visit
        policy = self.policies[int(stable_fraction("surface", visit.user) * len(self.policies))]
        return replace(visit, request=visit.request.model_copy(update={"surface": policy.name}))

    def takes(self, visit: Visit) -> bool:
        """Whether one of these policies would answer the request, or a row of it."""
        if not visit.is_logged:
            return True
        try:
            self._snapshot.check_surface(visit.request)
        except MessageError:
            return False
        served = (self._snapshot.variant_for(slate.request).policy for slate in visit.slates())
        return any(policy.name.casefold() in self._names for policy in served)

    def replaced_by(self, others: Policies) -> "Surfaces":
        """These policies with others in place, by surface. One replaces a lone one whatever its name."""
        new = Surfaces(others).given
        if len(new) == len(self.given) == 1:
            return Surfaces(new[0].model_copy(update={"name": self.given[0].name}))
        return Surfaces(list({policy.name.casefold(): policy for policy in (*self.given, *new)}.values()))

    def brought_forward(self, start: float, end: float) -> tuple["Surfaces", list[str]]:
        """Moves the rules that begin after `end` together, the first of them to `start`, and names them."""
        starts = {name: at for name, rule in self.rules.items() if (at := rule.starts_at or 0) > end}
        lead = min(starts.values(), default=start) - start

        def moved(rule: RuleSpec) -> RuleSpec:
            if rule.starts_at is None or rule.starts_at <= end:
                return rule
            times = {"starts_at": rule.starts_at - lead, "ends_at": rule.ends_at and rule.ends_at - lead}
            return rule.model_copy(update=times)

        policies = [
            policy.model_copy(update={key: list(map(moved, own)) for key, own in rule_lists(policy).items()})
            for policy in self.given
        ]
        return Surfaces(policies), list(starts)
