"""Adds up the cotangents that a value gets from its users."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from ...dialects.interfaces import SparseCotangent, TensorBuilder
from ...dialects.support.extents import Extent, Shape
from ...dialects.support.mesh import Box
from ...dialects.support.shaped import shape_of
from ...dialects.support.sizes import ranges_at
from ...dialects.trace.builder import TraceBuilder
from ...dialects.trace.cotangents import cotangent_dtype
from ...dialects.trace.windows import WindowCotangent


class ReshapedCotangent(NamedTuple):
    """That of a value whose reshape to `shape` has a sparse cotangent."""

    inner: SparseCotangent
    shape: Shape

    def added_to(self, build: TensorBuilder, total: SSAValue) -> SSAValue:
        added = self.inner.added_to(build, build.reshape(total, self.shape))
        return build.reshape(added, shape_of(total))


def _side_by_side(
    windows: Sequence[WindowCotangent], shape: Shape
) -> tuple[list[SSAValue], int] | None:
    """Of windows that fill the tensor, as those of `np.split` do: their values, and the axis."""
    first = shape_of(windows[0].value)
    cut = [dim for dim, extent in enumerate(shape) if first[dim] != extent]
    if len(cut) != 1 or any(window.steps for window in windows):
        return None
    typical = ranges_at(windows[0].value.owner).typical
    ordered = sorted(windows, key=lambda window: typical(window.starts[cut[0]]))
    end: Extent = 0
    for value, starts, _ in ordered:
        count = shape_of(value)[cut[0]]
        if Box(starts, shape_of(value)) != Box.whole(shape).with_range(cut[0], end, count):
            return None
        end += count
    if end != shape[cut[0]]:
        return None
    return [window.value for window in ordered], cut[0]


def fills(sparse: Sequence[SparseCotangent], shape: Shape) -> bool:
    """Whether some of them are windows that leave no element out."""
    windows = [each for each in sparse if isinstance(each, WindowCotangent)]
    return bool(windows) and _side_by_side(windows, shape) is not None


def dense_sum(
    build: TraceBuilder, value: SSAValue, dense: SSAValue | None, sparse: Sequence[SparseCotangent]
) -> SSAValue:
    """Sparse ones are added where they lie, so many small ones cost no more than their size."""
    shape, dtype = shape_of(value), cotangent_dtype(value)
    windows = [each for each in sparse if isinstance(each, WindowCotangent)]
    if windows and (pieces := _side_by_side(windows, shape)) is not None:
        joined = build.concatenate(*pieces)
        dense, windows = joined if dense is None else build.apply("add", dense, joined), []
    if dense is None:
        dense = build.full(shape, dtype, 0)
        if windows:
            dense = build.update(dense, *windows.pop(0))
    for each in (*windows, *(each for each in sparse if not isinstance(each, WindowCotangent))):
        dense = each.added_to(build, dense)
    return dense
