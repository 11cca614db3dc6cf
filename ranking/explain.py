"""Tells in plain words why each item of a slate is where it is."""

from collections.abc import Mapping, Sequence

from slatepace.ranking.exploration import EXPLORATION
from slatepace.schemas.outputs import Pacing, QuotaOutcome, RankedItem, Recommendation, Why

CAUSES = {
    "unavailable": "withdrawn, expired or not yet published",
    "exclude": "excluded by the request",
    "filter": "outside the request's filter",
    "dislike": "disliked",
    "block_author": "by a blocked author",
    "hide_own": "the user's own (hide_own)",
    "anchor": "the page's own item (anchor)",
    "earlier_row": "already in an earlier row",
    "unknown_item": "not in the catalogue, so that the exclusions could not check them",
    "consumed": "already consumed",
}
STANDINGS = {
    None: "{:.6g} against {:.6g}",
    "traffic": "{:.2%} of recent slots against {:.2%}",
    "floor": "{:,.0f} of {:,.0f} values on pace",
    "campaign": "{:,.0f} delivered against a plan of {:,.0f} so far",
}
SCORERS = {"caller": "the request", "model": "the model", "popularity": "popularity"}


def explain(recommendation: Recommendation, pacing: Sequence[Pacing], titles: Mapping[str, str]) -> str:
    if recommendation.rows:
        return "\n\n".join(explain(row, pacing, titles) for row in recommendation.rows)
    steps = {step.position: step for step in pacing if step.row == recommendation.name}
    lines = [*_background(recommendation), *map(_quota_line, recommendation.quotas), ""]
    for item in recommendation.items:
        name = f"{titles[item.item_id]} ({item.item_id})" if item.item_id in titles else item.item_id
        lines.append(f"{item.position:>3}. {name}: {_why(item, steps.get(item.position), recommendation)}.")
    lines += [_fate(item_id, why) for item_id, why in recommendation.why.items()]
    # Ids and titles are other people's text, which must not steer a terminal.
    return "\n".join("".join(letter if letter.isprintable() else " " for letter in line) for line in lines)


def _background(answer: Recommendation) -> list[str]:
    arm = f", arm {answer.arm}" if answer.arm else ""
    model = answer.model_version or "none"
    row = f", row {answer.name}," if answer.name else ""
    user = f"user {answer.user_id}" if answer.user_id else "a guest"
    weights = ", ".join(f"{name} {weight:.0%}" for name, weight in answer.preference.items())
    lines = [
        f"Request {answer.request_id}{row} for {user} (group {answer.group}).",
        f"Policy {answer.surface}, version {answer.policy_version}{arm}; model {model}.",
        f"Preference: {weights}. "
        + (
            f"It chose point {answer.front.point} of front {answer.front.version}."
            if answer.front
            else "No front applied, so only relevance and quotas counted."
        ),
    ]
    lines += [f"The guardrail '{name}' shifted the preference." for name in answer.guardrails]
    if answer.scored_by:
        lines.append(f"Scores came from {SCORERS[answer.scored_by]}.")
    if answer.degraded:
        lines.append("The request had waited too long, so it was answered without the model.")
    for cause, count in answer.removed.items():
        lines.append(f"Left out: {count:,} {CAUSES.get(cause, f'by the rule {cause!r}')}.")
    return lines


def _fate(item_id: str, why: Why) -> str:
    rule = f" ({why.rule})" if why.rule else ""
    rank = f", number {why.relevance_rank} by relevance" if why.relevance_rank else ""
    return f"Asked about {item_id}: {why.cause.replace('_', ' ')}{rule}{rank}."


def _quota_line(quota: QuotaOutcome) -> str:
    outcome = "met" if quota.met else f"not met: {quota.reason}"
    standing = STANDINGS[quota.kind].format(quota.achieved, quota.target)
    return f"{_kind_of(quota).capitalize()} '{quota.name}': {standing}, {outcome}."


def _kind_of(quota: QuotaOutcome) -> str:
    return quota.kind if quota.kind in ("campaign", "floor") else "quota"


def _why(item: RankedItem, step: Pacing | None, answer: Recommendation) -> str:
    if item.propensity is not None:
        return f"a new item in the {EXPLORATION} slot, drawn with probability {item.propensity:.3g}"
    if step is None:
        return f"relevance {item.score:.3g}; no pacing was kept for this request"
    reasons = [f"number {step.relevance_rank} by relevance among those shortlisted"]
    for verb, sign in (("raised", 1), ("lowered", -1)):
        if named := [
            f"'{label}' ({points:+.2g})" for label, points in step.tastes.items() if points * sign > 0
        ]:
            reasons.append(f"{verb} by the taste in {', '.join(named)}")
    counted = {each.name: each for each in step.constraints if each.contribution}
    kinds = {quota.name: _kind_of(quota) for quota in answer.quotas}
    for name in step.placed_by:
        if name == EXPLORATION:
            reasons.append(f"the {EXPLORATION} slot kept a better item out of this position")
        else:
            reasons.append(f"the {kinds.get(name, 'quota')} '{name}' put it ahead of a more relevant item")
    reasons += [f"counts toward '{name}' ({each.cumulative:g} so far)" for name, each in counted.items()]
    reasons += [
        f"the boost '{name}' added {lift:+.3g} to its relevance" for name, lift in step.boosts.items()
    ]
    if not step.placed_by and not step.boosts and step.relevance_rank > item.position:
        if step.objective_bonus > 0:
            reasons.append("moved up by the user's preference")
        else:
            fit = "its fit with the items above it" + (" or the user's preference" if answer.front else "")
            reasons.append(f"moved up by {fit}, or past items that were just shown")
    return "; ".join(reasons)
