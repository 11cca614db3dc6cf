"""Gathers the rules' costs into the results, and puts the main one in a sentence."""

from collections.abc import Mapping

from slatepace.backtest.costs import Judge
from slatepace.backtest.intervals import Estimate
from slatepace.backtest.recording import NO_OBJECTIVES, POLICY, RELEVANCE_ONLY, Recording, Served, without
from slatepace.backtest.results import Contrast, Results, RuleCost, Weaknesses
from slatepace.schemas.policy import Policy

OTHER = "the other policy"


def add_costs(
    results: Results,
    judge: Judge,
    recording: Recording,
    compared: Recording | None,
    policy: Policy,
    studied: str,
    titles: Mapping[str, str],
) -> None:
    def served(label: str) -> list[Served]:
        return recording.served(label, judge.visits)

    costs = {rule.name: judge.cost(rule, served(without(rule.name)), served(POLICY)) for rule in policy.rules}
    slates = {
        label: judge.slates(served(label), studied) for label in (RELEVANCE_ONLY, NO_OBJECTIVES, POLICY)
    }
    results.prices, results.weaknesses = list(costs.values()), Weaknesses(**recording.weaknesses)
    results.served = {label: each.measures(judge.bootstrap) for label, each in slates.items()}
    if compared:
        slates[OTHER] = judge.slates(compared.served(POLICY, judge.visits), studied)
    results.contrasts = [
        Contrast(before=label, after=POLICY, changes=judge.changes(slates[label], slates[POLICY]))
        for label in (OTHER, RELEVANCE_ONLY, NO_OBJECTIVES)
        if label in slates and (costs or label != NO_OBJECTIVES)
    ]
    rule = studied or next(iter(costs), "")
    results.answer = in_a_sentence(costs[rule] if rule and not compared else results.contrasts[0])
    before = served(without(rule) if rule else RELEVANCE_ONLY)
    results.examples = judge.examples(rule, before, served(POLICY), titles)


def _effect(name: str, change: Estimate) -> str:
    return f"{name} by {change.value:+.1%} (95% interval {change.low:+.1%} to {change.high:+.1%})".replace(
        "-", "−"
    )


def in_a_sentence(finding: RuleCost | Contrast) -> str:
    overall = finding.changes[0]
    if isinstance(finding, Contrast):
        subject = f"Against {finding.before}, {finding.after}"
    elif finding.share_before is None:
        subject = f"The rule “{finding.rule}” binds in {finding.binds:.0%} of slates and"
    else:
        shares = f"from {finding.share_before:.0%} to {finding.share_after:.0%}"
        subject = f"The rule “{finding.rule}” takes its items {shares} of the slate and"
    if overall.hits is None:
        cause = overall.too_little or "the hits come from too few users"
        return f"{subject} has a cost that this log cannot measure: {cause}."
    value = f", and {_effect('value', overall.value)}" if overall.value else ""
    return f"{subject} changes {_effect('hits', overall.hits)}{value}."
