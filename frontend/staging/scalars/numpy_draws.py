"""Draws from NumPy's generators: the same numbers, in the same order.

Native code calls the C functions that NumPy's methods call, on the generator's own state. A model
here checks the parameters as the method does, or more strictly, and only then draws.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ....dialects.support.linear import GREATEST, Integer
from ....runtime.cpython import draws
from ..arrays.conversion import integers as extents
from ..arrays.conversion import stored
from ..arrays.memory import empty
from ..arrays.nests import for_each
from ..builder import Unstageable, Values
from ..program import Type, Value
from ..stage import Model, Stage
from ..values import NONE, Number, Outside, Staged, Tuple, dtype_of_kind, int_number
from .casts import as_number, cast, from_integer, kind_of, limits, require_within
from .drawing import INVALID, address, caller, shuffle_with, waiting_time
from .floats import compare, is_finite, magnitude
from .math_functions import real, staged
from .operators import binary, index

STATE, NEXT_DOUBLE = 0, 3
"""Fields of NumPy's `bitgen_t`."""

PROBABILITY_TOLERANCE = 1e-8
"""Of a sum of probabilities. NumPy's is half as much again."""

MOST_INVERTED_MEAN = 30
"""Beyond it a `RandomState` takes a method for binomial draws that NumPy does not export."""

Sampler = Callable[[], Number]
"""Draws one number. It makes no check."""


def _field(stage: Stage, generator: Outside, field: int | None) -> Value:
    lock = stage.read(generator, draws.bit_generator_lock)
    assert isinstance(lock, Outside)
    stage.hold(lock)
    return address(stage, generator, draws.bit_generator_field, field)


def _exported(stage: Stage, generator: Outside, name: str, type_: Type) -> Callable[..., Value]:
    return caller(stage, generator, f"random_{name}", _field(stage, generator, None), type_)


def _drawn(stage: Stage, size: Staged, kind: type, sampler: Sampler) -> Staged:
    """One number of this kind, or an array of them."""
    if size == NONE:
        stage.before_write()
        return Number(kind, sampler().parts)
    array = empty(stage, dtype_of_kind(kind), extents(stage, size))
    stage.before_write()
    dims = range(len(array.shape))
    for_each(stage, array.shape, dims, lambda at: stage.store(array, at, sampler()), dims)
    return array


def _floats(stage: Stage, size: Staged, draw: Callable[[], Value]) -> Staged:
    return _drawn(stage, size, float, lambda: Number(float, (draw(),)))


def _dtype(stage: Stage, dtype: Staged, *allowed: type) -> type:
    if (kind := stage.static(dtype)) in (int, float) and np.dtype(kind).type in allowed:
        return kind
    try:
        kind = np.dtype(kind).type if np.dtype(kind).isnative else None
    except TypeError:
        kind = None
    if kind is None or kind not in allowed:
        raise Unstageable("a draw of this dtype")
    return kind


# What a parameter must be


def _any(stage: Stage, x: Value) -> Value:
    return stage.constant(True, "i1")


def _natural(stage: Stage, x: Value) -> Value:
    """NumPy refuses -0.0."""
    if x.constant is not None:
        return stage.constant(math.copysign(1, x.constant) > 0, "i1")
    return stage.compare("sge", stage.apply("arith.bitcast", x, type_="i64"), stage.value_of(0))


def _between(low: float, high: float = math.inf) -> Callable[[Stage, Value], Value]:
    def holds(stage: Stage, x: Value) -> Value:
        if x.constant is not None:
            return stage.constant(low <= x.constant <= high, "i1")
        return stage.both(compare(stage, "oge", x, low), compare(stage, "ole", x, high))

    return holds


_positive = _between(math.ulp(0))
_LOCATION, _SCALE = ("loc", 0.0, _any), ("scale", 1.0, _natural)
_Parameter = tuple[str, float | None, Callable[[Stage, Value], Value]]
"""Its name, its default and its test."""

_DISTRIBUTIONS: dict[str, tuple[type, list[_Parameter]]] = {
    **{name: (float, [_LOCATION, _SCALE]) for name in ("normal", "laplace", "gumbel", "logistic")},
    **{name: (float, [_SCALE]) for name in ("exponential", "rayleigh")},
    **{name: (float, [("df", None, _positive)]) for name in ("chisquare", "standard_t")},
    **{name: (float, [("a", None, _positive)]) for name in ("pareto", "power", "weibull")},
    "lognormal": (float, [("mean", 0.0, _any), ("sigma", 1.0, _natural)]),
    "gamma": (float, [("shape", None, _natural), _SCALE]),
    "standard_gamma": (float, [("shape", None, _natural)]),
    "standard_cauchy": (float, []),
    "beta": (float, [("a", None, _positive), ("b", None, _positive)]),
    "f": (float, [("dfnum", None, _positive), ("dfden", None, _positive)]),
    "wald": (float, [("mean", None, _positive), ("scale", None, _positive)]),
    "vonmises": (float, [("mu", None, _any), ("kappa", None, _natural)]),
    "poisson": (int, [("lam", 1.0, _between(0, 1e18))]),
    "geometric": (int, [("p", None, _between(math.ulp(0), 1))]),
    "zipf": (int, [("a", None, _between(math.nextafter(1, 2)))]),
}
"""Those of a `Generator` that are one call of the C function of their name."""


def _distribution(name: str, make: Callable[[Stage, Outside], Any] | None = None) -> Model:
    """`make` gives what is called in the place of that function."""
    kind, parameters = _DISTRIBUTIONS[name]
    names = [*(parameter[0] for parameter in parameters), "size"]

    def model(stage: Stage, generator: Outside, /, *args: Staged, **kwargs: Staged) -> Staged:
        given = dict(zip(names, args))
        if len(args) > len(names) or not kwargs.keys() <= set(names[len(args) :]):
            raise Unstageable(f"this call of {name}")
        given |= kwargs
        values: list[Value] = []
        for parameter, default, holds in parameters:
            values.append(real(stage, staged(stage, given.get(parameter, default))))
            stage.check(holds(stage, values[-1]), INVALID)
        type_ = "f64" if kind is float else "i64"
        draw = make(stage, generator) if make else _exported(stage, generator, name, type_)
        return _drawn(stage, given.get("size", NONE), kind, lambda: Number(kind, (draw(*values),)))

    return model


# Both of NumPy's generators


def _unit(stage: Stage, generator: Outside) -> Callable[[], Value]:
    operands = [_field(stage, generator, field) for field in (NEXT_DOUBLE, STATE)]
    return lambda: stage.emit("loop.draw", operands, ["f64"])[0]


def _uniform(
    stage: Stage, generator: Outside, /, low: Any = 0.0, high: Any = 1.0, size: Staged = NONE
) -> Staged:
    start, end = (Number(float, (real(stage, staged(stage, x)),)) for x in (low, high))
    width = as_number(binary(stage, "sub", end, start)).value
    stage.check(stage.both(is_finite(stage, width), _natural(stage, width)), INVALID)
    draw = _exported(stage, generator, "uniform", "f64")
    return _floats(stage, size, lambda: draw(start.value, width))


def _is_legacy(generator: Outside) -> bool:
    return type(generator.sample).__name__ == "RandomState"


def _up_to(stage: Stage, generator: Outside, is_masked: bool) -> Callable[[Integer], Integer]:
    """Draws from 0 to a bound, inclusive: by masking and rejecting, or by Lemire's method."""
    draw = _exported(stage, generator, "interval" if is_masked else "bounded_uint64", "i64")

    def drawn(bound: Integer) -> Integer:
        arguments = [bound] if is_masked else [0, bound, 0, 0]
        return stage.bounded(draw(*map(stage.value_of, arguments)), 0, bound)

    return drawn


def _bounded(
    stage: Stage, generator: Outside, bounds: tuple[Staged, Staged], extra: int, kind: type
) -> Sampler:
    """From `low` to `high + extra`, inclusive."""
    low, high = bounds
    first, end = (0, index(stage, low)) if high == NONE else (index(stage, x) for x in bounds)
    last = stage.exact("add", end, extra)
    stage.require(first, last, INVALID)
    least, greatest = limits(kind)
    for form in (first, last):
        require_within(stage, form, least, min(greatest, GREATEST), INVALID)
    width, draw = stage.exact("sub", last, first), _up_to(stage, generator, _is_legacy(generator))
    return lambda: from_integer(stage, first + draw(width), kind)


_WORDS = (np.int32, np.uint32, np.int64, np.uint64)
"""Narrower integers are cut from words, which an array's draws share."""


def _choice(
    stage: Stage,
    generator: Outside,
    /,
    a: Staged,
    size: Staged = NONE,
    replace: Any = True,
    p: Staged = NONE,
) -> Staged:
    if not stage.static(staged(stage, replace)):
        raise Unstageable("a choice without replacement")
    if isinstance(a, Number):
        count, kind, item = index(stage, a), int, lambda position: int_number(stage, position)
    else:
        count, kind, item = _population(stage, a)
    stage.require(1, count, INVALID)
    if p == NONE:
        draw = _up_to(stage, generator, _is_legacy(generator))
        return _drawn(stage, size, kind, lambda: item(draw(count - 1)))
    weighted = _weighted(stage, generator, count, p)
    return _drawn(stage, size, kind, lambda: item(weighted()))


def _population(stage: Stage, numbers: Staged) -> tuple[Integer, type, Callable[[Integer], Number]]:
    """Its length, the kind of its elements as an array's, and how to get one."""
    array = stored(stage, numbers)
    if len(array.shape) != 1:
        raise Unstageable("a choice among what are not numbers")
    return array.shape[0], array.dtype.type, lambda position: stage.load(array, [position])


def _weighted(stage: Stage, generator: Outside, count: Integer, p: Staged) -> Callable[[], Integer]:
    """The position of a uniform draw among the running sums of the probabilities."""
    length, _, item = _population(stage, p)
    stage.require(count, length, INVALID)
    stage.require(length, count, INVALID)
    zero, unit = stage.constant(0, "f64"), _unit(stage, generator)

    def add(position: Integer, carried: Values) -> Values:
        stage.check(compare(stage, "oge", weight := real(stage, item(position)), 0), INVALID)
        return [stage.apply("arith.addf", carried[0], weight)]

    (total,) = stage.loop(0, length, [zero], add)
    excess = magnitude(stage, stage.apply("arith.subf", total, stage.constant(1, "f64")))
    stage.check(compare(stage, "olt", excess, PROBABILITY_TOLERANCE), INVALID)

    def sample() -> Integer:
        uniform = unit()

        def count_below(position: Integer, carried: Values) -> Values:
            running = stage.apply("arith.addf", carried[0], real(stage, item(position)))
            is_below = stage.compare("ole", stage.apply("arith.divf", running, total), uniform)
            return running, stage.select(is_below, stage.value_of(position + 1), carried[1])

        _, found = stage.loop(0, length - 1, [zero, stage.value_of(0)], count_below)
        return stage.bounded(found, 0, length - 1)

    return sample


def _shuffle(stage: Stage, generator: Outside, /, x: Staged) -> Staged:
    shuffle_with(stage, x, _up_to(stage, generator, is_masked=True))
    return NONE


def _permutation(stage: Stage, generator: Outside, x: Staged, /) -> Staged:
    if isinstance(x, Number):
        count, kind = stage.maximum(index(stage, x), 0), np.int64
        item = lambda position: int_number(stage, position)  # noqa: E731
        if kind_of(x) not in (int, np.int64):
            raise Unstageable(f"a permutation of a {kind_of(x).__name__}")
    else:
        count, kind, item = _population(stage, x)
    array = empty(stage, np.dtype(kind), [count])
    for_each(stage, [count], [0], lambda at: stage.store(array, at, item(at[0])))
    _shuffle(stage, generator, array)
    return array


_SHARED: dict[str, Model] = {
    **{"uniform": _uniform, "choice": _choice, "shuffle": _shuffle, "permutation": _permutation},
    **{name: _distribution(name) for name in ("poisson", "laplace", "gumbel", "logistic")},
}


# np.random.Generator


def _standard(name: str) -> Model:
    def model(
        stage: Stage, generator: Outside, /, size: Staged = NONE, dtype: Any = np.float64
    ) -> Staged:
        if _dtype(stage, staged(stage, dtype), np.float32, np.float64) is not np.float32:
            is_unit = name == "standard_uniform"
            draw = _unit(stage, generator) if is_unit else _exported(stage, generator, name, "f64")
            return _floats(stage, size, draw)
        draw = _exported(stage, generator, f"{name}_f", "f32")
        result = _drawn(stage, size, np.float32, lambda: Number(np.float32, (draw(),)))
        return cast(stage, result, float) if size == NONE else result

    return model


def _integers(
    stage: Stage,
    generator: Outside,
    /,
    low: Staged,
    high: Staged = NONE,
    size: Staged = NONE,
    dtype: Any = np.int64,
    endpoint: Any = False,
) -> Staged:
    kind = _dtype(stage, staged(stage, dtype), *_WORDS)
    extra = 0 if stage.static(staged(stage, endpoint)) else -1
    return _drawn(stage, size, kind, _bounded(stage, generator, (low, high), extra, kind))


def _trials(stage: Stage, n: Staged, p: Staged) -> tuple[Integer, Value]:
    stage.require(0, count := index(stage, n), INVALID)
    stage.check(_between(0, 1)(stage, chance := real(stage, p)), INVALID)
    return count, chance


def _binomial(
    stage: Stage, generator: Outside, /, n: Staged, p: Staged, size: Staged = NONE
) -> Staged:
    count, chance = _trials(stage, n, p)
    arguments = chance, stage.value_of(count), address(stage, generator, draws.binomial_scratch)
    draw = _exported(stage, generator, "binomial", "i64")
    return _drawn(
        stage, size, int, lambda: int_number(stage, stage.bounded(draw(*arguments), 0, count))
    )


GENERATOR: dict[str, Model] = {
    **{name: _distribution(name) for name in _DISTRIBUTIONS},
    **{name: _standard(name) for name in ("standard_normal", "standard_exponential")},
    **{"random": _standard("standard_uniform"), "integers": _integers, "binomial": _binomial},
    **_SHARED,
}


# np.random.RandomState, of which `np.random.rand` and its like are methods


def _legacy_gauss(stage: Stage, generator: Outside) -> Callable[[], Value]:
    _field(stage, generator, None)
    state = address(stage, generator, draws.legacy_state)
    return caller(stage, generator, "mw_legacy_normal", state, "f64")


def _legacy_normal(stage: Stage, generator: Outside) -> Callable[..., Value]:
    draw = _legacy_gauss(stage, generator)
    return lambda loc, scale: stage.apply("arith.addf", loc, _times(stage, scale, draw()))


def _legacy_lognormal(stage: Stage, generator: Outside) -> Callable[..., Value]:
    draw = _legacy_normal(stage, generator)
    return lambda *values: stage.apply("loop.external", draw(*values), function="exp")


def _legacy_exponential(stage: Stage, generator: Outside) -> Callable[..., Value]:
    draw = _unit(stage, generator)
    return lambda scale: _times(stage, scale, waiting_time(stage, draw()))


def _times(stage: Stage, a: Value, b: Value) -> Value:
    return stage.apply("arith.mulf", a, b)


def _with_size(make: Callable[[Stage, Outside], Callable[[], Value]]) -> Model:
    return lambda stage, generator, /, size=NONE: _floats(stage, size, make(stage, generator))


def _with_extents(make: Callable[[Stage, Outside], Callable[[], Value]]) -> Model:
    def model(stage: Stage, generator: Outside, /, *sizes: Staged) -> Staged:
        return _floats(stage, Tuple(sizes) if sizes else NONE, make(stage, generator))

    return model


def _legacy_integers(
    stage: Stage, rng: Outside, /, low: Staged, high: Any = NONE, size: Any = NONE, dtype: Any = int
) -> Staged:
    return _integers(stage, rng, low, high, size, dtype)


def _legacy_binomial(
    stage: Stage, generator: Outside, /, n: Staged, p: Staged, size: Staged = NONE
) -> Staged:
    """It counts whichever is rarer, successes or failures."""
    count, chance = _trials(stage, n, p)
    is_rare = compare(stage, "ole", chance, 0.5)
    rarer = stage.select(
        is_rare, chance, stage.apply("arith.subf", stage.constant(1, "f64"), chance)
    )
    is_small = compare(stage, "ole", _times(stage, rarer, real(stage, n)), MOST_INVERTED_MEAN)
    stage.check(is_small, "a binomial draw of a RandomState with a large mean")
    draw = caller(stage, generator, "mw_legacy_binomial", _field(stage, generator, None), "i64")

    def sample() -> Number:
        found = stage.bounded(draw(stage.value_of(count), rarer), 0, count)
        value = stage.select(is_rare, *map(stage.value_of, (found, count - found)))
        return int_number(stage, stage.bounded(value, 0, count))

    return _drawn(stage, size, int, sample)


RANDOM_STATE: dict[str, Model] = {
    **dict.fromkeys(("random", "random_sample"), _with_size(_unit)),
    **{"rand": _with_extents(_unit), "randn": _with_extents(_legacy_gauss)},
    **{"standard_normal": _with_size(_legacy_gauss), "randint": _legacy_integers},
    "binomial": _legacy_binomial,
    "normal": _distribution("normal", _legacy_normal),
    "lognormal": _distribution("lognormal", _legacy_lognormal),
    "exponential": _distribution("exponential", _legacy_exponential),
    **_SHARED,
}
