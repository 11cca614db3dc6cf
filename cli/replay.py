"""`slatepace replay`."""

import gc
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from slatepace.cli.common import (
    READING,
    Device,
    ModelSpec,
    OutFolder,
    print_dead_letters,
    print_match_counts,
    progress_bars,
)
from slatepace.cli.log_options import (
    REPLAY_MEMORY_MB,
    Columns,
    EventFiles,
    ItemsFile,
    MappingFile,
    RequestsFile,
    Sets,
)


def replay(
    events: EventFiles,
    out: OutFolder,
    items: ItemsFile = None,
    requests: RequestsFile = None,
    policy: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="The policy, in TOML. One for each surface.")
    ] = None,
    model: ModelSpec = None,
    fronts: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Serve from these fronts, as `tail` wrote them; build none."),
    ] = None,
    mapping: MappingFile = None,
    columns: Columns = None,
    sets: Sets = None,
    device: Device = "cpu",
) -> None:
    """Run a log through the agents, and write one JSON Lines file for each output topic."""
    from slatepace.files.log import open_log
    from slatepace.files.mapping import load_mapping
    from slatepace.files.models import load_model
    from slatepace.files.policy import read_policies
    from slatepace.files.topics import read_messages
    from slatepace.ranking.rulebook import match_counts
    from slatepace.schemas.outputs import Front
    from slatepace.streams.local.pipeline import Pipeline
    from slatepace.streams.local.replay import write_replay

    policies = read_policies(policy or ())
    pipeline = Pipeline(load_model(model, device) if model else None, policies, builds_fronts=fronts is None)
    for front in read_messages(fronts, Front) if fronts else ():
        pipeline.snapshot.put_front(front)
    with progress_bars() as progress:
        progress(READING, 0)
        log = open_log(
            events, items, requests, load_mapping(mapping, columns or (), sets or ()), REPLAY_MEMORY_MB
        )
        progress(READING, 1)
        summary = write_replay(log, pipeline, out, partial(progress, "Replaying events"))
    print_match_counts(match_counts(pipeline.snapshot, pipeline.snapshot.sums.clock))
    typer.echo(
        f"Wrote {summary.recommendations:,} recommendations and {summary.fronts:,} fronts to {out}, "
        f"with {len(summary.dead_letters):,} dead letters."
    )
    print_dead_letters(summary.dead_letters, out / "dead-letters.jsonl")
    # Or the exit would free millions of records one by one.
    gc.freeze()


def register(app: typer.Typer) -> None:
    app.command()(replay)
