"""`slatepace train`."""

from pathlib import Path
from typing import Annotated

import typer

from slatepace.cli.common import Device, Seed, from_flags, print_dead_letters, training_progress
from slatepace.cli.log_options import Columns, EventFiles, ItemsFile, MappingFile, PolicyFile, Sets


def train(
    events: EventFiles,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model file to write.")],
    items: ItemsFile = None,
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
) -> None:
    """Train a relevance model on a log. Of the policy it reads only positive_types."""
    from slatepace.backtest.training import train_model
    from slatepace.backtest.visits import Period
    from slatepace.engine.models.settings import TrainSettings
    from slatepace.files.log import open_log
    from slatepace.files.mapping import load_mapping
    from slatepace.files.models import save_model
    from slatepace.files.policy import read_policy

    sizes = {"epochs": epochs, "width": width, "blocks": blocks, "max_history": max_history}
    settings, types = (
        from_flags(TrainSettings, seed=seed, device=device, **sizes),
        read_policy(policy).positive_types,
    )
    cutoff = from_flags(Period, until=until).until
    log = open_log(events, items, None, load_mapping(mapping, columns or (), sets or ()))
    out.parent.mkdir(parents=True, exist_ok=True)
    with training_progress(settings.epochs) as on_epoch:
        model = train_model(log, settings, types, cutoff, on_epoch)
    save_model(out, model)
    card = model.card
    typer.echo(
        f'{card.repeat_rate:.0%} of what returning users take is a repeat, so consumed = "{card.consumed}".'
    )
    typer.echo(f"Wrote {out}: version {model.scorer.version}, {len(model.scorer.items):,} items.")
    print_dead_letters(log.dead_letters)


def register(app: typer.Typer) -> None:
    app.command()(train)
