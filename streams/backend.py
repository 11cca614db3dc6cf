"""What the HTTP API asks of whatever holds the state: one process with its disk, or a worker on Kafka."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from pydantic import BaseModel

from slatepace.ranking.answer import Answer
from slatepace.schemas.errors import SlatepaceError
from slatepace.schemas.inputs import Event, Item, ItemUpdate, Request
from slatepace.schemas.policy import Policy
from slatepace.state.snapshot import Snapshot

STEP_MESSAGES = 64

T = TypeVar("T")


async def in_steps(messages: Sequence[T]) -> AsyncIterator[Sequence[T]]:
    """Other calls get a turn between the steps of a long list."""
    for start in range(0, len(messages), STEP_MESSAGES):
        if start:
            await asyncio.sleep(0)
        yield messages[start : start + STEP_MESSAGES]


def as_json(message: BaseModel) -> bytes:
    """A message on one line, with the fields that its sender gave."""
    return message.__pydantic_serializer__.to_json(message, exclude_unset=True)


class Unavailable(SlatepaceError):
    """A call cannot be served now, and may be tried again."""


class Overloaded(Unavailable):
    """Too much is waiting already."""


class Elsewhere(Exception):
    """The worker at `address` has the state that a call needs."""

    def __init__(self, address: str) -> None:
        super().__init__(address)
        self.address = address


class RankCall(NamedTuple):
    """A checked request, also as the JSON that a topic would hold. A `policy` implies `dry_run`."""

    request: Request
    payload: bytes
    received_at: float
    dry_run: bool = False
    policy: Policy | None = None


class Answered(NamedTuple):
    """A call, its answer, that answer's recommendation as JSON, and how long the call waited for it."""

    call: RankCall
    answer: Answer
    json: bytes
    seconds: float

    @classmethod
    def of(cls, call: RankCall, answer: Answer) -> "Answered":
        slate = answer.recommendation
        return cls(call, answer, slate.__pydantic_serializer__.to_json(slate), time.time() - call.received_at)


class Backend(Protocol):
    """A write has been stored when its method returns. Any method may raise `Unavailable`.

    One that reads a user may raise `Elsewhere`.
    """

    snapshot: Snapshot

    def is_ready(self) -> bool: ...

    async def rank(self, call: RankCall) -> bytes:
        """The recommendation as JSON."""

    async def observe(self, events: Sequence[Event]) -> None: ...

    async def put_items(self, items: Sequence[Item]) -> None: ...

    async def update_item(self, update: ItemUpdate) -> bool:
        """False if it is known that there is no such item."""

    async def remove_item(self, item_id: str) -> None: ...

    def claim_policy_edits(self) -> None:
        """Raises `Elsewhere` unless this is the one process that judges an `If-Match`."""

    async def put_policy(self, policy: Policy) -> None: ...

    async def remove_policy(self, surface: str) -> None: ...

    async def export_user(self, user_id: str) -> Any: ...

    async def forget(self, user_id: str) -> None: ...
