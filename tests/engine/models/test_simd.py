"""The vector code against numpy, at sizes on both sides of every tile's edge."""

import numba
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from slatepace.engine.models import products, simd


@numba.njit
def exponentiate(values):
    for at in range(0, len(values), simd.VECTOR_SIZE):
        simd.store(values, (at,), simd.power_of_e(simd.load(values, (at,))))


@numba.njit
def product(left, right, bias, out, floor, adds):
    products.product(left, right, bias, out, floor, adds)


@numba.njit
def dots(table, rows, vector, found):
    products.dots(table, rows, vector, found)


def test_the_exponential_is_exact_to_rounding():
    values = np.linspace(-50, 0, 10_000, dtype=np.float32)
    expected = np.exp(values.astype(float))
    exponentiate(values)
    assert_allclose(values, expected, rtol=1e-5)


def test_a_product_equals_numpys_and_writes_nowhere_else():
    rng = np.random.default_rng(0)
    for _ in range(300):
        rows, inner, columns = rng.integers([10, 20, 150])
        left, right, out = (rng.normal(size=s).astype("f4") for s in [(rows, inner), (inner, 160), (12, 160)])
        bias, floor, adds = rng.normal(size=columns).astype("f4"), rng.choice([-99, 0]), rng.random() < 0.5
        expected, part = out.copy(), np.s_[:rows, :columns]
        expected[part] = np.maximum(left @ right[:, :columns] + bias + adds * out[part], floor)
        product(left, right, bias, out, np.float32(floor), adds)
        assert_allclose(out, expected, atol=1e-4)


def test_dots_equal_numpys_and_write_nowhere_else():
    rng = np.random.default_rng(0)
    for count in range(10):
        for width in (1, 8, 15, 64):
            table, vector = rng.normal(size=(20, width)).astype("f4"), rng.normal(size=width).astype("f4")
            rows, found = rng.integers(20, size=count), np.zeros(16, "f4")
            dots(table, rows, vector, found[:count])
            assert_allclose(found[:count], table[rows] @ vector, atol=1e-4)
            assert_array_equal(found[count:], 0)
