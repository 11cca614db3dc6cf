"""`slatepace simulate` and `slatepace schemas`: example messages, and their shapes."""

import json
import time
from typing import Annotated

import typer

from slatepace.cli.common import OutFolder, Seed


def simulate(
    out: OutFolder,
    visits: Annotated[int, typer.Option(min=1, help="Each is a request and about 13 events.")] = 3000,
    users: Annotated[int, typer.Option(min=1)] = 300,
    items: Annotated[int, typer.Option(min=10)] = 400,
    seed: Seed = 0,
    ending_now: Annotated[bool, typer.Option("--ending-now", help="Date the last visit today.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Write CSV, not JSON Lines.")] = False,
) -> None:
    """Write two weeks of a simulated audience's items, events and requests."""
    import polars as pl

    from slatepace.backtest.audience import START, Audience
    from slatepace.schemas.fields import DAY
    from slatepace.schemas.inputs import Event, Item, Request

    audience = Audience(users, items, seed)
    start = round(time.time()) - 14 * DAY if ending_now else START
    messages = [*audience.items, *audience.visits(visits, start)]
    out.mkdir(parents=True, exist_ok=True)
    for topic, kind in (("items", Item), ("events", Event), ("requests", Request)):
        rows = [
            message.model_dump(exclude_defaults=True) for message in messages if isinstance(message, kind)
        ]
        if as_csv:
            frame = pl.DataFrame(rows, infer_schema_length=None)
            frame.with_columns(pl.col(pl.List(pl.String)).list.join("|")).write_csv(out / f"{topic}.csv")
        else:
            (out / f"{topic}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    typer.echo(f"Wrote {visits:,} simulated visits to {out}.")


def schemas(out: OutFolder) -> None:
    """Write the JSON Schema of each topic's messages."""
    from slatepace.schemas.export import json_schemas

    out.mkdir(parents=True, exist_ok=True)
    for topic, schema in json_schemas().items():
        (out / f"{topic}.schema.json").write_text(json.dumps(schema, indent=2) + "\n")
    typer.echo(f"Wrote the schemas to {out}.")


def register(app: typer.Typer) -> None:
    app.command()(simulate)
    app.command()(schemas)
