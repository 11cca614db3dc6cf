"""How each rule has fared, from the recommendations and pacing events that were served under it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from pydantic import BaseModel

from slatepace.ranking.explain import CAUSES
from slatepace.schemas.outputs import Pacing, QuotaOutcome, Recommendation
from slatepace.state.snapshot import Variant

MOST_COSTED_SLATES = 20_000

# A surface, an arm and a rule's name.
Key = tuple[str, str | None, str]


class RuleStatus(BaseModel):
    """One rule on one surface or arm, over the `slates` that it applied to.

    `met` is a share of those, and `removed`, `boosted` and `relevance_cost` are means over them. Answers do
    not say where an exclusion applied, so its `slates` are all of the surface's. `latest` is a quota's or a
    campaign's outcome in the newest one.
    """

    surface: str
    arm: str | None
    rule: str
    kind: str
    slates: int = 0
    met: float | None = None
    removed: float | None = None
    boosted: float | None = None
    relevance_cost: float | None = None
    latest: QuotaOutcome | None = None


@dataclass
class _Tally:
    slates: int = 0
    met: int = 0
    removed: int = 0
    boosted: int = 0
    costed_slates: int = 0
    cost: float = 0.0
    latest: QuotaOutcome | None = None
    latest_at: float = float("-inf")


def rule_statuses(
    variants: Sequence[Variant], answers: Iterable[Recommendation], pacing: Iterable[Pacing]
) -> list[RuleStatus]:
    """The rules of these variants or, with none, every rule that the answers name."""
    tallies, totals, kinds = (
        defaultdict[Key, _Tally](_Tally),
        Counter[tuple[str, str | None]](),
        dict[Key, str](),
    )
    costed: dict[tuple[str, str | None], Recommendation] = {}
    for slate in (row for answer in answers for row in answer.rows or [answer]):
        place = slate.surface.casefold(), slate.arm
        totals[place] += 1
        for outcome in slate.quotas:
            tally, kinds[*place, outcome.name] = (
                tallies[*place, outcome.name],
                "campaign" if outcome.kind == "campaign" else "quota",
            )
            tally.slates, tally.met = tally.slates + 1, tally.met + outcome.met
            if slate.timestamp >= tally.latest_at:
                tally.latest, tally.latest_at = outcome, slate.timestamp
        for name, count in slate.boosted.items():
            tally, kinds[*place, name] = tallies[*place, name], "boost"
            tally.slates, tally.boosted = tally.slates + 1, tally.boosted + count
        for name in slate.removed.keys() - CAUSES:
            tallies[*place, name].removed += slate.removed[name]
            kinds.setdefault((*place, name), "exclusion or cap")
        if len(costed) < MOST_COSTED_SLATES and "relevance" in slate.objectives:
            costed.setdefault((slate.request_id, slate.name), slate)
    for slate, steps in _with_steps(costed, pacing):
        costs = relevance_costs(slate, steps)
        for name in {*slate.boosted, *(outcome.name for outcome in slate.quotas)}:
            tally = tallies[slate.surface.casefold(), slate.arm, name]
            tally.costed_slates, tally.cost = tally.costed_slates + 1, tally.cost + costs.get(name, 0.0)
    if variants:
        kinds = {
            (variant.policy.name.casefold(), variant.arm, rule.name): rule.kind_name
            for variant in variants
            for rule in variant.policy.rules
        }
    return [_status(key, kind, tallies[key], totals[key[:2]]) for key, kind in kinds.items()]


def _status(key: Key, kind: str, tally: _Tally, surface_slates: int) -> RuleStatus:
    only_removes = kind not in ("quota", "campaign", "boost")
    slates = surface_slates if only_removes else tally.slates
    found = RuleStatus(surface=key[0], arm=key[1], rule=key[2], kind=kind, slates=slates, latest=tally.latest)
    if slates:
        found.met = tally.met / slates if tally.latest else None
        found.removed = tally.removed / slates if only_removes or tally.removed else None
        found.boosted = tally.boosted / slates if kind == "boost" else None
        found.relevance_cost = tally.cost / tally.costed_slates if tally.costed_slates else None
    return found


def _with_steps(
    slates: dict[tuple[str, str | None], Recommendation], pacing: Iterable[Pacing]
) -> Iterator[tuple[Recommendation, list[Pacing]]]:
    """Each slate that has a pacing event for every position, once. It takes them out of `slates`."""
    found = defaultdict[object, dict[int, Pacing]](dict)
    for step in pacing:
        if not slates:
            return
        slate = slates.get(key := (step.request_id, step.row))
        if (
            slate
            and step.position <= len(slate.items)
            and slate.items[step.position - 1].item_id == step.item_id
        ):
            found[key][step.position] = step
            if len(found[key]) == len(slate.items):
                yield slates.pop(key), list(found.pop(key).values())


def relevance_costs(slate: Recommendation, steps: Sequence[Pacing]) -> dict[str, float]:
    """The relevance that a slate lacks beside the best eligible items, by the rule behind it.

    The loss is divided among the items from outside the best, by how far each scores below those. An item's
    part goes evenly to the rules that placed or lifted it, and to none if it was the objectives' choice.
    """
    best = [step.relevance for step in steps if step.relevance_rank <= len(steps)]
    others = [step for step in steps if step.relevance_rank > len(steps)]
    bar = min(best, default=max(step.relevance for step in steps))
    gaps = [max(bar - step.relevance, 0) + 1e-12 for step in others]
    loss, costs = max(1 - slate.objectives["relevance"], 0), defaultdict[str, float](float)
    for step, gap in zip(others, gaps, strict=True):
        rules = {*step.placed_by, *(name for name, lift in step.boosts.items() if lift > 0)}
        for name in rules:
            costs[name] += loss * gap / sum(gaps) / len(rules)
    return costs
