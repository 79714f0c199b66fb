"""Runs a core at once, through one compiled program for all lengths and strides."""

import math
from collections.abc import Mapping, Sequence

from ...runtime import cache
from ...runtime.entry_point import Artifact
from ...runtime.executable import Executable
from ...targets.shards import Array
from .core import Core
from .shapes import Branches, Length, Shape


def general_program(core: Core, ranks: tuple[int, ...], rank: int) -> Executable:
    """For inputs with `ranks` batch axes, and a batch of `rank`."""

    def build() -> Artifact:
        from ...runtime.compiler import compile_module
        from .core_ir import general_module

        return compile_module(general_module(core, ranks, rank))

    if (ranks, rank) not in core.programs:
        core.programs[ranks, rank] = Executable(cache.remembered(repr((core, ranks, rank)), build))
    return core.programs[ranks, rank]


def batch_ranks(core: Core, shapes: Sequence[Shape]) -> tuple[int, ...]:
    return tuple(len(shape) - len(dims) for shape, dims in zip(shapes, core.signature.inputs))


def symbols_for(
    core: Core, shapes: Sequence[Shape], batch: Shape, dims: Mapping[str, Length], flow: Branches
) -> dict[str, Length]:
    """For dense inputs. An axis of length 1 has a stride of 0."""
    symbols = {f"batch{axis}": length for axis, length in enumerate(batch)}
    symbols |= {f"dim_{name}": length for name, length in dims.items()}
    for number, (shape, rank) in enumerate(zip(shapes, batch_ranks(core, shapes))):
        rows = 1
        for axis in reversed(range(rank)):
            symbols[f"stride{number}_{axis}"] = flow.select(shape[axis] == 1, 0, rows)
            rows = shape[axis] * rows
        symbols[f"rows{number}"] = rows
    return symbols


def run(core: Core, arrays: Sequence[Array], batch: Shape, dims: Mapping[str, int]) -> list[Array]:
    """The results are in new memory, even those that are to overwrite an input."""
    shapes = [array.shape for array in arrays]
    ranks, symbols = batch_ranks(core, shapes), symbols_for(core, shapes, batch, dims, Branches())
    rows = [x.reshape(math.prod(x.shape[:rank]), *x.shape[rank:]) for x, rank in zip(arrays, ranks)]
    return general_program(core, ranks, len(batch)).bind_alone(symbols, range(len(rows)))(rows)


def evaluate(core: Core, arrays: Sequence[Array], results: Sequence[Shape]) -> list[Array]:
    """For the interpreter: results of these shapes, which are known to fit the arrays."""
    shapes, dims = [*(array.shape for array in arrays), *results], dict[str, int]()
    batch = [1] * (len(results[0]) - len(core.signature.outputs[0]))
    for shape, names in zip(shapes, core.signature.operands):
        rank = len(shape) - len(names)
        dims |= {name: n for name, n in zip(names, shape[rank:]) if isinstance(name, str)}
        for axis, length in enumerate(shape[:rank], -rank):
            batch[axis] = batch[axis] if length == 1 else length
    return run(core, arrays, tuple(batch), dims)
