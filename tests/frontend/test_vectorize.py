"""`mw.vectorize`: alone, in `jit`, on lazy arrays, on a mesh and from numba."""

import math
import pickle

import numba
import numpy as np
import pytest
from checking import assert_same, check, floats, parse, peak_bytes, run

import meshwright as mw
from meshwright.runtime.compiler import compile_module
from meshwright.runtime.executable import Executable


@mw.vectorize
def soft(x, y):
    if x > y:
        return math.log1p(math.exp(y - x)) + x
    return math.sin(x) * y if y > 0 else abs(y) ** 0.5


def plain(function, **options):
    return np.vectorize(function.__wrapped__, **options)


@mw.vectorize
def escape_time(c):
    z = 0j
    for step in range(20):
        z = z * z + c
        if abs(z) > 2:
            return step
    return -1


@mw.vectorize(signature="(m,n),(n)->(m)")
def matvec(a, x):
    return (a * x).sum(axis=1)


@mw.vectorize(signature="(n),(n)->(),()", otypes=[np.float64, np.int32])
def dot_and_count(x, y, total, count):
    total[0], count[0] = 0, 0
    for i in range(len(x)):
        total[0] += x[i] * y[i]
        count[0] += x[i] > y[i]


@mw.vectorize
def checked_root(x):
    if x < 0:
        raise ArithmeticError("negative", x)
    return math.sqrt(x)


@mw.vectorize(signature="(n)->(n)", in_place={0: 0})
def running(x, out):
    for i in range(1, len(x)):
        out[i] += out[i - 1]


@mw.vectorize(out_broadcast=[None, (False, True), (True, True)], reduce=["sum", "sum", "max"])
def with_totals(x, y):
    return x > y, x * y, int(10 * x)


@mw.vectorize(signature="()->(k)")
def powers(x, out):
    for i in range(len(out)):
        out[i] = x**i


@mw.vectorize(whole=[1])
def interpolate(x, table):
    at = min(int(abs(x)), len(table) - 2)
    return table[at, 0] + (abs(x) - at) * table[at + 1, 1]


@mw.vectorize
def normal(rng, mean, deviation):
    return rng.normal(mean, deviation)


def doubles(*shape, seed=0):
    return floats(*shape, dtype=np.float64, seed=seed)


def test_a_scalar_core_broadcasts_as_a_ufunc_does():
    for shapes in [((5, 1), (37,)), ((), (3,)), ((0, 2), (2,)), ((5, 1), (38,)), ((), ())]:
        x, y = doubles(*shapes[0]), doubles(*shapes[1], seed=1)
        assert_same(soft(x, y), plain(soft, otypes="d")(x, y))
    assert type(soft(1.0, 2)) is np.float64
    assert_same(
        soft([1.0, 2.0], doubles(4, 2)[::-1].T.T), plain(soft)([1.0, 2.0], doubles(4, 2)[::-1])
    )


def test_a_scalar_core_with_branches_becomes_one_vector_kernel_with_its_neighbours():
    def program(x, y):
        return soft(x * 2, y + 1).sum(1)

    x, y = doubles(6, 100), doubles(100)
    lowered = mw.jit(program).lower(x, y)
    assert lowered.ir("kernel").count("kernel.map") == 1
    assert "kernel.apply" not in lowered.ir("kernel")
    assert "@log1p_v" in lowered.ir("llvm")
    assert_same(mw.jit(program, strict=True)(x, y), plain(soft)(x * 2, y + 1).sum(1))


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint16, np.int64, np.float32])
def test_inlined_cores_compute_what_numba_does(dtype):
    def core(a, b):
        return (a // b if b else a) + max(a, b), a % b > 1 or a == b, min(abs(a * 1), 7) / b

    a, b = (floats(2, 70) * 9).astype(np.int64).astype(dtype)
    scalar = numba.njit(error_model="numpy")(core)
    expected = zip(*(scalar(*pair) for pair in zip(a, b)))
    for found, wanted in zip(mw.vectorize(core)(a, b), expected, strict=True):
        np.testing.assert_array_equal(found, np.array(wanted).astype(found.dtype))


def test_a_core_with_a_loop_on_complex_numbers():
    grid = np.linspace(-2, 1, 30) + 1j * np.linspace(-1, 1, 20)[:, None]
    assert_same(escape_time(grid), plain(escape_time)(grid))
    assert_same(mw.jit(lambda c: escape_time(c.T * 2))(grid), plain(escape_time)(grid.T * 2))


def test_core_dimensions_and_views_of_them():
    a, x = doubles(7, 1, 3, 4), doubles(5, 4)
    assert_same(matvec(a, x), np.einsum("abmn,cn->acm", a, x))
    found = mw.jit(lambda a, x: matvec(a.swapaxes(2, 3)[::2], x[::-1, 1:]), strict=True)(a, x)
    assert_same(found, np.einsum("abnm,cn->acm", a[::2], x[::-1, 1:]))


def test_outputs_of_different_dtypes_that_the_core_fills():
    x, y = floats(9, 5), floats(5)
    total, count = dot_and_count(x, y)
    assert_same([total, count], [(x * y).sum(1, np.float64), (x > y).sum(1, np.int32)], 1e-6)
    out = np.zeros(9), np.zeros(9, np.int64)
    assert all(a is b for a, b in zip(dot_and_count(x, y, out=out), out))
    assert_same(out, [total, count.astype(np.int64)])


def totals(x, y):
    tens = np.broadcast_to((10 * x).astype(int), (x * y).shape)
    return x > y, (x * y).sum(1, keepdims=True), tens.max(keepdims=True)


def test_outputs_accumulate_along_their_broadcast_axes():
    x, y = doubles(6, 50), doubles(50)
    assert_same(with_totals(x, y), totals(x, y))
    outer = mw.vectorize(
        lambda x, y: np.outer(x, y), signature="(m),(n)->(m,n)", out_broadcast=[(True,)]
    )
    assert_same(outer(x, x[:, :3]), (x.T @ x[:, :3])[None])
    counted = mw.vectorize(lambda x: x, out_broadcast=[(True, False)])
    assert_same(counted(y, size=(7, 50)), 7 * y[None])


def test_an_output_overwrites_its_input():
    x = doubles(300, 1000)
    expected = x.cumsum(1)
    assert running(x) is x
    assert_same(x, expected)
    assert peak_bytes(lambda: running(x)) < x.nbytes / 4
    check(lambda x: (running(x[::2, :5]) + 1, x.sum()), doubles(5, 9))
    flip = mw.vectorize(lambda x: x[::-1], signature="(n)->(n)", in_place={0: 0})
    assert_same(flip(np.arange(5.0)), np.arange(5.0)[::-1])


def test_whole_inputs_and_core_shapes_given_at_the_call():
    x, table = doubles(4, 6), doubles(5, 2)
    assert_same(interpolate(x, table), plain(interpolate, excluded=[1])(x, table))
    for k in (3, 5, 0):
        assert_same(powers(x, k=k), x[..., None] ** np.arange(k))


def test_random_draws_are_the_generators_own_in_order():
    def program(rng, mean, draw):
        return draw(rng, mean + 1, 2.0, size=(4, 3)) + rng.random(), draw(rng, 0.0, 1.0)

    def in_numpy(rng, *parameters, size=None):
        return rng.normal(*parameters, size)

    expected = program(np.random.default_rng(1), doubles(3), in_numpy)
    jitted = mw.jit(program)
    for call in (program, jitted, jitted, jitted):
        assert_same(call(np.random.default_rng(1), doubles(3), normal), expected)


@pytest.mark.parametrize("engine", ["auto", "compiler", "interpreter"])
def test_an_exception_in_a_core_reaches_the_caller_after_earlier_writes(engine):
    @mw.jit
    def program(x, log):
        log += 1
        x[:] = checked_root(x)
        log += 1

    x, log = np.arange(20_000.0), np.zeros(1)
    with mw.tracing(engine=engine):
        program(x, log)
        x[15_000] = -2
        before = x.copy()
        with pytest.raises(ArithmeticError) as caught:
            program(x, log)
    assert caught.value.args == ("negative", -2)
    assert "checked_root(x)" in str(caught.value.__cause__)
    assert_same([x, log], [before, np.full(1, 3.0)])


def test_a_returned_array_of_the_wrong_shape_is_an_error():
    with pytest.raises(ValueError, match="does not have the output's core shape"):
        mw.vectorize(lambda x: x[1:], signature="(n)->(n)")(doubles(2, 3))


strict_sum = mw.vectorize(lambda x, y: x + y, in_broadcast=[(False, False), (True, False)])
MISMATCHES = [
    (soft, [(2, 3), (4,)], "input 1 does not broadcast with the other inputs along axis 0"),
    (matvec, [(2, 3), (5, 4)], "input 1 has the wrong length along axis 1, for core dimension n"),
    (
        strict_sum,
        [(2, 1), (1, 3)],
        "input 0 has length 1 along axis 1, which was not declared broad",
    ),
    (strict_sum, [(2, 3), (2, 3)], "input 1 was declared broadcastable along axis 0, but is not"),
]


@pytest.mark.parametrize(("function", "shapes", "message"), MISMATCHES)
def test_a_mismatch_names_the_input_and_the_axis(function, shapes, message):
    for call in (
        function,
        mw.jit(lambda x, y: function(x, y), strict=True),
        numba.njit(lambda x, y: function(x, y)),
    ):
        with pytest.raises(ValueError, match=message):
            call(*map(np.ones, shapes))


@pytest.mark.parametrize(
    ("options", "arguments", "error", "message"),
    [
        ({"signature": "(n)>(n)"}, [], ValueError, "a signature is written like"),
        ({"signature": "(n),(n)->()"}, [], TypeError, "has 1 parameters"),
        ({"whole": [1]}, [], ValueError, "from 0 to 0"),
        ({"reduce": "mean"}, [], ValueError, "not one of the reductions"),
        ({"in_broadcast": [True]}, [], TypeError, "a bool per batch axis"),
        ({}, [1, 2], TypeError, "takes 1 inputs, not 2"),
        ({}, [np.ones(2, np.float16)], TypeError, "float16, which a core cannot use"),
        ({}, [np.array(["a"])], TypeError, "which a core cannot use"),
        ({"otypes": "dd"}, [1], ValueError, "otypes has 2 entries for the 1 outputs"),
        ({"signature": "(n)->()"}, [1], TypeError, "which must be a number"),
        ({"signature": "(n)->(n)"}, [1], ValueError, "0 dimensions, but its core has 1"),
        ({"signature": "(n)->(k)"}, [[1]], TypeError, "as in k=3"),
        ({"in_place": {0: 0}}, [[1.0]], TypeError, "must be written to an array"),
    ],
)
def test_wrong_uses_are_explained(options, arguments, error, message):
    with pytest.raises(error, match=message):
        mw.vectorize(lambda x: x, **options)(*arguments)


def test_all_inputs_must_broadcast_to_size():
    with pytest.raises(ValueError, match="input 0 does not broadcast with size along axis 0"):
        soft(np.ones(3), 1.0, size=(4, 1))


def test_one_compiled_kernel_serves_all_sizes():
    f = mw.jit(lambda a, x: matvec(a, x) + 1, strict=True)
    for batch, m, n in [(2, 3, 4), (5, 7, 11), (9, 2, 6), (40, 13, 3)]:
        a, x = doubles(batch, m, n), doubles(n)
        assert_same(f(a, x), a @ x + 1)
    assert f.stats.compiles == 2


def mixed(x, y, a):
    return soft(x, y), with_totals(x, y), dot_and_count(x, y), matvec(a, x), running(x * 2)


def mixed_in_numpy(x, y, a):
    counts = [(x * y).sum(1), (x > y).sum(1, np.int32)]
    return plain(soft)(x, y), totals(x, y), counts, x @ a.T, 2 * x.cumsum(1)


MIXED = doubles(7, 5), doubles(5), doubles(3, 5)


@pytest.mark.parametrize("placement", ["S[0], R", "S[0], S[1]", "S[0], S[0]"])
def test_on_a_mesh(placement):
    f = mw.jit(mixed, mesh=mw.Mesh((3, 2)), in_placements=[placement, None, None])
    assert_same(f(*MIXED), mixed_in_numpy(*MIXED))


def test_a_split_batch_needs_no_communication():
    f = mw.jit(lambda a, x: matvec(a, soft(x, x)), mesh=mw.Mesh(4), in_placements=[None, "S[0]"])
    assert f.lower(doubles(3, 5), doubles(10, 5)).traffic() == [0] * 4


def test_every_level_is_text_that_runs():
    lowered = mw.jit(mixed).lower(*MIXED)
    for level in ("trace", "kernel", "llvm"):
        assert_same(run(parse(lowered.ir(level)), MIXED), mixed_in_numpy(*MIXED))


def test_on_lazy_arrays():
    results = mixed(mw.lazy(MIXED[0]), *MIXED[1:])
    assert_same(results, mixed_in_numpy(*MIXED))


def test_from_numba():
    @numba.njit(nogil=True)
    def program(x, y, a, rng):
        draws = normal(rng, y, 2.0, size=(2, 5))
        return (
            soft(x, y),
            with_totals(x, y),
            matvec(a.T.T[::-1], x),
            running(x * 2),
            powers(y, k=2),
            soft(1.0, 2.0),
            draws,
        )

    x, y, a = MIXED
    for rows in (7, 1):
        expected = [*mixed_in_numpy(x[:rows], y, a[::-1]), y[:, None] ** [0, 1], soft(1.0, 2.0)]
        del expected[2]
        expected.append(np.random.default_rng(0).normal(y, 2.0, (2, 5)))
        assert_same(program(x[:rows], y, a, np.random.default_rng(0)), expected)
    with pytest.raises(ArithmeticError, match="negative"):
        numba.njit(lambda x: checked_root(x))(x)


def test_a_core_may_call_another_vectorised_function():
    rows = mw.vectorize(lambda x: soft(x, 0.5).sum(), signature="(n)->()")
    x = doubles(40, 3000)
    assert_same(rows(x), soft(x, 0.5).sum(1))


def test_it_pickles_by_name():
    assert pickle.loads(pickle.dumps(soft)) is soft


TEXT = """
func.func private @dot(%x: memref<?xf64>, %y: memref<?xf64>, %out: memref<?xf64>, %n: index)
    -> i64 {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %none = arith.constant 0.0 : f64
  %sum = scf.for %i = %zero to %n step %one iter_args(%old = %none) -> (f64) {
    %a = memref.load %x[%i] : memref<?xf64>
    %b = memref.load %y[%i] : memref<?xf64>
    %product = arith.mulf %a, %b : f64
    %new = arith.addf %old, %product : f64
    scf.yield %new : f64
  }
  memref.store %sum, %out[%zero] : memref<?xf64>
  %is_nan = arith.cmpf uno, %sum, %sum : f64
  %status = arith.extui %is_nan : i1 to i64
  func.return %status : i64
}

func.func @main(%x: !trace.tensor<[b]x[n]xf64>, %y: !trace.tensor<[c]x[m]xf64>,
    %rows: !trace.tensor<[r]x[n]xf64>)
    -> (!trace.tensor<[b]xf64>, !trace.tensor<2x[b]xf64>) {
  %0 = trace.vectorize @dot(%x, %y) as "(n),(n)->()" : !trace.tensor<[b]xf64>
  %1 = trace.strided %rows [1, step] : !trace.tensor<2x[b]x[n]xf64>
  %2 = trace.vectorize @dot(%1, %x) as "(n),(n)->()" : !trace.tensor<2x[b]xf64>
  func.return %0, %2 : !trace.tensor<[b]xf64>, !trace.tensor<2x[b]xf64>
}
"""


def test_a_core_in_text_with_extents_and_strides_given_at_run_time():
    executable = Executable(compile_module(parse(TEXT)))

    def call(x, y, rows, step):
        sizes = executable.signature.bind([x.shape, y.shape, rows.shape], {"step": step})
        return executable.run_gathered([x, y, rows], sizes)

    x, y, rows = doubles(4, 5), doubles(4, 5, seed=1), doubles(11, 5)
    for step in (0, 3):
        picked = rows[np.arange(2)[:, None] + step * np.arange(4)]
        assert_same(call(x, y, rows, step), [(x * y).sum(1), (picked * x).sum(2)])
    for arguments, message in [
        ((x, y[:3], rows, 1), "input 1 has length c along axis 0, but the batch has b"),
        ((x, y[:1], rows, 1), "input 1 has length 1 along axis 0, which was not declared broad"),
        ((x[:1], y, rows, 1), "input 0 has length 1 along axis 0, which was not declared broad"),
        ((x, y[:, 1:], rows, 1), "input 1 has length m along axis -1, but core dimension n is n"),
        ((x, y, rows, 4), "the strides leave the r rows"),
        ((x, y * np.nan, rows, 1), "the core @dot failed with code 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            call(*arguments)


def test_inputs_may_have_defaults_and_be_named():
    scaled, x = mw.vectorize(lambda v, by=2.0: v * by), floats(5, dtype=np.float64)
    assert_same([scaled(x), scaled(x, by=3.0), scaled(by=x, v=x)], [2 * x, 3 * x, x * x])
    check(lambda x: scaled(x) + scaled(x, by=x), x)
