"""Puts a log's item versions among its messages, at the times when they became known."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar, cast

from slatepace.schemas.events import AnyEvent
from slatepace.schemas.inputs import Item, Request

M = TypeVar("M", bound=AnyEvent | Request)


def as_it_happened(
    messages: Iterable[M], versions: Sequence[Item], hides_future: bool = False
) -> Iterator[M | Item]:
    """A version with `updated_at` comes at that time, and one without at the start.

    With `hides_future`, a request sees no version of its own instant, and an item that has no date at all
    waits for its first event or listing as a candidate: today's catalogue does not say what existed then.
    """
    dated = deque(item for item in versions if item.updated_at is not None)
    hidden: dict[str, list[Item]] = defaultdict(list)
    for item in versions:
        if item.updated_at is None:
            if hides_future and item.published_at is None:
                hidden[item.item_id].append(item)
            else:
                yield item
    for message in messages:
        if hidden:
            for item_id in _named_by(message):
                yield from hidden.pop(item_id, ())
        while dated and (message.timestamp is None or (dated[0].updated_at or 0) <= message.timestamp):
            if hides_future and type(message) is Request and dated[0].updated_at == message.timestamp:
                break
            yield dated.popleft()
        yield message
    yield from dated


def _named_by(message: AnyEvent | Request) -> Sequence[str]:
    if type(message) is not Request:
        return [cast(AnyEvent, message).item_id or ""]
    lists = filter(None, (message.candidates, *(row.candidates for row in message.rows or ())))
    return [item_id for candidates in lists for item_id in candidates.ids]
