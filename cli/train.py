"""`slatepace train`."""

from pathlib import Path
from typing import Annotated

import typer

from slatepace.cli.bus_options import Broker, Prefix, Since, since_time
from slatepace.cli.common import (
    Device,
    Seed,
    from_flags,
    print_dead_letters,
    reuse_freed_memory,
    training_progress,
)
from slatepace.cli.log_options import Columns, ItemsFile, MappingFile, PolicyFile, RequestsFile, Sets
from slatepace.schemas.errors import SettingsError


def train(
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model file to write.")],
    events: Annotated[
        list[Path] | None,
        typer.Argument(metavar="EVENTS...", help="Event logs; or give --broker to read the topics."),
    ] = None,
    items: ItemsFile = None,
    requests: RequestsFile = None,
    policy: PolicyFile = None,
    mapping: MappingFile = None,
    columns: Columns = None,
    sets: Sets = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Use only earlier events.")] = None,
    epochs: Annotated[int | None, typer.Option(help="The most epochs; it stops early by itself.")] = None,
    width: Annotated[int | None, typer.Option(help="The size of an embedding.")] = None,
    blocks: Annotated[int | None, typer.Option(help="Attention blocks.")] = None,
    max_history: Annotated[int | None, typer.Option(help="Items of history that the model reads.")] = None,
    seed: Seed = 0,
    device: Device = "cpu",
    broker: Broker = None,
    prefix: Prefix = None,
    since: Since = None,
) -> None:
    """Train a relevance model on a log. Of the policy it reads what shapes learning, and no rule."""
    if bool(events) == bool(broker or prefix or since):
        raise SettingsError("give either EVENTS, or --broker with --prefix or --since as needed")

    from slatepace.backtest.training import train_model
    from slatepace.backtest.visits import Period
    from slatepace.engine.models.settings import TrainSettings
    from slatepace.files.log import open_log
    from slatepace.files.mapping import load_mapping
    from slatepace.files.models import save_model
    from slatepace.files.policy import read_policy

    sizes = {"epochs": epochs, "width": width, "blocks": blocks, "max_history": max_history}
    settings, rules = from_flags(TrainSettings, seed=seed, device=device, **sizes), read_policy(policy)
    cutoff = from_flags(Period, until=until).until
    log = open_log(events or [], items, requests, load_mapping(mapping, columns or (), sets or ()))
    if not events:
        from slatepace.backtest.topic_log import log_from_topics
        from slatepace.streams.kafka.settings import BusSettings

        bus = BusSettings.read(broker=broker, prefix=prefix)
        log = log_from_topics(bus, since_time(since), None, log.item_versions, with_requests=False)
    out.parent.mkdir(parents=True, exist_ok=True)
    reuse_freed_memory()
    with training_progress(settings.epochs) as on_epoch:
        model = train_model(log, settings, rules, cutoff, on_epoch)
    save_model(out, model)
    card = model.card
    typer.echo(
        f'{card.repeat_rate:.0%} of what returning users take is a repeat, so consumed = "{card.consumed}".'
    )
    if "scored.model" in card.blend:
        typer.echo(
            "Tastes improved on the scores in the log's requests, so they will be added to such scores."
        )
    typer.echo(f"Wrote {out}: version {model.scorer.version}, {len(model.scorer.items):,} items.")
    print_dead_letters(log.dead_letters)


def register(app: typer.Typer) -> None:
    app.command()(train)
