"""Finds parts of a log inside its database, so that they cost no pass over every message in Python."""

from collections.abc import Collection, Iterator
from typing import Any

from pydantic_core import to_json

from slatepace.engine.arrays import Floats
from slatepace.files.sources import EVENT, REQUEST
from slatepace.files.store import Store
from slatepace.schemas.events import EventRow, decode_row
from slatepace.schemas.inputs import Request

KEYS = dict.fromkeys(("event_id", "user_id", "item_id", "request_id", "type", "propensity"), "VARCHAR")
TEXTS = "(SELECT unnest(?::JSON::VARCHAR[]))"
PERIOD = "time >= ?::DOUBLE AND time < ?::DOUBLE"


def _texts(texts: Collection[str]) -> str:
    """A parameter for TEXTS."""
    return to_json(list(texts)).decode()


class LogIndex:
    """The KEYS of each message. What it finds is in order, from `since` until just before `until`."""

    def __init__(self, store: Store, messages: str) -> None:
        self._store, self.messages = store, messages
        keys = f"unnest(from_json(body, '{to_json(KEYS).decode()}'))"
        self._keys = store.create(f"AS SELECT rowid AS place, kind, time, {keys} FROM {messages}")
        self._of_events = f"FROM {self._keys} WHERE kind = {EVENT}"

    def event_times(self, until: float) -> Floats:
        query = f"SELECT time FROM {self.messages} WHERE kind = {EVENT} AND time < ?::DOUBLE"
        return self._store.numbers(query, until)

    def item_ids(self) -> list[str]:
        """Those that events name."""
        query = f"SELECT item_id {self._of_events} AND item_id IS NOT NULL GROUP BY ALL ORDER BY min(place)"
        return [item_id for (item_id,) in self._store.run(query)]

    def request_ids(self) -> set[str]:
        query = f"SELECT request_id FROM {self._keys} WHERE kind = {REQUEST}"
        return {request_id for (request_id,) in self._store.run(query)}

    def session_starts(self, since: float, until: float, gap: float) -> Iterator[tuple[str, float]]:
        """The user and time of each event that is the user's first, or follows a pause of over `gap`."""
        moments = f"""SELECT user_id, time, min(place) AS place {self._of_events}
            AND user_id IS NOT NULL AND {PERIOD} GROUP BY ALL"""
        pause = "time - lag(time) OVER (PARTITION BY user_id ORDER BY time)"
        query = f"""SELECT user_id, time FROM ({moments})
            QUALIFY time >= ?::DOUBLE AND coalesce({pause} > ?::DOUBLE, true) ORDER BY place"""
        return self._rows(query, since - gap - 1, until, since, gap)

    def has_propensities(self, since: float, until: float) -> bool:
        query = f"SELECT 1 {self._of_events} AND {PERIOD} AND propensity IS NOT NULL LIMIT 1"
        return bool(self._store.run(query, since, until))

    def requests(self, since: float, until: float) -> Iterator[Request]:
        bodies = self._bodies(f"kind = {REQUEST} AND {PERIOD}", since, until)
        return (Request.from_json(body.encode()) for body in bodies)

    def events(self, since: float, until: float, types: Collection[str]) -> Iterator[EventRow]:
        where = f"kind = {EVENT} AND {PERIOD} AND type IN {TEXTS}"
        return map(decode_row, self._bodies(where, since, until, _texts(types)))

    def events_of(
        self, users: Collection[str], requests: Collection[str], until: float, types: Collection[str]
    ) -> Iterator[EventRow]:
        """Those of these users or requests that have one of the types, or an id that a retry could repeat."""
        where = f"""kind = {EVENT} AND time < ?::DOUBLE AND (user_id IN {TEXTS} OR request_id IN {TEXTS})
            AND (type IN {TEXTS} OR event_id IS NOT NULL)"""
        return map(decode_row, self._bodies(where, until, *map(_texts, (users, requests, types))))

    def _bodies(self, where: str, *parameters: Any) -> Iterator[str]:
        places = f"SELECT place FROM {self._keys} WHERE {where}"
        query = f"SELECT body FROM {self.messages} WHERE rowid IN ({places}) ORDER BY rowid"
        return (body for (body,) in self._rows(query, *parameters))

    def _rows(self, query: str, *parameters: Any) -> Iterator[Any]:
        table = self._store.create(f"AS {query}", *parameters)
        yield from self._store.rows(table)
        self._store.run(f"DROP TABLE {table}")
