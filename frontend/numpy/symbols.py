"""Which lowerings take symbolic numbers as arguments. All others are given pinned ones.

The lowerings of this folder all take arrays with symbolic extents. Each comparison of an extent
becomes a guard, and each other use of its value pins it, so their steps are right for any sizes
that pass. They must only keep extents out of sets and the keys of dicts, which hash by identity.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..execution.steps import pinned_type
from ..execution.symbolic import is_symbolic, pinned, settled
from ..recording.traced import is_traced
from . import composites, creation, indexing, joins, selections, shapes
from .catalog import FUNCTIONS, METHODS, Lowering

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

_SHAPE = (0, "shape")
SIZES: dict[Any, Places] = {
    **dict.fromkeys((indexing.getitem, indexing.setitem), (1,)),
    **dict.fromkeys((creation.zeros, creation.ones, creation.full), _SHAPE),
    **dict.fromkeys((shapes.reshape, shapes.broadcast_to), (1, "shape")),
    **dict.fromkeys((FUNCTIONS[np.tri], FUNCTIONS[np.eye]), (0, 1, 2, "N", "M", "k")),
    **dict.fromkeys((FUNCTIONS[np.tril], FUNCTIONS[np.triu]), (1, "k")),
    METHODS["reshape"]: tuple(range(1, indexing.MOST_DIMENSIONS + 1)),
    creation.arange: (0, 1),
}
"""Where it takes them as extents and offsets, alone or in tuples and slices."""


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """Within lists, tuples and slices."""
    kind = type(value)
    if kind is list or kind is tuple:
        items = [_mapped(function, item) for item in value]
        return value if all(new is old for new, old in zip(items, value)) else kind(items)
    if kind is slice:
        return slice(*map(function, (value.start, value.stop, value.step)))
    return function(value)


def _with_pinned_extents(value: Any) -> Any:
    if selections.is_selection(value):
        without_symbols((value._dense, value._chooser.value))
    elif is_traced(value):
        value._type = pinned_type(value._type)
    return pinned(value)


def without_symbols(value: Any) -> Any:
    """With each number pinned, and the extents of each array."""
    return _mapped(_with_pinned_extents, value)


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
    function = getattr(lowering, "func", lowering)
    if not getattr(function, "__module__", "").startswith(__name__.rpartition(".")[0]):
        # The only lowering from outside this folder is that of a core, which lifts each input.
        inputs = [x if lowering and is_symbolic(x) else without_symbols(x) for x in args]
        return tuple(inputs), {k: without_symbols(x) for k, x in kwargs.items()}
    scalars, sizes = SCALARS.get(function, ()), SIZES.get(lowering, ())
    if getattr(lowering, "args", ()) in ((np.power,), (np.float_power,)) and len(args) == 2:
        args = args[0], as_exponent(*args)

    def as_size(value: Any) -> Any:
        return value if is_symbolic(value) and value.table.takes_sizes else pinned(value)

    def kept(place: int | str, value: Any) -> Any:
        return _mapped(
            settled if place in scalars else as_size if place in sizes else pinned, value
        )

    return tuple(map(kept, range(len(args)), args)), {k: kept(k, x) for k, x in kwargs.items()}
