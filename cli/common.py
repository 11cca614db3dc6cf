"""Flags and printing that several commands share."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

if TYPE_CHECKING:
    from pydantic import BaseModel

    from slatepace.schemas.outputs import DeadLetter

SHOWN_DEAD_LETTERS = 3
READING = "Reading the log"

Settings = TypeVar("Settings", bound="BaseModel")
ModelSpec = Annotated[
    str | None,
    typer.Option("--model", metavar="MODEL", help="A model file, package.module:name or hf:FOLDER."),
]
Device = Annotated[str, typer.Option(help="cpu or cuda.")]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]
OutFolder = Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder to write to.")]


def from_flags(kind: type[Settings], **flags: Any) -> Settings:
    from pydantic import ValidationError

    from slatepace.schemas.errors import SettingsError, describe

    try:
        return kind.model_validate({name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        raise SettingsError(describe(error)) from None


def reuse_freed_memory() -> None:
    """Once glibc has freed so large a block, it keeps smaller ones. That spares a tenth of training."""
    bytes(30 << 20)


@contextmanager
def progress_bars() -> Iterator[Callable[[str, float], None]]:
    """A bar for each stage that is reported, until the end and only on a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar_of = cache(lambda stage: progress.add_task(stage, total=1))
        yield lambda stage, done: progress.update(bar_of(stage), completed=done)


@contextmanager
def training_progress(epochs: int) -> Iterator[Callable[[int, float], None]]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True)) as progress:
        bar = progress.add_task("Training", total=epochs)
        yield lambda epoch, ndcg: progress.update(
            bar, completed=epoch, description=f"Epoch {epoch}, validation NDCG {ndcg:.3f}"
        )
        progress.update(bar, completed=epochs)


def _printable(text: str) -> str:
    """Names and values are other people's text, which must not steer a terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def print_lines(lines: Iterable[str], err: bool = False) -> None:
    for line in lines:
        typer.echo(_printable(line), err=err)


def print_table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich.console import Console
    from rich.table import Table

    table = Table(*map(_printable, head), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(_printable, row))
    # No cell is cut short to fit a terminal.
    Console(markup=False, emoji=False, highlight=False, width=2000).print(table)


def print_match_counts(counts: Mapping[str, int]) -> None:
    for name, count in counts.items():
        typer.echo(f"Rule {name!r} matches {count:,} items.")


def print_dead_letters(letters: Sequence["DeadLetter"], kept_in: Path | None = None) -> None:
    for letter in letters[:SHOWN_DEAD_LETTERS]:
        line = "" if letter.offset is None else f", line {letter.offset}"
        typer.echo(f"{letter.source}{line}: {letter.reason}", err=True)
    if letters:
        where = f"; they are in {kept_in}" if kept_in else ""
        typer.echo(f"Lines that could not be used: {len(letters):,}{where}.", err=True)
