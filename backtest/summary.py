"""Gathers the rules' costs into the results, and puts the main one in a sentence."""

from collections.abc import Mapping

from slatepace.backtest.costs import CostEstimator
from slatepace.backtest.intervals import Estimate
from slatepace.backtest.recording import (
    EVERY_RULE,
    NO_OBJECTIVES,
    OTHER,
    POLICY,
    RELEVANCE_ONLY,
    Recording,
    without,
)
from slatepace.backtest.results import Contrast, Results, RuleCost, Weaknesses
from slatepace.backtest.served import Served
from slatepace.schemas.rules import RuleSpec


def add_costs(
    results: Results,
    estimator: CostEstimator,
    recording: Recording,
    rules: Mapping[str, RuleSpec],
    studied: str,
    titles: Mapping[str, str],
) -> None:
    """The `studied` rule leads, or else the first that applies to any request."""

    def paired(rule: str) -> tuple[CostEstimator, list[Served], list[Served]]:
        own = estimator.among([visit for visit in estimator.visits if recording.has(without(rule), visit)])
        return own, recording.served(without(rule), own.visits), recording.served(EVERY_RULE, own.visits)

    costs = {}
    for name, rule in rules.items():
        own, before, after = paired(name)
        costs[name] = own.cost(name, rule, before, after)
    leading = next((name for name in (studied, *costs) if name in costs and costs[name].requests), "")
    served = {
        label: recording.served(label, estimator.visits)
        for label in (OTHER, RELEVANCE_ONLY, NO_OBJECTIVES, POLICY)
        if recording.has(label, estimator.visits[0])
    }
    slates = {label: estimator.slates(each, leading) for label, each in served.items()}
    results.prices, results.weaknesses = list(costs.values()), Weaknesses(**recording.weaknesses)
    results.served = {
        label: each.measures(estimator.bootstrap) for label, each in slates.items() if label != OTHER
    }
    results.contrasts = [
        Contrast(before=label, after=POLICY, changes=estimator.changes(slates[label], slates[POLICY]))
        for label in slates
        if label != POLICY and (costs or label != NO_OBJECTIVES)
    ]
    results.answer = in_a_sentence(
        costs[leading] if leading and OTHER not in slates else results.contrasts[0]
    )
    own, before, after = paired(leading) if leading else (estimator, served[RELEVANCE_ONLY], served[POLICY])
    results.examples = own.examples(leading, before, after, titles)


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
