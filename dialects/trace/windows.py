"""The `trace` ops that read or replace evenly spaced elements of a tensor."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple

from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def

from ..interfaces import Buffers, Fetching, Mask, TensorBuilder
from ..kernel.views import View, copy_into
from ..support import factors
from ..support.dtypes import DType
from ..support.extents import Extent, Shape, is_nonnegative, loop_indices, total, unless_empty
from ..support.factors import FactorMap
from ..support.layouts import Exchange, Layout
from ..support.mesh import Box, Mesh
from ..support.requirements import Requirement
from ..support.shaped import Shaped, dtype_of, shape_of
from ..support.syntax import INPUTS, RESULT, ExtentsAttr, NumbersAttr
from .base import DataMovementOp, PrimitiveOp, check_same_shape, check_unchanged, unsplit_layout
from .cotangents import coarse
from .meanings import MEANINGS

_WINDOW = f"{INPUTS} $starts (`step` $steps^)? {RESULT}"


class WindowOp(DataMovementOp, ABC):
    """An op on elements `start, start + step, ...` of each dimension of its first operand."""

    starts = prop_def(ExtentsAttr)
    steps = opt_prop_def(NumbersAttr)

    @abstractmethod
    def counts(self) -> Shape:
        """The window's shape."""

    def all_steps(self) -> tuple[int, ...]:
        return (1,) * len(self.starts.data) if self.steps is None else self.steps.data

    def dimensions(self) -> list[tuple[Extent, int, Extent, Extent]]:
        """For each dimension: the start, the step, the count taken, and the operand's extent."""
        columns = (self.starts.data, self.all_steps(), self.counts(), self.shapes[0])
        if any(len(column) != self.ndim for column in columns) or 0 in columns[1]:
            raise ValueError(f"expected {self.ndim} starts, nonzero steps and result dimensions")
        return list(zip(*columns))

    def factor_map(self) -> FactorMap:
        cut = [
            dim
            for dim, (start, step, count, extent) in enumerate(self.dimensions())
            if (start, step, count) != (0, 1, extent)
        ]
        return factors.along(self.ndim, cut, len(self.operands))

    def requirements(self) -> Iterator[Requirement]:
        for dim, (start, step, count, extent) in enumerate(self.dimensions()):
            last = start + step * (count - 1)
            low, high = (start, last) if step > 0 else (last, start)
            message = f"the slice leaves dimension {dim}, which has {extent} elements"
            yield unless_empty(low, [count]), message
            yield unless_empty(extent - 1 - high, [count]), message

    def resized(self, old: Sequence[Shape], new: Sequence[Shape]) -> Shape:
        """Dimensions that are taken whole follow. One that is cut cannot change."""
        result, steps = shape_of(self.result), self.all_steps()
        windows = zip(self.starts.data, steps, old[1] if old[1:] else result, old[0])
        cut = [dim for dim, (*window, extent) in enumerate(windows) if window != [0, 1, extent]]
        check_unchanged(old[0], new[0], cut)
        return tuple(result[dim] if dim in cut else n for dim, n in enumerate(new[0]))

    def window_index(self) -> Shape:
        """Where the window's element `i0, i1, ...` lies in the first operand."""
        columns = zip(self.starts.data, self.all_steps(), loop_indices(self.ndim))
        return tuple(start + step * i for start, step, i in columns)

    def window_layout(self, window: SSAValue, mesh: Mesh) -> Layout:
        layout = unsplit_layout(window, mesh)
        return layout._replace(offsets=self.starts.data, steps=self.all_steps())


class WindowCotangent(NamedTuple):
    """A cotangent that is zero outside a window."""

    value: SSAValue
    starts: Shape
    steps: tuple[int, ...] = ()

    def added_to(self, build: TensorBuilder, total: SSAValue) -> SSAValue:
        earlier = build.slice(total, Box(self.starts, shape_of(self.value)), self.steps)
        return build.update(total, build.apply("add", earlier, self.value), self.starts, self.steps)


@irdl_op_definition
class SliceOp(PrimitiveOp, WindowOp, Fetching):
    """The window that holds as many elements as the result."""

    name = "trace.slice"
    assembly_format = _WINDOW
    meaning = staticmethod(MEANINGS["slice"])

    def counts(self) -> Shape:
        return shape_of(self.result)

    def fold(self) -> SSAValue | None:
        return None if self.factor_map().windows else self.inputs[0]

    def movements(self, mesh: Mesh) -> dict[int, Exchange]:
        source = unsplit_layout(self.inputs[0], mesh)
        return {0: Exchange(source, self.window_layout(self.result, mesh))}

    def vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> WindowCotangent:
        steps = () if self.steps is None else self.steps.data
        return WindowCotangent(cotangent, self.starts.data, steps)

    def operand_mask(self, build: TensorBuilder, g: SSAValue, number: int, mask: Mask) -> Mask:
        """Within the window. The sweep knows that a sparse cotangent leaves the rest out."""
        return coarse(mask)

    def bufferize(self, buffers: Buffers) -> View:
        return buffers.view(self.inputs[0]).indexed(self.window_index())


@irdl_op_definition
class UpdateOp(PrimitiveOp, WindowOp, Fetching):
    """The first operand, with the second in the place of a window of its shape."""

    name = "trace.update"
    ARITY: ClassVar[int | None] = 2
    assembly_format = _WINDOW
    meaning = staticmethod(MEANINGS["update"])

    def counts(self) -> Shape:
        return self.shapes[1]

    def factor_map(self) -> FactorMap:
        check_same_shape(self)
        return super().factor_map()

    def promoted(self, old: Sequence[Shaped], new: Sequence[Shaped]) -> list[DType]:
        return [new[0].dtype] * 2

    def fold(self) -> SSAValue | None:
        return None if self.factor_map().windows else self.inputs[1]

    def movements(self, mesh: Mesh) -> dict[int, Exchange]:
        target = unsplit_layout(self.result, mesh)
        return {1: Exchange(self.window_layout(self.inputs[1], mesh), target)}

    def vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> SSAValue:
        starts, steps = self.starts.data, self.all_steps()
        if number == 1:
            return build.slice(cotangent, Box(starts, self.counts()), steps)
        zeros = build.full(self.counts(), dtype_of(cotangent), 0)
        return build.update(cotangent, zeros, starts, steps)

    def bufferize(self, buffers: Buffers) -> View:
        out = View.of(buffers.writable(self))
        window = out.indexed(self.window_index())
        copy_into(buffers.build, buffers.view(self.inputs[1]), self.counts(), window)
        return out


@irdl_op_definition
class StridedOp(PrimitiveOp, DataMovementOp):
    """The operand's first dimension, seen as several with these strides, as by `as_strided`."""

    name = "trace.strided"
    strides = prop_def(ExtentsAttr)
    assembly_format = f"{INPUTS} $strides {RESULT}"
    meaning = staticmethod(MEANINGS["strided"])

    def factor_map(self) -> FactorMap:
        rest = factors.along(self.ndim, [0]).result[1:]
        return FactorMap(((None, *rest),), (None,) * len(self.strides.data) + rest)

    def requirements(self) -> Iterator[Requirement]:
        counts, rows = shape_of(self.result)[: len(self.strides.data)], self.shapes[0][0]
        last = total(stride * (count - 1) for stride, count in zip(self.strides.data, counts))
        for slack in (*self.strides.data, rows - 1 - last):
            yield unless_empty(slack, counts), f"the strides leave the {rows} rows of the operand"

    def resized(self, old: Sequence[Shape], new: Sequence[Shape]) -> Shape:
        check_unchanged(old[0], new[0], [0])
        return (*shape_of(self.result)[: len(self.strides.data)], *new[0][1:])

    def row_indices(self, build: TensorBuilder) -> SSAValue:
        """The indices with which `trace.take` reads what this op does."""
        rows, strides = build.extent(0), self.strides.data
        for dim, (stride, count) in enumerate(zip(strides, shape_of(self.result))):
            line = build.keepdims(build.iota(count), range(1, len(strides) - dim))
            rows = build.apply("add", rows, build.apply("multiply", line, build.extent(stride)))
        if all(map(is_nonnegative, strides)):
            return rows
        # A negative index would count from the end, where it must be an error.
        is_before = build.apply("less", rows, build.extent(0))
        return build.where(is_before, build.extent(self.shapes[0][0]), rows)

    def vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> SSAValue:
        zeros = build.full(self.shapes[0], dtype_of(cotangent), 0)
        return build.scatter("sum", zeros, self.row_indices(build), cotangent, in_bounds=True)

    def bufferize(self, buffers: Buffers) -> View:
        strides, loops = self.strides.data, loop_indices(len(shape_of(self.result)))
        row = total(stride * i for stride, i in zip(strides, loops))
        return buffers.view(self.inputs[0]).indexed((row, *loops[len(strides) :]))
