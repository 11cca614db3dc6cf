"""Decoded records that are kept after a checkpoint, since an active user's next event is seldom far off."""

from collections import OrderedDict

from slatepace.agents.records import Record


class Recent:
    """The latest records, up to a total size as stored. In memory they take about eight times as much."""

    def __init__(self, most_bytes: int) -> None:
        self._room = most_bytes
        self._records: OrderedDict[str, tuple[Record, int]] = OrderedDict()

    def take(self, key: str) -> tuple[Record | None, int]:
        """Gives the record up, with its size, because its taker may change it."""
        record, size = self._records.pop(key, (None, 0))
        self._room += size
        return record, size

    def put(self, key: str, record: Record, size: int) -> None:
        self._records[key] = record, size
        self._room -= size
        while self._room < 0:
            self._room += self._records.popitem(last=False)[1][1]
