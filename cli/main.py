"""The `slatepace` command. Each command imports what it needs when it runs, so that help is quick."""

import gc

import typer

from slatepace.cli import (
    backtest,
    bus,
    compile,
    demo,
    experiment,
    feed,
    operations,
    replay,
    serve,
    simulate,
    train,
)
from slatepace.cli.errors import reported_plainly

app = typer.Typer(
    help="Recommendation slates that meet changing quotas, on Kafka or over a log.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.callback()
def main(context: typer.Context) -> None:
    # A log makes millions of records and no cycles; by default, looking for some takes a fifth of a replay.
    gc.set_threshold(20_000, 20, 100)
    context.with_resource(reported_plainly())


demo.register(app)
serve.register(app)
train.register(app)
replay.register(app)
backtest.register(app)
bus.register(app)
operations.register(app)
feed.register(app)
experiment.register(app)
simulate.register(app)
compile.register(app)
