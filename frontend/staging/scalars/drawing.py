"""What the models of all random generators share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ....dialects.support.linear import Integer
from ....runtime.cpython import draws
from ....runtime.cpython.reads import the_key
from ..arrays.extents import Index
from ..builder import Unstageable, Values
from ..program import Type, Value
from ..stage import Stage
from ..values import Array, Outside, Staged
from .casts import as_number

INVALID = "a parameter that a distribution does not allow"


def address(
    stage: Stage, generator: Outside, reader: Callable[..., int | None], key: Any = None
) -> Value:
    if not reader(generator.sample, key):
        raise Unstageable("a draw that this build of NumPy or Python keeps to itself")
    return as_number(stage.read(generator, reader, key)).value


def caller(
    stage: Stage, generator: Outside, name: str, state: Value, type_: Type
) -> Callable[..., Value]:
    function = address(stage, generator, the_key, draws.function_address(name))
    return lambda *arguments: stage.emit("loop.draw", [function, state, *arguments], [type_])[0]


def waiting_time(stage: Stage, uniform: Value) -> Value:
    """`-log(1 - uniform)`, by the C library, as the last bit must be the same."""
    rest = stage.apply("arith.subf", stage.constant(1, "f64"), uniform)
    return stage.apply("arith.negf", stage.apply("loop.external", rest, function="log"))


def shuffle_with(stage: Stage, array: Staged, draw: Callable[[Integer], Integer]) -> None:
    """Fisher and Yates's method, from the end."""
    if not isinstance(array, Array) or len(array.shape) != 1 or not array.is_writeable:
        raise Unstageable("a shuffle of anything but a writeable array of one dimension")
    stage.before_write()

    def swap(trip: Integer, _: Values) -> Values:
        last = array.shape[0] - trip
        places: list[Index] = [[last], [draw(last)]]
        for place, number in zip(places, [stage.load(array, at) for at in places[::-1]]):
            stage.store(array, place, number)
        return ()

    stage.loop(1, array.shape[0], (), swap)
