"""`slatepace feed`: live traffic for trying a deployment."""

import itertools
import time
from typing import Annotated

import typer

from slatepace.cli.bus_options import Broker, Prefix
from slatepace.cli.common import Seed


def feed(
    broker: Broker = None,
    rate: Annotated[float, typer.Option(min=0.01, help="Visits a second, at most.")] = 5,
    visits: Annotated[int | None, typer.Option(min=1, help="Stop after this many.")] = None,
    users: Annotated[int, typer.Option(min=1)] = 300,
    items: Annotated[int, typer.Option(min=10)] = 400,
    seed: Seed = 0,
    prefix: Prefix = None,
) -> None:
    """Send a simulated catalogue, then have a simulated audience ask for slates and react to them."""
    import numpy as np

    from slatepace.backtest.audience import Audience
    from slatepace.streams.kafka.client import Client
    from slatepace.streams.kafka.settings import BusSettings

    audience = Audience(users, items, seed)
    # A generator of its own, so that a feed that is started again does not repeat its visits.
    audience.rng = np.random.default_rng()
    with Client(BusSettings.read(broker=broker, prefix=prefix)) as client:
        for item in audience.items:
            client.send("items", item)
        client.wait(timeout=600)
        for _ in itertools.islice(itertools.count(), visits):
            began, user = time.time(), int(audience.rng.integers(users))
            request = {"request_id": f"feed-{time.time_ns()}", "user_id": audience.user_ids[user]}
            slate = client.recommend(request, timeout=120)
            shown = [item.item_id for item in slate.items if item.item_id in audience.row_of]
            for event in audience.react(user, shown, slate.request_id, began) if shown else ():
                client.send("events", event)
            time.sleep(max(0, began + 1 / rate - time.time()))
    typer.echo(f"Sent {visits:,} simulated visits.")


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="On Kafka")(feed)
