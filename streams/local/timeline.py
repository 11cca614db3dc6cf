"""Puts a log's item versions among its messages, at the times when they became known."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence

from slatepace.schemas.inputs import Event, Item, Request


def as_it_happened(
    messages: Iterable[Event | Request], versions: Sequence[Item], hides_future: bool = False
) -> Iterator[Event | Request | Item]:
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
        if isinstance(message, Event):
            if message.item_id in hidden:
                yield from hidden.pop(message.item_id)
        elif hidden:
            for candidates in filter(None, (message.candidates, *(r.candidates for r in message.rows or ()))):
                for item_id in candidates.ids:
                    yield from hidden.pop(item_id, ())
        is_strict = hides_future and type(message) is Request
        while dated and _is_known(dated[0].updated_at or 0, message.timestamp, is_strict):
            yield dated.popleft()
        yield message
    yield from dated


def _is_known(updated_at: float, now: float | None, is_strict: bool) -> bool:
    return now is None or updated_at < now or (updated_at == now and not is_strict)
