"""The `coll` op for any point-to-point movement, which is stated by two layouts."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import ClassVar, NamedTuple

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import irdl_attr_definition, irdl_op_definition, opt_prop_def, prop_def
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ..dist.ops import RANKS, find_mesh, local_shaped, spanned_mesh
from ..interfaces import TensorBuilder
from ..support.dtypes import part_dtype
from ..support.extents import Shape, axis_number, evaluate, is_nonnegative, product, symbols_of
from ..support.layouts import Exchange, Halo, Layout
from ..support.mesh import (
    Box,
    Mesh,
    coordinates_in,
    group_members,
    group_size,
    on_each_rank,
    position_in_group,
    rank_coordinates,
    same_grid,
)
from ..support.shaped import Distributed, DistTensorType, Shaped, dtype_of, shaped
from ..support.syntax import INPUTS, RESULT, Bare, NumbersAttr, format_list, parse_extents
from ..trace.cotangents import no_gradient
from .ops import CollectiveOp

Coordinates = tuple[int, ...]


class StatedLayout(NamedTuple):
    """A `Layout` as the IR holds it, with a dtype and its mesh's name."""

    tensor: Distributed
    offsets: Shape
    steps: tuple[int, ...]
    window: Box | None
    halo: Halo | None

    def resolved(self, op: Operation) -> Layout:
        (shape, _), name, placement = self.tensor
        return Layout(shape, placement, find_mesh(op, name), *self[1:])


@irdl_attr_definition
class LayoutAttr(Bare[StatedLayout]):
    """`<8xf32, @mesh, "S[0]"> at [1] step [2] window [0] [5] halo [1] [1] corners`.

    All but the tensor may be left out.
    """

    name = "coll.layout"

    @staticmethod
    def of(layout: Layout, like: Distributed) -> LayoutAttr:
        tensor = Distributed(Shaped(layout.shape, like.tensor.dtype), like.mesh, layout.placement)
        return LayoutAttr(StatedLayout(tensor, *layout[3:]))

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> StatedLayout:
        tensor, has = DistTensorType.parse_parameter(parser), parser.parse_optional_keyword
        ndim, numbers = len(tensor.tensor.shape), partial(NumbersAttr.parse_parameter, parser)
        return StatedLayout(
            tensor,
            parse_extents(parser) if has("at") else (0,) * ndim,
            numbers() if has("step") else (1,) * ndim,
            Box(parse_extents(parser), parse_extents(parser)) if has("window") else None,
            Halo(numbers(), numbers(), bool(has("corners"))) if has("halo") else None,
        )

    def print_parameter(self, printer: Printer) -> None:
        tensor, offsets, steps, window, halo = self.data
        DistTensorType(tensor).print_parameter(printer)
        if any(offset != 0 for offset in offsets):
            printer.print_string(f" at {format_list(offsets)}")
        if any(step != 1 for step in steps):
            printer.print_string(f" step {format_list(steps)}")
        if window is not None:
            printer.print_string(
                f" window {format_list(window.starts)} {format_list(window.shape)}"
            )
        if halo is not None:
            printer.print_string(f" halo {format_list(halo.below)} {format_list(halo.above)}")
            printer.print_string(" corners" * halo.corners)


class Member(NamedTuple):
    """A rank of an exchange's group: where it lies on each side's mesh, if it does."""

    source: Coordinates | None
    target: Coordinates | None
    replica: Coordinates
    """Which of the source's copies it holds a part of, or else reads."""


@irdl_op_definition
class ExchangeOp(CollectiveOp):
    """Each rank's shard of the `target` gets the elements of the `source` that lie in its place.

    Its other elements are those of a second operand, or else unspecified. With `reshape`, elements
    correspond by their row-major order. A rank receives only what it lacks. Layouts of complex
    numbers also serve to exchange their real or imaginary parts.
    """

    name = "coll.exchange"
    KIND: ClassVar[str] = "exchange"
    OPERAND_COUNTS: ClassVar[tuple[int, ...]] = (1, 2)
    source = prop_def(LayoutAttr)
    target = prop_def(LayoutAttr)
    reshape = opt_prop_def(UnitAttr)
    assembly_format = f"{INPUTS} `from` $source `to` $target (`reshape` $reshape^)? {RESULT}"

    def geometry(self) -> Exchange:
        sides = (self.source.data.resolved(self), self.target.data.resolved(self))
        return Exchange(*sides, self.reshape is not None)

    def mesh_name(self) -> str:
        return spanned_mesh(self) or self.source.data.tensor.mesh

    def group_axes(self) -> tuple[int, ...]:
        if (spanned := spanned_mesh(self)) is None:
            return self.geometry().axes
        return tuple(range(len(find_mesh(self, spanned).shape)))

    def spreads(self, axis: int) -> bool:
        is_split = axis in self.target.data.tensor.placement.split_axes
        return is_split or spanned_mesh(self) is not None

    def vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> SSAValue:
        source, target, reshapes = self.geometry()
        # Otherwise one element may go to several ranks, and an exchange adds nothing up.
        if target.halo is not None or source.placement.split_axes != target.placement.split_axes:
            raise no_gradient(self)
        g = build.cast(cotangent, dtype_of(self.result))
        zeros = build.full(*shaped(self.inputs[0]), 0)
        if number == 1:
            return build.value(ExchangeOp, [zeros, g], self.result.type, **self.properties)
        back = self.properties | {"source": self.target, "target": self.source}
        return build.value(ExchangeOp, [g] if reshapes else [g, zeros], zeros.type, **back)

    def members(self, mesh: Mesh) -> list[Member]:
        source, target, _ = self.geometry()
        if spanned_mesh(self) is None:
            ranks = group_members(mesh, self.group_axes(), (0,) * len(mesh.shape))
            places = zip(ranks, ranks)
        else:
            places = zip(coordinates_in(source.mesh, mesh), coordinates_in(target.mesh, mesh))
        copies = source.placement.axes_of(None)
        replicas = group_members(source.mesh, copies, (0,) * len(source.mesh.shape))
        members: list[Member] = []
        for number, (held, wanted) in enumerate(places):
            # Ranks outside the source's mesh share out its copies.
            home = held or replicas[number % len(replicas)]
            members.append(Member(held, wanted, tuple(home[axis] for axis in copies)))
        return members

    def elements_received(self, mesh: Mesh, sizes: Mapping[str, int]) -> list[int]:
        geometry, position = self.geometry(), position_in_group(mesh, self.group_axes())
        lacking = [
            0 if target is None else evaluate(geometry.lacking(target, source), sizes)
            for source, target, _ in self.members(mesh)
        ]
        return [lacking[member] for member in on_each_rank(position, mesh, {})]

    def open_pairs(self) -> int:
        """How many pairs of ranks may or may not send to each other, depending on symbols."""
        source, target, reshapes = self.geometry()
        dims = source.placement.split_dims | target.placement.split_dims
        if reshapes:
            lists = (side.shape[min(dims, default=0) :] for side in (source, target))
        else:
            lines = (side.along(dim) for side in (source, target) for dim in dims)
            lists = (x for line in lines for x in (line.shape, line.offsets, *(line.window or ())))
        count = group_size(find_mesh(self, self.mesh_name()), self.group_axes())
        return count * count if any(symbols_of(*extents) for extents in lists) else 0

    def check(self, mesh: Mesh) -> None:
        (source, target, reshapes), dtype = self.geometry(), dtype_of(self.result)
        if spanned_mesh(self) is None and not same_grid(source.mesh, target.mesh):
            raise ValueError(f"only a function with {RANKS} can reach another mesh")
        if spanned_mesh(self) is None and not self.group_axes():
            raise ValueError("nothing is split, so every rank can use its own copy")
        for stated in (self.source.data, self.target.data):
            _check_layout(stated.resolved(self))
            if dtype not in (whole := stated.tensor.tensor.dtype, part_dtype(whole)):
                raise ValueError("both layouts must have the result's dtype")
        if source.halo is not None or (target.halo is not None and spanned_mesh(self)):
            raise ValueError("only the target of an exchange within one mesh can have a halo")
        if reshapes:
            _check_reshape(source, target)
        elif len(source.shape) != len(target.shape):
            raise ValueError("both layouts need one number of dimensions, or `reshape`")
        elif any(1 not in steps for steps in zip(source.steps, target.steps)):
            raise ValueError("in each dimension, one of the layouts needs a step of 1")
        sides = [self.source.data, *[self.target.data] * len(self.inputs)]
        for stated, value in zip(sides, (*self.inputs, self.result)):
            expected = local_shaped(DistTensorType(stated.tensor), self, mesh)._replace(dtype=dtype)
            if stated.halo is not None:
                expected = expected._replace(shape=target.held(rank_coordinates(mesh)).shape)
            if shaped(value) != expected:
                raise ValueError(
                    f"a shard of '{stated.tensor.placement}' is {expected}, not {shaped(value)}"
                )


def _check_layout(layout: Layout) -> None:
    ndim, window, halo = len(layout.shape), layout.window or (), (layout.halo or ())[:2]
    if any(len(listed) != ndim for listed in (layout.offsets, layout.steps, *window, *halo)):
        raise ValueError(f"each list of a layout of {ndim} dimensions needs as many entries")
    if 0 in layout.steps or any(width < 0 for widths in halo for width in widths):
        raise ValueError("a step cannot be 0, nor a halo negative")
    if layout.placement.check(layout.mesh, ndim).reduction is not None:
        raise ValueError("an exchange cannot move a tensor that awaits a reduction")
    extents = (extent for listed in (layout.shape, layout.offsets, *window) for extent in listed)
    if any(axis_number(name) is not None for name in symbols_of(*extents)):
        raise ValueError("a layout cannot depend on a rank's coordinates")


def _check_reshape(source: Layout, target: Layout) -> None:
    if not (source.is_unmoved and target.is_unmoved):
        raise ValueError("a reshape takes whole tensors, without offsets, steps or halos")
    excess = product(source.shape) - product(target.shape)
    if is_nonnegative(excess - 1) or is_nonnegative(-excess - 1):
        raise ValueError(f"cannot reshape {source.shape} to {target.shape}")
    if not Exchange(source, target, reshapes=True).is_possible:
        raise ValueError("these shards do not meet in boxes; split leading dimensions instead")
