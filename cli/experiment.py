"""`experiment`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from slatepace.cli.bus_options import Broker, Prefix, Since, Until, since_time
from slatepace.cli.log_options import Columns, ItemsFile, MappingFile, Sets
from slatepace.schemas.errors import SettingsError

if TYPE_CHECKING:
    from slatepace.backtest.experiment import ExperimentResult


def experiment(
    policy: Annotated[
        list[Path],
        typer.Option(metavar="FILE", help="The policy whose arms were served; again for the default one."),
    ],
    events: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[EVENTS]...", help="Event logs. Without them, the topics are read."),
    ] = None,
    recommendations: Annotated[
        Path | None, typer.Option(metavar="FILE", help="With EVENTS: the slates, from `replay` or `tail`.")
    ] = None,
    items: ItemsFile = None,
    model: Annotated[
        str | None,
        typer.Option(
            "--model", metavar="MODEL", help="The model served, for positive_types if the policy sets none."
        ),
    ] = None,
    window: Annotated[
        str, typer.Option(metavar="LENGTH", help="How long a slate answers for events with no request_id.")
    ] = "1h",
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    mapping: MappingFile = None,
    columns: Columns = None,
    sets: Sets = None,
    broker: Broker = None,
    prefix: Prefix = None,
    since: Since = None,
    until: Until = None,
) -> None:
    """Compare the arms of an A/B test: clicks, revenue, dwell, skips and rules' shares, with intervals."""
    if bool(events) != bool(recommendations):
        raise SettingsError(
            "give both EVENTS and --recommendations to read files, or neither to read the topics"
        )
    if events and (broker or prefix or since or until):
        raise SettingsError("--broker, --prefix, --since and --until are for the topics, not for files")

    from slatepace.backtest.experiment import compare_arms, policy_under_test
    from slatepace.files.log import open_log
    from slatepace.files.mapping import load_mapping
    from slatepace.files.models import load_model
    from slatepace.files.policy import read_policies
    from slatepace.files.topics import read_messages
    from slatepace.schemas.fields import as_seconds
    from slatepace.schemas.outputs import Recommendation

    try:
        seconds = as_seconds(window)
    except ValueError as error:
        raise SettingsError(f"--window {window}: {error}") from None
    rules, served_model = policy_under_test(read_policies(policy)), load_model(model) if model else None
    log = open_log(events or [], items, None, load_mapping(mapping, columns, sets))
    if recommendations:
        served, followed, catalogue = (
            read_messages(recommendations, Recommendation),
            log.event_rows(),
            log.item_versions,
        )
    else:
        from slatepace.backtest.topic_log import catalogue_of, messages_of
        from slatepace.streams.kafka.settings import BusSettings

        settings = BusSettings.read(broker=broker, prefix=prefix)
        start, end = since_time(since), since_time(until, "--until")

        def topic(name: str, end: float | None) -> Iterator[Any]:
            return messages_of(settings, name, start, end, log.dead_letters)

        served, followed = topic("recommendations", end), topic("events", end and end + seconds)
        catalogue = log.item_versions or catalogue_of(settings, None)
    result = compare_arms(rules, served, followed, catalogue, seconds, model=served_model)
    refused = Counter(letter.source for letter in log.dead_letters)
    result.notes += [f"unusable lines of {source}, left out: {count:,}" for source, count in refused.items()]
    if as_json:
        typer.echo(result.model_dump_json(indent=2))
    else:
        _show(result)


def _show(result: "ExperimentResult") -> None:
    from rich.console import Console
    from rich.table import Table

    console, arms = Console(markup=False, emoji=False, highlight=False), result.arms
    levels = Table("", *(arm.name for arm in arms), box=None, pad_edge=False)
    levels.add_row("users", *(f"{arm.users:,}" for arm in arms))
    if any(arm.guests for arm in arms):
        levels.add_row("guests", *(f"{arm.guests:,}" for arm in arms))
    levels.add_row("requests", *(f"{arm.requests:,}" for arm in arms))
    for metric in arms[0].metrics:
        levels.add_row(metric, *("-" if (v := arm.metrics[metric]) is None else f"{v:.4g}" for arm in arms))
    console.print(levels, "")
    for pair in dict.fromkeys((found.arm, found.against) for found in result.differences):
        table = Table(" minus ".join(pair), "difference", "95% interval", "", box=None, pad_edge=False)
        for found in (found for found in result.differences if (found.arm, found.against) == pair):
            if found.estimate is None:
                table.add_row(found.metric, "-", "too little data")
            else:
                value, low, high = (f"{number:+.3g}" for number in found.estimate)
                table.add_row(found.metric, value, f"{low} to {high}", "significant" * found.significant)
        console.print(table, "")
    if result.sample_ratio_ok:
        console.print(f"The split of users fits the policy's shares (p = {result.sample_ratio_p:.2g}).")
    else:
        expected = ", ".join(f"{arm.expected_users:,.0f} in {arm.name}" for arm in arms)
        console.print(
            f"Sample ratio mismatch (p = {result.sample_ratio_p:.2g}): the shares give {expected}. "
            "Users are being lost or misplaced, so do not trust these differences.",
            style="bold red",
            soft_wrap=True,
        )
    for note in result.notes:
        console.print(f"Note: {note}", soft_wrap=True)


def register(app: typer.Typer) -> None:
    app.command()(experiment)
