import numpy as np
import pytest

from slatepace.backtest import intervals
from slatepace.backtest.intervals import UserBootstrap, estimate


def test_the_interval_is_as_wide_as_users_vary_not_rows():
    by_user = np.random.default_rng(0).normal(size=500)
    users = [str(user) for user in range(500) for _ in range(8)]
    value, low, high = estimate(UserBootstrap(users, draws=4000).ratio(np.repeat(by_user, 8)))
    half_width = 1.96 * by_user.std() / np.sqrt(500)
    assert value == pytest.approx(by_user.mean())
    assert (value - low, high - value) == pytest.approx((half_width, half_width), rel=0.06)


def test_differences_are_paired():
    values = np.random.default_rng(0).normal(size=100)
    bootstrap = UserBootstrap([str(row // 3) for row in range(100)])
    assert estimate(bootstrap.ratio(values + 0.01) - bootstrap.ratio(values)) == pytest.approx([0.01] * 3)


def test_draws_do_not_depend_on_row_order_or_on_being_kept(monkeypatch):
    users, values = [str(row % 40) for row in range(100)], np.arange(100.0)
    kept = UserBootstrap(users).ratio(values, values % 3)
    monkeypatch.setattr(intervals, "KEPT_CELLS", 0)
    monkeypatch.setattr(intervals, "BLOCK_CELLS", 300)
    assert UserBootstrap(users[::-1]).ratio(values[::-1], values[::-1] % 3) == pytest.approx(kept)


@pytest.mark.parametrize(
    ("users", "numerators", "denominators"),
    [([], [], None), (["a", "a"], [1, 2], None), (["a", "b"], [1, 2], [0, 0]), (["a", "b"], [1, 0], [1, 0])],
)
def test_no_interval_without_two_users_to_compare(users, numerators, denominators):
    assert estimate(UserBootstrap(users).ratio(numerators, denominators)) is None
