"""Finds the rules that cannot hold together, even in a slate drawn from the whole catalogue."""

from collections.abc import Callable, Iterator, Sequence

from slatepace.ranking.query import Query
from slatepace.ranking.rank import rank
from slatepace.schemas.inputs import Request
from slatepace.schemas.outputs import QuotaOutcome
from slatepace.schemas.policy import Policy
from slatepace.schemas.rules import Exclusion, Quota, RuleSpec
from slatepace.state.records import User
from slatepace.state.snapshot import Snapshot, Variant

ALWAYS: dict[str, object] = {"when": {}, "unless": {}, "starts_at": None, "ends_at": None}


def applying_with(rule: RuleSpec, rules: Sequence[RuleSpec], now: float) -> list[RuleSpec]:
    """The rules that are sure to apply to a request that gets this one, when it is first in force."""
    moment, conditions = max(now, rule.starts_at or now), [({}, {}), (rule.when, rule.unless)]
    return [each for each in rules if each.is_active(moment) and (each.when, each.unless) in conditions]


def unmet_quotas(policy: Policy, snapshot: Snapshot, now: float, k: int) -> Iterator[tuple[RuleSpec, str]]:
    """Each quota that `rank` cannot meet in a slate of `k`, with the cause. One may come several times."""
    rules = [rule for rule in policy.rules if isinstance(rule, Exclusion | Quota)]
    in_slate = [rule for rule in rules if not isinstance(rule, Quota) or rule.scope == "slate"]
    trials: dict[tuple[int, ...], list[RuleSpec]] = {}
    for rule in rules:
        trial = applying_with(rule, in_slate, now)
        # A share that no slate can reach is not reached over traffic either.
        if isinstance(rule, Quota) and rule.kind == "traffic" and rule.min_share:
            trial += applying_with(rule, [rule], now)
        trials[tuple(map(id, trial))] = trial

    def unmet(trial: Sequence[RuleSpec]) -> dict[str, QuotaOutcome]:
        return _unmet(trial, snapshot, now, k)

    for trial in trials.values():
        for name in unmet(trial):
            quota = next(rule for rule in trial if rule.name == name and isinstance(rule, Quota))

            def fails(others: list[RuleSpec], quota: Quota = quota, trial: list[RuleSpec] = trial) -> bool:
                return quota.name in unmet([rule for rule in trial if rule is quota or rule in others])

            if alone := unmet([quota]).get(name):
                yield quota, f"cannot be met in a slate of {k}: {alone.reason}"
            else:
                causes = _fewest(fails, [], [rule for rule in trial if rule is not quota])
                names = ", ".join(repr(rule.name) for rule in causes)
                yield quota, f"conflicts with {names} in a slate of {k}, and gives way"


def _unmet(rules: Sequence[RuleSpec], snapshot: Snapshot, now: float, k: int) -> dict[str, QuotaOutcome]:
    """The quotas that a guest's slate misses, under these rules alone and without their conditions."""
    quotas = [
        rule.model_copy(
            update=ALWAYS | ({"scope": "slate", "max_share": None} if rule.kind == "traffic" else {})
        )
        for rule in rules
        if isinstance(rule, Quota)
    ]
    if not quotas:
        return {}
    exclusions = [rule.model_copy(update=ALWAYS) for rule in rules if isinstance(rule, Exclusion)]
    policy = Policy(relevance_budget=0, pacing_sample=0).model_copy(
        update={"quota": quotas, "exclude": exclusions}
    )
    request = Request(request_id="check", user_id=None, timestamp=now, k=k)
    (ranking,) = rank([Query.of(request, User(), snapshot, variant=Variant(policy))], snapshot)
    return {outcome.name: outcome for outcome in ranking.answer.recommendation.quotas if not outcome.met}


def _fewest(
    fails: Callable[[list[RuleSpec]], bool], kept: list[RuleSpec], others: list[RuleSpec]
) -> list[RuleSpec]:
    """A part of `others` that fails beside `kept`, and has no rule to spare. This is QuickXplain's search."""
    if fails(kept):
        return []
    if len(others) <= 1:
        return others
    first, second = others[: len(others) // 2], others[len(others) // 2 :]
    second = _fewest(fails, kept + first, second)
    return _fewest(fails, kept + second, first) + second
