"""The `coll` dialect: collectives in a per-rank program on local shapes.

A collective acts within each group of ranks that differ only along its mesh `axes`. Its operand
and result are both tensors or, once the ops around it are kernels, both buffers.
"""

from __future__ import annotations

from abc import ABC
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from xdsl.dialects.builtin import FlatSymbolRefAttrConstr
from xdsl.ir import Dialect
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.traits import Pure

from .dist import find_mesh, local_shaped
from .extents import (
    Extent,
    Shape,
    axis_name,
    is_nonnegative,
    maximum,
    minimum,
    substitute_all,
    symbols_of,
)
from .mesh import Box, Mesh, coordinate_values, group_members, own_coordinates, shard_box
from .shaped import BufferType, Distributed, DistTensorType, dtype_of, shape_of, shaped
from .syntax import (
    INPUTS,
    RESULT,
    Bare,
    NumberAttr,
    NumbersAttr,
    Values,
    WordAttr,
    format_list,
    parse_extents,
    verifying,
)
from .trace import check_reduction

Rank = Sequence[Extent]


class CollectiveOp(IRDLOperation, ABC):
    KIND: ClassVar[str]
    """The postcondition, as `chunk.program` names it."""

    inputs = var_operand_def()
    result = result_def()
    traits = traits_def(Pure())
    custom_directives = (Values,)

    def mesh_name(self) -> str:
        raise NotImplementedError

    def group_axes(self) -> tuple[int, ...]:
        raise NotImplementedError

    def transfer(self, mesh: Mesh, sender: Rank, receiver: Rank) -> tuple[Box, Box]:
        """The part of the sender's operand that goes to the receiver, and where it lands."""
        raise NotImplementedError

    def check(self, mesh: Mesh) -> None:
        raise NotImplementedError

    def optional(self, name: str) -> int | None:
        """The value of an integer property that only some collectives have."""
        value = self.properties.get(name)
        return value.data if isinstance(value, NumberAttr) else None

    def reduction_name(self) -> str | None:
        value = self.properties.get("reduction")
        return value.data if isinstance(value, WordAttr) else None

    def verify_(self) -> None:
        with verifying():
            if len(self.inputs) != 1:
                raise ValueError(f"expected one operand, found {len(self.inputs)}")
            types = (self.inputs[0].type, self.result.type)
            if any(isinstance(type_, DistTensorType) for type_ in types):
                raise ValueError("a collective works on local shapes, not on !dist.tensor")
            if isinstance(types[0], BufferType) != isinstance(types[1], BufferType):
                raise ValueError("the operand and the result must both be tensors or both buffers")
            if dtype_of(types[0]) != dtype_of(types[1]):
                raise ValueError("the operand and the result must have one dtype")
            self.check(find_mesh(self, self.mesh_name()))


def check_group_axes(axes: Sequence[int], mesh: Mesh) -> None:
    if not axes or list(axes) != sorted(set(axes) & set(range(len(mesh.shape)))):
        raise ValueError(f"axes {list(axes)} are not increasing axes of the mesh {mesh.shape}")


class GroupOp(CollectiveOp, ABC):
    """A standard collective. It may `split` a dimension among the group and `join` another."""

    mesh = prop_def(FlatSymbolRefAttrConstr)
    axes = prop_def(NumbersAttr)

    def mesh_name(self) -> str:
        return self.mesh.string_value()

    def group_axes(self) -> tuple[int, ...]:
        return self.axes.data

    def _piece(self, shape: Shape, dim: int | None, mesh: Mesh, rank: Rank) -> Box:
        box = Box.whole(shape)
        return box if dim is None else box.cut(dim, self.axes.data, mesh, rank)

    def transfer(self, mesh: Mesh, sender: Rank, receiver: Rank) -> tuple[Box, Box]:
        operand = substitute_all(shape_of(self.inputs[0]), coordinate_values(sender))
        result = substitute_all(shape_of(self.result), coordinate_values(receiver))
        return (
            self._piece(operand, self.optional("split"), mesh, receiver),
            self._piece(result, self.optional("join"), mesh, sender),
        )

    def check(self, mesh: Mesh) -> None:
        check_group_axes(self.axes.data, mesh)
        if (reduction := self.reduction_name()) is not None:
            check_reduction(reduction)
        own = own_coordinates(mesh)
        root = self.optional("root")
        if root is not None and not 0 <= root < len(group_members(mesh, self.axes.data, own)):
            raise ValueError(f"root {root} is not a member of the group")
        operand, result = shape_of(self.inputs[0]), shape_of(self.result)
        split, join = self.optional("split"), self.optional("join")
        if len(operand) != len(result):
            raise ValueError(f"shapes {operand} and {result} differ in their number of dimensions")
        for dim in (split, join):
            if dim is not None and not 0 <= dim < len(operand):
                raise ValueError(f"dimension {dim} is out of range for shape {operand}")
        if split is not None and split == join:
            raise ValueError("cannot split and join the same dimension")
        whole = tuple(result[d] if d == join else extent for d, extent in enumerate(operand))
        if symbols_of(*whole) & set(map(axis_name, self.axes.data)):
            raise ValueError(f"shape {whole} must be the same for all members of the group")
        expected = [self._piece(whole, dim, mesh, own).shape for dim in (join, split)]
        if expected != [operand, result]:
            raise ValueError(f"expected shapes {expected[0]} -> {expected[1]} for this group")


_GROUP = f"{INPUTS} `over` $mesh $axes"


@irdl_op_definition
class AllReduceOp(GroupOp):
    """Every member gets the reduction of all operands."""

    name = "coll.all_reduce"
    KIND: ClassVar[str] = "allreduce"
    reduction = prop_def(WordAttr)
    assembly_format = f"$reduction {_GROUP} {RESULT}"


@irdl_op_definition
class AllGatherOp(GroupOp):
    """Every member gets all operands, joined along a dimension."""

    name = "coll.all_gather"
    KIND: ClassVar[str] = "allgather"
    join = prop_def(NumberAttr)
    assembly_format = f"{_GROUP} `join` $join {RESULT}"


@irdl_op_definition
class ReduceScatterOp(GroupOp):
    """Every member gets its piece of the reduction of all operands."""

    name = "coll.reduce_scatter"
    KIND: ClassVar[str] = "reducescatter"
    reduction = prop_def(WordAttr)
    split = prop_def(NumberAttr)
    assembly_format = f"$reduction {_GROUP} `split` $split {RESULT}"


@irdl_op_definition
class AllToAllOp(GroupOp):
    """Every member gets its piece of each operand, and joins them along another dimension."""

    name = "coll.all_to_all"
    KIND: ClassVar[str] = "alltoall"
    split = prop_def(NumberAttr)
    join = prop_def(NumberAttr)
    assembly_format = f"{_GROUP} `split` $split `join` $join {RESULT}"


@irdl_op_definition
class BroadcastOp(GroupOp):
    """Every member gets the operand of the group's member `root`."""

    name = "coll.broadcast"
    KIND: ClassVar[str] = "broadcast"
    root = prop_def(NumberAttr)
    assembly_format = f"{_GROUP} `root` $root {RESULT}"


@irdl_op_definition
class ScatterOp(GroupOp):
    """Every member gets its piece of the operand of the group's member `root`."""

    name = "coll.scatter"
    KIND: ClassVar[str] = "scatter"
    root = prop_def(NumberAttr)
    split = prop_def(NumberAttr)
    assembly_format = f"{_GROUP} `root` $root `split` $split {RESULT}"


class Layout(NamedTuple):
    """A distributed tensor, and where its first element lies in an index space."""

    tensor: Distributed
    offsets: Shape

    def box(self, mesh: Mesh, rank: Rank) -> Box:
        box = shard_box(self.tensor.tensor.shape, self.tensor.placement, mesh, rank)
        return Box(tuple(a + b for a, b in zip(box.starts, self.offsets)), box.shape)


@irdl_attr_definition
class LayoutAttr(Bare[Layout]):
    """`<8x8xf32, @mesh, "S[0]"> at [0, 0]`. Offsets of zero may be left out."""

    name = "coll.layout"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Layout:
        tensor = DistTensorType.parse_parameter(parser)
        if parser.parse_optional_keyword("at"):
            return Layout(tensor, parse_extents(parser))
        return Layout(tensor, (0,) * len(tensor.tensor.shape))

    def print_parameter(self, printer: Printer) -> None:
        DistTensorType(self.data.tensor).print_parameter(printer)
        if any(offset != 0 for offset in self.data.offsets):
            printer.print_string(f" at {format_list(self.data.offsets)}")


@irdl_op_definition
class ExchangeOp(CollectiveOp):
    """Point-to-point copies that turn shards of the `source` layout into shards of the `target`.

    The target lies within the source. A rank receives only what it lacks.
    """

    name = "coll.exchange"
    KIND: ClassVar[str] = "exchange"
    source = prop_def(LayoutAttr)
    target = prop_def(LayoutAttr)
    assembly_format = f"{INPUTS} `from` $source `to` $target {RESULT}"

    def mesh_name(self) -> str:
        return self.source.data.tensor.mesh

    def group_axes(self) -> tuple[int, ...]:
        entries = self.source.data.tensor.placement.entries
        return tuple(axis for axis, entry in enumerate(entries) if isinstance(entry, int))

    def transfer(self, mesh: Mesh, sender: Rank, receiver: Rank) -> tuple[Box, Box]:
        held, wanted = self.source.data.box(mesh, sender), self.target.data.box(mesh, receiver)
        starts = tuple(map(maximum, held.starts, wanted.starts))
        shape = tuple(
            maximum(minimum(a + m, b + n) - first, 0)
            for first, a, m, b, n in zip(starts, *held, *wanted)
        )
        sent, received = (
            Box(tuple(first - origin for first, origin in zip(starts, box.starts)), shape)
            for box in (held, wanted)
        )
        return sent, received

    def check(self, mesh: Mesh) -> None:
        source, target = self.source.data, self.target.data
        if target.tensor.mesh != source.tensor.mesh:
            raise ValueError("both layouts must be on one mesh")
        if not self.group_axes():
            raise ValueError("the source is not split, so every rank can slice its own copy")
        ndim = len(source.tensor.tensor.shape)
        for layout, value in ((source, self.inputs[0]), (target, self.result)):
            tensor, _, placement = layout.tensor
            if len(tensor.shape) != ndim or len(layout.offsets) != ndim:
                raise ValueError(f"both layouts need {ndim} dimensions and as many offsets")
            if placement.check(mesh, ndim).reduction is not None:
                raise ValueError("an exchange cannot move a tensor that awaits a reduction")
            expected = local_shaped(DistTensorType(layout.tensor), mesh)
            if shaped(value) != expected:
                raise ValueError(f"a shard of '{placement}' is {expected}, not {shaped(value)}")
        for a, m, b, n in zip(
            source.offsets, source.tensor.tensor.shape, target.offsets, target.tensor.tensor.shape
        ):
            if not (is_nonnegative(b - a) and is_nonnegative(a + m - b - n)):
                raise ValueError("the target must lie within the source")


Coll = Dialect(
    "coll",
    [AllReduceOp, AllGatherOp, ReduceScatterOp, AllToAllOp, BroadcastOp, ScatterOp, ExchangeOp],
    [LayoutAttr],
)
