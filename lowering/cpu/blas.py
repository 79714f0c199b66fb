"""`kernel-to-blas`: tasks that each call BLAS on some rows or columns of a product."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, op_type_rewrite_pattern

from ...dialects.kernel.matmul import MatmulOp
from ...dialects.kernel.tasks import GemmOp
from ...dialects.support.extents import ceildiv, product
from ...dialects.support.sizes import ranges_at
from ...dialects.support.syntax import NumbersAttr
from .costs import product_work
from .loops import Number
from .tasks import LaunchSizes, OutlinePattern, Size, Task

PANEL = 48
"""Rows or columns in one item: a multiple of the tile sizes of OpenBLAS's kernels."""


class _Operand(NamedTuple):
    offset: Size
    batch_strides: tuple[Size, ...]
    panel_stride: Size
    leading: Size
    transposed: bool


class _Product(NamedTuple):
    batch: tuple[Size, ...]
    core: tuple[Size, ...]
    cut: int
    """0 if threads share the rows of each product, 1 if the columns."""
    panels: Size
    operands: tuple[_Operand, ...]


def _emit(product: _Product, task: Task) -> None:
    """Each task makes one BLAS call for each product that its range of panels touches."""
    code, number = task.code, task.number
    panels = number(product.panels)
    first = code.compute("divui", task.begin, panels)
    last = code.compute("divui", code.subtract(task.end, 1), panels)
    with code.each(first, code.add(last, 1)) as entry:
        before = code.multiply(entry, panels)
        low, high = (code.subtract(item, before) for item in (task.begin, task.end))
        low = code.multiply(code.compute("maxsi", low, 0), PANEL)
        core: list[Number] = [number(size) for size in product.core]
        high = code.compute("minsi", code.multiply(high, PANEL), core[product.cut])
        core[product.cut] = code.subtract(high, low)
        coordinates = code.unravel(entry, [number(size) for size in product.batch])
        operands: list[Number] = []
        for memory, operand in zip(task.memories, product.operands):
            strides = map(number, (*operand.batch_strides, operand.panel_stride))
            offset = code.moved(number(operand.offset), (*coordinates, low), strides)
            operands += [memory, offset, number(operand.leading)]
        flags = NumbersAttr(tuple(int(operand.transposed) for operand in product.operands[:2]))
        code.create(GemmOp, [code.index(value) for value in (*operands, *core)], transposed=flags)


class OutlineMatmul(OutlinePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: MatmulOp, rewriter: PatternRewriter, /) -> None:
        batch, core, sizes = op.batch.data, op.core.data, LaunchSizes()
        # Each thread packs the operand that is not cut, so that should be the smaller one.
        cut = int(ranges_at(op).typical(core[1]) >= ranges_at(op).typical(core[0]))
        panels = ceildiv(core[cut], PANEL)
        operands: list[_Operand] = []
        for access, matrix in zip(op.accesses, op.matrices()):
            offset, strides = access.strided(len(op.loops))
            operands.append(
                _Operand(
                    sizes.offset(offset),
                    tuple(map(sizes.of, strides[:-3])),
                    sizes.of(strides[len(batch) + cut]),
                    sizes.of(matrix.leading),
                    matrix.transposed,
                )
            )
        batch_sizes, core_sizes = (tuple(map(sizes.of, extents)) for extents in (batch, core))
        key = _Product(batch_sizes, core_sizes, cut, sizes.of(panels), tuple(operands))
        items, work = product(batch) * panels, product_work(op)
        self.outline(op, rewriter, key, sizes, items, work, partial(_emit, key))


@dataclass(frozen=True)
class OutlineMatmulPass(ModulePass):
    """Replaces each `kernel.matmul` by the launch of tasks that call BLAS.

    Each task makes single-threaded calls on a range of rows or columns. In the pipelines these are
    the products that `kernel-generate-matmul` has left.
    """

    name = "kernel-to-blas"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        OutlineMatmul().apply(op)
