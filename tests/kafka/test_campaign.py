"""A campaign keeps its count and its plan over two workers and a kill -9."""

import numpy as np
import pytest

from support import campaign, workload

DAY, START, SLOTS = 86_400, 1_700_000_000, 3000


def test_a_campaign_outlives_the_worker_that_paces_it(bus):
    times = np.sort(np.random.default_rng(0).uniform(START, START + DAY, 3000)).tolist()
    requests = [
        {"request_id": f"r{number}", "user_id": f"u{number % 500}", "timestamp": time}
        for number, time in enumerate(times)
    ]
    rule = {"name": "spring", "match": {"tags": "indie"}, "slots": SLOTS}
    rule |= {"starts_at": START, "ends_at": START + DAY}
    found = campaign.run(bus, workload.items(200), requests, rule, step=DAY / 300, pause=0.1)
    assert found.slots[-1] == pytest.approx(SLOTS, rel=0.01)
    # In so short a run, counts lag by a percent or two of the whole period.
    assert found.slots == pytest.approx(found.plan, abs=0.025 * SLOTS)
    assert found.most_in_slate <= 2
    assert (found.last_outcome.kind, found.last_outcome.met) == ("campaign", True)
    (survivor,) = (worker for worker in bus.workers if worker.process.poll() is None)
    bus.client.wait()
    assert survivor.metric("slatepace_paced_rule", figure="achieved") == pytest.approx(SLOTS, rel=0.01)
