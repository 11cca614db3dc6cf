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
) -> None:
    """Write two weeks of a simulated audience: items.jsonl, events.jsonl and requests.jsonl."""
    from slatepace.backtest.audience import START, Audience
    from slatepace.schemas.fields import DAY
    from slatepace.schemas.inputs import Event

    audience = Audience(users, items, seed)
    out.mkdir(parents=True, exist_ok=True)
    catalogue = "".join(item.model_dump_json(exclude_defaults=True) + "\n" for item in audience.items)
    (out / "items.jsonl").write_text(catalogue)
    with (out / "events.jsonl").open("w") as events, (out / "requests.jsonl").open("w") as requests:
        for message in audience.visits(visits, round(time.time()) - 14 * DAY if ending_now else START):
            print(
                message.model_dump_json(exclude_defaults=True),
                file=events if isinstance(message, Event) else requests,
            )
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
