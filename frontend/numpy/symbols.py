"""Which lowerings take symbolic numbers. All others are given pinned ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..execution.steps import pinned_type
from ..execution.symbolic import is_symbolic, pinned
from ..recording.traced import is_traced
from . import composites, creation, indexing, joins, selections, shapes
from .catalog import METHODS, Lowering

Places = tuple[int | str, ...]
"""Positions and keywords of arguments."""

_BOUNDS = (0, 1, 2, "a_min", "a_max", "min", "max")
SCALARS: dict[Any, Places] = {
    selections.call: (0, 1),
    composites.where: (0, 1, 2),
    composites.clip: _BOUNDS,
    METHODS["clip"]: _BOUNDS,
    METHODS["fill"]: (1,),
    indexing.setitem: (2,),
    joins.stack: (0,),
    **dict.fromkeys((creation.full, creation.full_like), (1, "fill_value")),
    **dict.fromkeys((shapes.array, shapes.asarray), (0,)),
}
"""Where a lowering takes numbers as data, alone or in lists."""


def without_symbols(value: Any) -> Any:
    """With each number pinned, in lists, tuples and slices too, and each array's extents."""
    kind = type(value)
    if kind is list or kind is tuple:
        items = list(map(without_symbols, value))
        return value if all(new is old for new, old in zip(items, value)) else kind(items)
    if kind is slice:
        return slice(*map(pinned, (value.start, value.stop, value.step)))
    if selections.is_selection(value):
        without_symbols((value._dense, value._chooser.value))
    elif is_traced(value):
        value._type = pinned_type(value._type)
    return pinned(value)


def as_exponent(base: Any, exponent: Any) -> Any:
    """NumPy computes some powers in other ways, and those of integers may raise."""
    if not is_symbolic(exponent):
        return exponent
    is_float = is_traced(base) and base.dtype.kind == "f"
    return exponent if is_float and exponent not in (2, 0.5, -1) else pinned(exponent)


def admitted(
    lowering: Lowering | None, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments, with only those symbols that the lowering takes."""
    places = SCALARS.get(getattr(lowering, "func", lowering), ())
    if getattr(lowering, "args", ()) in ((np.power,), (np.float_power,)) and len(args) == 2:
        args = args[0], as_exponent(*args)

    def kept(place: int | str, value: Any) -> Any:
        if place in places and is_symbolic(value):
            return value
        if place in places and type(value) in (list, tuple):
            return type(value)([kept(place, item) for item in value])
        return without_symbols(value)

    return tuple(map(kept, range(len(args)), args)), {k: kept(k, x) for k, x in kwargs.items()}
