"""The messages of one inbox record, and their reading into what the agents take."""

import time
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from slatepace.agents.effects import decode_served
from slatepace.agents.events import EventRun
from slatepace.agents.partition import Delivery, Origin
from slatepace.agents.router import check, check_event
from slatepace.schemas.inputs import Expire, Forget, Request
from slatepace.state.snapshot import Snapshot
from slatepace.streams.kafka.formats import Entry, Kind

# Requests that the router has parsed already, by their partition, offset and time in their topic.
ReadAhead = dict[tuple[int, int, float], Request]


class Pack(NamedTuple):
    """Messages from one source `partition`, not yet parsed. `places` rise within the inbox partition."""

    kind: Kind
    partition: int
    entries: list[Entry]
    places: Sequence[int]

    def without(self, indices: Collection[int]) -> "Pack":
        if not indices:
            return self
        kept = [index for index in range(len(self.entries)) if index not in indices]
        return self._replace(entries=[self.entries[n] for n in kept], places=[self.places[n] for n in kept])

    def deliveries(
        self, stale_after: float, snapshot: Snapshot | None = None, ahead: ReadAhead | None = None
    ) -> tuple[list[Delivery | EventRun], dict[int, str]]:
        """Those of the valid messages, and each other's fault by its index. `snapshot` checks surfaces."""
        read: list[Any] = []
        faults, stale_before = {}, time.time() - stale_after
        for index, entry in enumerate(self.entries):
            try:
                if self.kind == "events":
                    read.append(check_event(entry.payload, entry.time))
                    continue
                delivery = self._delivery(entry, self.places[index], entry.time < stale_before, ahead or {})
                if snapshot and type(delivery.message) is Request:
                    snapshot.check_surface(delivery.message)
                read.append(delivery)
            except ValueError as error:
                faults[index] = str(error)
        if self.kind != "events" or not read:
            return read, faults
        _, partition, entries, places = self.without(faults)
        arrivals, offsets = [entry.time for entry in entries], [entry.offset for entry in entries]
        return [EventRun(read, list(places), arrivals, f"events:{partition}", offsets)], faults

    def _delivery(self, entry: Entry, place: int, is_stale: bool, ahead: ReadAhead) -> Delivery:
        if self.kind == "forget":
            order = Forget.model_validate_json(entry.payload)
            return Delivery(Forget(user_id=order.user_id, timestamp=order.timestamp or entry.time), place)
        if self.kind == "expire":
            return Delivery(Expire.model_validate_json(entry.payload), place)
        if self.kind == "served":
            return Delivery(decode_served(entry.payload), place, Origin(self.kind, place, entry.time))
        read = ahead.pop((self.partition, entry.offset, entry.time), None)
        request = read or check("requests", entry.payload, entry.time)
        assert isinstance(request, Request)
        return Delivery(
            request, place, Origin(f"requests:{self.partition}", entry.offset, entry.time), is_stale
        )


def count_of(packs: Iterable[Pack]) -> int:
    return sum(len(pack.entries) for pack in packs)


def halves(packs: Sequence[Pack]) -> list[list[Pack]]:
    """The first and the second half of the messages, or a single message alone."""
    singles = [
        pack._replace(entries=[entry], places=[place])
        for pack in packs
        for entry, place in zip(pack.entries, pack.places, strict=True)
    ]
    return [half for half in (singles[: len(singles) // 2], singles[len(singles) // 2 :]) if half]
