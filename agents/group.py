"""The group agent: keeps one partition's part of the item and group aggregates."""

from math import exp2

from slatepace.agents.preference import Observation
from slatepace.engine.preference import statistics as counted
from slatepace.engine.preference.decay import HALF_LIVES_PER_ANCHOR
from slatepace.engine.preference.statistics import HALF_LIVES
from slatepace.state.records import GroupSums, Interaction, ItemSums

ANCHOR_LASTS = HALF_LIVES_PER_ANCHOR * min(HALF_LIVES)
# A group takes a cell for each half-life. The record travels as one message, so it needs a limit.
MOST_CELLS = 5000


def count(sums: ItemSums, observation: Observation) -> None:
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


def add_trace(sums: ItemSums, group: str, trace: Interaction, sign: int) -> None:
    time, _, weight, amount, impressions, half_life = trace
    cell = sums.cells.get((group, half_life))
    if cell is None:
        if sign < 0 or len(sums.cells) >= MOST_CELLS:
            return
        cell = sums.cells[group, half_life] = GroupSums(time)
    elif time > cell.anchor + HALF_LIVES_PER_ANCHOR * half_life:
        left = exp2((cell.anchor - time) / half_life)
        cell.anchor, cell.weight, cell.amount = time, cell.weight * left, cell.amount * left
        cell.impressions *= left
    worth = sign * exp2((time - cell.anchor) / half_life)
    cell.traces += sign
    cell.weight += weight * worth
    cell.amount += amount * worth
    cell.impressions += impressions * worth
    if not cell.traces:
        del sums.cells[group, half_life]
