"""Chooses the loops of a `kernel.map`: which to merge, which to vectorise, and how widely."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from ...dialects import kernel
from ...dialects.extents import Extent, Shape, ceildiv, estimate, linear_form, product
from ...dialects.kernel import root_of
from ...dialects.scalar_builder import bit_width
from ...dialects.shaped import dtype_of
from ...dialects.simd import is_float
from .fuse import is_costly
from .tasks import Size, Sizes

ITEM_ELEMENTS = 2048
"""How much of a vectorised batch loop is one item for the threads."""

COLUMN_VECTORS = 4
"""A sweep down columns takes this many vectors side by side, to use whole cache lines."""

LONG_CHAIN = 24
CHAIN_VECTORS = 4
"""A long chain of ops takes this many vectors side by side, to hide its latency."""


class Stream(NamedTuple):
    """An operand's flat index, or the value of a `kernel.index`."""

    offset: Size
    strides: tuple[Size, ...]
    column: tuple[Size, Size] | None

    @staticmethod
    def of(
        sizes: Sizes,
        offset: Extent,
        strides: Iterable[Extent],
        column: tuple[Extent, Extent] | None,
    ) -> "Stream":
        return Stream(
            sizes.offset(offset),
            tuple(map(sizes.of, strides)),
            column and (sizes.of(column[0]), sizes.of(column[1])),
        )


class Nest(NamedTuple):
    extents: tuple[Size, ...]
    batch: int
    """How many of the loops are batch loops."""
    lane_loop: int
    """The last batch loop or the last core loop."""
    lanes: int
    span: int
    """The iterations of a batch `lane_loop` in one item."""
    grid: tuple[Size, ...]
    """How many items lie along each batch loop."""
    streams: tuple[Stream, ...]
    """The ins, the outs, then the `kernel.index` ops."""
    in_place: bool

    @property
    def lanes_are_rows(self) -> bool:
        return self.lane_loop < self.batch


class _Loop(NamedTuple):
    extent: Extent
    strides: Shape


def _merged(loops: Sequence[_Loop]) -> list[_Loop]:
    result: list[_Loop] = []
    for loop in loops:
        if loop.extent == 1:
            continue
        if result and result[-1].strides == tuple(s * loop.extent for s in loop.strides):
            loop = _Loop(result.pop().extent * loop.extent, loop.strides)
        result.append(loop)
    return result


def _cost_per_element(loop: _Loop, operands: int, lanes: int) -> float:
    scattered = sum(stride not in (0, 1) for stride in loop.strides[:operands])
    return (1 + scattered * lanes / 2) / max(min(estimate(loop.extent), lanes), 1)


def _lanes(op: kernel.MapOp, vector_bits: int) -> int:
    types = [value.type for nested in op.body.ops for value in (*nested.operands, *nested.results)]
    floats = [bit_width(type_) for type_ in types if is_float(type_)]
    return vector_bits // max(floats or [8 * dtype_of(buffer).itemsize for buffer in op.operands])


def _is_long_chain(op: kernel.MapOp) -> bool:
    """Whether most of the body's ops each wait for the one before."""
    depths: dict[SSAValue, int] = {}
    computing = [nested for nested in op.body.ops if nested.operands]
    for nested in computing:
        depth = 1 + max(depths.get(operand, 0) for operand in nested.operands)
        depths.update(dict.fromkeys(nested.results, depth))
    return max(depths.values(), default=0) >= max(LONG_CHAIN, len(computing) / 2)


def plan_nest(op: kernel.MapOp, vector_bits: int, sizes: Sizes) -> tuple[Nest, Extent, Extent]:
    """The nest, its number of items, and an estimate of its work."""
    count, split = len(op.loops), len(op.batch.data)
    forms = [access.strided(count) for access in op.accesses]
    forms += [
        linear_form(o.index.data, count) for o in op.body.ops if isinstance(o, kernel.IndexOp)
    ]
    loops = [_Loop(n, tuple(strides[k] for _, strides in forms)) for k, n in enumerate(op.loops)]
    once = _Loop(1, (0,) * len(forms))
    batch, core = _merged(loops[:split]), _merged(loops[split:])
    if 0 in op.core.data:
        core = [_Loop(0, tuple(int(any(s != 0 for s in strides[split:])) for _, strides in forms))]
    if op.core.data and not core:
        core = [once]
    if not core and not batch:
        batch = [once]

    lanes = _lanes(op, vector_bits)
    candidates = [*reversed(core), *(() if 0 in op.core.data else reversed(batch))]
    best = min(candidates, key=lambda loop: _cost_per_element(loop, len(op.operands), lanes))
    rows = not any(best is loop for loop in core)
    chosen = batch if rows else core
    chosen.sort(key=lambda loop: loop is best)
    span = ITEM_ELEMENTS
    if rows and core:
        span = lanes = lanes * (COLUMN_VECTORS if estimate(best.extent) > lanes else 1)
    elif rows and estimate(best.extent) >= ITEM_ELEMENTS and _is_long_chain(op):
        lanes *= CHAIN_VECTORS
    grid = [ceildiv(loop.extent, span) if loop is best else loop.extent for loop in batch]

    columns = [access.column() for access in op.accesses] + [None] * (len(forms) - len(op.operands))
    streams = tuple(
        Stream.of(sizes, offset, (loop.strides[number] for loop in batch + core), column)
        for number, ((offset, _), column) in enumerate(zip(forms, columns))
    )
    roots = [root_of(buffer) for buffer in op.operands]
    nest = Nest(
        tuple(sizes.of(loop.extent) for loop in batch + core),
        len(batch),
        len(batch if rows else batch + core) - 1,
        lanes,
        span,
        tuple(map(sizes.of, grid)),
        streams,
        in_place=any(roots.count(root_of(out.buffer)) > 1 for out in op.outs),
    )
    cost = 4 * len(op.operands) + sum(16 if is_costly(nested) else 1 for nested in op.body.ops)
    return nest, product(grid), product(op.loops) * cost
