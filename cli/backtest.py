"""`slatepace backtest`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from slatepace.cli.bus_options import Broker, Prefix, Since, Until, since_time
from slatepace.cli.common import (
    READING,
    Device,
    ModelSpec,
    OutFolder,
    Seed,
    from_flags,
    print_dead_letters,
    print_lines,
    print_match_counts,
    progress_bars,
    reuse_freed_memory,
)
from slatepace.cli.log_options import (
    REPLAY_MEMORY_MB,
    Columns,
    ItemsFile,
    MappingFile,
    PolicyFiles,
    RequestsFile,
    Sets,
)
from slatepace.schemas.errors import SettingsError

if TYPE_CHECKING:
    from slatepace.engine.models.scorer import Model

TRAINING = "Training"


def backtest(
    out: OutFolder,
    events: Annotated[
        list[Path] | None,
        typer.Argument(metavar="EVENTS...", help="Event logs; or give --broker to read the topics."),
    ] = None,
    items: ItemsFile = None,
    requests: RequestsFile = None,
    policy: PolicyFiles = None,
    model: ModelSpec = None,
    against: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Another policy for a surface, to compare with.")
    ] = None,
    methods: Annotated[bool, typer.Option("--methods", help="Also compare every decoding method.")] = False,
    quota: Annotated[str | None, typer.Option(metavar="NAME", help="The quota to draw curves for.")] = None,
    split: Annotated[
        str | None, typer.Option(metavar="SHARE|TIME", help="Where training ends.", show_default="0.8")
    ] = None,
    session_gap: Annotated[
        str, typer.Option(metavar="LENGTH", help="A longer pause starts a session.")
    ] = "30m",
    window: Annotated[
        str, typer.Option(metavar="LENGTH", help="How long after a request outcomes count.")
    ] = "1h",
    k: Annotated[
        int | None, typer.Option("--k", help="Items in a slate.", show_default="as logged, or 10")
    ] = None,
    max_requests: Annotated[int, typer.Option(help="Judge a sample of at most this many.")] = 2000,
    seed: Seed = 0,
    device: Device = "cpu",
    mapping: MappingFile = None,
    columns: Columns = None,
    sets: Sets = None,
    broker: Broker = None,
    prefix: Prefix = None,
    since: Since = None,
    until: Until = None,
) -> None:
    """Measure what each rule costs on a log, and write report.html, results.json and tuned-policy.toml."""
    if bool(events) == bool(broker or prefix or since or until):
        raise SettingsError("give either EVENTS, or --broker with any of --prefix, --since and --until")

    # The matrices are small, and BLAS's idle threads would spin on the cores that the backtest uses itself.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    reuse_freed_memory()

    from slatepace.backtest.report import write_findings
    from slatepace.backtest.study import Study, run_backtest
    from slatepace.engine.models.settings import TrainSettings
    from slatepace.files.log import open_log
    from slatepace.files.mapping import load_mapping
    from slatepace.files.models import load_model
    from slatepace.files.policy import read_policies
    from slatepace.schemas.policy import DEFAULT_SURFACE

    sampling = {
        "session_gap": session_gap,
        "window": window,
        "k": k,
        "max_requests": max_requests,
        "seed": seed,
    }
    study = from_flags(Study, split=split, quota=quota, every_method=methods, **sampling)
    settings = from_flags(TrainSettings, seed=seed, device=device)
    policies, others = read_policies(policy or ()), read_policies(against or ())
    main = next((each for each in policies if each.name == DEFAULT_SURFACE), None)
    scorer = load_model(model, device) if model else None
    layout = load_mapping(mapping, columns, sets)

    def train(split_time: float) -> "Model | None":
        from slatepace.backtest.training import NothingToLearn, train_model

        try:
            progress(TRAINING, 0)
            return train_model(
                log, settings, main, split_time, lambda epoch, _: progress(TRAINING, epoch / settings.epochs)
            )
        except NothingToLearn as error:
            typer.echo(f"Relevance comes from popularity alone, since {error}.", err=True)
            return None
        finally:
            progress(TRAINING, 1)

    with progress_bars() as progress:
        progress(READING, 0)
        log = open_log(events or [], items, requests, layout, REPLAY_MEMORY_MB)
        if not events:
            from slatepace.backtest.topic_log import log_from_topics
            from slatepace.streams.kafka.settings import BusSettings

            bus = BusSettings.read(broker=broker, prefix=prefix)
            log = log_from_topics(bus, since_time(since), since_time(until, "--until"), log.item_versions)
        out.mkdir(parents=True, exist_ok=True)
        progress(READING, 1)
        findings = run_backtest(log, policies, study, scorer, train, others, progress)
        write_findings(findings, out)
    print_match_counts(findings.results.matching_items)
    print_lines(findings.results.notes)
    typer.echo(f"{findings.results.answer}\nThe report is {out / 'report.html'}.")
    print_dead_letters(log.dead_letters)


def register(app: typer.Typer) -> None:
    app.command()(backtest)
