"""Finds the functions in global view, and the mesh on which each of their values lies.

A function in *global view* works on whole tensors. A *per-rank* one works on one rank's shards.
"""

from collections.abc import Iterator
from functools import cache

from xdsl.builder import Builder
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.dist import ops as dist
from ...dialects.dist.calls import CallLocalOp
from ...dialects.support.building import OpBuilder
from ...dialects.support.control_flow import RegionOp, used_values
from ...dialects.support.errors import MeshError, location_of
from ...dialects.support.mesh import Placement
from ...dialects.support.shaped import DistTensorType, dist_type, held_as, shaped
from ...dialects.support.symbols import unchanging
from ...dialects.verify import function_meshes, is_per_rank, on_different_meshes
from ..rewriting import with_nested
from .control_flow import call_tree, callee_of, calls_in, defined_values, root_functions, tensors_in


def locally_called(module: ModuleOp) -> set[str]:
    """The names of the functions that a `dist.call_local` calls."""
    functions = [op for op in module.ops if isinstance(op, func.FuncOp)]
    ops = (op for function in functions for op in function.walk()) if functions[1:] else ()
    return {op.callee.string_value() for op in ops if isinstance(op, CallLocalOp)}


def global_functions(module: ModuleOp) -> list[tuple[func.FuncOp, list[str]]]:
    """The root functions on meshes that are not yet per-rank programs, with those meshes."""
    if not dist.declared_meshes(module):
        return []
    per_shard = locally_called(module)

    def is_global(root: func.FuncOp) -> bool:
        values = (value for function in call_tree(root) for value in tensors_in(function))
        is_placed = any(map(dist.stated_placement, values))
        return is_placed or not (is_per_rank(root) or root.sym_name.data in per_shard)

    with unchanging(module):
        roots = filter(is_global, root_functions(module))
        return [(root, names) for root in roots if (names := function_meshes(root))]


def whole_gathers(function: func.FuncOp) -> Iterator[dist.RedistributeOp]:
    """In a placed function or its callees, the ops that give every rank all of a split tensor."""

    def is_split(value: SSAValue) -> bool:
        _, name, placement = held_as(value)
        return bool(placement.effective(dist.find_mesh(function, name)).split_axes)

    for op in with_nested(*call_tree(function)):
        if isinstance(op, dist.RedistributeOp):
            if is_split(op.inputs[0]) and not is_split(op.result):
                yield op


MeshNames = dict[SSAValue | Operation, str]
"""The mesh on which each value lies, and each op runs."""


def _assign(op: Operation, name: str, meshes: MeshNames) -> None:
    for inner in op.walk() if op.regions else (op,):
        meshes[inner] = name
        for value in defined_values(inner):
            meshes[value] = name


def assign_meshes(function: func.FuncOp, names: list[str]) -> MeshNames:
    """A value lies where it is stated to, else with its operands, else with its users.

    An op that depends on no placed value, such as a constant, is repeated on each mesh that uses
    it. A loop, a branch or a call lies on one mesh with all that it holds. So does a scalar.
    """
    meshes: MeshNames = {}
    if len(names) == 1:
        _assign(function, names[0], meshes)
        return meshes

    def stated(values: list[SSAValue]) -> MeshNames:
        placed = (value for value in values if isinstance(value.type, DistTensorType))
        return {value: dist.mesh_name(function, held_as(value).mesh) for value in placed}

    of_callee = cache(function_meshes)
    meshes |= stated(list(function.args))
    free: list[Operation] = []
    for op in list(function.body.ops)[:-1]:
        inside = list(stated([x for inner in op.walk() for x in defined_values(inner)]).values())
        used = [meshes[value] for value in used_values(op) if value in meshes]
        if is_compound := isinstance(op, RegionOp | func.CallOp):
            used += inside + [name for call in calls_in(op) for name in of_callee(callee_of(call))]
        if (distinct := list(dict.fromkeys(used)))[1:]:
            first, second = (dist.find_mesh(op, name) for name in distinct[:2])
            problem = f"{op.name}: {on_different_meshes(first, second)}"
            if is_compound:
                problem = (
                    f"{op.name} must lie on one mesh, but uses {first} and {second}; "
                    "redistribute to one of them before it, or from it afterwards"
                )
            raise MeshError(problem, location_of(op))
        if inside or used:
            _assign(op, (inside or used)[0], meshes)
        else:
            free.append(op)

    def wanted(value: SSAValue) -> list[str]:
        found = {meshes.get(use.operation) for use in value.uses}
        return [name for name in names if name in found]

    for op in reversed(free):
        first, *others = dict.fromkeys(name for x in op.results for name in wanted(x)) or names[:1]
        _assign(op, first, meshes)
        for name in others:
            Rewriter.insert_op(copy := op.clone(), InsertPoint.before(op))
            _assign(copy, name, meshes)
            for old, new in zip(op.results, copy.results):
                for use in list(old.uses):
                    if meshes.get(use.operation) == name:
                        use.operation.operands[use.index] = new
    for argument in function.args:
        meshes.setdefault(argument, (wanted(argument) or names)[0])
    return meshes


def send_arguments(function: func.FuncOp, meshes: MeshNames) -> None:
    """An unplaced argument that several meshes use is sent from the first to the rest."""
    for argument in function.args:
        copies: dict[str, SSAValue] = {meshes[argument]: argument}
        for use in list(argument.uses) if dist.stated_placement(argument) is None else ():
            user = use.operation
            if user.parent_op() is function and isinstance(user, dist.PlacingOp | func.ReturnOp):
                continue
            if (name := meshes[user]) not in copies:
                build = OpBuilder(Builder(InsertPoint.at_start(function.body.block)), user.location)
                replicated = Placement.replicated(dist.find_mesh(function, name))
                type_ = dist_type(shaped(argument), name, replicated)
                _assign(sent := build.create(dist.RedistributeOp, (argument,), type_), name, meshes)
                copies[name] = sent.result
            user.operands[use.index] = copies[name]
