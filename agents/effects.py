"""Applies the effects of serving a slate.

A worker answers an HTTP request outside its inbox. It then calls `apply_at_once`, and sends the rest to the
inbox as a `ServedRequest`, to be applied once like any message.
"""

from typing import Self

import msgspec

from slatepace.agents.front import FrontAgent
from slatepace.agents.preference import note_trial
from slatepace.ranking.lists import ListSlates
from slatepace.ranking.objectives import MEASURES
from slatepace.ranking.query import Query
from slatepace.ranking.rank import Ranking
from slatepace.ranking.rulebook import catalogue_rule
from slatepace.schemas.events import AnyEvent
from slatepace.schemas.fields import DAY
from slatepace.schemas.inputs import Event, Request
from slatepace.state.snapshot import Snapshot
from slatepace.state.tables import Tables
from slatepace.state.traffic_counts import SlateCount


class StoredEffects(msgspec.Struct, omit_defaults=True, gc=False):
    """The effects of one slate that add to stored records. It may gain fields with defaults."""

    variant: str
    request_id: str
    now: float
    measures: dict[str, float] = {}
    lean: str | None = None
    slots: int = 0
    counts: list[SlateCount] = []

    @classmethod
    def of(cls, ranking: Ranking) -> Self:
        query, effects = ranking.slate.query, ranking.effects
        served = query.variant.name, query.request.request_id, query.now
        return cls(*served, effects.measures, effects.lean, effects.slots, effects.counts)

    def apply(self, user_id: str | None, tables: Tables, offset: int, slates: int = 1) -> None:
        """As the message at this inbox offset. `slots` and `measures` may be the sums of several `slates`."""
        if self.slots:
            tables.traffic.counts.add_slate(self.variant, self.now, self.slots, self.counts)
            tables.has_traffic = True
        if self.measures:
            tables.partition_state.served.add(self.variant, int(self.now // DAY), self.measures, slates)
            tables.has_served = True
        if (
            self.lean is not None
            and user_id
            and (user := tables.user(user_id)).user_id
            and user.offset < offset
        ):
            note_trial(user, self.now, self.request_id, self.lean)
            tables.put_user(user_id, user)


def apply_at_once(ranking: Ranking, tables: Tables, fronts: FrontAgent) -> None:
    """The effects that are kept only in memory."""
    query, effects = ranking.slate.query, ranking.effects
    tables.traffic.add_samples(effects.offers)
    if effects.sample:
        fronts.note_pool(query, effects.sample)


def count_slates(query: Query, slates: ListSlates, tables: Tables) -> None:
    """The stored effects of lists that were ranked together."""
    if count := int((slates.places[:, 0] >= 0).sum()):
        sums = dict(zip(MEASURES, slates.measures.sum(axis=0).tolist(), strict=True))
        served, slots = (query.variant.name, query.request.request_id, query.now), (slates.places >= 0).sum()
        StoredEffects(*served, sums, slots=int(slots)).apply(None, tables, 0, count)


def count_impression(event: AnyEvent, tables: Tables, snapshot: Snapshot) -> None:
    """Adds an impression to each campaign that counts those of its item."""
    catalogue, time = snapshot.catalogue, event.timestamp
    for key, variant, campaign in snapshot.impression_campaigns:
        row = catalogue.indices([event.item_id or ""])[0]
        if campaign.is_active(time) and catalogue_rule(variant, campaign, catalogue, time).matches[row]:
            tables.traffic.counts.add_impression(key, time, campaign.starts_at, campaign.ends_at)
            tables.has_traffic = True


class ServedRequest(msgspec.Struct, omit_defaults=True, gc=False):
    """A request that has been answered, as JSON, with the effects of its slate or of each of its rows."""

    user_id: str | None
    request: bytes
    slates: list[StoredEffects]
    has_events: bool = False

    @classmethod
    def of(cls, request: Request, payload: bytes, ranking: Ranking) -> Self:
        slates = [StoredEffects.of(row) for row in ranking.rows or [ranking]]
        return cls(request.known_user, payload, slates, request.personalize and bool(request.events))

    def events(self) -> list[Event]:
        return Request.from_json(self.request).events if self.has_events else []


encode_served = msgspec.msgpack.Encoder().encode
decode_served = msgspec.msgpack.Decoder(ServedRequest).decode
