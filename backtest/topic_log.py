"""A stretch of the Kafka topics as a log, without the users who have been forgotten."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import msgspec

from slatepace.agents.effects import decode_served
from slatepace.agents.forgetting import forgotten, is_barred
from slatepace.agents.router import READERS, check
from slatepace.files.log import Log
from slatepace.schemas.export import TOPIC_MODELS
from slatepace.schemas.inputs import Event, Forget, Item, Request
from slatepace.schemas.outputs import DeadLetter
from slatepace.state.records import NEVER, USER_PREFIX, User, decode, user_key
from slatepace.streams.kafka.formats import PART_PREFIX, Entry, decode_envelope, join_value
from slatepace.streams.kafka.reading import read_records, read_topic
from slatepace.streams.kafka.settings import BusSettings


def _timed_messages(
    settings: BusSettings, topic: str, since: float | None, until: float | None, refused: list[DeadLetter]
) -> Iterator[tuple[Any, float]]:
    for record in read_records(settings, topic, since):
        payload, appended = record.value or b"", record.timestamp / 1000
        try:
            if until is not None and appended >= until:
                continue
            if topic in READERS:
                yield check(topic, payload, appended), appended
            else:
                yield TOPIC_MODELS[topic].model_validate_json(payload), appended
        except ValueError as error:
            refused.append(DeadLetter.of(payload, str(error), record.topic, record.offset, record.partition))


def messages_of(
    settings: BusSettings, topic: str, since: float | None, until: float | None, refused: list[DeadLetter]
) -> Iterator[Any]:
    """Inputs are checked as the router checked them. What cannot be used is added to `refused`."""
    return (message for message, _ in _timed_messages(settings, topic, since, until, refused))


def _inbox_entries(settings: BusSettings, kind: str, since: float | None) -> Iterator[tuple[Entry, float]]:
    for record in read_records(settings, "inbox", since):
        with suppress(msgspec.DecodeError):
            if (envelope := decode_envelope(record.value or b"")).kind == kind:
                yield from ((entry, record.timestamp / 1000) for entry in envelope.entries)


def _requests_over_http(
    settings: BusSettings, since: float | None, until: float | None
) -> Iterator[tuple[Request, float]]:
    for entry, _ in _inbox_entries(settings, "served", since):
        if (since is None or entry.time >= since) and (until is None or entry.time < until):
            yield Request.from_json(decode_served(entry.payload).request), entry.time


def _forgotten_users(settings: BusSettings, since: float | None) -> dict[str, User]:
    """By key. The changelog has every order that was applied, however old, and the inbox has the rest."""
    users, parts = dict[str, User](), dict[str, bytes]()
    for record in read_records(settings, "changelog"):
        if (key := record.key.decode()).startswith(PART_PREFIX):
            parts[key] = record.value
        elif key.startswith(USER_PREFIX) and record.value:
            stored = join_value(key, record.value, lambda part: parts.pop(part, None))
            if stored and (user := decode(User, stored)).forgotten_at > NEVER:
                users[key] = User(forgotten_at=user.forgotten_at, barred_times=user.barred_times)
    for entry, appended in _inbox_entries(settings, "forget", since):
        key = user_key((order := Forget.model_validate_json(entry.payload)).user_id)
        users[key] = forgotten(users.get(key, User()), order.timestamp or appended)
    return users


def _without_forgotten(
    messages: Iterator[tuple[Any, float]], users: dict[str, User]
) -> Iterator[Event | Request]:
    """What a user did after the order stays, as it does for the workers."""
    for message, appended in messages:
        if users and message.user_id and (user := users.get(user_key(message.user_id))):
            if is_barred(user, message.timestamp, appended):
                continue
            if isinstance(message, Request):
                message.events = [
                    each for each in message.events if not is_barred(user, each.timestamp, appended)
                ]
        yield message


def catalogue_of(settings: BusSettings, until: float | None) -> list[Item]:
    return [Item.model_validate_json(item) for item in read_topic(settings, "items", None, until)]


def log_from_topics(
    settings: BusSettings,
    since: float | None,
    until: float | None,
    items: list[Item],
    with_requests: bool = True,
) -> Log:
    """Without `items`, the catalogue is the one that workers had accepted by `until`."""
    refused: list[DeadLetter] = []
    messages = _timed_messages(settings, "events", since, until, refused)
    if with_requests:
        requests = _timed_messages(settings, "requests", since, until, refused)
        messages = chain(messages, requests, _requests_over_http(settings, since, until))
    kept = _without_forgotten(messages, _forgotten_users(settings, since))
    log = Log.of(kept, items or catalogue_of(settings, until))
    log.dead_letters = refused
    return log
