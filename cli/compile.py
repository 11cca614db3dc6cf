"""`slatepace compile`."""

from typing import Annotated

import typer


def compile_ahead(
    model: Annotated[
        str | None, typer.Option(help="Compile for this model. By default, for any that `train` writes.")
    ] = None,
) -> None:
    """Compile the inner loops now, so that later runs are at full speed from their first request."""
    import polars as pl

    from slatepace.engine.code_cache import writable_folder
    from slatepace.engine.compiled import waiting_for_compiler
    from slatepace.engine.models.sasrec import SasrecScorer
    from slatepace.engine.models.scorer import Model
    from slatepace.engine.models.settings import TrainSettings
    from slatepace.files.models import load_model
    from slatepace.schemas.errors import SettingsError
    from slatepace.streams.local.frame_ranking import FEWEST_TOGETHER
    from slatepace.streams.local.ranker import Ranker
    from slatepace.streams.warm_up import warm_up

    if not (folder := writable_folder()):
        raise SettingsError(
            "there is nowhere to keep compiled code; set NUMBA_CACHE_DIR to a writable folder"
        )
    with waiting_for_compiler():
        warm_up(None)
        warm_up(load_model(model) if model else Model(SasrecScorer.untrained(["a", "b"], TrainSettings())))
        # Enough lists for `rank_frame` to take them together.
        Ranker().rank_frame(pl.DataFrame({"user_id": range(FEWEST_TOGETHER), "item_id": "a", "score": 1.0}))
    typer.echo(f"The compiled code is in {folder}.")


def register(app: typer.Typer) -> None:
    app.command("compile")(compile_ahead)
