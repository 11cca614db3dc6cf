"""A simulated audience with hidden, drifting tastes reacts to what each way of weighing serves it."""

import argparse
import copy

import numpy as np

from methods import interval, markdown
from slatepace.backtest.audience import HIDDEN_OBJECTIVES, START, Audience
from slatepace.backtest.intervals import UserBootstrap, estimate
from slatepace.backtest.training import train_model
from slatepace.engine.models.settings import TrainSettings
from slatepace.files.log import Log
from slatepace.ranking.answer import Answer
from slatepace.schemas.fields import DAY
from slatepace.schemas.inputs import Event
from slatepace.schemas.policy import Policy
from slatepace.streams.local.pipeline import Pipeline

PAST_DAYS, DAILY_DRIFT = 30, 0.02
GLOBAL_WEIGHTS = [*np.eye(4), *(np.eye(4) * 0.4 + 0.15), np.full(4, 0.25)]


def serve(audience, log, model, policy, days, stated=None):
    """Expected clicks for each day and user. `stated` gives the weights to force on each user."""
    audience, drift = copy.deepcopy(audience), np.random.default_rng(1)
    pipeline, users, clicks = Pipeline(model, [policy]), range(len(audience.user_ids)), []
    list(pipeline.feed([*audience.items, *log.events()]))
    for day in range(PAST_DAYS, PAST_DAYS + days):
        now = START + day * DAY
        audience.change_tastes(np.flatnonzero(drift.random(len(users)) < DAILY_DRIFT), drift)
        weights = (
            [dict(zip(HIDDEN_OBJECTIVES, row, strict=True)) for row in stated(audience)] if stated else []
        )
        messages = [
            Event(user_id=user_id, type="preference", timestamp=now, weights=each)
            for user_id, each in zip(audience.user_ids, weights, strict=False)
        ]
        outputs = pipeline.feed(messages + [audience.request(user, now) for user in users])
        slates, events = [each.recommendation for each in outputs if isinstance(each, Answer)], []
        for user, slate in enumerate(slates):
            ids = [item.item_id for item in slate.items]
            clicks.append(
                audience.click_chances(user, np.array([audience.row_of[each] for each in ids])).sum()
            )
            events += audience.react(user, ids, slate.request_id, now)
        list(pipeline.feed(events))
    return np.array(clicks)


def main():
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--users", type=int, default=100)
    flags.add_argument("--days", type=int, default=40)
    flags.add_argument("--budget", type=float, default=0.1)
    flags.add_argument("--seed", type=int, default=0)
    flags.add_argument("--independent", action="store_true", help="items' traits do not trade off")
    flags = flags.parse_args()
    audience = Audience(flags.users, 300, flags.seed, trade_off=not flags.independent)
    log = Log.of(audience.visits(flags.users * PAST_DAYS, days=PAST_DAYS), audience.items)
    model = train_model(log, TrainSettings(width=32, blocks=1))

    def run(stated=None, **keys):
        spending = {"relevance_budget": flags.budget, "selection": "weighted-sum"}
        policy = Policy(pacing_sample=0, front_period="10d", **spending | keys)
        return serve(audience, log, model, policy, flags.days, stated)

    globally = [run(lambda audience, weights=weights: [weights] * flags.users) for weights in GLOBAL_WEIGHTS]
    best = int(np.argmax([each.mean() for each in globally]))
    results = {
        "relevance only": run(relevance_budget=0),
        f"the best global weights in hindsight, {GLOBAL_WEIGHTS[best].round(2).tolist()}": globally[best],
        "personal preferences": run(),
        "personal, with the outcome learner": run(preferences={"learn_from_outcomes": True}),
        "each user's true weights": (truth := run(lambda audience: audience.weights)),
    }
    bootstrap = UserBootstrap(audience.user_ids * flags.days)
    lines = [
        [
            name,
            f"{each.mean():.3f}",
            interval(estimate(bootstrap.ratio(each - globally[best], globally[best]))),
            f"{(truth - each).mean():.3f}",
        ]
        for name, each in results.items()
    ]
    print(
        markdown(["weights", "expected clicks a slate", "against the best global", "regret a slate"], lines)
    )


if __name__ == "__main__":
    main()
