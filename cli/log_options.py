"""The arguments and flags of commands that read a team's files."""

from pathlib import Path
from typing import Annotated

import typer

PANEL = "Reading your files"

# For commands that hold every user in memory, which takes more than this by the time that the rows do.
REPLAY_MEMORY_MB = 1024

EventFiles = Annotated[
    list[Path], typer.Argument(metavar="EVENTS...", help="Event logs: CSV, JSON or Parquet.")
]
ItemsFile = Annotated[Path | None, typer.Option("--items", metavar="FILE", help="The catalogue.")]
RequestsFile = Annotated[Path | None, typer.Option("--requests", metavar="FILE", help="Requests to answer.")]
PolicyFile = Annotated[Path | None, typer.Option("--policy", metavar="FILE", help="The policy, in TOML.")]
PolicyFiles = Annotated[
    list[Path] | None,
    typer.Option("--policy", metavar="FILE", help="The policy, in TOML. One for each surface."),
]
MappingFile = Annotated[
    Path | None,
    typer.Option(
        "--mapping", metavar="FILE", help="How rows become messages, in TOML.", rich_help_panel=PANEL
    ),
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="OURS=THEIRS",
        help="Read a field from a column. Repeatable.",
        rich_help_panel=PANEL,
    ),
]
Sets = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="FIELD=VALUE", help="Give every row this value. Repeatable.", rich_help_panel=PANEL
    ),
]
