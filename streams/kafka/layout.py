"""Which topics hold the state. Workers record that, so that none goes on unawares after one is replaced."""

import asyncio
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass

import msgspec
from kafka import KafkaAdminClient, KafkaProducer
from kafka.errors import KafkaError

from slatepace.schemas.errors import BrokerError
from slatepace.streams.kafka.reading import read_records
from slatepace.streams.kafka.settings import BusSettings, WorkerSettings
from slatepace.streams.kafka.topic_probe import TopicProbe
from slatepace.streams.kafka.topics import (
    INPUTS,
    STATE,
    TOPICS,
    Topic,
    administering,
    check_topics,
    connect,
    create_topics,
    find_topics,
    need_topic,
)

WATCH_TIMEOUT_MS = 5000
HELD = {
    "inbox": "messages and orders to forget that were not yet applied",
    "changelog": "every user's record",
    "checked-items": "the catalogue",
    "checked-policy": "every policy",
    "sums": "the statistics of items and groups",
}


class LayoutRecord(msgspec.Struct):
    """The one record of the topic `layout`. Users are placed by `user_partitions`, whatever is added."""

    user_partitions: int
    ids: dict[str, str]
    inboxes_lost: int = 0


@dataclass(frozen=True)
class Layout:
    """A worker's topics, by their short names. `limits` has the largest record that each takes."""

    user_partitions: int
    inboxes_lost: int
    partitions: dict[str, int]
    ids: dict[str, str]
    limits: dict[str, int]


def read_layout(settings: BusSettings, found: Mapping[str, Topic | None]) -> LayoutRecord | None:
    """What workers recorded, or None before the first has started."""
    if "layout" not in found:
        return None
    need_topic(found, "layout", settings)
    values = [record.value for record in read_records(settings, "layout")]
    return msgspec.json.decode(values[-1], type=LayoutRecord) if values and values[-1] else None


def refuse_lost_state(
    settings: BusSettings, ids: Mapping[str, str], found: Mapping[str, Topic | None], accepted: str = ""
) -> None:
    """Raises `BrokerError` if a topic with state is not the one in `ids`, unless its old id is `accepted`."""
    for name in STATE:
        topic = found.get(name)
        is_lost = name not in found or (topic is not None and topic.id != ids[name])
        if is_lost and ids[name] not in accepted.split(","):
            raise BrokerError(
                f"topic {settings.topic(name)} was deleted, and with it {HELD[name]}; "
                f"to go on without them, start a worker with SLATEPACE_ACCEPT_LOSS_OF={ids[name]}"
            )


def _refuse_unpaired(settings: BusSettings, topics: Mapping[str, Topic], least: int) -> None:
    expected = max(least, topics["inbox"].partitions, topics["changelog"].partitions)
    for name in ("inbox", "changelog"):
        if (count := topics[name].partitions) != expected:
            raise BrokerError(f"topic {settings.topic(name)} has {count} partitions, expected {expected}")


def prepare_layout(settings: WorkerSettings) -> Layout:
    """Creates the missing topics, checks them all, and records those that hold state."""
    with administering(settings) as admin:
        found = find_topics(admin, settings)
        recorded = read_layout(settings, found)
        if recorded:
            refuse_lost_state(settings, recorded.ids, found, settings.accept_loss_of)
        elif "changelog" in found and "inbox" not in found:
            raise BrokerError(
                f"topic {settings.topic('inbox')} is missing, but {settings.topic('changelog')} is there and "
                "refers to its offsets; delete the changelog too, or use another prefix"
            )
        found = create_topics(admin, settings, partitions=recorded.user_partitions if recorded else None)
        topics = {name: need_topic(found, name, settings) for name in TOPICS}
        limits = check_topics(admin, settings, topics)
    record = LayoutRecord(topics["inbox"].partitions, {name: topics[name].id for name in STATE})
    if recorded:
        record.user_partitions = recorded.user_partitions
        record.inboxes_lost = recorded.inboxes_lost + (recorded.ids["inbox"] != record.ids["inbox"])
    _refuse_unpaired(settings, topics, record.user_partitions)
    if settings.partitions not in (None, record.user_partitions):
        raise BrokerError(
            f"users are spread over {record.user_partitions} partitions of topic {settings.topic('inbox')}, "
            f"expected {settings.partitions}; that number cannot be changed under this prefix"
        )
    if record != recorded:
        _write_layout(settings, record)
    partitions = {name: topic.partitions for name, topic in topics.items()}
    ids = {name: topic.id for name, topic in topics.items()}
    return Layout(record.user_partitions, record.inboxes_lost, partitions, ids, limits)


def _write_layout(settings: BusSettings, record: LayoutRecord) -> None:
    try:
        with closing(connect(KafkaProducer, settings, metrics_enabled=False)) as producer:
            producer.send(settings.topic("layout"), msgspec.json.encode(record), b"layout").get()
    except KafkaError as error:
        raise BrokerError(f"topic {settings.topic('layout')} cannot be written: {error}") from None


class TopicWatch:
    """Notices topics that are deleted or changed under a running worker."""

    def __init__(self, settings: BusSettings, layout: Layout) -> None:
        self._settings, self._layout = settings, layout
        self._admin = connect(KafkaAdminClient, settings, request_timeout_ms=WATCH_TIMEOUT_MS)
        self._asking = asyncio.Lock()
        self.probe = TopicProbe(settings)
        # What the probe said of these topics just before they were last looked into.
        self._looked_into: dict[tuple[str, ...], bytes | None] = {}

    async def remade_inputs(self, names: tuple[str, ...] = tuple(TOPICS)) -> list[str] | None:
        """The input topics that are new since the last call, or None if the broker did not answer.

        It looks only if one of `names` has changed. The ids in the layout are then brought up to date. Raises
        `BrokerError` for any other loss of a topic.
        """
        standing = await self.probe.ask(names)
        if standing is not None and standing == self._looked_into.get(names):
            return []
        async with self._asking:
            try:
                remade = await asyncio.to_thread(self._remade)
            except KafkaError:
                return None
            self._layout.ids.update({name: topic.id for name, topic in remade.items()})
            self._looked_into[names] = standing
            return [self._settings.topic(name) for name in remade]

    def _remade(self) -> dict[str, Topic]:
        settings, ids = self._settings, self._layout.ids
        found = find_topics(self._admin, settings)
        refuse_lost_state(settings, ids, found)
        for name in TOPICS:
            topic = found.get(name)
            if name not in found or (topic and topic.id != ids[name] and name not in INPUTS):
                raise BrokerError(f"topic {settings.topic(name)} was deleted; start the worker again")
        topics = {name: need_topic(found, name, settings) for name in TOPICS}
        _refuse_unpaired(settings, topics, self._layout.user_partitions)
        self._layout.partitions.update({name: topic.partitions for name, topic in topics.items()})
        if remade := {name: topics[name] for name in INPUTS if topics[name].id != ids[name]}:
            check_topics(self._admin, settings, remade)
        return remade
