"""A multiplier across requests, for a share of all slates together.

It answers to the cumulative shortfall, and to that shortfall's own sum, so the shortfall returns to zero
and the multiplier settles at the price that just buys the share.
"""

from dataclasses import dataclass

RESPONSE = 0.06
SETTLING = 0.0006
# In slates. Bounds on what is remembered, so that a spell of plenty or famine is soon forgotten.
MOST_CREDIT, MOST_DEBT = 5.0, 100.0
HIGHEST_PRICE = 20.0
UNIT_MEMORY = 200


@dataclass
class Pressure:
    """The push toward one bound."""

    price: float = 0.0
    debt: float = 0.0

    def multiplier(self) -> float:
        return max(self.price + RESPONSE * self.debt, 0.0)

    def record(self, shortfall: float) -> None:
        self.debt = min(max(self.debt + shortfall, -MOST_CREDIT), MOST_DEBT)
        self.price = min(max(self.price + SETTLING * self.debt, 0.0), HIGHEST_PRICE)


@dataclass
class TrafficPace:
    """The price is in a running mean of the pools' units, so a point of score costs the same everywhere."""

    up: Pressure
    down: Pressure
    unit: float = 0.0
    slates: int = 0
    slots: int = 0
    matched: int = 0

    @classmethod
    def start(cls) -> "TrafficPace":
        return cls(Pressure(), Pressure())

    def multiplier(self, unit: float) -> float:
        """In the relevance of a pool with this unit."""
        return (self.up.multiplier() - self.down.multiplier()) * self.unit / unit

    def record(self, matched: int, slots: int, unit: float, least: float | None, most: float | None) -> None:
        self.slates, self.slots, self.matched = self.slates + 1, self.slots + slots, self.matched + matched
        # One request with wild scores must not set the price for those after it.
        bounded = min(unit, 10 * self.unit) if self.slates > 1 else unit
        self.unit += (bounded - self.unit) / min(self.slates, UNIT_MEMORY)
        usual_slots = self.slots / self.slates
        if least is not None:
            self.up.record((least * slots - matched) / usual_slots)
        if most is not None:
            self.down.record((matched - most * slots) / usual_slots)

    @property
    def share(self) -> float:
        return self.matched / self.slots if self.slots else 0.0
