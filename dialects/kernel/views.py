"""Tensors as indexed buffers, so that views and constants cost no memory and no kernel."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from ..support.dtypes import DType, part_dtype
from ..support.extents import (
    Extent,
    Shape,
    at_loops,
    flat_index,
    linear_form,
    loop_indices,
    product,
    row_major_strides,
)
from ..support.factors import reshape_groups
from ..support.shaped import dtype_of, shape_of, shaped
from .builder import Body, BodyBuilder, KernelBuilder
from .ops import Access


class View(NamedTuple):
    """Where a tensor's elements come from: element `[i0, i1, ...]` is `source[at]`.

    `View(buffer, (i1, i0))` is a buffer's transpose, and `View(buffer, (2 * i0,))` its `[::2]`.
    """

    source: SSAValue | np.generic | None
    """A buffer, a number that fills the tensor, or None if the elements are the index itself."""
    at: Shape

    @staticmethod
    def of(buffer: SSAValue) -> View:
        return View(buffer, loop_indices(len(shape_of(buffer))))

    def indexed(self, index: Sequence[Extent]) -> View:
        """The tensor whose element `[i0, i1, ...]` is this one's `[index]`."""
        return View(self.source, at_loops(self.at, index))

    def shifted(self, starts: Shape) -> View:
        """The part that begins at these indices."""
        return self.indexed([first + i for first, i in zip(starts, loop_indices(len(starts)))])

    def access(self) -> Access:
        assert isinstance(self.source, SSAValue)
        return Access(self.source, self.at)

    def contiguous_buffer(self, shape: Shape) -> SSAValue | None:
        """The buffer, if it holds just this tensor and in row-major order."""
        if not isinstance(self.source, SSAValue):
            return None
        if product(shape_of(self.source)) != product(shape):
            return None
        offset, strides = self.access().strided(len(shape))
        steps = zip(shape, strides, row_major_strides(shape))
        ordered = all(extent == 1 or stride == dense for extent, stride, dense in steps)
        return self.source if ordered and offset == 0 else None

    def _flat(self) -> Extent:
        extents = shape_of(self.source) if isinstance(self.source, SSAValue) else (1,)
        return flat_index(self.at, extents) if self.at else 0

    def can_reshape(self, old: Shape, new: Shape) -> bool:
        """Whether the dimensions that a reshape merges are evenly spaced, so it needs no copy."""
        _, strides = linear_form(self._flat(), len(old))
        merged = (pair for dims, _ in reshape_groups(old, new) for pair in pairwise(dims))
        return all(strides[major] == strides[minor] * old[minor] for major, minor in merged)

    def reshaped(self, build: KernelBuilder, old: Shape, new: Shape) -> View:
        groups, loops = reshape_groups(old, new), loop_indices(len(new))
        index: list[Extent] = [0] * len(old)
        for dims, parts in groups:
            if dims:
                index[dims[-1]] = flat_index([loops[d] for d in parts], [new[d] for d in parts])
        if not isinstance(self.source, SSAValue) or all(len(dims) < 2 for dims, _ in groups):
            return self.indexed(index)
        if self.contiguous_buffer(old) is not None:
            return View.of(build.view(self.source, new))
        flat = build.view(self.source, (product(shape_of(self.source)),))
        return View(flat, (self._flat(),)).indexed(index)


def loops_for(extents: Sequence[Extent]) -> tuple[Shape, Shape]:
    """The loops that run over these extents, and the index of each. An extent of 1 needs none."""
    loops = tuple(extent for extent in extents if extent != 1)
    names = iter(loop_indices(len(loops)))
    return loops, tuple(0 if extent == 1 else next(names) for extent in extents)


def copy_box(build: KernelBuilder, counts: Shape, source: Access, target: Access) -> None:
    """The accesses give the first element on each side."""
    loops, index = loops_for(counts)
    sides = (
        Access(side.buffer, tuple(first + i for first, i in zip(side.position, index)))
        for side in (source, target)
    )
    build.copy(loops, *sides)


def as_floats(build: KernelBuilder, buffer: SSAValue) -> SSAValue:
    """A complex buffer with a last dimension for its two parts. Any other as it is."""
    shape, dtype = shaped(buffer)
    return build.view(buffer, (*shape, 2), part_dtype(dtype)) if dtype.kind == "c" else buffer


def add_map(
    build: KernelBuilder,
    batch: Shape,
    core: Shape,
    operands: Sequence[View | Access],
    out: Access,
    body: Body,
) -> None:
    """A kernel in which operands that are numbers or indices need no buffer."""
    ins = [
        view if isinstance(view, Access) else view.access()
        for view in operands
        if isinstance(view[0], SSAValue)
    ]

    def with_inlined(emit: BodyBuilder, arguments: Sequence[SSAValue]) -> SSAValue:
        loaded = iter(arguments)
        elements: list[SSAValue] = []
        for view in operands:
            if isinstance(view, Access) or isinstance(view.source, SSAValue):
                elements.append(next(loaded))
            elif isinstance(view.source, np.generic):
                elements.append(emit.element(view.source))
            else:
                elements.append(emit.index(view.at[0]))
        return body(emit, elements)

    build.map(batch, core, ins, out, with_inlined)


def copy_into(build: KernelBuilder, view: View, shape: Shape, target: View) -> None:
    if isinstance(view.source, SSAValue) and dtype_of(view.source).kind == "c":
        view, target = (View.of(as_floats(build, v.access().buffer)) for v in (view, target))
        shape = (*shape, 2)
    loops, index = loops_for(shape)
    out = target.indexed(index).access()
    add_map(build, loops, (), [view.indexed(index)], out, lambda _, elements: elements[0])


def copied(build: KernelBuilder, view: View, shape: Shape, dtype: DType) -> SSAValue:
    out = build.alloc(shape, dtype)
    copy_into(build, view, shape, View.of(out))
    return out


def reshape_view(build: KernelBuilder, view: View, old: Shape, new: Shape, dtype: DType) -> View:
    """The same elements in another shape. They are copied only if no index can reach them."""
    if not view.can_reshape(old, new):
        view = View.of(copied(build, view, old, dtype))
    return view.reshaped(build, old, new)
