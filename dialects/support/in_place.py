"""Results that replace an argument's contents, as `abi.in_place = #trace<numbers [-1, 0]>` states.

The attribute has an entry for each result: the argument's number, or -1 for new memory. Tensor
ops stay pure. From the `kernel` level on, such an argument is writable, and is itself returned.
In the words of XLA and JAX, the argument is *donated*.
"""

from xdsl.dialects.builtin import FunctionType
from xdsl.ir import Operation

from .syntax import NumbersAttr

IN_PLACE = "abi.in_place"


def in_place_arguments(function: Operation | None) -> tuple[int, ...]:
    stated = None if function is None else function.attributes.get(IN_PLACE)
    return stated.data if isinstance(stated, NumbersAttr) else ()


def in_place_pairs(function: Operation) -> dict[int, int]:
    """By the number of a result, that of the argument whose memory receives it."""
    return {result: arg for result, arg in enumerate(in_place_arguments(function)) if arg >= 0}


def check_in_place(function: Operation, types: FunctionType) -> None:
    """Raises ValueError. For a per-rank function, `types` must be those of the whole tensors."""
    if IN_PLACE not in function.attributes:
        return
    inputs, outputs = types.inputs.data, types.outputs.data
    pairs = in_place_pairs(function)
    if len(in_place_arguments(function)) != len(outputs) or len({*pairs.values()}) < len(pairs):
        raise ValueError(f"{IN_PLACE} lists, for each result, -1 or an argument of its own")
    for result, argument in pairs.items():
        if argument >= len(inputs) or inputs[argument] != outputs[result]:
            raise ValueError(f"result {result} does not have the type of argument {argument}")
