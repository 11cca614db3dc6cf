"""A pipeline whose tables, catalogue, policies and fronts are kept in RocksDB."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat

from pydantic import ValidationError

from slatepace.agents import router
from slatepace.agents.events import EventRun
from slatepace.agents.partition import Delivery, Origin, Partition
from slatepace.engine.models.scorer import Model
from slatepace.schemas.errors import StateError, describe
from slatepace.schemas.inputs import Item, Request
from slatepace.schemas.outputs import Front
from slatepace.schemas.policy import Policy
from slatepace.state.records import ITEM_PREFIX, encode
from slatepace.state.sums import item_sums_key, served_key
from slatepace.streams.backend import as_json
from slatepace.streams.local.database import Changes, Database, Section
from slatepace.streams.local.pipeline import Pipeline

# Of recently used records, as stored. Decoded they take about eight times as much.
KEPT_BYTES = 24_000_000


class StoredPipeline(Pipeline):
    """Messages are stored by `save`, and everything else as it is put. It builds no fronts itself."""

    def __init__(self, database: Database, model: Model | None) -> None:
        super().__init__(model, builds_fronts=False)
        self._database = database
        self._tables = [database.section(f"table-{number}") for number in range(router.PARTITIONS)]
        self._items, self._withdrawn, self._policies, self._fronts = map(
            database.section, ("items", "withdrawn", "policies", "fronts")
        )
        try:
            self._load()
        except ValidationError as error:
            raise StateError(f"a stored {error.title} cannot be read: {describe(error)}") from None

    def _load(self) -> None:
        snapshot = self.snapshot
        for _, stored in self._policies.items():
            snapshot.put_policy(Policy.model_validate_json(stored))
        for _, stored in self._items.items():
            snapshot.put_item(Item.model_validate_json(stored))
            self._changes += 1
        for item_id, _ in self._withdrawn.items():
            snapshot.remove_item(item_id)
        for _, stored in self._fronts.items():
            snapshot.put_front(Front.model_validate_json(stored))
        self.undo()
        for number, (table, partition) in enumerate(zip(self._tables, self.partitions, strict=True)):
            own = partition.tables.partition_state
            self._offset = max(self._offset, own.offset)
            items = table.items(ITEM_PREFIX)
            snapshot.put_sums({item_sums_key(number, key[len(ITEM_PREFIX) :]): sums for key, sums in items})
            snapshot.put_sums({served_key(number): encode(own.served)})
        snapshot.refresh()

    def recover(self, failed: Sequence[router.UserMessage]) -> None:
        """After these messages raised. A plain request changes nothing until it has been ranked."""
        if all(type(message) is Request and not message.events for message in failed):
            self._open(self.partitions)
        else:
            self.undo()

    def undo(self) -> None:
        """Goes back to the last save."""
        kept_bytes = KEPT_BYTES // len(self._tables)
        self._open(
            [Partition(n, self.snapshot, table, None, kept_bytes) for n, table in enumerate(self._tables)]
        )

    def _delivery(self, message: router.UserMessage, received_at: float) -> Delivery:
        # With the time of arrival, users expire and are forgotten as they are on Kafka.
        return Delivery(message, self._offset, Origin("api", self._offset, received_at))

    def _new_run(self, received_at: float) -> EventRun:
        return EventRun([], offsets := list[int](), repeat(received_at), "api", offsets)

    def save(self, *also: tuple[Section, Changes]) -> None:
        """Stores every record that has changed, in one write with `also`."""
        writes = list(also)
        for partition, table in zip(self.partitions, self._tables, strict=True):
            if partition.records_in_use or partition.tables.has_served or partition.tables.has_traffic:
                checkpoint = partition.checkpoint()
                self.snapshot.put_sums(checkpoint.sums)
                writes.append((table, checkpoint.changes))
        if writes:
            self._database.write(*writes)

    def _checkpoint(self) -> None:
        self.save()

    def put_items(self, items: Sequence[Item]) -> None:
        for item in items:
            self.snapshot.put_item(item)
        self._changes += len(items)
        self._store_items(item.item_id for item in items)

    def _store_items(self, item_ids: Iterable[str]) -> None:
        """Stores the versions that the catalogue holds, which leaves late copies out."""
        listed = {name: as_json(item) for name in item_ids if (item := self.snapshot.catalogue.get(name))}
        self._database.write((self._items, listed), (self._withdrawn, dict.fromkeys(listed)))

    def remove_item(self, item_id: str) -> None:
        """The last version stays stored, so that older ones are still known for late copies."""
        self._database.write((self._withdrawn, {item_id: b""}))
        self.snapshot.remove_item(item_id)

    def stored_items(self) -> Iterator[bytes]:
        """The catalogue as JSON, with withdrawn items marked unavailable."""
        withdrawn = dict(self._withdrawn.items())
        for item_id, stored in self._items.items():
            if item_id in withdrawn:
                stored = as_json(Item.model_validate_json(stored).model_copy(update={"available": False}))
            yield stored

    def put_policy(self, policy: Policy) -> None:
        self.snapshot.put_policy(policy)
        self._database.write((self._policies, {policy.name.casefold(): as_json(policy)}))

    def remove_policy(self, surface: str) -> None:
        self.snapshot.remove_policy(surface)
        self._database.write((self._policies, {surface.casefold(): None}))

    def put_front(self, built: bytes) -> None:
        self.snapshot.put_front(front := Front.model_validate_json(built))
        self._database.write((self._fronts, {front.key: built}))
