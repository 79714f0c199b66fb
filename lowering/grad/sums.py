"""Adds up the shares that a value gets from its users."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from ...dialects.support.extents import Extent, Shape, estimate
from ...dialects.support.mesh import Box
from ...dialects.support.shaped import shape_of
from ...dialects.trace.builder import TraceBuilder
from .shares import Rows, Window, cotangent_dtype, scattered


def _side_by_side(windows: Sequence[Window], shape: Shape) -> tuple[list[SSAValue], int] | None:
    """Of windows that fill the tensor, as those of `np.split` do: their values, and the axis."""
    first = shape_of(windows[0].value)
    cut = [dim for dim, extent in enumerate(shape) if first[dim] != extent]
    if len(cut) != 1 or any(window.steps for window in windows):
        return None
    ordered = sorted(windows, key=lambda window: estimate(window.starts[cut[0]]))
    end: Extent = 0
    for value, starts, _ in ordered:
        count = shape_of(value)[cut[0]]
        if Box(starts, shape_of(value)) != Box.whole(shape).with_range(cut[0], end, count):
            return None
        end += count
    if end != shape[cut[0]]:
        return None
    return [window.value for window in ordered], cut[0]


def fill(sparse: Sequence[Window | Rows], shape: Shape) -> bool:
    windows = [share for share in sparse if isinstance(share, Window)]
    return bool(windows) and _side_by_side(windows, shape) is not None


def completed(
    build: TraceBuilder, like: SSAValue, dense: SSAValue | None, sparse: Sequence[Window | Rows]
) -> SSAValue:
    """Sparse shares are added where they lie, so many small ones cost no more than their size."""
    shape, dtype = shape_of(like), cotangent_dtype(like)
    windows = [share for share in sparse if isinstance(share, Window)]
    if windows and (pieces := _side_by_side(windows, shape)) is not None:
        joined = build.concatenate(*pieces)
        dense, windows = joined if dense is None else build.apply("add", dense, joined), []
    for value, starts, steps in windows:
        if dense is None:
            dense = build.full(shape, dtype, 0)
        else:
            earlier = build.slice(dense, Box(starts, shape_of(value)), steps)
            value = build.apply("add", earlier, value)
        dense = build.update(dense, value, starts, steps)
    if dense is None:
        dense = build.full(shape, dtype, 0)
    for share in sparse:
        if isinstance(share, Rows):
            dense = scattered(build, share.lookup, "sum", dense, share.value)
    return dense
