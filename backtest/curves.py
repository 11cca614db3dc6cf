"""Collects the cases on which one quota's trade-off curves are drawn."""

from collections.abc import Mapping

from slatepace.backtest.results import Comparison
from slatepace.backtest.scored_requests import ScoredRequest, add_feedback_slates, scored_request
from slatepace.backtest.tuning import ScoredRequests
from slatepace.backtest.visits import Visit
from slatepace.ranking.score import ScoredCandidates
from slatepace.schemas.errors import PolicyError
from slatepace.schemas.policy import Policy
from slatepace.schemas.rules import Quota, RuleSpec

LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7)


def studied_quota(rules: Mapping[str, RuleSpec], name: str | None, is_needed: bool) -> str:
    """The named quota or else the first on a share of the slate, or "". A ban has no other levels."""
    shares = [
        each for each, rule in rules.items() if isinstance(rule, Quota) and rule.is_share and not rule.is_ban
    ]
    found = next((each for each in shares if name in (None, each, rules[each].name)), "")
    if not found and (name or is_needed):
        names = ", ".join(shares) or "none"
        raise PolicyError(f"curves need a quota on a share of the whole slate; the policy has: {names}")
    return found


class CurveProbe:
    """Keeps the scores of the requests that a quota applies to. A maximum is a minimum of the other items."""

    def __init__(self, policy: Policy, name: str | None, every_method: bool) -> None:
        name = studied_quota({quota.name: quota for quota in policy.quota}, name, every_method)
        self._quota = quota = next((quota for quota in policy.quota if quota.name == name), None)
        self._every_method = every_method
        self._is_minimum = quota is None or quota.bounds(10)[0] > 0
        self._cases: list[tuple[Visit, ScoredRequest]] = []
        self.name = quota.name if quota else ""
        self.label = self.name if self._is_minimum else f"not {self.name}"
        self.level = self._own_level(10)

    def _own_level(self, k: int) -> float:
        if self._quota is None:
            return 0.0
        low, high = self._quota.bounds(k)
        if self._is_minimum:
            return self._quota.min_share or min(low / k, 1.0)
        return round(1 - (min(high / k, 1.0) if self._quota.max_share is None else self._quota.max_share), 9)

    @property
    def levels(self) -> list[float]:
        usual = LEVELS if self._is_minimum else [round(1 - level, 1) for level in LEVELS]
        return sorted({*usual, self.level} - {0.0})

    @property
    def sample(self) -> ScoredRequests:
        ordered = sorted(self._cases, key=lambda pair: (pair[0].time, pair[0].request.request_id))
        return ScoredRequests([case for _, case in ordered], [visit for visit, _ in ordered])

    def watch(self, scored: ScoredCandidates, visit: Visit) -> None:
        rule = next((rule for rule in scored.rules.rules if rule.spec is self._quota), None)
        if rule is None or not scored.k:
            return
        if not self._cases:
            self.level = self._own_level(scored.query.request.k)
        matches = scored.candidates.select(rule.matches)
        case = scored_request(scored, visit, matches == self._is_minimum, self._every_method)
        if self._every_method:
            add_feedback_slates(case, scored, [0.0, *self.levels])
        self._cases.append((visit, case))

    def tuned(self, policy: Policy, comparison: Comparison | None) -> Policy:
        """The policy with the η chosen for the quota's own level."""
        if (
            not comparison
            or self.level not in comparison.eta
            or not self._quota
            or self._quota.scope != "slate"
        ):
            return policy
        eta = {"eta": comparison.eta[self.level]}
        return policy.changed(
            quota=[each.model_copy(update=eta) if each.name == self.name else each for each in policy.quota]
        )
