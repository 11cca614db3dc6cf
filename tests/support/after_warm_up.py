"""Prints the compiled functions that serving needs and the warm-up did not. It needs a fresh process."""

import gc

from numba.core.registry import CPUDispatcher

from slatepace.engine.models.scorer import Model
from slatepace.streams.warm_up import warm_up
from support.scorers import random_sasrec
from support.serving import Shop, event

QUOTAS = """
quota = [
    { name = "indie", match = { tags = "indie" }, min_share = 0.3 },
    { name = "authors", per = "author", max_count = 1, within = 3 },
]
"""
POLICIES = [
    QUOTAS + "new_items = { explore_share = 1 }",
    QUOTAS + 'decoder = "spdd-paper"',
    'quota = [{ name = "short", sum = "minutes", max_total = 20 }]',
    'quota = [{ name = "each", per = "author", scope = "traffic", min_share = 0.05 }]',
    'quota = [{ name = "indie", match = { tags = "indie" }, scope = "traffic", min_share = 0.5 }]',
]


def compiled():
    functions = (each for each in gc.get_objects() if issubclass(type(each), CPUDispatcher))
    return {(each.__name__, signature) for each in functions for signature in each.signatures}


if __name__ == "__main__":
    warm_up(model := Model(random_sasrec()))
    before = compiled()
    assert before
    for policy in POLICIES:
        shop = Shop(policy, model)
        shop.send(event("click", model.scorer.items[0], 60))
        for user in ("ann", "newcomer"):
            for candidates in (None, ["i1", "stranger"], [{"item_id": "i1", "score": 2}]):
                assert shop.ask(user, candidates=candidates).pacing
    print(*sorted(name for name, _ in compiled() - before), sep="\n", end="")
