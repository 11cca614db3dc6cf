"""Whether items that first appear after training reach the users who go on to choose them."""

import numpy as np

from methods import interval, markdown
from real_logs import parser, replayed, setup
from slatepace.backtest.costs import CostEstimator
from slatepace.backtest.intervals import estimate
from slatepace.backtest.measures import TAKEN
from slatepace.backtest.recording import POLICY
from slatepace.schemas.policy import Policy

OFF, RANDOM = "cold start off", "random exploration"
SETTINGS = {
    OFF: {"borrow": False},
    RANDOM: {"borrow": False, "explore_share": 1, "explore_randomness": 1},
    POLICY: {},
    "borrowing and a slot": {"explore_share": 1},
}


def main():
    flags = parser(__doc__)
    flags.set_defaults(logs=["retail"])
    flags = flags.parse_args()
    for name in flags.logs:
        log, study, model = setup(name, flags)
        variants = {label: Policy(relevance_budget=0, new_items=each) for label, each in SETTINGS.items()}
        visits, recording = replayed(log, study, model, {POLICY: variants[POLICY]} | variants)
        estimator, known, found = CostEstimator(visits, 0), set(model.scorer.items), {}
        for label in SETTINGS:
            slates = [each.slate for each in recording.served(label, visits)]
            new_hits = [
                sum(t for i, t in zip(s.ids, s.outcomes[:, TAKEN], strict=True) if i not in known)
                for s in slates
            ]
            found[label] = (
                estimator.bootstrap.ratio(new_hits) * 1000,
                np.array([s.outcomes[:, TAKEN].sum() for s in slates]),
            )
        lines = [
            [
                "borrowing (the default)" if label == POLICY else label,
                f"{new[0]:.1f}",
                *(
                    "–" if label == other else interval(estimate(new - found[other][0]), "+.1f")
                    for other in (OFF, RANDOM)
                ),
                "–"
                if label == OFF
                else interval(estimate(estimator.bootstrap.ratio(hits - found[OFF][1], found[OFF][1]))),
            ]
            for label, (new, hits) in found.items()
        ]
        print(
            markdown(
                [name, "new-item hits in 1,000 slates", f"against {OFF}", f"against {RANDOM}", "all hits"],
                lines,
            )
        )


if __name__ == "__main__":
    main()
