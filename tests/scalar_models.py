"""Holds the models of numbers against Python, many to one compile, with no interpreter between.

In a staged loop a failed check is hidden, as Python then does the work. Here it is seen, and so is
a false claim about the range of a result.
"""

import itertools
import math
import random
import struct
import warnings
from typing import Any, NamedTuple

import numpy as np

from meshwright.frontend.staging.build_ir import build_module
from meshwright.frontend.staging.builder import Unstageable
from meshwright.frontend.staging.program import remove_dead_code
from meshwright.frontend.staging.scalars.casts import integer_of, limits
from meshwright.frontend.staging.stage import Stage
from meshwright.frontend.staging.values import (
    LONG_KINDS,
    Constant,
    Long,
    Number,
    Tuple,
    constant_of,
    dtype_of_kind,
    part_types,
    staged_constant,
)
from meshwright.runtime.loop_compiler import compile_loops
from meshwright.runtime.loops import LoopCode

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
NUMPY = [np.bool_, *INTEGERS, np.float32, np.float64, np.complex64, np.complex128]
PYTHON = [bool, int, float, complex]
LONGS = [kind for key, kind in LONG_KINDS.items() if key != (1, True)]

WORDS = 3
"""For each operand."""
MOST_OPERANDS = 3

_SIZES = [0, 1, 2, 3, 5, 7, 20, 31, 32, 62, 63, 64, 65, 100, 1000, 10**9 + 7, 3037000500]
_SIZES += [2**n + d for n in (7, 8, 15, 16, 31, 32, 53, 62, 63, 64, 127, 128) for d in (-1, 0, 1)]
_FLOATS = [0.0, 0.125, 0.1, 0.5, 1.0, 1.5, 2.0, 2.5, 2.675, 3.0, 7.25, 127.5, 255.5, 256.0, 710.0]
_FLOATS += [5e-324, 1e-310, 1e-45, 1e-20, 1e20, 1e45, 1e155, 1.7e308, math.inf]
_FLOATS += [2.0**n for n in (31, 32, 53, 63, 64)]


class Within(NamedTuple):
    """An integer whose range the stage knows."""

    kind: type
    low: int
    high: int


class Case(NamedTuple):
    name: str
    function: Any
    model: Any
    operands: tuple[Any, ...]
    """Each is a kind, a `Within`, or a constant."""
    ulps: float = 0


def _range_of(operand):
    if isinstance(operand, Within):
        return operand
    if issubclass(operand, Long):
        size = 2 ** (64 * operand.limbs - operand.is_signed)
        return int, -size * operand.is_signed, size - 1
    return operand, *limits(operand)


def _is_constant(operand):
    return not isinstance(operand, type | Within)


def sample(rng, operand):
    """Half are edge values."""
    if _is_constant(operand):
        return operand
    if isinstance(operand, Within) or dtype_of_kind(operand).kind not in "fc":
        kind, low, high = _range_of(operand)
        while True:
            is_edge = rng.random() < 0.6
            size = rng.choice(_SIZES) if is_edge else rng.getrandbits(rng.randint(1, 192))
            value = rng.choice([size, -size, size % 9, size % (high - low + 1) + low])
            if low <= value <= high:
                return kind(value)

    def real():
        usual = rng.choice([rng.random(), rng.uniform(0, 20), 10 ** rng.uniform(-30, 30)])
        size = rng.choice([*_FLOATS, math.nan]) if rng.random() < 0.5 else usual
        return size if size != size else rng.choice([size, -size])

    return operand(complex(real(), real()) if dtype_of_kind(operand).kind == "c" else real())


def _words(value, operand):
    if _is_constant(operand):
        words = []
    elif isinstance(value, int | np.integer | np.bool_):
        words = [(int(value) >> 64 * n) % 2**64 for n in range(WORDS)]
    else:
        words = list(struct.unpack("qq", struct.pack("dd", value.real, value.imag)))
    return words + [0] * (WORDS - len(words))


class Bench(Stage):
    """A function whose first argument picks a case, and which leaves with that one's result."""

    def __init__(self, guesses):
        super().__init__()
        self.guesses, self.reasons, self.results = guesses, {("the end", False): 0}, {}
        self.program.arguments = [self.new_value("i64") for _ in range(1 + WORDS * MOST_OPERANDS)]

    def state(self):
        return self.apply("loop.state", type_="state", site=0)

    def reason(self, what, is_guess=False):
        return self.reasons.setdefault((what, is_guess), len(self.reasons))

    def may_guess(self, what):
        return self.guesses

    def static(self, value):
        return constant_of(value)

    def fixed(self, form):
        if not isinstance(form, int):
            raise Unstageable("a computed number where a constant is needed")
        return form

    def choose(self, condition, taken, other):
        if self.known_truth(condition) is None:
            self.check(self.negation(condition), "a result of another type")
        return taken() if self.known_truth(condition) else other()

    def items(self, value):
        return list(value.items)

    def _operand(self, position, operand):
        if _is_constant(operand):
            return staged_constant(self, operand)
        kind, parts = operand.kind if isinstance(operand, Within) else operand, []
        for word, type_ in zip(self.program.arguments[1 + WORDS * position :], part_types(kind)):
            if type_[0] == "f":
                word = self.apply("arith.bitcast", word, type_="f64")
            name = "arith.truncf" if type_[0] == "f" else "arith.trunci"
            parts.append(word if word.type == type_ else self.apply(name, word, type_=type_))
        number = Number(kind, tuple(parts))
        if isinstance(operand, Within):
            self.facts.assume_within(integer_of(self, number), operand.low, operand.high)
        return number

    def add(self, number, case):
        def arm():
            result = case.model(self, *itertools.starmap(self._operand, enumerate(case.operands)))
            items = result.items if isinstance(result, Tuple) else (result,)
            parts = [part for item in items for part in getattr(item, "parts", ())]
            forms = [self.integer(part) if part.type == "i64" else None for part in parts]
            claims = [x and (self.facts.lowest(x), self.facts.highest(x)) for x in forms]
            self.results[number + 1] = result, claims
            state = self.apply("loop.state", *parts, type_="state", site=number + 1)
            self.emit("loop.leave", [state], reason=0)
            return ()

        picked = self.compare("eq", self.program.arguments[0], self.value_of(number))
        self.branch(picked, arm, tuple)

    def compiled(self):
        self.emit("loop.leave", [self.state()], reason=0)
        remove_dead_code(self.program)
        return LoopCode(compile_loops(build_module(self.program)))


Bench.__abstractmethods__ = frozenset()


def _rebuilt(result, values):
    if isinstance(result, Tuple):
        return tuple([_rebuilt(item, values) for item in result.items])
    if isinstance(result, Constant):
        return result.value
    parts = [next(values) for _ in result.parts]
    if issubclass(result.kind, Long):
        return result.kind.join(parts)
    if dtype_of_kind(result.kind).kind == "u":
        parts[0] %= limits(result.kind)[1] + 1
    return result.kind(complex(*parts) if len(parts) == 2 else parts[0])


def is_same(found, expected, ulps=0):
    """In type and value. Zeros have signs, and the parts of a complex number share a tolerance."""
    if type(found) is not type(expected):
        return False
    if isinstance(expected, tuple):
        return all(is_same(*pair, ulps) for pair in zip(found, expected, strict=True))
    if not isinstance(expected, float | complex | np.inexact):
        return found == expected
    precision = np.finfo(type(expected))
    pairs = [(float(found.real), float(expected.real)), (float(found.imag), float(expected.imag))]
    size = max((abs(b) for _, b in pairs if math.isfinite(b)), default=0)
    margin = ulps * max(size * float(precision.eps), float(precision.smallest_subnormal))
    is_real = not isinstance(expected, complex | np.complexfloating)
    return all(
        repr(a) == repr(b) or (ulps and abs(a - b) <= margin and not (is_real and a == b))
        for a, b in pairs
    )


class Outcome(NamedTuple):
    faults: list[str]
    needless: dict[str, str]
    """By its reason, an example of each exit on operands for which Python raises nothing."""
    refused: list[Case]
    """What is not staged, although Python has a result for some operands."""


def _one(operand):
    if _is_constant(operand):
        return operand
    return 1 if operand in LONGS else getattr(operand, "kind", operand)(1)


def _expected(case, values):
    try:
        return case.function(*values)
    except (ArithmeticError, TypeError, ValueError, AttributeError) as error:
        return error


def compare_with_python(cases, guesses=True, trials=40, seed=0, is_fair=lambda *values: True):
    outcome, rng = Outcome([], {}, []), random.Random(seed)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        for first in range(0, len(cases), 40):
            _compare_batch(cases[first : first + 40], guesses, trials, rng, is_fair, outcome)
    return outcome


def _compare_batch(cases, guesses, trials, rng, is_fair, outcome):
    bench = Bench(guesses)
    for number, case in enumerate(cases):
        try:
            bench.add(number, case)
        except Unstageable:
            ones = list(map(_one, case.operands))
            if is_fair(case, *ones) and not isinstance(_expected(case, ones), Exception):
                outcome.refused.append(case)
    code, reasons = bench.compiled(), list(bench.reasons)
    for site, (result, claims) in bench.results.items():
        case = cases[site - 1]
        for _ in range(trials):
            values = [sample(rng, operand) for operand in case.operands]
            if not is_fair(case, *values):
                continue
            words = [word for pair in zip(values, case.operands) for word in _words(*pair)]
            exit_ = code.run([site - 1, *words, *[0] * (WORDS * MOST_OPERANDS - len(words))])
            expected = _expected(case, values)
            text = f"{case.name}{tuple(values)} of {case.operands} is {expected!r}"[:400]
            if exit_.site != site:
                what, is_guess = reasons[exit_.reason]
                if not is_guess and not isinstance(expected, Exception):
                    outcome.needless.setdefault(what, text)
            elif not is_same(found := _rebuilt(result, iter(exit_.values)), expected, case.ulps):
                outcome.faults.append(f"{text}, not {found!r}")
                break
            elif any(x and not x[0] <= value <= x[1] for x, value in zip(claims, exit_.values)):
                outcome.faults.append(f"{text}, outside {claims}")
                break
