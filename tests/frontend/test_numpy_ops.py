"""Each compiled operation against NumPy: values, dtypes and shapes."""

import numpy as np
import pytest
from checking import assert_same, check, check_interpreted, floats, slow
from ml_dtypes import finfo

import meshwright as mw
from meshwright.dialects.support.dtypes import NUMPY_DTYPES, bfloat16, kind_of
from meshwright.dialects.trace.functions import FUNCTIONS

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, np.inf, -np.inf, np.nan, 1e-40, 3e38, -2.5]


DTYPES = [*NUMPY_DTYPES, bfloat16()]
LIKE_OTHERS = ("int16", "uint16", "int32", "uint32", "complex128")
MOSTLY_QUICK = [slow(dtype) if dtype.name in LIKE_OTHERS else dtype for dtype in DTYPES]


def samples(dtype):
    if kind_of(dtype) == "f":
        with np.errstate(over="ignore"):
            return np.array(SPECIAL).astype(dtype)
    if dtype.kind == "c":
        return np.array([0.5 + 1j, -1 + 0.25j, 2, -0.75j, -3 - 2j, 0.125], dtype)
    if dtype.kind == "b":
        return np.array([False, True, True])
    info = np.iinfo(dtype)
    edges = [info.max, info.min, info.max - 1, info.min + 7, -1 if info.min else 64]
    return np.array([0, 1, 2, 100, *edges], dtype)


def assert_close_bits(found, expected, name):
    assert found.dtype == expected.dtype, name
    if expected.dtype.kind == "c":
        tolerance = 20 * np.finfo(expected.dtype).eps
        np.testing.assert_allclose(found, expected, tolerance, tolerance, err_msg=name)
    elif kind_of(expected.dtype) == "f":
        eps, tiny = (float(getattr(finfo(found.dtype), x)) for x in ("eps", "smallest_subnormal"))
        found, expected = found.astype(float), expected.astype(float)
        np.testing.assert_allclose(found, expected, 4 * eps, tiny, err_msg=name)
        # NumPy itself differs between machines on which of two equal zeros it picks.
        if name not in ("maximum", "minimum", "fmax", "fmin", "sign"):
            zeros = (expected == 0) & (found == 0)
            np.testing.assert_array_equal(
                np.signbit(found[zeros]), np.signbit(expected[zeros]), name
            )
    else:
        np.testing.assert_array_equal(found, expected, name)


@pytest.mark.parametrize("dtype", MOSTLY_QUICK, ids=str)
def test_every_elementwise_function(dtype):
    """Division by zero, INT_MIN // -1 and wide shifts are among the samples."""
    rows = [row for row in FUNCTIONS.values() if row.definition(dtype) is not None]
    x = samples(dtype)

    def everything(x, y):
        natural = np.maximum(y, 0) if dtype.kind == "i" else y
        return [
            getattr(np, row.name)(*(x, natural if row.name == "power" else y)[: row.arity])
            for row in rows
        ]

    with np.errstate(all="ignore"):
        expected = everything(x[:, None], x)
        found = mw.jit(everything, strict=True)(x[:, None], x)
        for row, ours, theirs in zip(rows, found, expected):
            if not (row.name == "reciprocal" and dtype.kind in "iu"):  # 1 / 0 is the machine's own.
                assert_close_bits(ours, theirs, row.name)


@pytest.mark.parametrize("dtype", MOSTLY_QUICK, ids=str)
def test_casts_and_reductions(dtype):
    is_float = kind_of(dtype) == "f"
    x = np.array([0.0, 1.75, -1.5, 2.5, -0.0] * 7) if is_float else samples(dtype)
    grid = np.stack([x, x[::-1], x]).astype(dtype)
    kinds = "bc" if dtype.kind == "c" else "bifcV" if is_float else "biufc"
    names = ["sum", "cumsum", "any", "all"] + ["max", "min", "argmax", "argmin"] * (
        dtype.kind != "c"
    )

    def everything(x):
        casts = [x.astype(target) for target in DTYPES if target.kind in kinds]
        return casts + [getattr(np, name)(x, axis) for name in names for axis in (None, 0, 1)]

    check(everything, grid)


def test_a_negative_integer_power_raises_whether_it_is_known_or_computed():
    for power in (lambda x: x**-1, lambda x: 2 ** (x - 1)):
        with pytest.raises(ValueError, match="negative integer powers"):
            mw.jit(power, strict=True)(np.arange(3))


def test_floats_wrap_into_unsigned_integers_and_large_ones_fit():
    found = mw.jit(lambda x, y: (x.astype(np.uint8), y.astype(np.uint64)))(
        np.array([-1.0, 257.0]), np.array([1.5e19, 3.0])
    )
    assert_same(found, (np.array([255, 1], np.uint8), np.array([15 * 10**18, 3], np.uint64)))


def test_nan_wins_reductions_at_every_position():
    x = np.where(np.eye(21, dtype=bool), np.nan, floats(21, 21)).astype(np.float32)
    check(lambda x: [f(x, a) for f in (np.max, np.min, np.argmax, np.argmin) for a in (0, 1)], x)


def test_promotion_follows_numpy_2():
    def mixed(f32, i8, u8, flags):
        return [
            f32 * 2.5, f32 * np.float64(2), f32 + i8, i8 + 1, i8 * 0.5, i8 + u8, i8 / i8, u8 - 3,
            flags + flags, flags + 1, f32 > 0, np.where(flags, f32, 0), np.where(flags, 1, 2.0),
            np.sqrt(u8.astype(np.int32)), i8**2, f32**3, f32**-1, abs(f32) ** 0.5, 2**f32,
            np.logical_and(f32, i8), np.logical_not(f32), np.square(i8), f32 - [1, 2, 3],
            np.isnan(f32), np.reciprocal(f32), +f32, i8.mean(), np.add.reduce(u8),
        ]  # fmt: skip

    integers = np.array([100, -3, 7], np.int8)
    check(mixed, floats(3), integers, integers.view(np.uint8), np.array([True, False, True]))


CASES = {
    "reshape": lambda x: [
        x.reshape(6, -1),
        x.reshape((4, 30)),
        x.T.reshape(-1),
        x.ravel(),
        x.flatten(),
    ],
    "axes": lambda x: [x.T + 0, x.mT * 2, np.moveaxis(x, 0, -1) * 2, np.swapaxes(x, 0, 1) * 2],
    "units": lambda x: [
        np.expand_dims(x, (0, 2)) * 2,
        x[:1].squeeze() * 2,
        np.squeeze(x[:, :1], 1) * 2,
    ],
    "slices": lambda x: [
        v * 2 for v in (x[1], x[::-1, 1::2], x[..., -1], x[None, 2:, None], x[3:1], x[()])
    ],
    "element": lambda x: x[1, 2, 3] + x[-1, -1, -1],
    "lookups": lambda x: [
        x[[2, 0, -1]],
        x[:, np.array([[1], [4]])],
        x[1, range(3)],
        x.take([7, 100]),
    ],
    "lookup by result": lambda x: x[0][x[1].argmax(0) - 2],
    "joins": lambda x: [
        np.concatenate([x, x[:1]]),
        np.stack([x, -x], -1),
        np.hstack([x, x]),
        np.vstack([x[0], x[1]]),
    ],
    "splits": lambda x: [
        v * 2 for v in (*np.split(x, 3, -1), *np.split(x, [1, 3]), *np.array_split(x, 3, 1))
    ],
    "statistics": lambda x: [
        x.mean((0, 2)),
        x.var(-1, ddof=1),
        np.std(x, axis=0, keepdims=True),
        x.prod(1),
        x.sum(()),
    ],
    "clip": lambda x: [x.clip(-1, 0.5), np.clip(x, None, x[0]), np.clip(x.astype(int), 0, 0.5)],
    "repeat": lambda x: [np.repeat(x, 2, axis=0), x.repeat(3), x.T.repeat(1, -1), x.repeat(0, 1)],
    "fills": lambda x: [
        np.zeros_like(x),
        np.ones_like(x, dtype=int),
        np.full_like(x, 7),
        np.tril(x),
        np.triu(x, 1),
    ],
    "products": lambda x: [
        x @ x.mT,
        x @ x[0].T,
        x[0] @ x.mT,
        x[:1] @ x.mT,
        x[0, 0] @ x[0, 1],
        x @ x[0, 0],
        x[0, :, 0] @ x,
    ],
    "thin products": lambda x: [
        x[0, :1] @ x[1].T,
        x[0].T[:1] @ x[1],
        x[0].T @ x[1][:, :1],
        x[0] @ x[1, :1].T,
    ],
    "strided products": lambda x: [
        x[0, ::-1] @ x[1].T,
        x[0, :, ::2] @ x[1, :3],
        x[:, :, 0] @ x[0],
        x[:, ::2] @ x[0].T,
    ],
    "contractions": lambda x: [
        np.dot(x, x[0].T),
        np.dot(x, x.mT),
        np.tensordot(x, x, ([0, 2], [0, 2])),
        np.outer(x[0], x[1, 0]),
    ],
    "einsum": lambda x: [
        np.einsum("bqd,bkd->bqk", x, x),
        np.einsum("...d,kd", x, x[0]),
        np.einsum("bqd,bkd->kqb", x, x),
    ],
    "empty": lambda x: [
        x[:0].sum(0),
        x[:, :0].mT @ x[:, :0],
        x[:0] + 1,
        x[:, :0].prod((1, 2)),
        x[:0].max(1),
    ],
    "empty rows": lambda x: x[:, :0] - x[:, :0].sum((1, 2), keepdims=True),
}


@pytest.mark.parametrize("name", CASES)
def test_functions(name):
    check(CASES[name], floats(4, 5, 6))


@pytest.mark.parametrize("name", ["slices", "joins", "statistics", "products", "einsum", "empty"])
def test_interpreter_agrees_with_numpy(name):
    x = floats(4, 5, 6)
    lowered = mw.jit(CASES[name], mesh=mw.Mesh(3), in_placements=["S[1]"]).lower(x)
    check_interpreted(lowered, [x], CASES[name](x))


def test_integer_and_boolean_products():
    a = np.arange(-20, 20).reshape(5, 8)
    check(lambda a, b: [a @ a.T, b @ b.T, a.astype(np.int8) @ a.T.astype(np.int8)], a, a > 9)


def test_products_large_enough_for_several_threads():
    def products(a, b, c):
        return [a @ b, b.T @ a.T, c @ c.mT, a[:1] @ b, b.T @ a[0]]

    check(products, floats(130, 700), floats(700, 1001), floats(3, 200, 90))


def test_inputs_of_any_layout():
    x = floats(6, 8)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(6, 8)
    double = mw.jit(lambda v: v * 2 + 1)
    for view in (
        x.T,
        x[::-1, ::2],
        np.broadcast_to(x[0], (3, 8)),
        x[1, 1, ...],
        unaligned,
        x.astype(">f4"),
    ):
        assert_same(double(view), view * 2 + 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_long_sums_are_as_accurate_as_numpys(dtype):
    x = np.full(6_000_000, 0.1, dtype)
    total, columns = mw.jit(lambda x: (x.sum(), x.reshape(-1, 16).sum(0)))(x)
    np.testing.assert_allclose(total, 6e6 * float(x[0]), rtol=200 * np.finfo(dtype).eps)
    np.testing.assert_allclose(columns, 6e6 / 16 * float(x[0]), rtol=400 * np.finfo(dtype).eps)


def test_expressions_are_not_contracted_or_simplified():
    a = np.full(19, 1 + 2.0**-12, np.float32)
    found = mw.jit(lambda a, z: (a * a - (1 + 2.0**-11), z + 0.0, z * 0, z - z))(
        a, np.array([-0.0, np.inf])
    )
    assert not found[0].any()
    assert not np.signbit(found[1][0])
    assert np.isnan([found[2][1], found[3][1]]).all()


def test_fastmath_sets_flags_only_when_asked():
    def f(x):
        return np.exp(x * x + x) / 3

    x = floats(37)
    assert "reassoc" in check(f, x, fastmath=True).lower(x).llvm_ir()
    assert "reassoc" not in mw.jit(f).lower(x).llvm_ir()


def test_a_long_chain_is_exact_in_its_wider_vectors_and_their_tail():
    def chain(x, y):
        for _ in range(8):
            x = (x * y + 0.5) * 0.25 - y
        return x

    check(chain, floats(5003), floats(5003, seed=1), tolerance=0)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_a_complex_magnitude_is_exact_where_it_can_be_and_never_overflows(dtype):
    info, magnitude = np.finfo(dtype), mw.jit(np.abs, strict=True)
    scales = np.array([1, 2.0 ** (info.maxexp - 5), info.smallest_subnormal], info.dtype)
    assert (magnitude((5 + 12j) * scales) == 13 * scales).all()
    special = np.array([complex(np.inf, np.nan), complex(np.nan, 1), 0], dtype)
    np.testing.assert_array_equal(magnitude(special), abs(special))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.T + 1,
        lambda x: x.T.astype(np.int8).cumsum(1),
        lambda x: np.clip(x.T, 0, np.ones(4)),
        lambda x: x[:, [0, 2]],
        lambda x: x.T[[0, 2]],
        lambda x: np.concatenate([x.T, x.T]),
        lambda x: np.add.outer(x.T, x[0, 0]),
        lambda x: np.roll(x.T, 1, 0).sum(1, keepdims=True),
    ],
)
def test_results_have_numpys_layout_which_decides_if_a_reshape_is_a_view(function):
    ours, theirs = mw.jit(function, strict=True)(floats(4, 5, 6)), function(floats(4, 5, 6))
    assert ours.squeeze().strides == theirs.squeeze().strides


def test_a_scalar_has_an_axis_for_argmax():
    check(lambda x: [np.argmax(x * 2, 0), np.argmin(x * 2, -1, keepdims=True)], floats())


@pytest.mark.parametrize("axis", [True, (0,)])
@pytest.mark.parametrize("method, args", [("cumsum", ()), ("take", ([0],)), ("repeat", (2,))])
def test_a_single_axis_must_be_an_integer(method, args, axis):
    with pytest.raises(TypeError):
        mw.jit(lambda x: getattr(x, method)(*args, axis=axis))(floats(2, 3))
