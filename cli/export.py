"""`slatepace export`."""

import json
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from slatepace.cli.bus_options import Broker, Prefix
from slatepace.cli.common import from_flags, print_dead_letters
from slatepace.cli.log_options import Columns, ItemsFile, MappingFile, PolicyFile, Sets
from slatepace.schemas.errors import SettingsError


def export(
    user: Annotated[str, typer.Argument(metavar="USER", help="The user's id.")],
    events: Annotated[
        list[Path] | None, typer.Argument(metavar="EVENTS...", help="Event logs to read in place of Kafka.")
    ] = None,
    data_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder of a `serve` that is not running.")
    ] = None,
    broker: Broker = None,
    prefix: Prefix = None,
    items: ItemsFile = None,
    policy: PolicyFile = None,
    mapping: MappingFile = None,
    columns: Columns = None,
    sets: Sets = None,
) -> None:
    """Print all that is kept about a user, tastes included, as JSON."""
    from slatepace.schemas.inputs import Forget

    user_id = from_flags(Forget, user_id=user).user_id
    if bool(events) + bool(data_dir) + bool(broker or prefix) > 1:
        raise SettingsError("give only one of EVENTS, --data-dir and --broker")
    if not events and (items or policy or mapping or columns or sets):
        raise SettingsError("--items, --policy, --mapping, --column and --set go with EVENTS")
    if events:
        from slatepace.files.log import open_log
        from slatepace.files.mapping import load_mapping
        from slatepace.files.policy import read_policy
        from slatepace.streams.local.pipeline import Pipeline
        from slatepace.streams.local.timeline import as_it_happened

        log = open_log(events, items, None, load_mapping(mapping, columns or (), sets or ()))
        pipeline = Pipeline(None, [read_policy(policy)], builds_fronts=False)
        list(pipeline.feed(as_it_happened(log.event_rows(), log.item_versions)))
        found = pipeline.export(user_id, time.time())
        print_dead_letters(log.dead_letters)
    elif data_dir:
        found = _from_folder(user_id, data_dir)
    else:
        from slatepace.streams.kafka.export import export_from_topics
        from slatepace.streams.kafka.settings import BusSettings

        found = export_from_topics(BusSettings.read(broker=broker, prefix=prefix), user_id)
    typer.echo(json.dumps(found, indent=2))


def _from_folder(user_id: str, folder: Path) -> dict[str, Any]:
    from slatepace.streams.local.database import Database
    from slatepace.streams.local.stored import StoredPipeline

    if not (folder / "tables").is_dir():
        raise SettingsError(f"{folder} is not a folder that `serve` has written")
    return StoredPipeline(Database(folder / "tables"), None).export(user_id, time.time())


def register(app: typer.Typer) -> None:
    app.command()(export)
