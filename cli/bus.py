"""`worker`, `send` and `tail`."""

import sys
from enum import StrEnum
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from slatepace.cli.bus_options import Broker, Prefix, Since, Timeout, Wait, since_time
from slatepace.cli.log_options import Columns, MappingFile, Sets
from slatepace.cli.serve import Api
from slatepace.schemas.errors import SettingsError

CONTROLS_TO_SPACES = bytes.maketrans(bytes(range(32)), b" " * 32)


class InputTopic(StrEnum):
    events = "events"
    items = "items"
    item_updates = "item-updates"
    requests = "requests"
    policy = "policy"


def worker(
    broker: Broker = None,
    api: Api = None,
    model: Annotated[
        str | None,
        typer.Option(
            "--model", metavar="MODEL", help="What scores items. A file is reloaded when it changes."
        ),
    ] = None,
    data_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="This worker's own tables. Default: slatepace-data.")
    ] = None,
    listen: Annotated[
        str | None,
        typer.Option(metavar="[HOST:]PORT", help="Serve /metrics, /healthz and /readyz; HOST is 127.0.0.1."),
    ] = None,
    device: Annotated[str | None, typer.Option(metavar="cpu|cuda", help="Where the model runs.")] = None,
    partitions: Annotated[
        int | None,
        typer.Option(help="For new topics, and so the most workers that can share them. Default: 8."),
    ] = None,
    prefix: Prefix = None,
) -> None:
    """Learn from events and answer requests on Kafka. Run several to share the load."""
    from slatepace.streams.kafka.settings import WorkerSettings
    from slatepace.web.settings import ApiSettings

    api_settings = ApiSettings.read(api)
    settings = WorkerSettings.read(
        broker=broker,
        model=model,
        data_dir=data_dir,
        listen=listen,
        device=device,
        partitions=partitions,
        prefix=prefix,
    )
    from slatepace.streams.kafka.worker import run_worker
    from slatepace.web.on_worker import WorkerApi

    run_worker(settings, partial(WorkerApi, api_settings) if api_settings.api else None)


def send(
    topic: Annotated[
        InputTopic, typer.Argument(metavar="TOPIC", help="events, items, item-updates, requests or policy.")
    ],
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="A log, a policy in TOML, or - for JSON Lines as they come."),
    ],
    broker: Broker = None,
    wait: Wait = False,
    timeout: Timeout = 120,
    force: Annotated[bool, typer.Option("--force", help="Send a policy without checking it.")] = False,
    mapping: MappingFile = None,
    columns: Columns = None,
    sets: Sets = None,
    prefix: Prefix = None,
) -> None:
    """Send a file to a topic. Bad lines go to dead-letters, and the rest are sent."""
    from slatepace.cli.sending import checked_policies, file_messages, piped_messages, send_all
    from slatepace.files.mapping import load_mapping
    from slatepace.streams.kafka.client import Client
    from slatepace.streams.kafka.settings import BusSettings

    settings = BusSettings.read(broker=broker, prefix=prefix)
    if str(file) != "-":
        messages = file_messages(topic.value, file, load_mapping(mapping, columns, sets))
    elif mapping or columns or sets:
        raise SettingsError("--mapping, --column and --set need a file; piped lines are sent as they are")
    else:
        messages = piped_messages(topic.value, sys.stdin.buffer)
    if topic == InputTopic.policy and not force:
        messages = checked_policies(messages, settings)
    with Client(settings) as client:
        send_all(client, topic.value, messages, str(file))
        if wait:
            client.wait(timeout)
            typer.echo("The workers have applied it.")


def tail(
    topic: Annotated[
        str,
        typer.Argument(metavar="TOPIC", help="recommendations, pacing, fronts, dead-letters or an input."),
    ],
    broker: Broker = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on printing messages as they come.")
    ] = False,
    since: Since = None,
    count: Annotated[int | None, typer.Option("--count", "-n", min=0, help="Stop after this many.")] = None,
    prefix: Prefix = None,
) -> None:
    """Print a topic's messages, one a line, from the oldest that Kafka still holds."""
    from slatepace.streams.kafka.reading import read_records
    from slatepace.streams.kafka.settings import BusSettings
    from slatepace.streams.kafka.topics import PUBLIC

    if topic not in PUBLIC:
        raise SettingsError(f"there is no topic {topic!r}; the topics are {', '.join(PUBLIC)}")
    records = read_records(BusSettings.read(broker=broker, prefix=prefix), topic, since_time(since), follow)
    values = (record.value for record in records if record.value is not None)
    for value in islice(values, count):
        # In JSON a control byte is only ever white space, and in anything else it could drive the terminal.
        sys.stdout.buffer.write(value.translate(CONTROLS_TO_SPACES) + b"\n")
        if follow:
            sys.stdout.buffer.flush()


def register(app: typer.Typer) -> None:
    for command in (worker, send, tail):
        app.command(rich_help_panel="On Kafka")(command)
