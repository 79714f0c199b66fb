"""Every rule of differentiation, against finite differences."""

import numpy as np
import pytest
from checking import assert_same, floats, parse
from differences import by_differences, check_gradient, check_second_order, weighted
from programs import random_program
from xdsl.context import Context

import meshwright as mw
from meshwright.dialects.trace.complex_formulas import FORMULAS
from meshwright.dialects.trace.derivatives import DERIVATIVES
from meshwright.dialects.trace.functions import FUNCTIONS
from meshwright.dialects.verify import verify_module
from meshwright.lowering.grad.vjp import VjpPass
from meshwright.targets.interpreter.functions import interpret


def doubles(*shape, seed=0):
    return floats(*shape, dtype=np.float64, seed=seed)


def complexes(*shape, seed=0):
    return doubles(*shape, seed=seed) + 1j * doubles(*shape, seed=seed + 50)


OF_FLOATS = [
    name
    for name, row in FUNCTIONS.items()
    if row.gives is None and row.definition(np.dtype(float)) is not None
]
POSITIVE = {"sqrt", "log", "log2", "log10", "log1p", "power"}


def test_every_function_of_floats_has_a_row():
    assert {name: FUNCTIONS[name].arity for name in OF_FLOATS} == {
        name: len(row) for name, row in DERIVATIVES.items()
    }


def in_domain(name, x):
    if name in ("arcsin", "arccos", "arctanh"):
        return x / 4
    return x * x + 1.1 if name in POSITIVE or name == "arccosh" else x


def applied(names, domain):
    def function(a, b):
        ufuncs = [getattr(np, name) for name in names]
        return [f(*(domain(f.__name__, a), b)[: f.nin]) for f in ufuncs]

    return function


@pytest.mark.parametrize("part", range(6))
def test_functions_of_floats(part):
    function = applied(OF_FLOATS[part::6], in_domain)
    check_gradient(function, doubles(2, 3), doubles(3, seed=1))
    check_second_order(function, doubles(2, 3), doubles(3, seed=1))


@pytest.mark.parametrize("part", range(4))
def test_functions_of_complex_numbers(part):
    names = [name for name in OF_FLOATS if name in FORMULAS][part::4]
    check_gradient(applied(names, lambda _, x: x), complexes(2, 2), complexes(2, seed=1))


def written(x, y):
    x = x * 1
    view = x[1:, ::-2]
    view *= y[:2, :2]
    x.T[0] = y[:, 1] ** 2
    x[2, 2] = x[0, 0] * y[1, 1]
    out = np.zeros((3, 4))
    np.multiply(x, y, out=out)
    out[1] += view.sum()
    return x, out


def scattered(ufunc):
    def function(x, y):
        x, rows = x.copy(), np.array([[2, 0], [-1, 2]])
        values = np.stack([y[:2], y[1:]]) ** 2
        if ufunc is None:
            x[rows] = values
        else:
            ufunc.at(x, rows, values)
        return x

    return function


def masked(x, y):
    y = y.copy()
    y[x > 0] = np.sqrt(x[x > 0])
    return np.log(x[x > 0]).sum(), y, np.where(x > 0, np.log(x) * x, y)


PROGRAMS = {
    "broadcasts": lambda x, y: (x[:, :1] * y[0] + y.sum(), np.broadcast_to(x[0], (2, 5, 4))),
    "views": lambda x, y: (x.T.reshape(2, 6)[::-1, 1::2], x[1], x[0, 0], np.diagonal(y), x[:0]),
    "splits": lambda x, y: [a * a[::-1] for a in np.split(x, [1, 3], 1)] + [y[:2], y[1:]],
    "joins": lambda x, y: (np.concatenate([x, y, x], 1), np.stack([x, y]), np.roll(x, 1, 0)),
    "pads": lambda x, y: [np.pad(x * y, 1, mode) for mode in ("constant", "edge", "wrap")],
    "writes": written,
    "masks": masked,
    "lookups": lambda x, y: (x[[2, 0, 2]], y[:, [-1, 1]], x[[0, 1], [3, 3]], x[y.argmax(0)]),
    "along": lambda x, y: np.take_along_axis(x, y.argmin(1)[:, None], 1),
    "scatter-set": scattered(None),
    "scatter-sum": scattered(np.add),
    "scatter-prod": scattered(np.multiply),
    "scatter-max": scattered(np.maximum),
    "scatter-min": scattered(np.minimum),
    "reductions": lambda x, y: (x.sum(0), x.prod(1), y.max(1), y.min(), x.prod(), y.max((0, 1))),
    "moments": lambda x, y: (x.mean(0), x.var(1, ddof=1), y.std(), np.linalg.norm(x, axis=0)),
    "scans": lambda x, y: (x.cumsum(0), y.cumprod(1), np.maximum.accumulate(x, 1), x.cumsum()),
    "products": lambda x, y: (x @ y.T, x[0] @ y.T, x @ y[0], x[0] @ y[0], np.outer(x[0], y[1])),
    "batches": lambda x, y: (x[:, None] @ y[:, :, None], np.einsum("ij,kj,kl->li", x, y, x)),
    "powers": lambda x, y: (x**2, x**3, x**0, x**1, (y * y) ** -1.5, 2.0**x, (x * x) ** 0.5),
    "choices": lambda x, y: (np.where(x > y, x, 2 * y), np.clip(x, -0.5, y.max()), np.tril(x)),
    "casts": lambda x, y: (x * x.astype(int), (x + 1j * y).imag, abs(x * 1j + y), np.angle(x + 1j)),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name):
    check_gradient(PROGRAMS[name], doubles(3, 4), doubles(3, 4, seed=1))
    check_second_order(PROGRAMS[name], doubles(3, 4), doubles(3, 4, seed=1))


def test_complex_programs():
    def function(z, x):
        return z.real * z.imag, np.conj(z) @ z.T * x, z.sum(0), z[::-1].cumsum(1), z.var()

    check_gradient(function, complexes(2, 3), doubles(2))
    check_second_order(function, complexes(2, 3), doubles(2))


def test_products_are_right_at_zeros():
    x = np.array([[2, 0, 3, 0.5], [0, 2, 0, 3], [0, 0, 0, 2], [1.5, 2, 3, 4]])

    def function(x):
        return x.prod(1), x.cumprod(1), x**2, x ** np.array([0.0, 2, 3, 1])

    check_gradient(function, x)
    check_second_order(function, x)


def test_ties_are_shared():
    x = np.array([3.0, 1, 3])
    assert mw.grad(np.max)(x).tolist() == [0.5, 0, 0.5]
    assert mw.grad(lambda x: np.maximum(x, 1).sum())(x).tolist() == [1, 0.5, 1]
    assert mw.grad(lambda x: abs(x - 1).sum() + np.hypot(x[1] - 1, 0))(x).tolist() == [1, 0, 1]


def test_the_second_operand_of_heaviside():
    check_gradient(lambda y: np.heaviside(np.array([0.0, 1, -1]), y), doubles(3))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_gradient_has_the_dtype_of_its_argument(dtype):
    x = floats(5, dtype=dtype)
    assert_same(mw.grad(lambda x: (np.sin(x).astype(float) ** 2).sum())(x), np.sin(2 * x))


MESH = mw.Mesh((2, 3))


def on_shards(body, inputs="S[0], S[1]", result="S[0], S[1]"):
    function = mw.per_shard(body, in_placements=inputs, out_placements=result, mesh=MESH)
    check_gradient(function, doubles(4, 9), doubles(4, 9, seed=1), mesh=MESH)
    return function


@pytest.mark.parametrize("reduction", ["sum", "prod", "max", "min"])
def test_reductions_across_ranks(reduction):
    def body(rank, x, y):
        whole = rank.all_reduce(x, reduction, axis=0) * y
        return whole, rank.reduce_scatter(x * y, 1, reduction, axis=1)

    on_shards(body)


def test_moves_across_ranks():
    def body(rank, x, y):
        gathered = rank.all_gather(x, 0, axis=0) * rank.index()
        swapped = rank.all_to_all(y, 1, 0, axis=1)
        return gathered, swapped, rank.broadcast(x, 2, axis=1) * y, rank.shift(x, 2, axis=1) * y

    function = on_shards(body)
    check_second_order(function, doubles(4, 9), doubles(4, 9, seed=1), mesh=MESH)


def test_copies_and_partial_sums_of_a_per_shard_function():
    def body(rank, x, w):
        return x @ w.T, rank.all_reduce((x * x).sum() * w.sum())

    on_shards(body, ["S[0], S[1]", "R, S[1]"], ["S[0], P[sum]", "R, R"])


TEXT = """
dist.mesh @mesh [2]
func.func private @per_rank(%x: tensor<4x2xf64>) -> tensor<4x1xf64> {
  %0 = coll.scatter %x over @mesh [0] root 1 split 0 : tensor<2x2xf64>
  %1 = dist.redistribute_replica_to_shard %x over @mesh [0] split 0 : tensor<2x2xf64>
  %2 = trace.multiply %0, %1 : tensor<2x2xf64>
  %3 = trace.reshape %2 : tensor<4x1xf64>
  func.return %3 : tensor<4x1xf64>
}
func.func @main(%x: !dist.tensor<4x4xf64, @mesh, "S[1]">, %i: tensor<3xi64>, %y: tensor<6xf64>)
    -> (tensor<4x2xf64>, tensor<3x2xf64>, tensor<3xf64>, tensor<6xf64>) {
  %0 = dist.call_local @per_rank(%x) : !dist.tensor<4x2xf64, @mesh, "S[1]">
  %1 = trace.softmax %0 axes [0] : tensor<4x2xf64>
  %2 = trace.strided %y [2, 1] : tensor<3x2xf64>
  %3 = trace.take %y, %i axis 0 rows [2, 9] : tensor<3xf64>
  %4 = trace.again %3 : tensor<3xf64>
  %5 = trace.multiply %4, %3 : tensor<3xf64>
  %6 = trace.scatter set %y, %i, %5 axis 0 rows [2, 9] : tensor<6xf64>
  func.return %1, %2, %3, %6 : tensor<4x2xf64>, tensor<3x2xf64>, tensor<3xf64>, tensor<6xf64>
}
"""


@pytest.mark.parametrize("recompute", [False, True])
def test_the_two_halves_of_a_function_in_ir(recompute):
    module, halves = parse(TEXT), parse(TEXT)
    VjpPass(recompute=recompute).apply(Context(), halves)
    verify_module(halves)
    halves, args = parse(str(halves)), [doubles(4, 4), np.array([3, 0, 3]), doubles(6)]
    forward = interpret(halves, args, name="main.forward")
    results, residuals = forward[:4], forward[4:]
    assert_same(results, interpret(module, args))
    assert recompute == all(any(np.array_equal(r, x) for x in args) for r in residuals)
    cotangents = mw.grad(weighted(lambda *results: results), (0, 1, 2, 3))(*results)
    found = interpret(halves, [*residuals, *cotangents], name="main.backward")
    plain = weighted(lambda *args: interpret(module, args))
    assert_same(found, [by_differences(plain, args, number) for number in (0, 2)], 1e-7)


def check_random_program(seed):
    function, args, options = random_program(seed, length=7)
    options.pop("out_placements", None)
    plain = weighted(function)
    gradient = mw.grad(plain, (1, 2, 3))
    alone = mw.jit(gradient, strict=True)(*args)
    assert_same(mw.jit(gradient, strict=True, **options)(*args), alone, 1e-9)
    directions = [doubles(*x.shape, seed=7) for x in args[1:]]
    sides = [
        plain(args[0], *(x + step * d for x, d in zip(args[1:], directions)))
        for step in (1e-7, -1e-7)
    ]
    slope = sum((g * d).sum() for g, d in zip(alone, directions))
    assert slope == pytest.approx(
        (sides[0] - sides[1]) / 2e-7, rel=1e-4, abs=1e-6 * (1 + abs(sides[0]))
    )


@pytest.mark.parametrize("seed", range(16))
def test_random_programs_have_one_gradient_on_any_mesh(seed):
    check_random_program(seed)
