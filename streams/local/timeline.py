"""Puts a log's item versions among its messages, at the times when they became known."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence

from slatepace.schemas.inputs import Event, Item, Request


def as_it_happened(
    messages: Iterable[Event | Request], versions: Sequence[Item], hides_undated: bool = False
) -> Iterator[Event | Request | Item]:
    """A version with `updated_at` comes at that time, and one without at the start.

    With `hides_undated`, an item that has no date at all waits for its first event or listing as a
    candidate, since a catalogue exported today says nothing of what existed then.
    """
    dated = deque(item for item in versions if item.updated_at is not None)
    hidden: dict[str, list[Item]] = defaultdict(list)
    for item in versions:
        if item.updated_at is None:
            if hides_undated and item.published_at is None:
                hidden[item.item_id].append(item)
            else:
                yield item
    for message in messages:
        if isinstance(message, Event):
            if message.item_id in hidden:
                yield from hidden.pop(message.item_id)
        elif hidden:
            for candidate in message.candidates or ():
                yield from hidden.pop(candidate.item_id, ())
        while dated and _is_known(dated[0], message):
            yield dated.popleft()
        yield message
    yield from dated


def _is_known(item: Item, message: Event | Request) -> bool:
    return message.timestamp is None or item.updated_at is None or item.updated_at <= message.timestamp
