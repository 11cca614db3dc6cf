"""What the tables hold: one format byte, then MessagePack.

Each record is stamped with the inbox offset that it is complete up to, so a redelivery changes nothing.
"""

import hashlib
import json
import math
from collections.abc import Mapping
from functools import cache
from typing import TypeVar, cast

import msgspec
from msgspec import Struct, field

from slatepace.engine.preference.statistics import HALF_LIVES
from slatepace.schemas.errors import StateError
from slatepace.state.traffic_counts import RuleCount, TrafficCounts, quota_key

FORMAT = 1
USER_PREFIX, ITEM_PREFIX, GUESTS_PREFIX, PARTITION_KEY = "u:", "i:", "g:", "ledger"
NEVER = -math.inf
SERVED_DAYS = 90

# Format 1 stored these by position.
POSITIONAL_MEASURES = ("click", "depth", "novelty", "value", "diversity", "relevance")

# One event as evidence: time, item, weight for or against, amount, impressions, half-life.
Interaction = tuple[float, str, float, float, float, float]


class Record(Struct, omit_defaults=True, gc=False):
    """The base of every stored record. It may gain fields with defaults, and never loses or renames one."""

    offset: int = -1


class NegativeFeedback(Struct, omit_defaults=True):
    """When an item was last disliked, had its author blocked, and had either undone."""

    dislike: float = NEVER
    block_author: float = NEVER
    undo: float = NEVER
    author: str | None = None


class Guests(Record):
    """The latest events of one item's guests, for dropping retries.

    They are hashes in order of arrival, each true if the event came inside a request.
    """

    event_ids: dict[int, bool] = {}


class User(Guests):
    """All that is kept about one user. Lists are capped and sorted by time, so arrival order leaves no mark.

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
    # For frequency caps: those that fell out of `impressions`, each as its time and a hash of its item.
    older_impressions: bytearray = bytearray()
    skips: list[tuple[float, str]] = []
    # Time, a number that shuffles a basket, item.
    history: list[tuple[float, int, str]] = []
    # The last time and the number of times, less returns.
    consumed: dict[str, tuple[float, int]] = {}
    # The same by event type. Format 1 began without it, so its counts may add up to less.
    consumed_by_type: dict[str, dict[str, tuple[float, int]]] = {}
    negative_feedback: dict[str, NegativeFeedback] = field(default={}, name="verdicts")
    # For the outcome learner: time, request and lean; and time and request of each positive event.
    trials: list[tuple[float, str, str]] = []
    rewards: list[tuple[float, str]] = []


class GroupSums(Struct, array_like=True, gc=False):
    """The sum of a group's interactions with one item at one half-life, faded to the time `anchor`."""

    anchor: float
    interactions: int = 0
    weight: float = 0.0
    amount: float = 0.0
    impressions: float = 0.0


class ItemSums(Record):
    """One partition's part of an item's faded counts, and of its sums by group and half-life."""

    anchor: float = NEVER
    first_at: float = math.inf
    last_at: float = NEVER
    counts: list[float] = field(default_factory=lambda: [0.0] * len(HALF_LIVES))
    groups: dict[tuple[str, float], GroupSums] = field(default={}, name="cells")


class Served(Record):
    """What was served, by policy variant, day and measure: the number of slates, and their sum."""

    totals: dict[str, dict[int, dict[str, tuple[float, float]]]] = {}
    days: dict[str, dict[int, list[float]]] = {}

    def __post_init__(self) -> None:
        while self.days:
            variant, days = self.days.popitem()
            self.totals[variant] = {
                day: {name: (slates, total) for name, total in zip(POSITIONAL_MEASURES, sums, strict=True)}
                for day, (slates, *sums) in days.items()
            }

    def add(self, variant: str, day: int, measures: Mapping[str, float], count: int = 1) -> None:
        """`measures` are the sums over `count` slates."""
        days = self.totals.setdefault(variant, {})
        totals = days.setdefault(day, {})
        for name, value in measures.items():
            slates, total = totals.get(name, (0.0, 0.0))
            totals[name] = slates + count, total + value
        if len(days) > SERVED_DAYS:
            del days[min(days)]


class TrafficPace(Struct):
    """A traffic quota's counts as format 1 began with them, under its variant and its keys as JSON."""

    slates: int = 0
    slots: int = 0
    matched: int = 0


class PartitionState(Record):
    """A partition's own state. `sources` has the highest offset and append time from each source."""

    sources: dict[str, tuple[int, float]] = {}
    traffic: dict[str, dict[str, TrafficPace]] = {}
    served: Served = field(default_factory=Served)
    traffic_counts: TrafficCounts = field(default_factory=TrafficCounts)

    def __post_init__(self) -> None:
        while self.traffic:
            variant, paces = self.traffic.popitem()
            for keys, old in paces.items():
                self.traffic_counts.rules[quota_key(variant, json.loads(keys))] = RuleCount(
                    requests=old.slates, slates=old.slates, slots=old.slots, matched=old.matched
                )


R = TypeVar("R", bound=Record)


_FORMAT_BYTE, _encode = bytes([FORMAT]), msgspec.msgpack.Encoder().encode
_decoder_of = cache(msgspec.msgpack.Decoder)


def encode(record: Record) -> bytes:
    return _FORMAT_BYTE + _encode(record)


def decode(kind: type[R], stored: bytes) -> R:
    if stored[:1] != _FORMAT_BYTE:
        raise StateError(
            f"a stored record has format {int.from_bytes(stored[:1])}; this version reads {FORMAT}"
        )
    try:
        return cast(R, _decoder_of(kind).decode(stored[1:]))
    except msgspec.DecodeError as error:
        raise StateError(f"a stored {kind.__name__} record is damaged: {error}") from None


def user_key(user_id: str) -> str:
    """Hashed, because a forgotten user's key stays behind to bar their old events."""
    return USER_PREFIX + hashlib.blake2b(user_id.encode(), digest_size=16).hexdigest()
