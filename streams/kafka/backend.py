"""The state behind `worker --api`: it ranks from the tables that it owns, and sends writes to the topics."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError
from yarl import URL

from slatepace.agents.decode import RequestBatch
from slatepace.agents.effects import ServedRequest, encode_served
from slatepace.agents.router import UserMessage, partition_of
from slatepace.ranking.export import export_user
from slatepace.ranking.rank import Ranking
from slatepace.schemas.errors import MessageError
from slatepace.schemas.inputs import Event, Forget, Item, ItemUpdate, Request
from slatepace.schemas.policy import Policy
from slatepace.streams.backend import Answered, Elsewhere, RankCall, Unavailable, as_json, in_steps
from slatepace.streams.backlog import Backlog
from slatepace.streams.kafka import metrics
from slatepace.streams.kafka.app import App
from slatepace.streams.kafka.formats import Entry, Envelope, encode_envelope
from slatepace.streams.kafka.layout import Layout
from slatepace.streams.kafka.lease import Lease
from slatepace.streams.kafka.partition import OwnedPartition
from slatepace.streams.kafka.sender import Message, Sender
from slatepace.streams.kafka.served import SEND_EVERY, ServedPublisher, Slate
from slatepace.streams.rank_queue import RankQueue

# Faust tells each member the others' URLs. One with no API keeps Faust's default, which starts with http.
SCHEME = "slatepace"
WRITE_SECONDS, LINGER_MS = 5.0, 2
IN_FORCE_SECONDS = 3.0
ENVELOPE_BYTES = 10_000


class KafkaBackend:
    """Writes are acknowledged by the broker, and take effect as the agents reach them."""

    def __init__(self, app: App, layout: Layout, offline_for: float) -> None:
        self._app, self._settings, self._partitions = app, app.settings, layout.user_partitions
        self.snapshot = app.snapshot
        self._lease = Lease(app, offline_for)
        self._queue = RankQueue(self._rank)
        self._unpublished = Backlog(self._encode_served, self._queue.is_busy)
        self._publisher = ServedPublisher(Sender(app.settings, layout.limits))
        # A failed write is its caller's to try again, and must not stop the worker as a `Sender`'s does.
        self._producer = AIOKafkaProducer(
            **app.settings.connection(),
            client_id="slatepace-api",
            enable_idempotence=True,
            linger_ms=LINGER_MS,
        )

    async def start(self, address: str) -> None:
        """Before the worker joins its group. `address` is where other workers reach this one."""
        self._app.conf.canonical_url = URL(f"{SCHEME}://{address}")
        await self._producer.start()
        await self._publisher.sender.producer.start()
        self._app.spawn(self._lease.renew, every=0)
        self._app.spawn(self._publisher.publish, every=SEND_EVERY)

    async def close(self) -> None:
        self._unpublished.finish()
        with suppress(TimeoutError, KafkaError):
            async with asyncio.timeout(WRITE_SECONDS):
                await self._publisher.publish()

    def is_ready(self) -> bool:
        with suppress(Unavailable):
            self._lease.check()
            return all(map(self._lease.has_caught_up, self._own_numbers()))
        return False

    # Who answers.

    def _own_numbers(self) -> list[int]:
        inbox = self._settings.topic("inbox")
        return [tp.partition for tp in self._app.assignor.assigned_actives() if tp.topic == inbox]

    def _owned(self, number: int) -> OwnedPartition:
        """Raises `Elsewhere` if another worker has the partition."""
        self._lease.check()
        if self._lease.has_caught_up(number):
            return self._app.inbox_agent.partitions[number]
        for member, topics in self._app.assignor.tables_metadata().items():
            if number in topics.get(self._settings.topic("changelog"), ()):
                if number in self._own_numbers():
                    break
                if not member.startswith(SCHEME):
                    raise Unavailable(f"the worker that has partition {number} runs without --api")
                raise Elsewhere(member.removeprefix(f"{SCHEME}://"))
        raise Unavailable(f"partition {number} is catching up with its inbox")

    def _owner_of(self, message: UserMessage) -> OwnedPartition:
        number, own = partition_of(message, self._partitions), self._app.inbox_agent.partitions
        # Any partition can count a slate that reads no user, which spares it the hop.
        if isinstance(message, Request) and not message.known_user and own and number not in own:
            number = list(own)[number % len(own)]
        return self._owned(number)

    def claim_policy_edits(self) -> None:
        self._owned(0)

    # Reads.

    async def rank(self, call: RankCall) -> bytes:
        # A request that needs the hop should not wait in the queue first.
        self._owner_of(call.request)
        if fault := self._publisher.sender.size_fault("inbox", len(call.payload) + ENVELOPE_BYTES):
            raise MessageError(fault)
        return await self._queue.submit(call)

    def _rank(self, calls: Sequence[RankCall]) -> list[bytes]:
        """It never pauses, so it needs no partition's lock, and waits for no save."""
        owners = [self._owner_of(call.request) for call in calls]
        for call in calls:
            self.snapshot.check_surface(call.request)
        rankings: list[Ranking] = []

        def take(ranking: Ranking) -> None:
            if not calls[len(rankings)].dry_run:
                owners[len(rankings)].agents.note_served(ranking)
            rankings.append(ranking)

        batch = RequestBatch(self.snapshot)
        for call, owned in zip(calls, owners, strict=True):
            variant = self.snapshot.surface_of(call.policy).variant_for(call.request) if call.policy else None
            batch.add(owned.agents.query_for(call.request, variant), take)
        batch.decode()
        results = []
        for call, owned, ranking in zip(calls, owners, rankings, strict=True):
            answer = ranking.answer.recommendation
            for each in (answer, *(answer.rows or ())) if self._lease.is_offline else ():
                each.degraded = "offline"
            answered = Answered.of(call, ranking.answer)
            if not call.dry_run:
                self._unpublished.add(
                    (answered, owned.number, ServedRequest.of(call.request, call.payload, ranking))
                )
            results.append(answered.json)
        return results

    def _encode_served(self, served: list[tuple[Answered, int, ServedRequest]]) -> None:
        for (call, answer, json, _), number, effects in served:
            request, entry = call.request, Entry(0, call.received_at, encode_served(effects))
            key = request.user_id or request.request_id
            self._publisher.add(Slate(key, request.request_id, json, answer.pacing_json, number, entry))
        answers = [each.answer.recommendation for each, _, _ in served]
        metrics.count_answers(answers, [each.seconds for each, _, _ in served])

    async def export_user(self, user_id: str) -> Any:
        user = self._owner_of(Forget(user_id=user_id)).agents.tables.peek_user(user_id)
        return export_user(user_id, user, self.snapshot, time.time())

    # Writes.

    async def _write(self, name: str, messages: Sequence[Message], partition: int | None = None) -> None:
        if self._lease.is_offline:
            raise Unavailable("the broker cannot be reached")
        topic = self._settings.topic(name)
        try:
            async with asyncio.timeout(WRITE_SECONDS + len(messages) / 1000):
                receipts = [
                    await self._producer.send(topic, value, key, partition)
                    async for step in in_steps(messages)
                    for key, value in step
                ]
                await asyncio.gather(*receipts)
        except (TimeoutError, KafkaError) as error:
            raise Unavailable(f"the broker has not acknowledged the write: {error!r}") from None

    async def observe(self, events: Sequence[Event]) -> None:
        await self._write("events", [((e.user_id or e.item_id or "").encode(), as_json(e)) for e in events])

    async def put_items(self, items: Sequence[Item]) -> None:
        await self._write("items", [(item.item_id.encode(), as_json(item)) for item in items])

    async def update_item(self, update: ItemUpdate) -> bool:
        """The item may still be on its way to the catalogue."""
        await self._write("item-updates", [(update.item_id.encode(), as_json(update))])
        return True

    async def remove_item(self, item_id: str) -> None:
        await self._write("items", [(item_id.encode(), None)])

    async def put_policy(self, policy: Policy) -> None:
        await self._change_policy(policy.name, as_json(policy))

    async def remove_policy(self, surface: str) -> None:
        await self._change_policy(surface, None)

    async def _change_policy(self, name: str, value: bytes | None) -> None:
        """Also waits a little for the change to come round, so that the next `If-Match` is judged by it."""
        before, latest = self.snapshot.surfaces.get(name.casefold()), time.monotonic() + IN_FORCE_SECONDS
        await self._write("policy", [(name.casefold().encode(), value)])
        while self.snapshot.surfaces.get(name.casefold()) is before and time.monotonic() < latest:
            await asyncio.sleep(0.01)

    async def forget(self, user_id: str) -> None:
        order = Forget(user_id=user_id)
        record = encode_envelope(Envelope(1, "forget", [Entry(0, 0, as_json(order))]))
        await self._write("inbox", [(None, record)], partition_of(order, self._partitions))
