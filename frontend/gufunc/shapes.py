"""Checks the shapes of a call and finds those of its results, in Python or in generated code."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...dialects.support.cores import undeclared_one
from .core import Core

Length = Any
"""An `int`, or a value of generated code with the same operators."""
Shape = tuple[Length, ...]


class Branches:
    """Acts on conditions about lengths at once. Its subclass in `in_numba` generates code."""

    def select(self, condition: Any, chosen: Length, other: Length) -> Length:
        return chosen if condition else other

    def refuse(self, condition: Any, message: str, found: Length, expected: Length, /) -> None:
        if condition:
            raise ValueError(f"{message}: found {found}, expected {expected}")


class Solution(NamedTuple):
    batch: Shape
    dims: dict[str, Length]
    results: list[Shape]


def _batch_shapes(core: Core, shapes: Sequence[Shape]) -> list[Shape]:
    batches: list[Shape] = []
    for number, shape in enumerate(shapes):
        dims, pattern = core.signature.inputs[number], core.options.in_broadcast[number]
        if len(shape) < len(dims):
            raise ValueError(
                f"input {number} has {len(shape)} dimensions, but its core has {len(dims)}"
            )
        batches.append(tuple(shape[: len(shape) - len(dims)]))
        if pattern is not None and len(pattern) != len(batches[-1]):
            raise ValueError(
                f"input {number} has {len(batches[-1])} batch axes, "
                f"but in_broadcast states {len(pattern)}"
            )
    return batches


def _batch(core: Core, batches: Sequence[Shape], size: Shape | None, flow: Branches) -> Shape:
    batch = list(size) if size is not None else [1] * max(map(len, batches), default=0)
    for number, shape in enumerate(batches):
        if len(shape) > len(batch):
            raise ValueError(
                f"input {number} has {len(shape)} batch axes, but size has {len(batch)}"
            )
        for axis, length in enumerate(shape, -len(shape)) if size is None else ():
            batch[axis] = flow.select(batch[axis] == 1, length, batch[axis])
    for axis, length in enumerate(size or ()):
        flow.refuse(length < 0, f"size is negative along axis {axis}", length, "0 or more")
    against = "the other inputs" if size is None else "size"
    for number, (shape, pattern) in enumerate(zip(batches, core.options.in_broadcast)):
        for axis, (length, wanted) in enumerate(zip(shape, batch[len(batch) - len(shape) :])):
            if pattern is not None and pattern[axis]:
                message = f"input {number} was declared broadcastable along axis {axis}, but is not"
                flow.refuse(length != 1, message, length, 1)
            elif pattern is not None:
                flow.refuse((length == 1) & (wanted != 1), undeclared_one(number, axis), 1, wanted)
            message = f"input {number} does not broadcast with {against} along axis {axis}"
            flow.refuse((length != 1) & (length != wanted), message, length, wanted)
    return tuple(batch)


def solve(
    core: Core,
    shapes: Sequence[Shape],
    size: Shape | None,
    given: Mapping[str, Length],
    flow: Branches,
) -> Solution:
    """`given` has the core dimensions that only outputs have."""
    batches, dims = _batch_shapes(core, shapes), dict(given)
    batch = _batch(core, batches, size, flow)
    for name, length in given.items():
        flow.refuse(length < 0, f"core dimension {name} is negative", length, "0 or more")
    for number, (shape, leading, names) in enumerate(zip(shapes, batches, core.signature.inputs)):
        for axis, name in enumerate(names, len(leading)):
            wanted = name if isinstance(name, int) else dims.setdefault(name, shape[axis])
            message = (
                f"input {number} has the wrong length along axis {axis}, for core dimension {name}"
            )
            flow.refuse(shape[axis] != wanted, message, shape[axis], wanted)
    for number, (pattern, _) in enumerate(core.outputs):
        if pattern is not None and len(pattern) != len(batch):
            raise ValueError(
                f"the batch has {len(batch)} axes, "
                f"but out_broadcast states {len(pattern)} for output {number}"
            )
    results = core.output_shapes(batch, dims)
    for output, source in core.options.in_place:
        message = f"input {source} is overwritten by output {output}, and so must have its shape"
        if len(shapes[source]) != len(results[output]):
            raise ValueError(message)
        for axis, (length, wanted) in enumerate(zip(shapes[source], results[output])):
            flow.refuse(length != wanted, f"{message} along axis {axis}", length, wanted)
    return Solution(batch, dims, results)
