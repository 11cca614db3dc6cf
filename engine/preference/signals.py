"""How much one event says, and how long that lasts."""

from collections.abc import Mapping

from slatepace.schemas.events import AnyEvent
from slatepace.schemas.learning import Signal

USUAL_DWELL_MS = 30_000
NEUTRAL_DEPTH = 0.2
QUICK_EXIT_DEPTH = 0.1

# Weight for or against, the amount of evidence that it counts as, and its half-life.
Reading = tuple[float, float, float]


def depth_of(event: AnyEvent, item_duration_ms: float | None) -> float | None:
    """How far the user got, from 0 to 1. It stops at 1: a tab left open is not devotion."""
    if event.type == "complete":
        return 1.0
    if event.dwell_ms is None or event.type == "impression":
        return None
    if duration := event.duration_ms or item_duration_ms:
        return min(event.dwell_ms / duration, 1.0)
    return event.dwell_ms / (event.dwell_ms + USUAL_DWELL_MS)


def readings_of(event: AnyEvent, depth: float | None, signals: Mapping[str, Signal]) -> list[Reading]:
    readings = []
    if signal := signals.get(event.type):
        readings.append((signal.strength, abs(signal.strength), signal.half_life))
    elif event.type == "return":
        signal = signals["purchase"]
        readings.append((-signal.strength, -abs(signal.strength), signal.half_life))
    if depth is not None and event.type != "complete":
        # From −2 to 1, so that an exit quicker than QUICK_EXIT_DEPTH outweighs the view that it ends.
        per_unit = QUICK_EXIT_DEPTH if depth < NEUTRAL_DEPTH else 1 - NEUTRAL_DEPTH
        readings.append(_scaled(signals["dwell"], (depth - NEUTRAL_DEPTH) / per_unit))
    if event.scroll_speed:
        readings.append(_scaled(signals["scroll_speed"], event.scroll_speed / (event.scroll_speed + 1)))
    return readings


def _scaled(signal: Signal, size: float) -> Reading:
    return signal.strength * size, abs(signal.strength * size), signal.half_life
