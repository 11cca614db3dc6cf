"""A team's files as messages in time order."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from heapq import merge
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec

from slatepace.files.log_index import LogIndex
from slatepace.files.mapping import Mapping
from slatepace.files.sources import EVENT, ITEM, MESSAGES, MODELS, REQUEST, Source, check_columns
from slatepace.files.store import MEMORY_MB, Store
from slatepace.schemas.errors import FileError
from slatepace.schemas.events import AnyEvent, EventRow, decode_rows
from slatepace.schemas.inputs import Event, Item, Request
from slatepace.schemas.outputs import DeadLetter

IN_ORDER = "ORDER BY time NULLS LAST, kind, file, line, rule, entry"

E = TypeVar("E", bound=AnyEvent)
_decode = msgspec.json.Decoder().decode


class Log:
    """Messages sorted on disk, which can be read any number of times, and the lines that gave none."""

    def __init__(
        self, store: Store, messages: str, catalogue: Iterable[Item], sources: Sequence[Source] = ()
    ) -> None:
        """`messages` is a table of MESSAGES."""
        self._store, self._unsorted, self._catalogue = store, messages, sorted(catalogue, key=_updated_at)
        self.dead_letters: list[DeadLetter] = [
            each for source in sources for each in source.table.dead_letters
        ]
        rules = [
            rule for source in sources for rule in source.rules if rule.model is Item and not rule.keeps_all
        ]
        drawn = [f for rule in rules for f in {*rule.sources, *rule.constants} - {"item_id", "updated_at"}]
        self._fields_have_one_source = len(drawn) == len(set(drawn)) and not any(
            item.updated_at is not None for item in self._catalogue
        )

    @classmethod
    def of(cls, messages: Iterable[Event | Request], items: Iterable[Item] = ()) -> Self:
        """A log of messages that are already in hand."""
        table = (store := Store()).create(MESSAGES)
        rows = (
            (EVENT, line, each.timestamp, each.model_dump_json(exclude_none=True))
            if isinstance(each, Event)
            else (REQUEST, line, each.timestamp, each.model_dump_json(exclude_unset=True))
            for line, each in enumerate(messages)
        )
        store.insert(f"{table} (kind, line, time, body)", rows)
        return cls(store, table, items)

    def messages(self) -> Iterator[Event | Request]:
        """Events come first on a tie, and requests without a time come last."""
        return self._with_requests(self.events())

    def events(self) -> Iterator[Event]:
        new, put, every_field = object.__new__, object.__setattr__, set(Event.model_fields)
        for row in self.event_rows():
            # It was validated on the way in. This is `model_construct`, several times faster.
            event = new(Event)
            put(event, "__dict__", msgspec.structs.asdict(row))
            put(event, "__pydantic_fields_set__", every_field)
            put(event, "__pydantic_extra__", None)
            put(event, "__pydantic_private__", None)
            yield event

    def requests(self) -> Iterator[Request]:
        return (Request.from_json(body.encode()) for (body,) in self._store.rows(self._requests))

    def message_rows(self) -> Iterator[EventRow | Request]:
        """As `messages`, with each event as a row, which is several times quicker and smaller.

        Up to and including the first request, it needs no database once it has been called.
        """
        return self._with_requests(self.event_rows())

    def _with_requests(self, events: Iterator[E]) -> Iterator[E | Request]:
        if (first := next(requests := self.requests(), None)) is None:
            return events
        return merge(events, chain([first], requests), key=_time_in_order)

    def event_rows(self) -> Iterator[EventRow]:
        """It needs no database once it has been called."""
        return chain.from_iterable(map(decode_rows, self._store.blocks_of(self._event_lines)))

    def events_before(self, time: float | None = None) -> int:
        """How many there are before this time, or else ahead of the first request."""
        first = f"(SELECT min(time) FROM {self._unsorted} WHERE kind = {REQUEST})"
        is_before = f"coalesce(time < ?::DOUBLE, time <= {first}, true)"
        events = f"FROM {self._unsorted} WHERE kind = {EVENT} AND {is_before}"
        return int(self._store.run(f"SELECT count(*) {events}", time)[0][0])

    @cached_property
    def _event_lines(self) -> Path:
        """The index, if there is one, has sorted them already."""
        table, order = (self.index.messages, "") if "index" in vars(self) else (self._unsorted, IN_ORDER)
        return self._store.write_lines(f"SELECT body FROM {table} WHERE kind = {EVENT} {order}")

    @cached_property
    def _requests(self) -> str:
        return self._store.create(f"AS SELECT body FROM {self._unsorted} WHERE kind = {REQUEST} {IN_ORDER}")

    @cached_property
    def index(self) -> LogIndex:
        messages = f"AS SELECT kind, time, body FROM {self._unsorted} WHERE kind <> {ITEM} {IN_ORDER}"
        return LogIndex(self._store, self._store.create(messages))

    @cached_property
    def item_versions(self) -> list[Item]:
        """Every version of every item, in the order to apply."""
        return list(self._versions())

    @cached_property
    def items(self) -> list[Item]:
        """The latest version of each item."""
        return list({item.item_id: item for item in self._versions()}.values())

    @cached_property
    def _changes(self) -> str:
        """The item fields of event rows. Most only repeat the last row for their item, and are left out."""
        changes = f"FROM {self._unsorted} WHERE kind = {ITEM} AND time IS NOT NULL"
        if self._fields_have_one_source:
            # Hashes are sorted in half the time that the bodies would take.
            hashes = "hash(file, rule, split_part(body, ',', 1)) AS item, hash(body) AS fields"
            changes += f""" AND rowid IN (
                SELECT id FROM (SELECT rowid AS id, time, line, {hashes} {changes})
                QUALIFY fields IS DISTINCT FROM lag(fields) OVER (PARTITION BY item ORDER BY time, line))"""
        return self._store.create(f"AS SELECT time, body {changes} {IN_ORDER}")

    def _versions(self) -> Iterator[Item]:
        """An event row changes only the fields that it fills in."""
        latest: dict[str, Item] = {}
        known: dict[str, dict[str, Any]] = {}
        listed: Iterable[tuple[float, Item | str]] = ((_updated_at(item), item) for item in self._catalogue)
        for time, entry in merge(listed, self._store.rows(self._changes), key=itemgetter(0)):
            if not isinstance(entry, str):
                latest[entry.item_id], known[entry.item_id] = entry, dict(entry)
                yield entry
                continue
            change = _decode(entry)
            if (name := change["item_id"]) not in known:
                latest[name] = Item(item_id=name)
                known[name] = dict(latest[name], item_id=None)
            if not change.items() <= known[name].items():
                known[name] |= change
                latest[name] = latest[name].model_copy(update=change | {"updated_at": time})
                yield latest[name]


def _time_in_order(message: AnyEvent | Request) -> float:
    return math.inf if message.timestamp is None else message.timestamp


def _updated_at(item: Item) -> float:
    return -math.inf if item.updated_at is None else item.updated_at


def open_log(
    events: Sequence[str | Path],
    items: str | Path | None = None,
    requests: str | Path | None = None,
    mapping: Mapping | None = None,
    memory_mb: int = MEMORY_MB,
) -> Log:
    """Reads a team's CSV, JSON or Parquet files into one log in time order.

    Args:
        events: The event files, with rows and files in any order of time.
        items: The catalogue.
        requests: Requests to answer. With it, event rows give no requests.
        mapping: How rows become messages, from `load_mapping`. Without it, columns have the fields' names.
        memory_mb: How much of the rows to hold in memory. The rest go to disk, which is slower.

    Returns:
        A log with `messages()`, `events()`, `requests()` and `items`. A bad line is in its `dead_letters`.

    Raises:
        FileError: A file is missing or damaged, lacks a column, has no usable line, or is ambiguous.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = Path(folder, "events.csv")
    ...     _ = path.write_text("User ID;Item ID;Type;Timestamp\\nann;jam;click;2024-03-05 12:00")
    ...     [(event.user_id, event.item_id, event.timestamp) for event in open_log([path]).events()]
    [('ann', 'jam', 1709640000.0)]
    """
    if len({Path(path).resolve() for path in events}) < len(events):
        raise FileError("an event file is named twice, and its events would count twice")
    drawn = ["items"] if requests else ["items", "requests"]
    files = [(path, ["events", *drawn]) for path in events]
    files += [(path, [topic]) for path, topic in ((requests, "requests"), (items, "items")) if path]
    return _log_of(files, mapping or Mapping(), Store(memory_mb))


def _log_of(files: list[tuple[str | Path, list[str]]], mapping: Mapping, store: Store) -> Log:
    sources = [Source(store, Path(path), mapping, *topics) for path, topics in files]
    check_columns(sources, mapping)
    messages = store.create(MESSAGES)
    for file, source in enumerate(sources):
        source.read(messages, file)
    if any("event_id" in rule.sources for source in sources for rule in source.rules):
        _tell_events_apart(store, messages)
    return Log(store, messages, (item for source in sources for item in source.catalogue.values()), sources)


def _tell_events_apart(store: Store, messages: str) -> None:
    """A basket's lines may share an `event_id`. Each gets its own, or all but one would pass for retries."""
    sender, action = "json_extract(body, ['user_id', 'event_id'])", "json_extract(body, ['item_id', 'type'])"
    shared = f"""SELECT {sender} AS sender FROM {messages} WHERE kind = {EVENT} AND sender[2] IS NOT NULL
        GROUP BY sender HAVING min(hash({action})) < max(hash({action}))"""
    own_id = f"left(body ->> 'event_id', 239) || ':' || left(md5({action}::VARCHAR), 16)"
    store.run(
        f"""UPDATE {messages} SET body = json_merge_patch(body, json_object('event_id', {own_id}))
        FROM ({shared}) WHERE kind = {EVENT} AND {sender} = sender"""
    )


@dataclass(frozen=True)
class TopicFile:
    """One topic's messages from a file, in the order to send them."""

    topic: str
    log: Log

    def __iter__(self) -> Iterator[Event | Item | Request]:
        return iter(self.log.items) if self.topic == "items" else self.log.messages()

    @property
    def dead_letters(self) -> list[DeadLetter]:
        return self.log.dead_letters


def open_topic(topic: str, path: str | Path, mapping: Mapping | None = None) -> TopicFile:
    """The `events`, `requests` or `items` in one file. Of an item, only the latest version."""
    if topic not in MODELS:
        raise FileError(f"a log holds {', '.join(MODELS)}, not {topic!r}")
    return TopicFile(topic, _log_of([(path, [topic])], mapping or Mapping(), Store()))
