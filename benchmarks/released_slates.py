"""Writes the relevance-only slates of the released version, c3f923c, for `accuracy.py` to judge.

Run it with that version's Python, and its `benchmarks` folder first on the path:

    PYTHONPATH=OLD/benchmarks OLD/.venv/bin/python -P benchmarks/released_slates.py
"""

import json

from real_logs import SLATE, parser, read, replayed
from slatepace.backtest.recording import POLICY
from slatepace.backtest.study import Study, split_time
from slatepace.backtest.training import train_model
from slatepace.engine.models.settings import TrainSettings
from slatepace.schemas.policy import Policy


def main():
    flags = parser(__doc__)
    flags.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    flags = flags.parse_args()
    for name in flags.logs:
        log = read(name, flags)
        period = {"until": split_time(log, Study(), None)} if flags.validation else {}
        split = split_time(log, Study(**period), None)
        for seed in flags.seeds:
            study = Study(split=split, k=SLATE[name], max_requests=flags.requests, seed=seed, **period)
            model = train_model(log, TrainSettings(seed=seed), until=split)
            asked, recording = replayed(log, study, model, {POLICY: Policy(relevance_budget=0)})
            served = zip(asked, recording.served(POLICY, asked), strict=True)
            slates = {each.request.request_id: own.slate.ids for each, own in served}
            (flags.out / f"{name}-until-{split:.0f}-seed-{seed}-released.json").write_text(json.dumps(slates))


if __name__ == "__main__":
    main()
