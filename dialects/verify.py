"""Verifies a module, reporting the first fault at its op's place."""

from collections.abc import Callable, Sequence

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.traits import IsolatedFromAbove
from xdsl.utils.exceptions import VerifyException

from .building import location_of
from .chunk import LaunchOp
from .coll import CollectiveOp
from .dist import MeshOp, find_mesh, global_signature, local_shaped
from .errors import CompileError, Location
from .extents import axis_number, symbols_of
from .in_place import check_in_place
from .mesh import SINGLE, Mesh
from .shaped import DistTensorType, is_shaped, shaped

Locator = Callable[[Operation], Location | None]


def verify_module(module: ModuleOp, locate: Locator = location_of) -> None:
    names: set[Attribute] = set()
    for op in module.ops:
        if (name := op.get_attr_or_prop("sym_name")) in names:
            raise CompileError(f"a symbol named {name} is already defined", locate(op))
        if name is not None:
            names.add(name)
    _verify(module, set(), locate)


def _verify(op: Operation, visible: set[SSAValue], locate: Locator) -> None:
    try:
        if any(operand not in visible for operand in op.operands):
            raise ValueError("an operand is used before its definition, or outside its region")
        for value in (*op.results, *(a for r in op.regions for b in r.blocks for a in b.args)):
            _check_type(op, value.type)
        inner = set[SSAValue]() if op.has_trait(IsolatedFromAbove) else visible
        for region in op.regions:
            # Between blocks, dominance is left to LLVM's verifier.
            if len(region.blocks) > 1:
                inner.update(v for b in region.blocks for o in b.ops for v in o.results)
            inner.update(argument for block in region.blocks for argument in block.args)
            for block in region.blocks:
                for nested in block.ops:
                    _verify(nested, inner, locate)
                if block.last_op is None and isinstance(op, func.FuncOp):
                    raise ValueError("the body must end with func.return")
        op.verify(verify_nested_ops=False)
        if isinstance(op, func.FuncOp):
            _check_signature(op)
    except (VerifyException, ValueError) as error:
        raise CompileError(f"{op.name}: {error}", locate(op)) from None
    visible.update(op.results)


def _check_type(op: Operation, type_: Attribute) -> None:
    if isinstance(type_, DistTensorType):
        tensor, mesh, placement = type_.data
        placement.check(find_mesh(op, mesh), len(tensor.shape))
        if any(axis_number(name) is not None for name in symbols_of(*tensor.shape)):
            raise ValueError("a global shape cannot depend on a rank's coordinates")


def function_mesh(function: Operation) -> tuple[str, Mesh] | None:
    """The mesh that a function runs on: the one it names, or else the module's only one."""
    signature = global_signature(function)
    types = [] if signature is None else [*signature.inputs, *signature.outputs]
    types += [arg.type for block in function.regions[0].blocks for arg in block.args]
    names: set[str] = set()
    for op in function.walk():
        types += op.result_types
        if isinstance(op, CollectiveOp):
            names.add(op.mesh_name())
        elif isinstance(op, LaunchOp):
            names.add(op.mesh.string_value())
    names |= {type_.data.mesh for type_ in types if isinstance(type_, DistTensorType)}
    if len(names) > 1:
        raise ValueError(f"a function runs on one mesh, but this one uses {sorted(names)}")
    if not names and function.parent is not None:
        names = {op.sym_name.data for op in function.parent.ops if isinstance(op, MeshOp)}
    return next(((name, find_mesh(function, name)) for name in names if len(names) == 1), None)


def _check_signature(function: func.FuncOp) -> None:
    found = function_mesh(function)
    check_in_place(function, function.function_type, on_mesh=found is not None)
    signature = global_signature(function)
    if signature is None:
        return
    mesh = SINGLE if found is None else found[1]

    def check(what: str, stated: Sequence[Attribute], local: Sequence[Attribute]) -> None:
        if len(stated) != len(local) or not all(map(is_shaped, (*stated, *local))):
            raise ValueError(f"dist.signature must list one tensor for each {what}")
        for number, (whole, held) in enumerate(zip(stated, local)):
            _check_type(function, whole)
            if local_shaped(whole, mesh) != shaped(held):
                raise ValueError(
                    f"{what} {number} is {shaped(held)}, but a shard of {whole} "
                    f"is {local_shaped(whole, mesh)}"
                )

    check("argument", signature.inputs.data, function.function_type.inputs.data)
    check("result", signature.outputs.data, function.function_type.outputs.data)
