"""The `dist` dialect: meshes, and tensors with a global shape and a placement."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects import func
from xdsl.dialects.builtin import (
    ArrayAttr,
    FlatSymbolRefAttrConstr,
    FunctionType,
    StringAttr,
    SymbolNameConstraint,
    SymbolRefAttr,
)
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def, result_def, traits_def
from xdsl.traits import Pure, SymbolOpInterface

from ..interfaces import Cotangent, Differentiable, Mask, TensorBuilder
from ..support.mesh import Box, Mesh, Placement, held_shape, rank_coordinates, same_grid
from ..support.shaped import (
    BufferType,
    DistTensorType,
    Shaped,
    dist_type,
    held_as,
    placement_of,
    shaped,
)
from ..support.symbols import enclosing, find_symbol, outermost
from ..support.syntax import INPUTS, RESULT, InputsOp, NumberAttr, NumbersAttr, ValidatedOp
from ..trace.cotangents import coarse
from ..trace.windows import WindowCotangent

SIGNATURE = "dist.signature"
"""On a per-rank function: its type as the caller sees it, with global shapes and placements."""

RANKS = "dist.ranks"
"""On a per-rank function that spans several meshes: a mesh of all their devices."""


@irdl_op_definition
class MeshOp(ValidatedOp):
    """A grid of ranks: `dist.mesh @mesh [2, 2] names ["x", "y"] devices [4, 5, 6, 7]`."""

    name = "dist.mesh"
    sym_name = prop_def(SymbolNameConstraint())
    shape = prop_def(NumbersAttr)
    names = opt_prop_def(ArrayAttr[StringAttr])
    devices = opt_prop_def(NumbersAttr)
    traits = traits_def(SymbolOpInterface())
    assembly_format = "$sym_name $shape (`names` $names^)? (`devices` $devices^)? attr-dict"

    @staticmethod
    def of(name: str, mesh: Mesh) -> MeshOp:
        is_plain = mesh.devices == range(mesh.size)
        return MeshOp(
            properties={
                "sym_name": StringAttr(name),
                "shape": NumbersAttr(mesh.shape),
                "names": None if mesh.names is None else ArrayAttr(map(StringAttr, mesh.names)),
                "devices": None if is_plain else NumbersAttr(tuple(mesh.devices)),
            }
        )

    @property
    def mesh(self) -> Mesh:
        names = None if self.names is None else [name.data for name in self.names]
        return Mesh(self.shape.data, names, None if self.devices is None else self.devices.data)

    def validate(self) -> None:
        _ = self.mesh


def declared_meshes(op: Operation) -> list[MeshOp]:
    """Those of the module that is or holds the op."""
    return outermost(op, MeshOp)


def _declaration(op: Operation, name: str) -> MeshOp:
    found = find_symbol(op, name)
    if isinstance(found, MeshOp) and found.parent_op() is op.get_toplevel_object():
        return found
    declared = declared_meshes(op)
    for mesh_op in declared:
        if mesh_op.sym_name.data == name:
            return mesh_op
    position = re.fullmatch(r"mesh\[([0-9]+)\]", name)
    if position and int(position[1]) < len(declared):
        return declared[int(position[1])]
    known = ", ".join(
        f"@{mesh_op.sym_name.data} or mesh[{n}]" for n, mesh_op in enumerate(declared)
    )
    advice = f"use {known}, or " if known else ""
    shown = name if position else f"@{name}"
    raise ValueError(f"{shown} is not a mesh of this module; {advice}declare it with dist.mesh")


def find_mesh(op: Operation, name: str) -> Mesh:
    """By its name, or as `mesh[0]` by its position."""
    return _declaration(op, name).mesh


def mesh_name(op: Operation, name: str) -> str:
    """The one name for all spellings of a mesh, and for all meshes with the same grid."""
    mesh = find_mesh(op, name)
    return next(
        mesh_op.sym_name.data for mesh_op in declared_meshes(op) if same_grid(mesh_op.mesh, mesh)
    )


def spanned_mesh(op: Operation | None) -> str | None:
    """The `dist.ranks` of the function that is or holds the op."""
    function = enclosing(op, func.FuncOp)
    stated = None if function is None else function.attributes.get(RANKS)
    if stated is not None and not isinstance(stated, SymbolRefAttr):
        raise ValueError(f"{RANKS} must name a mesh")
    return None if stated is None else stated.string_value()


def local_shaped(type_: Attribute, op: Operation, ranks: Mesh) -> Shaped:
    """What the running one of `ranks` holds of a tensor of this type."""
    if not isinstance(type_, DistTensorType):
        return shaped(type_)
    tensor, mesh, placement = type_.data
    return Shaped(held_shape(tensor.shape, placement, find_mesh(op, mesh), ranks), tensor.dtype)


def check_group_axes(axes: Sequence[int], mesh: Mesh) -> None:
    if not axes or list(axes) != sorted(set(axes) & set(range(len(mesh.shape)))):
        raise ValueError(f"axes {list(axes)} are not increasing axes of the mesh {mesh.shape}")


def global_signature(function: Operation) -> FunctionType | None:
    signature = function.attributes.get(SIGNATURE)
    if signature is None or isinstance(signature, FunctionType):
        return signature
    raise ValueError(f"{SIGNATURE} must be a function type")


def stated_placement(value: SSAValue) -> Placement | None:
    return value.type.data.placement if isinstance(value.type, DistTensorType) else None


class ConstrainingOp(InputsOp, ABC):
    """An op that leaves sharding no choice. Its results lie as their types state."""

    PROPAGATES: ClassVar[bool] = True
    """Whether earlier ops may be split so as to give the operands as it takes them."""

    @abstractmethod
    def operand_placements(self, mesh: Mesh) -> list[Placement]: ...


def nearest_mesh(value: SSAValue) -> str | None:
    """That of the nearest placement that is stated on the value or before it."""
    values, seen = [value], {value}
    for earlier in values:
        if isinstance(earlier.type, DistTensorType):
            return earlier.type.data.mesh
        if isinstance(earlier.owner, Operation):
            values += (x for x in earlier.owner.operands if x not in seen)
            seen.update(earlier.owner.operands)
    return None


def placed_like(build: TensorBuilder, cotangent: SSAValue, like: Attribute) -> SSAValue:
    """A cotangent lies as its value does, once that is reduced."""
    if not isinstance(like, DistTensorType):
        return cotangent
    type_ = dist_type(shaped(cotangent), like.data.mesh, like.data.placement.reduced())
    return build.value(AnnotateOp, [cotangent], type_)


class PlacingOp(ConstrainingOp, Differentiable, ABC):
    """The same global value, in the placement of the result's type."""

    result = result_def(DistTensorType)
    traits = traits_def(Pure())
    assembly_format = f"{INPUTS} {RESULT}"

    def operand_placements(self, mesh: Mesh) -> list[Placement]:
        return [placement_of(self.result)]

    def validate(self) -> None:
        if len(self.inputs) != 1 or isinstance(self.inputs[0].type, BufferType):
            raise ValueError("expected one tensor operand")
        old, new = shaped(self.inputs[0]), shaped(self.result)
        if old != new:
            raise ValueError(f"the operand is {old}, so the result cannot be {new}")


@irdl_op_definition
class AnnotateOp(PlacingOp):
    """Requires a placement here. The requirement spreads to the ops before and after."""

    name = "dist.annotate"

    def vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> SSAValue:
        return placed_like(build, cotangent, self.result.type)

    def operand_mask(self, build: TensorBuilder, g: SSAValue, number: int, mask: Mask) -> Mask:
        return mask


@irdl_op_definition
class RedistributeOp(PlacingOp):
    """Moves a value into a placement, on any mesh. Nothing before it is split because of it."""

    name = "dist.redistribute"
    PROPAGATES: ClassVar[bool] = False

    def vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> SSAValue:
        """Within a mesh, propagation is left to find where the cotangent should lie."""
        source = nearest_mesh(self.inputs[0]) if declared_meshes(self)[1:] else None
        if source is None or mesh_name(self, source) == mesh_name(self, held_as(self.result).mesh):
            return cotangent
        stated = stated_placement(self.inputs[0]) or Placement.replicated(find_mesh(self, source))
        type_ = dist_type(shaped(cotangent), source, stated.reduced())
        return build.value(RedistributeOp, [cotangent], type_)

    def operand_mask(self, build: TensorBuilder, g: SSAValue, number: int, mask: Mask) -> Mask:
        return coarse(mask)


@irdl_op_definition
class ReplicaToShardOp(ConstrainingOp, Differentiable):
    """Each rank of a group keeps its own piece of its copy. Nothing is communicated.

    A distributed result has the operand's shape. A plain one, in a per-rank function, is the piece.
    """

    name = "dist.redistribute_replica_to_shard"
    result = result_def()
    mesh = prop_def(FlatSymbolRefAttrConstr)
    axes = prop_def(NumbersAttr)
    split = prop_def(NumberAttr)
    traits = traits_def(Pure())
    assembly_format = f"{INPUTS} `over` $mesh $axes `split` $split {RESULT}"

    def piece(self) -> Box:
        mesh, whole = find_mesh(self, self.mesh.string_value()), shaped(self.inputs[0]).shape
        return Box.whole(whole).cut(self.split.data, self.axes.data, mesh, rank_coordinates(mesh))

    def operand_placements(self, mesh: Mesh) -> list[Placement]:
        return [placement_of(self.result).with_entry(self.axes.data, None)]

    def vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> Cotangent:
        is_global = isinstance(self.result.type, DistTensorType)
        return cotangent if is_global else WindowCotangent(cotangent, self.piece().starts)

    def operand_mask(self, build: TensorBuilder, g: SSAValue, number: int, mask: Mask) -> Mask:
        return coarse(mask)

    def validate(self) -> None:
        if len(self.inputs) != 1 or isinstance(self.inputs[0].type, BufferType):
            raise ValueError("expected one tensor operand")
        check_group_axes(self.axes.data, find_mesh(self, self.mesh.string_value()))
        old, new, dim = self.inputs[0].type, self.result.type, self.split.data
        whole = shaped(old)
        if not 0 <= dim < len(whole.shape):
            raise ValueError(f"dimension {dim} is out of range for shape {whole.shape}")
        if isinstance(new, DistTensorType):
            self._check_placements(old, new)
        elif isinstance(old, DistTensorType) or isinstance(new, BufferType):
            raise ValueError("the operand and the result must be the same kind of tensor")
        elif shaped(new) != (piece := Shaped(self.piece().shape, whole.dtype)):
            raise ValueError(f"a piece of {whole} is {piece}, not {shaped(new)}")

    def _check_placements(self, old: Attribute, new: DistTensorType) -> None:
        tensor, mesh, placement = new.data
        axes, dim = self.axes.data, self.split.data
        meshes = [mesh, self.mesh.string_value()]
        meshes += [old.data.mesh] if isinstance(old, DistTensorType) else []
        if len({mesh_name(self, name) for name in meshes}) > 1:
            raise ValueError("it stays on one mesh; use dist.redistribute to reach another")
        if tensor != shaped(old):
            raise ValueError(f"the operand is {shaped(old)}, so the result cannot be {tensor}")
        if placement.axes_of(dim)[-len(axes) :] != axes:
            raise ValueError(f"axes {list(axes)} must be the last to split dimension {dim}")
        (needed,) = self.operand_placements(find_mesh(self, mesh))
        if isinstance(old, DistTensorType) and old.data.placement != needed:
            raise ValueError(
                f"the operand must be '{needed}', not '{old.data.placement}'; "
                "use dist.redistribute, which may communicate"
            )
