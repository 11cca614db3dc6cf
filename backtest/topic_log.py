"""A stretch of the Kafka topics as a log."""

import time
from collections.abc import Iterator
from itertools import chain
from typing import Any

from slatepace.agents.router import check
from slatepace.files.log import Log
from slatepace.schemas.errors import InputError
from slatepace.schemas.inputs import Item
from slatepace.schemas.outputs import DeadLetter
from slatepace.streams.kafka.reading import read_records, read_topic
from slatepace.streams.kafka.settings import BusSettings


def log_from_topics(
    settings: BusSettings, since: float | None, until: float | None, items: list[Item]
) -> Log:
    """Without `items`, the catalogue is the one that workers had accepted by `until`."""
    letters = []

    def checked(topic: str) -> Iterator[Any]:
        for record in read_records(settings, topic, since):
            payload, appended = record.value or b"", record.timestamp / 1000
            try:
                if appended < (until or time.time()):
                    yield check(topic, payload, appended)
            except InputError as error:
                letters.append(
                    DeadLetter.of(payload, str(error), record.topic, record.offset, record.partition)
                )

    items = items or [Item.model_validate_json(item) for item in read_topic(settings, "items", None, until)]
    log = Log.of(chain(checked("events"), checked("requests")), items)
    log.dead_letters = letters
    return log
