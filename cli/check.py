"""`slatepace check`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from slatepace.cli.bus_options import Broker, Prefix
from slatepace.cli.common import print_dead_letters, print_lines, print_table
from slatepace.cli.log_options import Columns, ItemsFile, MappingFile, Sets
from slatepace.schemas.errors import SettingsError


def check(
    paths: Annotated[
        list[Path], typer.Argument(metavar="POLICY...", help="Policies in TOML, one for each surface.")
    ],
    items: ItemsFile = None,
    k: Annotated[int, typer.Option("--k", min=1, max=200, help="The length of the slates to try.")] = 10,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 on a warning too.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one line of JSON for each policy.")] = False,
    mapping: MappingFile = None,
    columns: Columns = None,
    sets: Sets = None,
    broker: Broker = None,
    prefix: Prefix = None,
) -> None:
    """Say what each rule of a policy matches, and which rules conflict, before it is sent."""
    from slatepace.files.log import open_log
    from slatepace.files.mapping import load_mapping
    from slatepace.files.policy import read_policies
    from slatepace.ranking.check import check_policy
    from slatepace.state.snapshot import Snapshot

    policies, snapshot = read_policies(paths), Snapshot()
    if broker or prefix:
        from slatepace.streams.kafka.live import live_snapshot
        from slatepace.streams.kafka.settings import BusSettings

        snapshot = live_snapshot(
            BusSettings.read(broker=broker, prefix=prefix), with_items=not items, with_traffic=True
        )
    elif not items:
        raise SettingsError("give the catalogue to check against: --items, or --broker for the live one")
    if items:
        log = open_log([], items, None, load_mapping(mapping, columns, sets))
        for item in log.items:
            snapshot.put_item(item)
        print_dead_letters(log.dead_letters)
    for policy in policies:
        snapshot.put_policy(policy)
    checks = [check_policy(policy, snapshot, time.time(), k) for policy in policies]
    for found in checks:
        if as_json:
            typer.echo(found.model_dump_json())
            continue
        rows = [
            (each.rule, each.kind, "?" if each.items is None else f"{each.items:,}") for each in found.rules
        ]
        print_table((f"rules of {found.surface}", "kind", "items"), rows)
        faults = [f"error: {each}" for each in found.errors] + [f"warning: {each}" for each in found.warnings]
        if not snapshot.catalogue.has_listings:
            faults.append("There are no items yet, so matches and conflicts were not checked.")
        print_lines([*found.notes, *(faults or ["No fault was found."]), ""])
    raise typer.Exit(int(any(found.errors or (strict and found.warnings) for found in checks)))


def register(app: typer.Typer) -> None:
    app.command()(check)
