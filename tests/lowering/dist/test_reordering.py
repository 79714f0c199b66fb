"""What is finite in NumPy's order stays finite, and exact powers stay exact."""

import numpy as np
import pytest
from checking import collectives
from numpy.testing import assert_array_equal

import meshwright as mw

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def swings(count):
    """Any part of them that takes every other element overflows or underflows."""
    return np.resize(np.float32([2.0**60, 2.0**-60]), count)


def multiplied_at(x):
    table = np.ones(2, x.dtype)
    np.multiply.at(table, np.arange(x.size) // (x.size // 2), x.ravel())
    return table


HALVES = np.float16([1.1, 1.3, 1e-4, 1e-4, 1e-4, *[1e4] * 7])
"""They underflow in float16, but not in float32."""

PRODUCTS = {
    "lanes": (np.prod, swings(1000)),
    "tasks": (np.prod, swings(300_000)),
    "a zero first": (np.multiply.reduce, np.arange(500, dtype=np.float32)),
    "underflow first": (np.prod, np.repeat(np.float32([1e-20, 1e20]), 64)),
    "rows": (lambda x: x.prod(1), swings(512).reshape(4, -1)),
    "columns": (lambda x: x.prod(0), np.repeat(swings(40_000), 4).reshape(-1, 4)),
    "two axes": (lambda x: x.prod((0, 2)), np.repeat(np.float32([0, 1e30]), 96).reshape(2, 3, -1)),
    "transposed": (lambda x: x.T.prod(), swings(512).reshape(-1, 2)),
    "transposed and computed": (lambda x: (x.T * 2 / 2).prod(), swings(512).reshape(-1, 2)),
    "initial": (lambda x: x.prod(1, initial=0, keepdims=True), np.full((3, 9), 1e300)),
    "running": (np.cumprod, np.arange(600.0)),
    "scattered": (multiplied_at, np.tile(np.arange(300.0), 2)),
    "running halves": (np.cumprod, HALVES),
    "columns of halves": (lambda x: x.prod(0), np.repeat(HALVES, 40).reshape(-1, 40)),
    "scattered halves": (multiplied_at, np.tile(HALVES, 2)),
    "no factors": (lambda x: x[:, :0].prod(1), swings(8).reshape(4, 2)),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_products_keep_their_order(name):
    function, x = PRODUCTS[name]
    expected = function(x)
    assert np.isfinite(expected).all()
    assert_array_equal(mw.jit(function, strict=True)(x), expected)
    if not name.startswith("transposed"):
        on_mesh = mw.jit(function, mesh=mw.Mesh(3), in_placements="S[0]")
        assert_array_equal(on_mesh(x), expected)


def test_products_of_any_length():
    product = mw.jit(lambda x: x.prod(-1), strict=True)
    for count in (64, 200, 70_000, 2):
        assert product(swings(3 * count).reshape(3, -1)).tolist() == [1, 1, 1]


def test_a_product_across_ranks_begins_with_the_first():
    @mw.per_shard(in_placements="S[0]", out_placements=["R", "S[1]"], mesh=mw.Mesh(4))
    def products(rank, x):
        return rank.all_reduce(x, "prod"), rank.reduce_scatter(x, 1, "prod")

    x = np.repeat([[0], [1e300], [1e300], [1e300]], 50_000, 1)
    assert not np.any([np.asarray(result) for result in products(x)])


SCALINGS = {
    "factor": lambda s: s * 1e300,
    "divisor": lambda s: s / 1e-300,
    "power of two": lambda s: s / 2.0**-99 * 2.0**900,
    "array": lambda s: s * np.full(64, 1e300),
    "matrix": lambda s: s @ np.full((64, 2), 1e300),
    "cast": lambda s: (s * 1e-3).astype(np.float16),
    "complex": lambda s: abs(s * 1e300j),
}


@pytest.mark.parametrize("name", SCALINGS)
def test_parts_of_a_sum_are_not_scaled_up(name):
    def function(x):
        return SCALINGS[name](x.sum(0)).sum()

    x = np.repeat([[1e12], [-1e12]], 64, 1)
    assert np.asarray(mw.jit(function, mesh=mw.Mesh(2), in_placements="S[0]")(x)) == 0


def test_a_sum_that_cancels_keeps_the_sign_of_its_zero():
    def function(x):
        return (-x.sum(0))[:1], (x.sum(0) * -0.5)[:1]

    x = np.repeat([[3.0], [-3]], 64, 1)
    found = mw.jit(function, mesh=mw.Mesh(2), in_placements="S[0]")(x)
    assert np.signbit([np.asarray(zero) for zero in found]).all()


def test_parts_of_a_sum_are_still_scaled_down():
    function = mw.jit(
        lambda x: x.mean(0) + (x * x).sum(0) * 0.25, mesh=mw.Mesh(2), in_placements="S[0]"
    )
    assert collectives(function.lower(np.ones((6, 64)))) == ["all_reduce"]


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_whole_complex_powers_are_exact_for_any_exponent(dtype):
    z, power = np.array([1 + 1j, -2, 2j, 1 - 1j], dtype), mw.jit(np.power, strict=True)
    for exponent in (2, 5, 1, -3, 0, 99, 6.0, np.array([3, -1, 8, 64], dtype)):
        assert_array_equal(power(z, exponent), np.power(z, exponent))
