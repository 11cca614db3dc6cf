"""Turns bad input into a message and an exit status."""

from collections.abc import Iterator
from contextlib import contextmanager

import typer

from slatepace.schemas.errors import SlatepaceError


@contextmanager
def reported_plainly() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except (SlatepaceError, OSError) as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(2) from None
