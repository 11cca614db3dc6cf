"""A team's files as messages in time order."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from heapq import merge
from pathlib import Path
from typing import Any, Self

from slatepace.files.mapping import Mapping
from slatepace.files.messages import MODELS, Source, check_columns
from slatepace.files.spool import EVENT, ITEM, REQUEST, Spool
from slatepace.schemas.errors import InputError
from slatepace.schemas.inputs import Event, Item, Request
from slatepace.schemas.outputs import DeadLetter


class Log:
    """Can be read any number of times. `item_versions` are in the order to apply; `items` are the latest."""

    def __init__(
        self,
        messages: Iterable[Event | Request | Item],
        items: Iterable[Item],
        sources: Sequence[Source] = (),
    ) -> None:
        """An item among `messages` changes only the fields that it sets."""
        rows = sorted(items, key=_updated_at)
        self._spool = Spool()
        self._spool.extend(messages)
        self.item_versions = list(_versions(rows, self._spool.read(ITEM)))
        self.items = list({item.item_id: item for item in self.item_versions}.values())
        self.dead_letters = [letter for source in sources for letter in source.dead_letters]

    @classmethod
    def of(cls, messages: Iterable[Event | Request], items: Iterable[Item] = ()) -> Self:
        return cls(messages, items)

    def messages(self) -> Iterator[Event | Request]:
        """Events come first on a tie, and requests without a time come last."""
        return self._spool.read(EVENT, REQUEST)

    def events(self) -> Iterator[Event]:
        return self._spool.read(EVENT)

    def requests(self) -> Iterator[Request]:
        return self._spool.read(REQUEST)


def _updated_at(item: Item | dict[str, Any]) -> float:
    time = item.get("updated_at") if isinstance(item, dict) else item.updated_at
    return -math.inf if time is None else time


def _versions(rows: list[Item], changes: Iterator[dict[str, Any]]) -> Iterator[Item]:
    latest: dict[str, dict[str, Any]] = {}
    entries: Iterable[Item | dict[str, Any]] = merge(rows, changes, key=_updated_at)
    for entry in entries:
        if isinstance(entry, Item):
            latest[entry.item_id] = entry.model_dump(exclude_unset=True)
            yield entry
            continue
        known = latest.setdefault(entry["item_id"], {})
        known["updated_at"] = entry.get("updated_at")
        if not entry.items() <= known.items():
            known |= entry
            yield Item.model_validate(known)


def open_log(
    events: Sequence[Path],
    items: Path | None = None,
    requests: Path | None = None,
    mapping: Mapping | None = None,
) -> Log:
    """Reads every file once. With a requests file, event rows give no requests."""
    mapping = mapping or Mapping()
    if len({path.resolve() for path in events}) < len(events):
        raise InputError("an event file is named twice, and its events would count twice")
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
    catalogues = [source for source in sources if source.readers[0].model is Item and not source.is_drawn]
    return Log(
        (message for source in sources if source not in catalogues for message in source),
        (item for source in catalogues for item in source if isinstance(item, Item)),
        sources,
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


def open_topic(topic: str, path: Path, mapping: Mapping) -> TopicFile:
    """For `items`, only the latest version of each."""
    if topic not in MODELS:
        raise InputError(f"a log holds {', '.join(MODELS)}, not {topic!r}")
    sources = [Source(path, mapping, topic)]
    check_columns(sources, mapping)
    return TopicFile(topic, _log_of(sources))
