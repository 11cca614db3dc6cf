"""`forget`, `explain` and `resend`."""

from pathlib import Path
from typing import Annotated

import typer

from slatepace.cli.bus import InputTopic
from slatepace.cli.bus_options import Broker, Prefix, Since, Timeout, Wait, since_time
from slatepace.schemas.errors import SettingsError


def forget(
    users: Annotated[list[str], typer.Argument(metavar="USER...", help="The users' ids.")],
    broker: Broker = None,
    wait: Wait = False,
    timeout: Timeout = 120,
    prefix: Prefix = None,
) -> None:
    """Erase what the workers know of a user, and bar the user's earlier events."""
    from slatepace.streams.kafka.client import Client
    from slatepace.streams.kafka.settings import BusSettings

    with Client(BusSettings.read(broker=broker, prefix=prefix), create=False) as client:
        for user in users:
            client.forget(user)
        client.flush()
        if wait:
            client.wait(timeout)
    typer.echo(f"{'Forgotten' if wait else 'Sent the order to forget'}: {', '.join(users)}")


def explain(
    request_id: Annotated[str, typer.Argument(metavar="REQUEST_ID")],
    replay: Annotated[
        Path | None,
        typer.Option("--from", metavar="DIR", help="The logs of replay or serve, in place of Kafka."),
    ] = None,
    broker: Broker = None,
    since: Since = None,
    prefix: Prefix = None,
) -> None:
    """Tell in plain words why each item of a slate is where it is."""
    from slatepace.cli.explaining import explain_from_bus, explain_from_folder

    if replay is None:
        typer.echo(explain_from_bus(request_id, broker, prefix, since_time(since)))
    elif broker or since:
        raise SettingsError("--from reads a folder, and cannot be given with --broker or --since")
    else:
        typer.echo(explain_from_folder(request_id, replay))


def resend(
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="What `tail dead-letters` printed, with `original` put right."),
    ],
    topic: Annotated[
        InputTopic | None, typer.Option(help="Where to send letters that came from a file, not from a topic.")
    ] = None,
    broker: Broker = None,
    wait: Wait = False,
    timeout: Timeout = 120,
    prefix: Prefix = None,
) -> None:
    """Send dead letters again. One that is still bad is named, and left out."""
    from slatepace.cli.sending import resend_all
    from slatepace.streams.kafka.client import Client
    from slatepace.streams.kafka.settings import BusSettings

    with Client(BusSettings.read(broker=broker, prefix=prefix)) as client:
        complete = resend_all(client, file, topic and topic.value)
        if wait:
            client.wait(timeout)
    raise typer.Exit(0 if complete else 1)


def register(app: typer.Typer) -> None:
    for command in (explain, forget, resend):
        app.command(rich_help_panel="On Kafka")(command)
