"""`slatepace demo`."""

import multiprocessing
from typing import TYPE_CHECKING

import typer

from slatepace.cli.common import Seed, training_progress

if TYPE_CHECKING:
    from slatepace.ranking.answer import Answer
    from slatepace.schemas.inputs import Item

PAST_VISITS, LIVE_VISITS = 2500, 150


def demo(seed: Seed = 0) -> None:
    """Run the whole pipeline on a simulated audience, and change a quota part-way."""
    typer.echo("A simulated music audience. A first run also compiles the inner loops.")

    from slatepace.backtest.audience import START, Audience
    from slatepace.backtest.training import train_model
    from slatepace.engine.models.sasrec import SasrecScorer
    from slatepace.engine.models.scorer import Model
    from slatepace.engine.models.settings import TrainSettings
    from slatepace.files.log import Log
    from slatepace.ranking.answer import Answer
    from slatepace.schemas.fields import DAY, MINUTE
    from slatepace.schemas.policy import Policy
    from slatepace.schemas.rules import Quota
    from slatepace.streams.local.pipeline import Pipeline
    from slatepace.streams.warm_up import warm_up

    # On a first run, the code for serving is compiled on another core while the model trains.
    untrained = Model(SasrecScorer.untrained(["a", "b"], TrainSettings()))
    multiprocessing.get_context("spawn").Process(target=warm_up, args=(untrained,), daemon=True).start()
    audience, settings = Audience(seed=seed), TrainSettings(width=32, blocks=1, epochs=12, seed=seed)
    log = Log.of(audience.visits(PAST_VISITS), audience.items)
    with training_progress(settings.epochs) as on_epoch:
        pipeline = Pipeline(train_model(log, settings, on_epoch=on_epoch))
    list(pipeline.feed([*audience.items, *log.events()]))
    now, items = START + 14 * DAY, {item.item_id: item for item in audience.items}

    def ask(user: int) -> Answer:
        return next(
            each for each in list(pipeline.feed([audience.request(user, now)])) if isinstance(each, Answer)
        )

    cap = Quota(name="one-per-artist", per="author", max_count=1)
    indie = Quota.model_validate({"name": "indie", "match": {"tags": "indie"}, "min_share": 0.3})
    for title, quotas in (
        ("Before: no artist twice", [cap]),
        ("After: also 30% indie, with no retraining", [indie, cap]),
    ):
        pipeline.snapshot.put_policy(Policy(quota=quotas))
        served = []
        for user in audience.rng.integers(1, len(audience.user_ids), size=LIVE_VISITS).tolist():
            now += MINUTE
            slate = ask(user).recommendation
            served += (shown := [item.item_id for item in slate.items])
            list(pipeline.feed(audience.react(user, shown, slate.request_id, now)))
        share = sum("indie" in items[item_id].tags for item_id in served) / len(served)
        _print_slate(title, ask(0), items)
        typer.echo(f"Over {LIVE_VISITS} simulated visits, {share:.0%} of the items served were indie.")


def _print_slate(title: str, answer: "Answer", items: dict[str, "Item"]) -> None:
    from rich.console import Console
    from rich.table import Table

    slate = answer.recommendation
    weights = ", ".join(f"{name} {weight:.0%}" for name, weight in slate.preference.items())
    table = Table(
        "#", "track", "artist", "", "score", title=f"\n{title}", caption=f"{slate.user_id}: {weights}"
    )
    is_paced = slate.quotas[0].name == "indie"
    for heading in ("λ indie", "so far") if is_paced else ():
        table.add_column(heading)
    for step in answer.pacing:
        item, rule = items[step.item_id], step.constraints[0]
        pacing = (f"{rule.multiplier:.2f}", f"{rule.cumulative:g} of {rule.target:g}") if is_paced else ()
        table.add_row(
            str(step.position), item.title, item.author, " ".join(item.tags), f"{step.relevance:.2f}", *pacing
        )
    Console().print(table)


def register(app: typer.Typer) -> None:
    app.command()(demo)
