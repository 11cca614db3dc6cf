"""What `send` does: reads messages from a file or a pipe, and sends each to its topic or to dead-letters."""

import time
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import typer
from pydantic import BaseModel

from slatepace.agents.router import check
from slatepace.cli.common import print_lines
from slatepace.files.log import open_topic
from slatepace.files.mapping import Mapping
from slatepace.files.policy import read_policy
from slatepace.files.topics import read_messages
from slatepace.files.updates import UpdateFile
from slatepace.schemas.errors import MessageError
from slatepace.schemas.outputs import DeadLetter
from slatepace.schemas.policy import Policy
from slatepace.state.snapshot import Surface
from slatepace.streams.kafka.client import Client, encode
from slatepace.streams.kafka.settings import BusSettings
from slatepace.streams.kafka.topics import INPUTS


def file_messages(topic: str, path: Path, mapping: Mapping) -> Iterable[BaseModel]:
    if topic == "policy":
        return [read_policy(path)]
    opened = UpdateFile(path, mapping) if topic == "item-updates" else open_topic(topic, path, mapping)
    return chain(opened, opened.dead_letters)


def piped_messages(topic: str, lines: Iterable[bytes]) -> Iterator[BaseModel]:
    for number, line in enumerate(lines, 1):
        if payload := line.strip():
            try:
                yield check(topic, payload, time.time())
            except MessageError as error:
                yield DeadLetter.of(payload, str(error), "standard input", number)


def checked_policies(messages: Iterable[BaseModel], settings: BusSettings) -> Iterator[BaseModel]:
    """Stops at a policy that fails its check against the live catalogue, and prints any warnings."""
    from slatepace.ranking.check import USUAL_K, check_policy
    from slatepace.streams.kafka.live import live_snapshot

    for message in messages:
        if isinstance(message, Policy):
            is_paced = any(variant.paced_keys for variant in Surface(message).variants.values())
            snapshot = live_snapshot(settings, with_traffic=is_paced)
            found = check_policy(message, snapshot, time.time(), USUAL_K)
            found.refuse_errors("--force")
            print_lines((f"warning: {warning}" for warning in found.warnings), err=True)
        yield message


def send_all(client: Client, topic: str, messages: Iterable[BaseModel], source: str) -> None:
    sent, refused, first_refusal = 0, 0, ""
    for message in messages:
        if not isinstance(message, DeadLetter):
            try:
                key, value = encode(topic, message)
            except MessageError as error:
                message = DeadLetter.of(message.model_dump_json().encode(), str(error), source, None)
            else:
                client.send_bytes(topic, key, value)
                sent += 1
                continue
        client.send("dead-letters", message)
        refused += 1
        place = "" if message.offset is None else f"line {message.offset}: "
        first_refusal = first_refusal or f"{place}{message.reason}"
    client.flush()
    if refused and not sent:
        raise MessageError(f"{source}: no line could be used; {first_refusal}")
    typer.echo(f"Sent {sent:,} to {client.settings.topic(topic)}.")
    if refused:
        typer.echo(f"{refused:,} went to {client.settings.topic('dead-letters')}; the first, {first_refusal}")


def resend_all(client: Client, path: Path, fallback_topic: str | None) -> bool:
    """Whether all were sent. None is, unless the whole file can be read."""
    letters = list(read_messages(path, DeadLetter))
    sent = 0
    for number, letter in enumerate(letters, 1):
        name = client.settings.name_of(letter.source)
        topic = name if name in INPUTS else fallback_topic
        try:
            if topic is None:
                raise MessageError(f"it came from {letter.source}, so it needs --topic")
            if letter.truncated:
                raise MessageError("only its beginning was kept")
            payload = letter.payload()
            key, _ = encode(topic, check(topic, payload, time.time()))
        except ValueError as error:
            typer.echo(f"Letter {number} was not sent: {error}", err=True)
            continue
        client.send_bytes(topic, key, payload)
        sent += 1
    client.flush()
    typer.echo(f"Sent {sent:,} of {len(letters):,} again.")
    return sent == len(letters)
