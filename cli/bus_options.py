"""The flags of commands that talk to Kafka. TLS, SASL and the rest come from SLATEPACE_* variables."""

from typing import Annotated

import typer

PANEL = "Kafka"

Broker = Annotated[
    str | None,
    typer.Option(
        "--broker",
        metavar="HOST:PORT",
        help="Bootstrap servers, with commas between them. Else SLATEPACE_BROKER, else 127.0.0.1:9092.",
        rich_help_panel=PANEL,
    ),
]
Prefix = Annotated[
    str | None,
    typer.Option(
        "--prefix",
        metavar="NAME",
        help="Topics are NAME.events and so on. Else SLATEPACE_PREFIX, else slatepace.",
        rich_help_panel=PANEL,
    ),
]
Wait = Annotated[bool, typer.Option("--wait", help="Return once the workers have applied it.")]
Timeout = Annotated[
    float, typer.Option(min=0, metavar="SECONDS", help="With --wait, give up after so long without progress.")
]
Since = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="Only messages appended since this time, or this long ago, as in 15m."),
]
Until = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="Only messages appended before this.", rich_help_panel=PANEL),
]


def since_time(since: str | None, flag: str = "--since") -> float | None:
    import time

    from slatepace.schemas.errors import SettingsError
    from slatepace.schemas.fields import SECONDS_PER_UNIT, as_epoch_seconds, as_seconds

    if since is None:
        return None
    try:
        is_age = since.endswith(tuple(SECONDS_PER_UNIT))
        return time.time() - as_seconds(since) if is_age else as_epoch_seconds(since)
    except ValueError as error:
        raise SettingsError(f"{flag} {since}: {error}") from None
