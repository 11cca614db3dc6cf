"""The group agent: keeps one partition's part of the item and group aggregates."""

from math import exp2

from slatepace.agents.preference import Observation
from slatepace.engine.preference import statistics as counted
from slatepace.engine.preference.decay import HALF_LIVES_PER_ANCHOR
from slatepace.engine.preference.statistics import HALF_LIVES
from slatepace.state.records import GroupSums, Interaction, ItemSums

ANCHOR_LASTS = HALF_LIVES_PER_ANCHOR * min(HALF_LIVES)
# An item has one for each group and half-life. Its record travels as one message, so it needs a limit.
MOST_GROUP_SUMS = 5000


def count(sums: ItemSums, observation: Observation) -> None:
    """Adds an event to its item's counts."""
    event, counts = observation.event, sums.counts
    time = event.timestamp
    if time > sums.last_at:
        sums.last_at = time
        if time > sums.anchor + ANCHOR_LASTS:
            for column, half_life in enumerate(HALF_LIVES):
                counts[column] *= exp2((sums.anchor - time) / half_life)
            sums.anchor = time
    if time < sums.first_at:
        sums.first_at = time
    ahead, kind = time - sums.anchor, event.type
    lasting = exp2(ahead / counted.LASTING)
    if observation.is_positive or kind == "return":
        sign = 1 if observation.is_positive else -1
        for column in (counted.HOURS, counted.DAYS, counted.WEEKS, counted.YEARS):
            counts[column] += sign * exp2(ahead / HALF_LIVES[column])
    if kind == "impression":
        counts[counted.IMPRESSIONS] += lasting
        counts[counted.RECENT_IMPRESSIONS] += exp2(ahead / HALF_LIVES[counted.RECENT_IMPRESSIONS])
    elif kind == "click":
        counts[counted.LOOSE_CLICKS if event.request_id is None else counted.TIED_CLICKS] += lasting
    if observation.depth is not None:
        counts[counted.DEPTH] += observation.depth * lasting
        counts[counted.DEPTHS] += lasting
    if observation.is_positive and event.value is not None:
        counts[counted.VALUE] += event.value * lasting
        counts[counted.VALUES] += lasting


def add_interaction(sums: ItemSums, group: str, interaction: Interaction, sign: int) -> None:
    """Adds a member's interaction to their group's sums for the item, or with a sign of −1 takes it out."""
    time, _, weight, amount, impressions, half_life = interaction
    total = sums.groups.get((group, half_life))
    if total is None:
        if sign < 0 or len(sums.groups) >= MOST_GROUP_SUMS:
            return
        total = sums.groups[group, half_life] = GroupSums(time)
    elif time > total.anchor + HALF_LIVES_PER_ANCHOR * half_life:
        left = exp2((total.anchor - time) / half_life)
        total.anchor, total.weight, total.amount = time, total.weight * left, total.amount * left
        total.impressions *= left
    worth = sign * exp2((time - total.anchor) / half_life)
    total.interactions += sign
    total.weight += weight * worth
    total.amount += amount * worth
    total.impressions += impressions * worth
    if not total.interactions:
        del sums.groups[group, half_life]
