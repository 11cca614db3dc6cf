"""The `slatepace` command. Each command imports what it needs when it runs, so that help is quick."""

import gc
from collections import Counter
from typing import Any

import typer
from typer.core import TyperCommand, TyperOption

from slatepace.cli import (
    backtest,
    bus,
    check,
    compile,
    demo,
    experiment,
    export,
    feed,
    operations,
    replay,
    serve,
    simulate,
    status,
    train,
)
from slatepace.cli.errors import reported_plainly


class Command(TyperCommand):
    """A command that refuses a second value for a flag that takes one, rather than drop the first."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for flag, times in Counter(given).items():
            if times > 1 and isinstance(flag, TyperOption) and not (flag.multiple or flag.is_flag):
                ctx.fail(f"{flag.opts[0]} takes one value, and was given {times}.")
        return super().parse_args(ctx, args)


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
check.register(app)
backtest.register(app)
bus.register(app)
operations.register(app)
feed.register(app)
status.register(app)
experiment.register(app)
export.register(app)
simulate.register(app)
compile.register(app)
for command in app.registered_commands:
    command.cls = Command
