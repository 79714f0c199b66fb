"""The `coll` dialect: collectives in a per-rank program on local shapes.

A collective acts within each group of ranks that differ only along its mesh `axes`. Its operand
and result are both tensors or, once the ops around it are kernels, both buffers.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import ClassVar

from xdsl.dialects.builtin import FlatSymbolRefAttrConstr, SymbolRefAttr
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import irdl_op_definition, prop_def, result_def, traits_def, var_result_def
from xdsl.traits import EffectInstance, MemoryEffect, MemoryEffectKind, Resource

from ..dist.ops import (
    RANKS,
    SIGNATURE,
    check_group_axes,
    find_mesh,
    global_signature,
    local_shaped,
    mesh_name,
    spanned_mesh,
)
from ..interfaces import Differentiable, Mask, TensorBuilder
from ..support.building import find_function
from ..support.dtypes import check_reduction
from ..support.extents import Shape, axis_name, product, substitute_all, symbols_of
from ..support.layouts import Rank
from ..support.mesh import (
    Box,
    Mesh,
    coordinate_values,
    group_size,
    on_each_rank,
    position_in_group,
    rank_coordinates,
)
from ..support.shaped import BufferType, DistTensorType, dtype_of, shape_of, shaped, tensor_type
from ..support.syntax import (
    INPUTS,
    RESULT,
    InputsOp,
    NumberAttr,
    NumbersAttr,
    WordAttr,
    format_list,
)
from ..trace.cotangents import coarse, wide
from ..trace.reduction_derivatives import reduction_vjp
from ..trace.terms import Term

Counts = Sequence[Fraction | int]


class Network(Resource):
    def name(self) -> str:
        return "<Network>"


COMMUNICATES = frozenset({EffectInstance(MemoryEffectKind.WRITE, resource=Network())})


class MeetsOtherRanks(MemoryEffect):
    """Peers wait for the op, so only a pass that knows collectives may drop, share or move it."""

    @classmethod
    def get_effects(cls, op: Operation) -> frozenset[EffectInstance]:
        return COMMUNICATES


class CollectiveOp(InputsOp, Differentiable, ABC):
    """For gradients, each rank has its own cotangent, and the objective is the sum over ranks."""

    KIND: ClassVar[str]
    """The postcondition, as `chunk.program` names it."""
    OPERAND_COUNTS: ClassVar[tuple[int, ...]] = (1,)

    result = result_def()
    traits = traits_def(MeetsOtherRanks())

    @abstractmethod
    def mesh_name(self) -> str: ...

    @abstractmethod
    def group_axes(self) -> tuple[int, ...]: ...

    @abstractmethod
    def check(self, mesh: Mesh) -> None: ...

    @abstractmethod
    def elements_received(self, mesh: Mesh, sizes: Mapping[str, int]) -> Counts:
        """By each rank in turn, under a bandwidth-optimal algorithm."""

    def operand_mask(self, build: TensorBuilder, g: SSAValue, number: int, mask: Mask) -> Mask:
        return coarse(mask)

    def spreads(self, axis: int) -> bool:
        """Whether ranks along this mesh axis get different parts, even of equal operands."""
        return axis in self.group_axes() and self.optional("split") is not None

    def unifies(self, axis: int) -> bool:
        """Whether ranks along this mesh axis get the same, even from different first operands."""
        return axis in self.group_axes() and not self.spreads(axis)

    def optional(self, name: str) -> int | None:
        """The value of an integer property that only some collectives have."""
        value = self.properties.get(name)
        return value.data if isinstance(value, NumberAttr) else None

    def reduction_name(self) -> str | None:
        value = self.properties.get("reduction")
        return value.data if isinstance(value, WordAttr) else None

    def validate(self) -> None:
        self.expect_inputs(*self.OPERAND_COUNTS)
        types = (*self.operand_types, self.result.type)
        if any(isinstance(type_, DistTensorType) for type_ in types):
            raise ValueError("a collective works on local shapes, not on !dist.tensor")
        if len({isinstance(type_, BufferType) for type_ in types}) > 1:
            raise ValueError("the operand and the result must both be tensors or both buffers")
        if len(set(map(dtype_of, types))) > 1:
            raise ValueError("the operand and the result must have one dtype")
        if isinstance(self.result.type, BufferType) and dtype_of(self.result).kind == "c":
            raise ValueError("view a buffer of complex numbers as pairs of floats")
        self.check(find_mesh(self, self.mesh_name()))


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
        """The part of the sender's operand that goes to the receiver, and where it lands."""
        operand = substitute_all(shape_of(self.inputs[0]), coordinate_values(sender))
        result = substitute_all(shape_of(self.result), coordinate_values(receiver))
        return (
            self._piece(operand, self.optional("split"), mesh, receiver),
            self._piece(result, self.optional("join"), mesh, sender),
        )

    def elements_received(self, mesh: Mesh, sizes: Mapping[str, int]) -> Counts:
        """The result, less what the rank sends to itself. Each peer adds to a reduction."""
        rank, count = rank_coordinates(mesh), group_size(mesh, self.axes.data)
        results = on_each_rank(product(shape_of(self.result)), mesh, sizes)
        if self.reduction_name() is not None:
            # An all-reduce is a reduce-scatter and then an all-gather of the pieces.
            share = Fraction(2, count) if self.optional("split") is None else 1
            return [share * (count - 1) * result for result in results]
        if (root := self.optional("root")) is not None:
            positions = on_each_rank(position_in_group(mesh, self.axes.data), mesh, {})
            return [result * (position != root) for result, position in zip(results, positions)]
        kept = on_each_rank(product(self.transfer(mesh, rank, rank)[1].shape), mesh, sizes)
        return [result - held for result, held in zip(results, kept)]

    def check(self, mesh: Mesh) -> None:
        check_group_axes(self.axes.data, mesh)
        if (reduction := self.reduction_name()) is not None:
            check_reduction(reduction)
        rank = rank_coordinates(mesh)
        root = self.optional("root")
        if root is not None and not 0 <= root < group_size(mesh, self.axes.data):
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
        expected = [self._piece(whole, dim, mesh, rank).shape for dim in (join, split)]
        if expected != [operand, result]:
            raise ValueError(f"expected shapes {expected[0]} -> {expected[1]} for this group")

    def _back(
        self, build: TensorBuilder, kind: type[GroupOp], x: SSAValue, **properties: Attribute
    ) -> SSAValue:
        """A collective in the same groups, whose result has the shape of this one's operand."""
        type_ = tensor_type(shape_of(self.inputs[0]), dtype_of(x))
        return build.value(kind, [x], type_, mesh=self.mesh, axes=self.axes, **properties)

    def _of_root(self, build: TensorBuilder, total: SSAValue) -> SSAValue:
        """Only the root's operand was used."""
        position = position_in_group(find_mesh(self, self.mesh_name()), self.axes.data)
        is_root = build.apply("equal", *map(build.extent, (position, self.optional("root") or 0)))
        return build.where(is_root, total, build.full((), dtype_of(total), 0))

    def _of_reduced(self, build: TensorBuilder, total: SSAValue) -> SSAValue:
        """From the cotangent of the reduction of all operands, that of this rank's."""
        if (reduction := self.reduction_name()) is None or reduction == "sum":
            return total

        def totals(name: str, parts: Sequence[Term]) -> list[Term]:
            value = self._back(build, AllReduceOp, parts[0].value, reduction=WordAttr(name))
            return [Term(build, value)]

        parts = [wide(build, self.inputs[0])]
        results = totals(reduction, parts)
        return reduction_vjp(reduction, [Term(build, total)], parts, results, totals)[0].value


_SUM = WordAttr("sum")
_GROUP = f"{INPUTS} `over` $mesh $axes"


@irdl_op_definition
class AllReduceOp(GroupOp):
    """Every member gets the reduction of all operands."""

    name = "coll.all_reduce"
    KIND: ClassVar[str] = "allreduce"
    reduction = prop_def(WordAttr)
    assembly_format = f"$reduction {_GROUP} {RESULT}"

    def vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> SSAValue:
        return self._of_reduced(build, self._back(build, AllReduceOp, cotangent, reduction=_SUM))


@irdl_op_definition
class AllGatherOp(GroupOp):
    """Every member gets all operands, joined along a dimension."""

    name = "coll.all_gather"
    KIND: ClassVar[str] = "allgather"
    join = prop_def(NumberAttr)
    assembly_format = f"{_GROUP} `join` $join {RESULT}"

    def vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> SSAValue:
        return self._back(build, ReduceScatterOp, cotangent, reduction=_SUM, split=self.join)


@irdl_op_definition
class ReduceScatterOp(GroupOp):
    """Every member gets its piece of the reduction of all operands."""

    name = "coll.reduce_scatter"
    KIND: ClassVar[str] = "reducescatter"
    reduction = prop_def(WordAttr)
    split = prop_def(NumberAttr)
    assembly_format = f"$reduction {_GROUP} `split` $split {RESULT}"

    def vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> SSAValue:
        return self._of_reduced(build, self._back(build, AllGatherOp, cotangent, join=self.split))


@irdl_op_definition
class AllToAllOp(GroupOp):
    """Every member gets its piece of each operand, and joins them along another dimension."""

    name = "coll.all_to_all"
    KIND: ClassVar[str] = "alltoall"
    split = prop_def(NumberAttr)
    join = prop_def(NumberAttr)
    assembly_format = f"{_GROUP} `split` $split `join` $join {RESULT}"

    def vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> SSAValue:
        return self._back(build, AllToAllOp, cotangent, split=self.join, join=self.split)


@irdl_op_definition
class BroadcastOp(GroupOp):
    """Every member gets the operand of the group's member `root`."""

    name = "coll.broadcast"
    KIND: ClassVar[str] = "broadcast"
    root = prop_def(NumberAttr)
    assembly_format = f"{_GROUP} `root` $root {RESULT}"

    def vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> SSAValue:
        return self._of_root(build, self._back(build, AllReduceOp, cotangent, reduction=_SUM))


@irdl_op_definition
class ScatterOp(GroupOp):
    """Every member gets its piece of the operand of the group's member `root`."""

    name = "coll.scatter"
    KIND: ClassVar[str] = "scatter"
    root = prop_def(NumberAttr)
    split = prop_def(NumberAttr)
    assembly_format = f"{_GROUP} `root` $root `split` $split {RESULT}"

    def vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> SSAValue:
        return self._of_root(build, self._back(build, AllGatherOp, cotangent, join=self.split))


@irdl_op_definition
class RunOp(InputsOp):
    """In a function that spans meshes, has the ranks of one of them call a per-rank function."""

    name = "coll.run"
    outputs = var_result_def()
    callee = prop_def(FlatSymbolRefAttrConstr)
    mesh = prop_def(FlatSymbolRefAttrConstr)
    traits = traits_def(MeetsOtherRanks())
    assembly_format = f"$callee `(` {INPUTS} `)` `on` $mesh attr-dict (`:` type($outputs)^)?"

    def validate(self) -> None:
        values = (*self.operands, *self.results)
        check_stage(self, self.callee, self.mesh, values, len(self.operands))


def check_stage(
    op: Operation,
    callee: SymbolRefAttr,
    mesh: SymbolRefAttr,
    values: Sequence[SSAValue],
    count: int,
) -> None:
    """`values` are `count` arguments and then the results."""
    stage, ranks = find_function(op, callee), spanned_mesh(op)
    types = global_signature(stage)
    if ranks is None or types is None or spanned_mesh(stage) is not None:
        raise ValueError(f"only a function with {RANKS} runs others, which need a {SIGNATURE}")
    stated, name = [*types.inputs, *types.outputs], mesh_name(op, mesh.string_value())
    if any(not isinstance(t, DistTensorType) or mesh_name(op, t.data.mesh) != name for t in stated):
        raise ValueError(f"all arguments and results of {callee} must lie on {mesh}")
    expected = [local_shaped(type_, op, find_mesh(op, ranks)) for type_ in stated]
    if list(map(shaped, values)) != expected or count != len(types.inputs):
        raise ValueError(f"the arguments and results must be {format_list(expected)}")


GROUP_OPS = (AllReduceOp, AllGatherOp, ReduceScatterOp, AllToAllOp, BroadcastOp, ScatterOp)
