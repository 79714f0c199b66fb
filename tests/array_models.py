"""Stages a line of NumPy code, runs it, and compares all that can be observed with NumPy's own."""

import ast
import ctypes
import struct
import warnings
from contextlib import ExitStack
from typing import NamedTuple
from unittest import mock

import numpy as np

from meshwright.dialects.loop import frames
from meshwright.frontend.execution.stats import Stats
from meshwright.frontend.staging import inputs, variants
from meshwright.frontend.staging.build_ir import build_module
from meshwright.frontend.staging.builder import AlwaysLeaves
from meshwright.frontend.staging.lessons import Lessons
from meshwright.frontend.staging.units import Context, stage_call
from meshwright.runtime.thread_pool import share_threads
from meshwright.targets.interpreter.loops import interpret_loops

MOST_GUESSES = 16
LEFT = object()
"""The outcome of code that has left the rest to Python."""


class Sizes(NamedTuple):
    rows: int
    columns: int
    are_symbolic: bool


SIZES = {"tiny": Sizes(3, 4, False), "fixed": Sizes(5, 6, False), "symbolic": Sizes(5, 6, True)}


def operands(sizes):
    """By the names that a line may use. Capitals have more dimensions than one."""
    rng, (m, n) = np.random.default_rng(0), sizes[:2]
    normal = rng.standard_normal
    return {
        **{"i": 1, "j": 2, "k": -2, "m": m, "n": n, "t": 0.75, "zero": 0},
        **{"x": normal(n), "y": normal(n), "w": normal(m), "e": np.zeros(0), "o": np.array(1.5)},
        **{"A": normal((m, n)), "B": normal((m, n)), "S": normal((n, n)), "T": normal((2, m, n))},
        "F": np.asfortranarray(normal((m, n))),
        "G": normal((2 * m, 2 * n))[::2, ::-2],
        "h": normal(n).astype(np.float32),
        "H": normal((m, n)).astype(np.float32),
        "z": normal(n) + 1j * normal(n),
        "Z": (normal((m, n)) + 1j * normal((m, n))).astype(np.complex64),
        "p": rng.permutation(n),
        "q": np.array([2, -1, 0, 2], np.int32),
        "u": rng.integers(100, 256, n, np.uint8),
        "N": rng.integers(-100, 100, (m, n), np.int16),
        "b": np.arange(n) % 3 != 1,
        "M": rng.random((m, n)) < 0.5,
        "odd": np.resize([-0.0, np.nan, -np.inf, 0.0, np.inf, 2.5], n),
        "frozen": np.broadcast_to(normal(n), (m, n)),
        "numbers": [0.5, 1.5, -2.0],
    }


def function_of(source, names):
    """Its result is the last statement, if that is an expression."""
    *statements, last = ast.parse(source).body
    last = ast.Return(last.value) if isinstance(last, ast.Expr) else last
    body = "\n".join(map(ast.unparse, [*statements, last])).replace("\n", "\n ")
    namespace = {"np": np, "__name__": __name__}
    exec(f"def line({', '.join(names)}):\n {body}", namespace)
    return namespace["line"]


_DO_NOTHING = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(lambda _: 0)


class _Interpreted:
    """In the place of a `LoopCode`. The program runs when its exit is asked for."""

    entry = ctypes.cast(_DO_NOTHING, ctypes.c_void_p).value

    def __init__(self, program):
        share_threads()
        self._module = build_module(program)
        self._module.verify()
        codes = "".join(
            {"i1": "?", "f32": "d", "f64": "d"}.get(x.type, "q") for x in program.arguments
        )
        self.signature = frames.LoopSignature("", codes, (), frames.VALUES + len(codes), False)

    def exit_in(self, frame, *_):
        layout = self.signature.arguments.replace("?", "?7x")
        return interpret_loops(self._module, struct.unpack_from(layout, frame, 8 * frames.VALUES))


def staged(function, make_arguments, is_native=False, are_symbolic=False):
    """The result and the arguments, once no guess fails, and the programs that were tried."""
    context, programs = Context(Lessons(), __name__, False), []
    with ExitStack() as patches:
        if are_symbolic:
            patches.enter_context(mock.patch.object(inputs, "MOST_STATIC_EXTENT", 0))
        if not is_native:
            patches.enter_context(mock.patch.object(variants, "LoopCode", _Interpreted))
            patches.enter_context(mock.patch.object(variants, "_artifact", lambda x, _: x))
        while len(programs) < MOST_GUESSES:
            root = (function, arguments := make_arguments(), (), ())
            try:
                unit = stage_call(context, root)
            except AlwaysLeaves:
                return LEFT, arguments, programs
            programs.append(unit.program)
            made = (variant := variants.Variant(unit, context, Stats())).enter(root)
            if is_native:  # The first run leaves a recipe for the second.
                made = variant.enter((function, arguments := make_arguments(), (), ()))
            if type(made) is not variants.Ending:
                return made, arguments, programs
            if not made.reason:
                return made.frames[0].stack[0], arguments, programs
            if not variant.learn(made):
                return LEFT, arguments, programs
    raise AssertionError("the guesses never settle")


def plain(function, arguments):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("error")
        try:
            return function(*arguments)
        except (ArithmeticError, LookupError, TypeError, ValueError, Warning):
            return LEFT


def _traits(array, arguments):
    moving = [dim for dim, n in enumerate(array.shape) if n > 1 and array.size]
    order = sorted(moving, key=lambda dim: -abs(array.strides[dim]))
    shared = [np.shares_memory(array, x) for x in arguments if isinstance(x, np.ndarray)]
    return array.dtype, array.shape, order, array.flags.writeable, shared


def assert_same(got, want, got_arguments=(), want_arguments=()):
    assert type(got) is type(want)
    if isinstance(want, tuple | list):
        for pair in zip(got, want, strict=True):
            assert_same(*pair, got_arguments, want_arguments)
        return
    if isinstance(want, np.ndarray):
        assert _traits(got, got_arguments) == _traits(want, want_arguments)
    if (dtype := np.asarray(want).dtype).kind not in "fc":
        np.testing.assert_array_equal(got, want)
        return
    tolerance = 100 * np.finfo(dtype).eps
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
    if dtype.kind == "f":
        np.testing.assert_array_equal(*(np.signbit(x) & (want == 0) for x in (got, want)))


def prepared(source, sizes):
    """The line as a function, and what makes its arguments."""
    used = {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}
    names = [name for name in operands(sizes) if name in used]
    return function_of(source, names), lambda: tuple(map(operands(sizes).get, names))


def compare_with_numpy(source, sizes, is_native=False):
    """Staged code must leave just where NumPy raises or warns. Gives whether that is so here."""
    function, make_arguments = prepared(source, sizes)
    want = plain(function, want_arguments := make_arguments())
    got, got_arguments, _ = staged(function, make_arguments, is_native, sizes.are_symbolic)
    assert (got is LEFT) == (want is LEFT), f"NumPy gives {want}"
    assert_same(got_arguments, want_arguments)
    if want is not LEFT:
        assert_same(got, want, got_arguments, want_arguments)
    return want is LEFT
