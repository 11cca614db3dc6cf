"""How the rules that are paced over traffic stand. These are plain functions of a snapshot.

A snapshot read from Kafka needs the `sums` topic for them.
"""

from typing import NamedTuple

import numpy as np

from slatepace.ranking.rules.campaign import TOLERANCE, planned
from slatepace.schemas.rules import Campaign, Quota
from slatepace.state.snapshot import Snapshot
from slatepace.state.traffic import Pace


class CampaignDelivery(NamedTuple):
    """A campaign's slots or impressions: those asked for, `delivered`, `planned` by now, and `reachable`.

    `reachable` is the most that it could have by its end, or None with no traffic to go by.
    """

    name: str
    asked: int
    delivered: int
    planned: float
    reachable: float | None
    multiplier: float

    @property
    def can_be_delivered(self) -> bool | None:
        return None if self.reachable is None else self.reachable >= (1 - TOLERANCE) * self.asked


class TrafficShare(NamedTuple):
    """A traffic quota in one policy variant: its share of recent slots, against the nearer of its bounds."""

    name: str
    variant: str
    target: float
    share: float
    met: bool
    multiplier: float


class FloorStanding(NamedTuple):
    """A floor in its current period: how many `values` it has, and the mean multiplier over them.

    `never_candidates` have had no slot, and were in none of the requests that the pacer sampled.
    """

    name: str
    field: str
    values: int
    behind: list[str]
    never_candidates: list[str]
    multiplier: float


def expected_slots(
    snapshot: Snapshot, start: float, end: float, now: float, surface: str | None = None
) -> float | None:
    """A plain function: the slots expected between two times, on one surface or all. None without traffic."""
    known = {name for part in snapshot.traffic.parts.values() for name in part.counts.hours}
    variants = [
        name
        for name in known
        if surface is None or f"{name}/".casefold().startswith(f"{surface}/".casefold())
    ]
    return snapshot.traffic.forecast(now, variants).usual(max(start, now), end) if variants else None


def campaign_delivery(snapshot: Snapshot, campaign: Campaign, now: float) -> CampaignDelivery:
    """A plain function: how a campaign stands, whether or not it is in force.

    Until it has had some requests, `reachable` assumes that it can fill its `max_share` of every slate.
    """
    key = Snapshot.campaign_key(campaign)
    found = (part.counts.rules.get(key) for part in snapshot.traffic.parts.values())
    counts = [count for count in found if count and count.last_at >= campaign.starts_at]
    delivered = sum(count.impressions if campaign.impressions else count.matched for count in counts)
    seen, pace = sum(count.slots for count in counts), snapshot.pace_of(key, campaign)
    if not pace or pace.capacity is None:
        slots = expected_slots(snapshot, campaign.starts_at, campaign.ends_at, now)
        reachable = None if slots is None else delivered + campaign.max_share * slots
        plan = 0 if slots is None else planned(campaign, seen, slots)
        return CampaignDelivery(
            campaign.name, campaign.count, delivered, plan, reachable, mean_multiplier(pace)
        )
    forecast = snapshot.traffic.forecast(min(max(now, pace.solved_at), campaign.ends_at))
    left = forecast.left(seen, max(campaign.starts_at, pace.first_at), campaign.ends_at)
    plan, reachable = planned(campaign, seen, left), delivered + pace.capacity * left
    return CampaignDelivery(campaign.name, campaign.count, delivered, plan, reachable, mean_multiplier(pace))


def campaign_deliveries(snapshot: Snapshot, now: float) -> list[CampaignDelivery]:
    """A plain function: `campaign_delivery` for each campaign of the snapshot's policies."""
    specs = (spec for _, spec, _ in snapshot.paced.values())
    return [campaign_delivery(snapshot, spec, now) for spec in specs if isinstance(spec, Campaign)]


def traffic_shares(snapshot: Snapshot) -> list[TrafficShare]:
    """A plain function: each traffic quota that has had a request, as of its last solve."""
    return [
        TrafficShare(
            spec.name, variant.name, pace.target, pace.achieved, not pace.reason, mean_multiplier(pace)
        )
        for key, (variant, spec, _) in snapshot.paced.items()
        if isinstance(spec, Quota) and spec.kind == "traffic" and (pace := snapshot.pace_of(key, spec))
    ]


def floor_standings(snapshot: Snapshot) -> list[FloorStanding]:
    """A plain function: each floor that has had a request, as of its last solve."""
    return [
        FloorStanding(
            spec.name,
            spec.per,
            len(pace.labels),
            [pace.labels[column] for column in pace.behind],
            [pace.labels[column] for column in pace.unseen],
            mean_multiplier(pace),
        )
        for key, (_, spec, _) in snapshot.paced.items()
        if isinstance(spec, Quota) and spec.per and (pace := snapshot.pace_of(key, spec))
    ]


def mean_multiplier(pace: Pace | None) -> float:
    """In relevance, as a mean over requests and values."""
    return float(np.mean(pace.multipliers_of(pace.labels).means)) if pace and pace.labels else 0.0
