"""A team's files as messages in time order."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from heapq import merge
from operator import itemgetter
from pathlib import Path
from typing import Any, Self

from slatepace.files.mapping import Mapping
from slatepace.files.messages import MODELS, Source, check_columns
from slatepace.files.spool import EVENT, REQUEST, Spool
from slatepace.schemas.errors import FileError
from slatepace.schemas.inputs import Event, Item, Request
from slatepace.schemas.outputs import DeadLetter


class Log:
    """Can be read any number of times. `item_versions` are in the order to apply; `items` are the latest."""

    def __init__(
        self, spool: Spool, catalogue: Iterable[Item], dead_letters: Iterable[DeadLetter] = ()
    ) -> None:
        self._spool = spool
        self.item_versions = list(_versions(sorted(catalogue, key=_updated_at), spool.item_changes()))
        self.items = list({item.item_id: item for item in self.item_versions}.values())
        self.dead_letters = list(dead_letters)

    @classmethod
    def of(cls, messages: Iterable[Event | Request], items: Iterable[Item] = ()) -> Self:
        spool = Spool()
        spool.add_messages(messages)
        return cls(spool, items)

    def messages(self) -> Iterator[Event | Request]:
        """Events come first on a tie, and requests without a time come last."""
        return self._spool.read(EVENT, REQUEST)

    def events(self) -> Iterator[Event]:
        return self._spool.read(EVENT)

    def requests(self) -> Iterator[Request]:
        return self._spool.read(REQUEST)


def _updated_at(item: Item) -> float:
    return -math.inf if item.updated_at is None else item.updated_at


def _versions(catalogue: list[Item], changes: Iterator[tuple[float, dict[str, Any]]]) -> Iterator[Item]:
    """An event row changes only the fields that it fills in."""
    latest: dict[str, Item] = {}
    known: dict[str, dict[str, Any]] = {}
    entries: Iterable[tuple[float, Item | dict[str, Any]]]
    entries = merge(((_updated_at(item), item) for item in catalogue), changes, key=itemgetter(0))
    for time, entry in entries:
        if not isinstance(entry, dict):
            latest[entry.item_id] = entry
            known.pop(entry.item_id, None)
            yield entry
            continue
        name = entry["item_id"]
        if name not in known:
            known[name] = dict(latest.get(name, ()))
        if entry.items() <= known[name].items():
            continue
        known[name] |= entry
        before = latest.get(name) or Item(item_id=name)
        latest[name] = before.model_copy(update=entry | {"updated_at": time})
        yield latest[name]


def open_log(
    events: Sequence[Path],
    items: Path | None = None,
    requests: Path | None = None,
    mapping: Mapping | None = None,
) -> Log:
    """Reads every file once. With a requests file, event rows give no requests."""
    mapping = mapping or Mapping()
    if len({path.resolve() for path in events}) < len(events):
        raise FileError("an event file is named twice, and its events would count twice")
    sources = [
        Source(path, mapping, "events", "items")
        if requests
        else Source(path, mapping, "events", "items", "requests")
        for path in events
    ]
    sources += [Source(requests, mapping, "requests")] if requests else []
    sources += [Source(items, mapping, "items")] if items else []
    check_columns(sources, mapping)
    return _log_of(sources)


def _log_of(sources: Sequence[Source]) -> Log:
    spool, catalogue = Spool(), list[Item]()
    for file, source in enumerate(sources):
        for model, frame in source:
            if model is Item and source.is_catalogue:
                catalogue += map(Item.model_validate, frame.rows())
            else:
                spool.add_frame(model, frame, file)
    return Log(spool, catalogue, (letter for source in sources for letter in source.dead_letters))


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


def open_topic(topic: str, path: Path, mapping: Mapping) -> TopicFile:
    """For `items`, only the latest version of each."""
    if topic not in MODELS:
        raise FileError(f"a log holds {', '.join(MODELS)}, not {topic!r}")
    sources = [Source(path, mapping, topic)]
    check_columns(sources, mapping)
    return TopicFile(topic, _log_of(sources))
