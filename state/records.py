"""What the tables hold: one format byte, then MessagePack.

Each record is stamped with the inbox offset that it is complete up to, so a redelivery changes nothing.
"""

import hashlib
import math
from typing import TypeVar

import msgspec
from msgspec import Struct, field

from slatepace.engine.decoding.traffic import TrafficPace
from slatepace.engine.preference.statistics import HALF_LIVES
from slatepace.schemas.errors import StateError

FORMAT = 1
USER_PREFIX, ITEM_PREFIX, GUESTS_PREFIX, LEDGER_KEY = "u:", "i:", "g:", "ledger"
NEVER = -math.inf

# Time, item, weight for or against, amount of evidence, impressions, half-life.
Interaction = tuple[float, str, float, float, float, float]


class Record(Struct, omit_defaults=True, gc=False):
    offset: int = -1


class NegativeFeedback(Struct, omit_defaults=True):
    """When an item was last disliked, had its author blocked, and had either undone."""

    dislike: float = NEVER
    block_author: float = NEVER
    undo: float = NEVER
    author: str | None = None


class Guests(Record):
    """Hashes of the latest events, in order of arrival; true for one that came inside a request."""

    event_ids: dict[int, bool] = {}


class User(Guests):
    """Lists are capped and sorted by time, so the order of arrival leaves no mark.

    A forgotten user keeps only `forgotten_at` and `barred_times`.
    """

    user_id: str | None = None
    forgotten_at: float = NEVER
    # The times of forgotten events that were dated after the order, and so could be sent again.
    barred_times: list[float] = []
    # The times of events whose sender's clock was ahead, until those times have passed.
    times_ahead: list[float] = []
    active_at: float = NEVER
    stated_group: tuple[float, str] | None = None
    stated_weights: tuple[float, list[tuple[str, float]]] | None = None
    positives: int = 0
    reactions: list[Interaction] = []
    impressions: list[Interaction] = []
    # Time, a number that shuffles a basket, item.
    history: list[tuple[float, int, str]] = []
    # The last time and the number of times, less returns.
    consumed: dict[str, tuple[float, int]] = {}
    verdicts: dict[str, NegativeFeedback] = {}
    # For the outcome learner: time, request and lean; and time and request of each positive event.
    trials: list[tuple[float, str, str]] = []
    rewards: list[tuple[float, str]] = []


class GroupSums(Struct, array_like=True, gc=False):
    """The sum of a group's traces of one item and half-life, at the worth that they had at `anchor`."""

    anchor: float
    traces: int = 0
    weight: float = 0.0
    amount: float = 0.0
    impressions: float = 0.0


class ItemSums(Record):
    """One partition's part of the aggregates for one item."""

    anchor: float = NEVER
    first_at: float = math.inf
    last_at: float = NEVER
    counts: list[float] = field(default_factory=lambda: [0.0] * len(HALF_LIVES))
    cells: dict[tuple[str, float], GroupSums] = {}


class Served(Record):
    """By policy variant and day: the number of slates, then the sum of each measure."""

    days: dict[str, dict[int, list[float]]] = {}


class PartitionState(Record):
    """A partition's own state. `sources` has the highest offset and append time from each source."""

    sources: dict[str, tuple[int, float]] = {}
    traffic: dict[str, dict[str, TrafficPace]] = {}
    served: Served = field(default_factory=Served)


R = TypeVar("R", bound=Record)


def encode(record: Record) -> bytes:
    return bytes([FORMAT]) + msgspec.msgpack.encode(record)


def decode(kind: type[R], stored: bytes) -> R:
    if stored[:1] != bytes([FORMAT]):
        raise StateError(
            f"a stored record has format {int.from_bytes(stored[:1])}; this version reads {FORMAT}"
        )
    try:
        return msgspec.msgpack.decode(memoryview(stored)[1:], type=kind)
    except msgspec.DecodeError as error:
        raise StateError(f"a stored {kind.__name__} record is damaged: {error}") from None


def user_key(user_id: str) -> str:
    """Hashed, because a forgotten user's key stays behind to bar their old events."""
    return USER_PREFIX + hashlib.blake2b(user_id.encode(), digest_size=16).hexdigest()
