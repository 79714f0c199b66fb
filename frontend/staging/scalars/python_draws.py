"""Draws from a `random.Random`, of which the functions of the module `random` are methods."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ....dialects.support.linear import Integer
from ....runtime.cpython import draws
from ..builder import Unstageable
from ..program import Type, Value
from ..stage import Model, Stage
from ..values import NONE, Number, Outside, Staged, int_number
from .casts import as_number, require_within
from .drawing import INVALID, address, caller, shuffle_with, waiting_time
from .floats import require_divisor
from .integers import floor_quotient
from .math_functions import real, staged
from .operators import binary, index


def _twister(stage: Stage, generator: Outside, name: str, type_: Type) -> Callable[..., Value]:
    state = address(stage, generator, draws.twister_state)
    return caller(stage, generator, f"mw_twister_{name}", state, type_)


def _random(stage: Stage, generator: Outside, /) -> Staged:
    draw = _twister(stage, generator, "unit", "f64")
    stage.before_write()
    return Number(float, (draw(),))


def _below(stage: Stage, generator: Outside, bound: Integer) -> Integer:
    stage.require(1, bound, INVALID)
    draw = _twister(stage, generator, "below", "i64")
    stage.before_write()
    return stage.bounded(draw(stage.value_of(bound)), 0, bound - 1)


def _getrandbits(stage: Stage, generator: Outside, k: Staged, /) -> Staged:
    require_within(stage, count := index(stage, k), 1, 63, INVALID)
    draw = _twister(stage, generator, "bits", "i64")
    stage.before_write()
    greatest = (1 << stage.facts.highest(count)) - 1
    return int_number(stage, stage.bounded(draw(stage.value_of(count)), 0, greatest))


def _randrange(
    stage: Stage, generator: Outside, /, start: Staged, stop: Staged = NONE, step: Any = None
) -> Staged:
    if stop == NONE and step is not None:
        raise Unstageable("randrange with a step and no end")
    first, end = 0, index(stage, start)
    if stop != NONE:
        first, end = end, index(stage, stop)
    stride = 1 if step is None else stage.fixed(index(stage, step))
    if stride < 1:
        raise Unstageable("randrange with a step that is not positive")
    count = floor_quotient(stage, stage.exact("sub", stage.exact("sub", end, first), 1), stride) + 1
    return int_number(stage, first + _below(stage, generator, count) * stride)


def _randint(stage: Stage, generator: Outside, /, a: Staged, b: Staged) -> Staged:
    return _randrange(stage, generator, a, binary(stage, "add", b, staged(stage, 1)))


def _python_uniform(stage: Stage, generator: Outside, /, a: Staged, b: Staged) -> Staged:
    width = binary(stage, "sub", b, a)
    return binary(stage, "add", a, binary(stage, "mul", width, _random(stage, generator)))


def _expovariate(stage: Stage, generator: Outside, /, lambd: Staged) -> Staged:
    require_divisor(stage, real(stage, lambd))
    wait = waiting_time(stage, as_number(_random(stage, generator)).value)
    return binary(stage, "truediv", Number(float, (wait,)), lambd)


def _python_choice(stage: Stage, generator: Outside, /, seq: Staged) -> Staged:
    length, item = stage.sequence(seq)
    return item(_below(stage, generator, length))


def _python_shuffle(stage: Stage, generator: Outside, /, x: Staged) -> Staged:
    draw = _twister(stage, generator, "below", "i64")
    shuffle_with(stage, x, lambda last: stage.bounded(draw(stage.value_of(last + 1)), 0, last))
    return NONE


RANDOM: dict[str, Model] = {
    **{"random": _random, "getrandbits": _getrandbits, "randrange": _randrange},
    **{"randint": _randint, "uniform": _python_uniform, "expovariate": _expovariate},
    **{"choice": _python_choice, "shuffle": _python_shuffle},
}
