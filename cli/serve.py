"""`slatepace serve`."""

from pathlib import Path
from typing import Annotated

import typer

from slatepace.cli.common import ModelSpec, print_dead_letters
from slatepace.cli.log_options import Columns, ItemsFile, MappingFile, Sets
from slatepace.schemas.errors import SettingsError

Api = Annotated[
    str | None,
    typer.Option(metavar="[HOST:]PORT", help="Answer over HTTP. HOST is 127.0.0.1; any other needs tokens."),
]


def serve(
    api: Api = None,
    data_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For its tables and logs. Default: slatepace-data.")
    ] = None,
    items: ItemsFile = None,
    policy: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="The policy, in TOML. One for each surface.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Allow a rule on a field that no item has.")] = False,
    model: ModelSpec = None,
    device: Annotated[str | None, typer.Option(metavar="cpu|cuda", help="Where the model runs.")] = None,
    listen: Annotated[
        str | None,
        typer.Option(metavar="[HOST:]PORT", help="Serve /metrics, /healthz and /readyz; HOST is 127.0.0.1."),
    ] = None,
    mapping: MappingFile = None,
    columns: Columns = None,
    sets: Sets = None,
) -> None:
    """Learn from events and answer requests over HTTP, with no broker."""
    from slatepace.streams.kafka.settings import WorkerSettings
    from slatepace.web.settings import ApiSettings

    api_settings = ApiSettings.read(api)
    if api_settings.api is None:
        raise SettingsError("give --api and a port, as in: slatepace serve --api 8080")
    settings = WorkerSettings.read(data_dir=data_dir, model=model, device=device, listen=listen)

    from slatepace.files.policy import read_policies
    from slatepace.web.standalone import Files, run_server

    policies, catalogue = read_policies(policy or ()), []
    if items:
        from slatepace.files.log import open_log
        from slatepace.files.mapping import load_mapping

        log = open_log([], items, None, load_mapping(mapping, columns, sets))
        catalogue = log.items
        print_dead_letters(log.dead_letters)
    if not run_server(settings, api_settings, Files(catalogue, policies, force)):
        raise typer.Exit(1)


def register(app: typer.Typer) -> None:
    app.command()(serve)
