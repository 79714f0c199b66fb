"""Adds up the cotangents that a value gets from its users."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import partial, reduce
from typing import NamedTuple

from xdsl.ir import SSAValue

from ...dialects.interfaces import SparseCotangent, TensorBuilder
from ...dialects.support.extents import Extent, Shape, as_number, product
from ...dialects.support.mesh import Box
from ...dialects.support.shaped import dtype_of, shape_of
from ...dialects.support.sizes import ranges_at
from ...dialects.trace.builder import TraceBuilder
from ...dialects.trace.cotangents import cotangent_dtype
from ...dialects.trace.creation import splat_of
from ...dialects.trace.windows import UpdateOp, WindowCotangent

LEAST_GATHERED = 3
"""Gathering takes three passes over memory: for the zeros, the value and the sum."""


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


def _merged(build: TraceBuilder, windows: Sequence[WindowCotangent]) -> list[WindowCotangent]:
    """Those that lie at one place become one."""
    merged: dict[Hashable, WindowCotangent] = {}
    for window in windows:
        place = (window.starts, window.steps, shape_of(window.value))
        if (earlier := merged.get(place)) is not None:
            window = window._replace(value=build.apply("add", earlier.value, window.value))
        merged[place] = window
    return list(merged.values())


def _gathered(build: TraceBuilder, windows: Sequence[WindowCotangent]) -> list[WindowCotangent]:
    """One value that is added at several shifts becomes a stencil on that value amid zeros."""
    value, first, _ = windows[0]
    shifts = [[start - origin for start, origin in zip(x.starts, first)] for x in windows]
    if len(windows) < LEAST_GATHERED or any(window.steps for window in windows):
        return list(windows)
    if not all(isinstance(n, int) for shift in shifts for n in shift):
        return list(windows)
    low, high = ([end(map(as_number, column)) for column in zip(*shifts)] for end in (min, max))
    margins = tuple(most - least for least, most in zip(low, high))
    covered, padded = (
        tuple(extent + sides * margin for extent, margin in zip(shape_of(value), margins))
        for sides in (1, 2)
    )
    typical = ranges_at(value.owner).typical
    if typical(product(padded)) > 2 * typical(product(shape_of(value))):
        return list(windows)
    amid_zeros = build.update(build.full(padded, dtype_of(value), 0), value, margins)
    terms = (
        build.slice(amid_zeros, Box(tuple(most - n for most, n in zip(high, shift)), covered))
        for shift in shifts
    )
    starts = tuple(origin + least for origin, least in zip(first, low))
    return [WindowCotangent(reduce(partial(build.apply, "add"), terms), starts)]


def _into_cleared(build: TraceBuilder, dense: SSAValue, window: WindowCotangent) -> SSAValue | None:
    """Their sum, if the dense one has just been cleared in that window, as by an update's rule."""
    op = dense.owner
    if not isinstance(op, UpdateOp) or (op.starts.data, op.counts()) != (
        window.starts,
        shape_of(window.value),
    ):
        return None
    if op.steps is not None or window.steps or splat_of(op.inputs[1]) != 0:
        return None
    return build.update(op.inputs[0], window.value, window.starts)


def in_fewer_passes(
    build: TraceBuilder, dense: SSAValue | None, sparse: Sequence[SparseCotangent]
) -> tuple[SSAValue | None, list[SparseCotangent]]:
    """The same sum in fewer terms. Each of a stencil's windows would be a pass over the array."""
    by_value = defaultdict[SSAValue, list[WindowCotangent]](list)
    for window in _merged(build, [x for x in sparse if isinstance(x, WindowCotangent)]):
        filled = None if dense is None else _into_cleared(build, dense, window)
        if filled is None:
            by_value[window.value].append(window)
        dense = filled or dense
    windows = (window for group in by_value.values() for window in _gathered(build, group))
    return dense, [*windows, *(x for x in sparse if not isinstance(x, WindowCotangent))]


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
