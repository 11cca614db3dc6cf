"""A stretch of the Kafka topics as a log."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from slatepace.agents.router import READERS, check
from slatepace.files.log import Log
from slatepace.schemas.export import TOPIC_MODELS
from slatepace.schemas.inputs import Item
from slatepace.schemas.outputs import DeadLetter
from slatepace.streams.kafka.reading import read_records, read_topic
from slatepace.streams.kafka.settings import BusSettings


def messages_of(
    settings: BusSettings, topic: str, since: float | None, until: float | None, refused: list[DeadLetter]
) -> Iterator[Any]:
    """Inputs are checked as the router checked them. What cannot be used is added to `refused`."""
    for record in read_records(settings, topic, since):
        payload, appended = record.value or b"", record.timestamp / 1000
        try:
            if until is None or appended < until:
                is_input = topic in READERS
                yield (
                    check(topic, payload, appended)
                    if is_input
                    else TOPIC_MODELS[topic].model_validate_json(payload)
                )
        except ValueError as error:
            refused.append(DeadLetter.of(payload, str(error), record.topic, record.offset, record.partition))


def catalogue_of(settings: BusSettings, until: float | None) -> list[Item]:
    return [Item.model_validate_json(item) for item in read_topic(settings, "items", None, until)]


def log_from_topics(
    settings: BusSettings, since: float | None, until: float | None, items: list[Item]
) -> Log:
    """Without `items`, the catalogue is the one that workers had accepted by `until`."""
    refused: list[DeadLetter] = []
    messages = chain(
        *(messages_of(settings, topic, since, until, refused) for topic in ("events", "requests"))
    )
    log = Log.of(messages, items or catalogue_of(settings, until))
    log.dead_letters = refused
    return log
