"""Simulated A/B tests. Run it for the rates that docs/experiments.md gives."""

from collections import Counter

import numpy as np

from slatepace.backtest.experiment import compare_arms
from slatepace.schemas.inputs import Event
from slatepace.schemas.outputs import Recommendation
from slatepace.schemas.policy import Policy
from slatepace.state.snapshot import arm_of

HALVES = [{"name": "control", "share": 0.5}, {"name": "new", "share": 0.5}]
UNUSED = {"preference": {}, "front": None, "policy_version": "1", "model_version": None, "group": "*"}


def answer(request, user, arm, items, time=0.0, quotas=(), surface="default"):
    ranked = [{"item_id": item, "position": place, "score": 0} for place, item in enumerate(items, 1)]
    named = {"request_id": request, "user_id": user, "arm": arm, "surface": surface}
    return Recommendation(**named, timestamp=time, items=ranked, quotas=quotas, **UNUSED)


def simulate(seed, users=200, lift=0.0):
    """Users differ in how often they come, click and skip, and in how long they stay."""
    random, policy = np.random.default_rng(seed), Policy(experiment=f"test {seed}", arm=HALVES)
    answers, events = [], []
    for user in map(str, range(users)):
        arm = arm_of(policy, user).name
        clicks, skips, stay = (
            random.beta(1, 3) * (1 + lift * (arm == "new")),
            random.beta(1, 8),
            random.gamma(3),
        )
        for visit in range(1 + random.poisson(random.gamma(2, 1.5))):
            answers.append(answer(f"{user}/{visit}", user, arm, "ab"))
            for item, draw in zip("ab", random.random(2), strict=True):
                about = {"user_id": user, "item_id": item, "request_id": f"{user}/{visit}", "timestamp": 1}
                if draw < clicks:
                    events.append(Event(**about, type="click", dwell_ms=random.exponential(10_000 * stay)))
                elif draw > 1 - skips:
                    events.append(Event(**about, type="skip"))
    return policy, answers, events


def alarms(tests, **audience):
    """How many tests call each metric significant, or the split uneven."""
    counts = Counter()
    for seed in range(tests):
        result = compare_arms(*simulate(seed, **audience))
        counts.update({found.metric: int(found.significant) for found in result.differences})
        counts["sample ratio"] += not result.sample_ratio_ok
    return counts


if __name__ == "__main__":
    print("200 A/A tests of 200 users:", dict(alarms(200)))
    print("50 tests of 2,000 users, 20% more clicks:", dict(alarms(50, users=2000, lift=0.2)))
