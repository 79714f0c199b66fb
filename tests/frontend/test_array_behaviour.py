"""Traced and lazy arrays and scalars act as NumPy's, also in code that knows nothing of them."""

import collections.abc
import copy
import hashlib
import json
import numbers
import pickle
import random
from fractions import Fraction

import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
import scipy.sparse
from checking import assert_same, check, floats

import meshwright as mw

pytestmark = pytest.mark.filterwarnings("ignore")


def rng():
    return np.random.default_rng(3)


def shown(value):
    return list(map(shown, value)) if type(value) in (list, tuple) else repr(value)


def outcome(function, make=np.array):
    """Its result or the type of its exception, and the operands afterwards."""
    x, i = (make(np.arange(12, dtype=dtype).reshape(4, 3).copy()) for dtype in (float, int))
    try:
        result = shown(function(x, i))
    except Exception as error:
        result = type(error)
    return result, repr(x), repr(i)


def pending(array):
    return mw.lazy(array) * 1


def assert_acts_as_numpy(function):
    """On lazy arrays, on arguments and on computed arrays, and then in a replay."""

    def on_computed(x, i):
        return function(x := x * 1, i := i * 1), x, i

    with mw.tracing(engine="interpreter"):
        assert outcome(function, mw.lazy) == outcome(function, pending) == outcome(function)
        for plain in (function, on_computed):
            jitted = mw.jit(plain)
            assert outcome(jitted) == outcome(jitted) == outcome(plain)


def matched(value):
    match value:
        case [first, *rest]:
            return first, len(rest)
        case _:
            return "no sequence"


Place = collections.namedtuple("Place", "row column")
KINDS = [getattr(collections.abc, name) for name in ("Sized", "Iterable", "Hashable", "Sequence")]
KINDS += [numbers.Real, numbers.Integral, float, np.generic, np.ndarray]

IN_OTHER_CODE = [
    lambda x, i: rng().shuffle(x),
    lambda x, i: rng().shuffle(x.T),
    lambda x, i: rng().shuffle(x[1]),
    lambda x, i: np.random.RandomState(0).shuffle(x),
    lambda x, i: (rng().permutation(x), rng().permutation(x[0]), rng().permuted(x, axis=1)),
    lambda x, i: random.Random(0).shuffle(x),
    lambda x, i: (bytes(i), bytes(x.T), bytes(i[0, 2]), int.from_bytes(i[0])),
    lambda x, i: pickle.loads(pickle.dumps([x.T, x[0, 1]])),
    lambda x, i: pickle.loads(pickle.dumps(x.T)).strides,
    lambda x, i: (copy.copy(x.T).strides, copy.deepcopy([x, i[1, 1]])),
    lambda x, i: scipy.linalg.blas.daxpy(x[0], x[1]),
    lambda x, i: scipy.ndimage.uniform_filter(x, 2, output=x),
    lambda x, i: scipy.sparse.csr_array(np.eye(4)) @ x,
    lambda x, i: (matched(x), matched(x[0]), matched(x.sum())),
    lambda x, i: [isinstance(v, kind) for v in (x, x.sum(), i.sum()) for kind in KINDS],
    lambda x, i: [hasattr(v, k) for v in (x, x.max()) for k in ("__len__", "hex", "dot", "flush")],
    lambda x, i: (x.T.__array_interface__["strides"], x.__array_namespace__().__name__),
]
WRITES = [
    lambda x, i: (x.put([0, 1], [7, 8]), np.putmask(i, i > 3, 0)),
    lambda x, i: (x[::-1].sort(0), i.T[::-1].partition(1)),
    lambda x, i: x.byteswap(inplace=True),
    lambda x, i: np.median(x[::-1], overwrite_input=True),
    lambda x, i: np.choose(i % 2, [x, -x], out=x),
    lambda x, i: (np.einsum("ii->i", x[:3]).fill(0), np.int64(i).fill(1)),
    lambda x, i: np.broadcast_arrays(x[0], x)[0].__iadd__(x),
    lambda x, i: np.broadcast_arrays(x[0], x)[0][1:].fill(5),
]
FLAGS = [
    lambda x, i: [(y.flags.num, repr(y.flags)) for y in (x, x.T, x.T * 2, x[::2])],
    lambda x, i: [(y.base is None, y[1:].base is y) for y in (x, x * 2, x.T * 2)],
    lambda x, i: (x.setflags(write=False), x[0].fill(7)),
    lambda x, i: (x.setflags(write=False), x.sort(0)),
    lambda x, i: (x.setflags(write=False), x[0].setflags(write=True)),
    lambda x, i: (x.setflags(write=False), x.setflags(write=True), x.fill(1)),
    lambda x, i: (earlier := x[0], x.setflags(write=False), earlier.fill(7)),
    lambda x, i: (view := x[1:], setattr(view.flags, "writeable", False), view.__iadd__(1)),
    lambda x, i: (row := x[0], setattr(x, "dtype", "i4"), x.fill(1), row * 1, x + 1),
    lambda x, i: (setattr(x, "strides", (8, 32)), x * 2),
    lambda x, i: (y := x.T * 2, y.resize((2, 7), refcheck=False), y + 1),
]
SCALARS = [
    lambda x, i: (x.sum().hex(), x.sum().is_integer(), i.sum().numerator, i.sum().bit_count()),
    lambda x, i: (Fraction(1, 2) * i.sum(), [0] * i[0, 2], round(x.mean(), 1), {66: 1}[x.sum()]),
    lambda x, i: len(x.sum()),
    lambda x, i: x.sum() @ x.sum(),
    lambda x, i: ((-x.min()) ** 0.5, (-1 / x.min()) ** 0.5, (-1 / x) ** np.float64(0.5)),
    lambda x, i: (1j * x.max(), x.max() * 1j, 1j * i.max(), (1j + x.max()) ** 2, -(1j / x.max())),
    lambda x, i: x.astype("f4") * (2 - 1j * x.max()) + np.where(i > 3, np.float32(1), 1j * x.max()),
    lambda x, i: (abs(1j + x.max()), (1j * x.max()).imag, np.sinc(1j * x[0, 1])),
    lambda x, i: 1j / x.min(),
    lambda x, i: x.fill(1j * x.max()),
    lambda x, i: i.__setitem__(0, x.max() / 0),
    lambda x, i: i.__setitem__((0, 0), x.min() / 0),
    lambda x, i: i.astype("i1").fill(i.sum() * 2),
    lambda x, i: np.array([1, i.sum() * 2], "i1"),
    lambda x, i: (i.__setitem__(0, x.mean()), i.astype("u1").fill(-i.sum())),
    lambda x, i: i.__setitem__([0], x.min() / 0),
]
DETAILS = [
    lambda x, i: [np.clip(-x, *bounds) for bounds in ((0, 1), (-1, 0), (x.min(), 1), (x * 0, x))],
    lambda x, i: (x[Place(1, 2)], x[Place([0], [1])], x.__setitem__(Place(0, 1), 9)),
    lambda x, i: np.clip(x, 2),
    lambda x, i: ((0j - x) ** 0.5, (-1 / x).astype("f2") ** 0.5, np.dot(1 / x, 0)),
    lambda x, i: x.argmax(i[0, :0]),
    lambda x, i: x.sum(0, initial=[1, 2, 3]),
    lambda x, i: (np.sum(x * -0.0, 0, initial=-0.0), np.sum(x[:0], initial=-x.min())),
    lambda x, i: (x.reshape((1,) * 40 + (12,)) * x.ravel()).sum(),
    lambda x, i: np.concatenate([x[:2], x[:2]], out=x, dtype=float),
    lambda x, i: [np.zeros_like(x, dtype) for dtype in (object, ">f8", "U2", "M8[s]")],
    lambda x, i: [np.full(2000, 2**70)[0], np.ones(2000, object)[0], np.ones(2000, ">i2").dtype],
    lambda x, i: x.astype(np.dtype(float, metadata={"unit": "m"})).dtype.metadata,
]


@pytest.mark.parametrize("function", IN_OTHER_CODE + WRITES + FLAGS + SCALARS + DETAILS)
def test_it_acts_as_numpys(function):
    assert_acts_as_numpy(function)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: bytearray(i[0]),
        lambda x, i: bytearray().extend(i[0]),
        lambda x, i: memoryview(x).tolist(),
        lambda x, i: hashlib.md5(x).hexdigest(),
        lambda x, i: json.dumps(x.sum()),
        lambda x, i: rng().random(out=x),
        lambda x, i: rng().shuffle(x, axis=1),
    ],
)
def test_code_that_needs_a_real_array_gets_one_under_jit_and_raises_on_a_lazy_one(function):
    assert outcome(mw.jit(function)) == outcome(function)
    error, *operands = outcome(function, pending)
    assert issubclass(error, Exception) and operands == list(outcome(lambda x, i: None)[1:])


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.3.0", reason="it has no out=...")
def test_an_ellipsis_for_out_gives_an_array():
    def function(x, i):
        return (
            np.add(x.sum(), 2, out=...),
            np.add.reduce(x[0], out=...),
            np.gcd(i[0, 1], 2, out=...),
        )

    jitted = mw.jit(function)
    assert outcome(jitted) == outcome(jitted) == outcome(function)


def test_a_computed_array_keeps_its_id():
    def function(x):
        y = x * 2
        before = id(y)
        y.sort()
        return before == id(y)

    assert mw.jit(function)(np.ones(3))


def test_a_swap_of_rows_in_python_duplicates_one_as_in_numpy():
    def swap(x, i):
        x[0], x[1] = x[1], x[0]

    assert_acts_as_numpy(swap)


def test_lazy_records_are_shuffled_whole():
    records = mw.lazy(np.array([(n, n) for n in range(9)], "i4,f8"))
    rng().shuffle(records)
    assert sorted(records.tolist()) == [(n, n) for n in range(9)]


def test_compiled_code_keeps_the_sign_of_zero_in_clip_and_its_gradient():
    x = np.array([-0.0, 0.0, -1.0, 0.5] * 16)
    found = mw.jit(lambda x: np.clip(x, 0, 1), strict=True)(x)
    assert (np.signbit(found) == np.signbit(np.clip(x, 0, 1))).all()
    assert mw.grad(lambda x: np.clip(x, 0, 1).sum())(x)[:4].tolist() == [0.5, 0.5, 0, 1]


def test_pythons_complex_compiles_and_replays():
    def turned(wave, x):
        phase = 1j * x.max() / 2
        return wave * phase + np.exp(phase).real, phase

    jitted = check(turned, floats(5).astype(np.complex64), floats(5, dtype=float))
    assert type(jitted(floats(5).astype(np.complex64), np.ones(5))[1]) is complex
    assert jitted.stats.replays == 1


@pytest.mark.parametrize("strict", [False, True])
def test_a_scalar_that_no_longer_fits_its_array_raises_in_a_replay(strict):
    def store(out, x):
        out[0] = x.sum()

    jitted, out = mw.jit(store, strict=strict), np.zeros(2, np.int8)
    for last in (126.9, -129.9, 5):
        jitted(out, np.array([1.0, last]))
        assert out.tolist() == [int(1 + last), 0]
    for last in (127, -130, np.nan):
        with pytest.raises(IndexError if strict else (OverflowError, ValueError)):
            jitted(out, np.array([1.0, last]))
        assert out.tolist() == [6, 0]
    assert jitted.stats.replays == 2


def test_a_position_is_stored_with_no_check():
    check(lambda out, x: out.fill(x.argmax()), np.zeros(2, np.int32), floats(9), strict=False)
    jitted = check(lambda x: np.array([x.argmax()], np.int16), floats(9), strict=False)
    assert jitted.stats.fallbacks == 0


@pytest.mark.parametrize("order", "CF")
def test_a_memmap_keeps_its_file(tmp_path, order):
    def update(a):
        a += 1
        a[1:].flush()
        return isinstance(a, np.memmap), a.mode, a.offset, np.fromfile(a.filename, offset=8).sum()

    mapped = np.memmap(tmp_path / "data", float, "w+", 8, (2, 3), order)
    assert mw.jit(update)(mapped) == (True, "w+", 8, 6)


def test_the_file_of_a_memmap_is_read_on_each_call(tmp_path):
    offset = mw.jit(lambda a: a.offset)
    for wanted in (0, 8, 16):
        assert offset(np.memmap(tmp_path / "data", float, "w+", wanted, 3)) == wanted


def test_a_call_that_asks_for_contiguity_is_replayed():
    jitted = mw.jit(lambda x: x * 2 if x.flags.c_contiguous else x * 3, strict=True)
    x = np.ones((2, 2))
    assert [jitted(y)[0, 0] for y in (x, x.T, x, x.T)] == [2, 3, 2, 3]
    assert jitted.stats.replays == 2


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * 4096


def test_large_zeros_take_memory_only_where_they_are_written():
    @mw.jit
    def table(row):
        rows = np.zeros((40_000, 1000))
        rows[7, :3] += row
        return rows

    table(np.ones(3))
    before = resident_bytes()
    tables = [table(np.full(3, float(n))) for n in (2, 3)]
    assert resident_bytes() - before < 50e6 and table.stats.replays == 2
    assert [rows[7].sum() for rows in tables] == [6, 9]


@pytest.mark.parametrize("optimize", [False, True, "optimal"])
def test_einsum_takes_its_products_in_an_order_that_keeps_them_small(optimize):
    def rotated(c, g):
        return np.einsum("pi,qj,rk,sl,pqrs->ijkl", c, c, c, c, g, optimize=optimize)

    c, g = floats(7, 7, dtype=float), floats(7, 7, 7, 7, dtype=float)
    assert_same(mw.jit(rotated, strict=True)(c, g), rotated(c, g))
    assert "7x7x7x7x7" not in mw.jit(rotated).lower(c, g).ir("trace")


def test_einsum_keeps_the_written_order_where_another_gains_nothing():
    a, b, c = np.full(4, 1e-200), np.full(4, 1e200), np.full(4, 1e200)
    check(lambda a, b, c: np.einsum("i,i,i->i", a, b, c), a, b, c)
