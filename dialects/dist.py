"""The `dist` dialect: meshes, and tensors with a global shape and a placement."""

from __future__ import annotations

from abc import ABC

from xdsl.dialects.builtin import ArrayAttr, FunctionType, StringAttr, SymbolNameConstraint
from xdsl.ir import Attribute, Dialect, Operation
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import Pure, SymbolOpInterface, SymbolTable

from .mesh import Mesh, own_coordinates, shard_box
from .shaped import BufferType, DistTensorType, Shaped, shaped
from .syntax import INPUTS, RESULT, NumbersAttr, Values, verifying

SIGNATURE = "dist.signature"
"""On a per-rank function: its type as the caller sees it, with global shapes and placements."""


@irdl_op_definition
class MeshOp(IRDLOperation):
    """A module-level grid of ranks: `dist.mesh @mesh [2, 4] names ["data", "model"]`."""

    name = "dist.mesh"
    sym_name = prop_def(SymbolNameConstraint())
    shape = prop_def(NumbersAttr)
    names = opt_prop_def(ArrayAttr[StringAttr])
    traits = traits_def(SymbolOpInterface())
    assembly_format = "$sym_name $shape (`names` $names^)? attr-dict"

    @staticmethod
    def of(name: str, mesh: Mesh) -> MeshOp:
        names = None if mesh.names is None else ArrayAttr(map(StringAttr, mesh.names))
        return MeshOp(
            properties={
                "sym_name": StringAttr(name),
                "shape": NumbersAttr(mesh.shape),
                "names": names,
            }
        )

    @property
    def mesh(self) -> Mesh:
        return Mesh(self.shape.data, None if self.names is None else [n.data for n in self.names])

    def verify_(self) -> None:
        with verifying():
            _ = self.mesh


def find_mesh(op: Operation, name: str) -> Mesh:
    found = SymbolTable.lookup_symbol(op, name)
    if not isinstance(found, MeshOp):
        raise ValueError(f"@{name} is not a mesh of this module; declare it with dist.mesh")
    return found.mesh


def local_shaped(type_: Attribute, mesh: Mesh) -> Shaped:
    """What the running rank holds of a tensor of this type."""
    if not isinstance(type_, DistTensorType):
        return shaped(type_)
    tensor, _, placement = type_.data
    box = shard_box(tensor.shape, placement, mesh, own_coordinates(mesh))
    return Shaped(box.shape, tensor.dtype)


def global_signature(function: Operation) -> FunctionType | None:
    signature = function.attributes.get(SIGNATURE)
    if signature is None or isinstance(signature, FunctionType):
        return signature
    raise ValueError(f"{SIGNATURE} must be a function type")


class PlacingOp(IRDLOperation, ABC):
    """The same global value, in the placement of the result's type."""

    inputs = var_operand_def()
    result = result_def(DistTensorType)
    traits = traits_def(Pure())
    custom_directives = (Values,)

    def verify_(self) -> None:
        with verifying():
            if len(self.inputs) != 1 or isinstance(self.inputs[0].type, BufferType):
                raise ValueError("expected one tensor operand")
            old, new = shaped(self.inputs[0]), shaped(self.result)
            if old != new:
                raise ValueError(f"the operand is {old}, so the result cannot be {new}")


@irdl_op_definition
class AnnotateOp(PlacingOp):
    """Requires a placement here. The requirement spreads to the ops before and after."""

    name = "dist.annotate"
    assembly_format = f"{INPUTS} {RESULT}"


@irdl_op_definition
class RedistributeOp(PlacingOp):
    """Moves a value into a placement. The ops before it are placed as if it were not there."""

    name = "dist.redistribute"
    assembly_format = f"{INPUTS} {RESULT}"


Dist = Dialect("dist", [MeshOp, AnnotateOp, RedistributeOp], [DistTensorType])
