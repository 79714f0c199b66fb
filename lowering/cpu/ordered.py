"""`kernel-ordered-to-loops`: scans and scatters, whose core loops must run in order."""

from dataclasses import dataclass
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, op_type_rewrite_pattern

from ...dialects.kernel.ordered import OrderedOp, ScanOp
from ...dialects.simd.builder import INDEX
from ...dialects.support.dtypes import OVERWRITE, DType
from ...dialects.support.extents import ceildiv, product
from ...dialects.support.shaped import dtype_of
from ...dialects.support.sizes import ranges_at
from .code import TaskBuilder
from .combining import reduced
from .loops import Number, Values
from .machine import Cpu, CpuPass
from .tasks import LaunchSizes, OutlinePattern, Size, Stream, Task

SHORT_ROW = 32
"""Along a row up to this long, a step on one element of many rows beats a row at a time."""
ROW_ELEMENTS = 512
"""How much of a contiguous batch loop is one item: each step then finds the last in the cache."""
STEP_COST = 16
"""A guess, in operations: a step is often scalar, and waits for the one before it."""


class _Loops(NamedTuple):
    is_scan: bool
    reduction: str
    dtype: DType
    extents: tuple[Size, ...]
    grid: tuple[Size, ...]
    """How many items lie along each batch loop."""
    lanes: int | None
    """Set if the last batch loop is contiguous in the output, and so runs innermost."""
    streams: tuple[Stream, ...]


class _Emitter:
    def __init__(self, loops: _Loops, task: Task) -> None:
        self.loops, self.task, self.code = loops, task, task.code
        self.batch = len(loops.grid)
        self.row: tuple[Number, Number] = (0, 1)

    def _stride(self, stream: int, loop: int) -> Number:
        return self.task.number(self.loops.streams[stream].strides[loop])

    def _moved(self, offsets: list[Number], loop: int, steps: Number) -> list[Number]:
        strides = (self._stride(stream, loop) for stream in range(len(offsets)))
        return [self.code.moved(at, [steps], [stride]) for at, stride in zip(offsets, strides)]

    def run(self) -> None:
        code, loops, number = self.code, self.loops, self.task.number
        with code.each(self.task.begin, self.task.end) as item:
            coordinates = code.unravel(item, list(map(number, loops.grid)))
            if loops.lanes is not None:
                low = code.multiply(coordinates.pop(), ROW_ELEMENTS)
                extent = number(loops.extents[self.batch - 1])
                self.row = (low, code.compute("minsi", code.add(low, ROW_ELEMENTS), extent))
            offsets = [number(stream.offset) for stream in loops.streams]
            for loop, coordinate in enumerate(coordinates):
                offsets = self._moved(offsets, loop, coordinate)
            (self._scan if loops.is_scan else self._scatter)(offsets, self.batch)

    def _scan(self, offsets: list[Number], loop: int) -> None:
        code, count = self.code, self.task.number(self.loops.extents[loop])
        with code.each(0, code.compute("minsi", count, 1)):
            self._move(offsets[0], None, offsets[1])
        with code.each(1, count) as i:
            source, target = self._moved(offsets, loop, i)
            self._move(source, code.subtract(target, self._stride(1, -1)), target)

    def _scatter(self, offsets: list[Number], loop: int) -> None:
        code, number = self.code, self.task.number
        if loop < len(self.loops.extents):
            with code.each(0, number(self.loops.extents[loop])) as i:
                self._scatter(self._moved(offsets, loop, i), loop + 1)
            return
        column = self.loops.streams[-1].column
        assert column is not None
        index = code.cast_index(code.read(self.task.memories[0], offsets[0]), INDEX)
        target = code.add(offsets[2], code.multiply(index, number(column[1])))
        with code.only_if(code.compare("ult", index, code.index(number(column[0])))):
            self._move(offsets[1], None if self.loops.reduction == OVERWRITE else target, target)

    def _move(self, source: Number, earlier: Number | None, target: Number) -> None:
        """Write the value at `source`, combined with the output at `earlier` if that is given."""
        *_, values, out = self.task.memories
        lanes = self.loops.lanes
        stride = 0 if lanes is None else self._stride(-2, self.batch - 1)

        def strip(code: TaskBuilder, i: Number, mask: SSAValue | None, _: Values) -> Values:
            at = code.add(source, code.multiply(i, stride))
            value = code.read(values, at, None if stride == 0 else lanes, stride, mask)
            value = code.splat(value, lanes)
            if earlier is not None:
                old = code.read(out, code.add(earlier, i), lanes, 1, mask)
                value = reduced(code, self.loops.reduction, self.loops.dtype, [old, value])
            code.write(value, out, code.add(target, i), 1, mask)
            return ()

        if lanes is None:
            strip(self.code, 0, None, ())
        else:
            self.code.strips(*self.row, lanes, (), strip)


def _folds_long_rows(op: OrderedOp) -> bool:
    """One row at a time is then quicker than gathering an element of each."""
    if not isinstance(op, ScanOp) or ranges_at(op).typical(op.core.data[0]) <= SHORT_ROW:
        return False
    source, out = (access.strided(len(op.loops))[1][-1] for access in op.accesses)
    return source in (1, -1) and out == 0


@dataclass
class OutlineOrdered(OutlinePattern):
    cpu: Cpu

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: OrderedOp, rewriter: PatternRewriter, /) -> None:
        sizes, grid, dtype = LaunchSizes(), list(op.batch.data), dtype_of(op.operands[-1])
        forms = [access.strided(len(op.loops)) for access in op.accesses]
        lanes = None
        if grid and forms[-1][1][len(grid) - 1] == 1 and not _folds_long_rows(op):
            lanes = self.cpu.bits // (8 * dtype.itemsize)
            grid[-1] = ceildiv(grid[-1], ROW_ELEMENTS)
        streams = tuple(
            Stream.of(sizes, *form, access.column()) for form, access in zip(forms, op.accesses)
        )
        loops = _Loops(
            isinstance(op, ScanOp),
            op.reduction.data,
            dtype,
            tuple(map(sizes.of, op.loops)),
            tuple(map(sizes.of, grid)),
            lanes,
            streams,
        )
        items, work = product(grid), STEP_COST * product(op.loops)
        self.outline(
            op, rewriter, loops, sizes, items, work, lambda task: _Emitter(loops, task).run()
        )


@dataclass(frozen=True)
class OutlineOrderedPass(CpuPass):
    """Replaces each `kernel.scan` and `kernel.scatter` by the launch of tasks of loops.

    The threads share the batch loops, and the other loops run in order. The code is scalar, unless
    the last batch loop is contiguous in the output: then it is vectorised along that loop.
    """

    name = "kernel-ordered-to-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        OutlineOrdered(self.cpu()).apply(op)
