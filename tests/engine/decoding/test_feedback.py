import numpy as np
import pytest
from numpy.testing import assert_allclose

from slatepace.engine.decoding import Bound, Cap
from slatepace.engine.decoding.library import pool_from_arrays
from slatepace.engine.decoding.loop import Feedback, decode
from slatepace.engine.decoding.stepwise import PacedDecoder
from support.scorers import on_torch, random_sasrec


@pytest.mark.parametrize("seed", range(5))
def test_a_slate_in_one_compiled_call_equals_one_stepped_through_torch(seed):
    rng, scorer = np.random.default_rng(seed), random_sasrec()
    histories, rows = [rng.integers(40, size=count) for count in (3, 9, 1, 30)], [3, 0, 1]
    rules = [Bound(rng.random(45) < 0.3, at_least=2), Cap(rng.integers(6, size=45), 1, within=3)]
    categories = rng.integers(5, size=(45, 1)).tolist()
    pools = [
        pool_from_arrays(rng.normal(size=45), k, rules[:count], rng.random((45, 1)), categories)
        for k, count in ((8, 2), (3, 0), (6, 1))
    ]
    # Items from 40 on are new to the model.
    items, prices = [np.where(pool.items < 40, pool.items, -1) for pool in pools], rng.random((3, 2))

    def slates(session):
        return decode(pools, prices, PacedDecoder, Feedback(session, 4, rows, items, [1.0, 0.5, 2.0]))

    whole = slates(scorer.start(histories, 8))
    for ours, plain in zip(whole, slates(on_torch(scorer).start(histories, 8)), strict=True):
        for found, expected in zip(ours, plain, strict=True):
            assert_allclose(found, expected, atol=1e-3)
    without = decode(pools, prices, PacedDecoder)
    assert [slate.rows.tolist() for slate in whole] != [slate.rows.tolist() for slate in without]
