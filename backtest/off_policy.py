"""What another policy would have earned, from a log that records how likely each impression was.

A click is taken to depend on the item and its position, and not on the rest of the slate.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slatepace.backtest.intervals import Estimate, UserBootstrap, estimate
from slatepace.engine.arrays import Floats
from slatepace.schemas.events import AnyEvent
from slatepace.schemas.fields import HOUR, POSITIVE_TYPES

LEAST_EFFECTIVE_SIZE = 100
LEAST_CLICKS = 10
# Weights average 1 when the log could have shown whatever the policy would.
LEAST_MEAN_WEIGHT = 0.8
PAIRING_WINDOW = HOUR


class Exposure(NamedTuple):
    """One impression. `position` counts from 1."""

    request_id: str | None
    user_id: str | None
    item_id: str
    timestamp: float
    position: int
    propensity: float
    clicked: bool


@dataclass(frozen=True)
class OffPolicy:
    """Clicks per impression. `too_little` says why the figures should not be relied on, if so."""

    logged: Estimate | None
    ips: Estimate | None
    snips: Estimate | None
    exposures: int
    effective_size: float
    too_little: str | None


def ips(rewards: Floats, weights: Floats, bootstrap: UserBootstrap) -> Estimate | None:
    """Inverse propensity scoring: unbiased, and noisy when propensities are small."""
    return estimate(bootstrap.ratio(rewards * weights))


def snips(rewards: Floats, weights: Floats, bootstrap: UserBootstrap) -> Estimate | None:
    """Self-normalised IPS: a little bias for less noise."""
    return estimate(bootstrap.ratio(rewards * weights, weights))


def effective_size(weights: Floats) -> float:
    """How many equally weighted rows would be as informative.

    >>> effective_size(np.array([2.0, 2.0, 0.0]))
    2.0
    """
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def logged_exposures(
    events: Iterable[AnyEvent], positive_types: Collection[str] = POSITIVE_TYPES
) -> list[Exposure]:
    """Impressions that have a position and a propensity, from events in time order.

    A click belongs to the impression with its request and item or, where either has no request, to its
    user's last impression of the item within an hour. A log with a position 0 is taken to count from 0.
    """
    exposures: list[Exposure] = []
    clicked: set[int | None] = set()
    by_request: dict[tuple[str, str], int] = {}
    by_user: dict[tuple[str | None, str], int | None] = {}
    clicked_in_request, seen = set(), set()
    for event in events:
        request, user, item, now = event.request_id, event.user_id, event.item_id, event.timestamp
        if item is None:
            continue
        if event.type in positive_types:
            clicked_in_request.add((request, item))
            last = by_user.get((user, item)) if user else None
            if last is not None and not (request and exposures[last].request_id):
                clicked.add(last if now - exposures[last].timestamp <= PAIRING_WINDOW else None)
        elif event.type != "impression" or (request, item) in by_request or (user, event.event_id) in seen:
            continue
        elif event.position is None or not event.propensity:
            by_user.pop((user, item), None)
        else:
            by_user[user, item] = len(exposures)
            if request:
                by_request[request, item] = len(exposures)
            if event.event_id:
                seen.add((user, event.event_id))
            exposures.append(Exposure(request, user, item, now, event.position, event.propensity, False))
    clicked |= {index for key, index in by_request.items() if key in clicked_in_request}
    shift = any(exposure.position == 0 for exposure in exposures)
    return [e._replace(position=e.position + shift, clicked=i in clicked) for i, e in enumerate(exposures)]


def estimate_policy(
    exposures: Sequence[Exposure], slate_for: Callable[[Exposure], Sequence[str]], seed: int = 0
) -> OffPolicy:
    """`slate_for` gives the slate that the policy would have shown in place of this exposure's."""
    agrees = [e.item_id in slate_for(e)[e.position - 1 : e.position] for e in exposures]
    return estimate_chances(exposures, np.array(agrees, float), seed)


def estimate_chances(exposures: Sequence[Exposure], chances: Floats, seed: int = 0) -> OffPolicy:
    """`chances` is the policy's probability of showing each exposure's item at its position."""
    rewards = np.array([exposure.clicked for exposure in exposures], float)
    weights = chances / np.array([exposure.propensity for exposure in exposures])
    units = [
        f"user {e.user_id}" if e.user_id else f"slate {e.request_id or i}" for i, e in enumerate(exposures)
    ]
    bootstrap = UserBootstrap(units, seed)
    return OffPolicy(
        logged=estimate(bootstrap.ratio(rewards)),
        ips=ips(rewards, weights, bootstrap),
        snips=snips(rewards, weights, bootstrap),
        exposures=len(exposures),
        effective_size=effective_size(weights),
        too_little=_too_little(rewards, weights),
    )


def _too_little(rewards: Floats, weights: Floats) -> str | None:
    if (size := effective_size(weights)) < LEAST_EFFECTIVE_SIZE:
        return f"the estimate rests on an effective {size:.0f} impressions; {LEAST_EFFECTIVE_SIZE} are needed"
    if (clicks := effective_size(rewards * weights)) < LEAST_CLICKS:
        return f"the estimate rests on an effective {clicks:.0f} clicks; {LEAST_CLICKS} are needed"
    if weights.mean() < LEAST_MEAN_WEIGHT:
        return f"the log covers only about {weights.mean():.0%} of what the policy would show"
    return None
