"""Finds the functions in global view, and the mesh on which each of their values lies."""

from collections.abc import Iterator

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.dist import ops as dist
from ...dialects.dist.calls import CallLocalOp
from ...dialects.support.building import location_of
from ...dialects.support.errors import MeshError
from ...dialects.support.shaped import DistTensorType, held_as
from ...dialects.support.symbols import unchanging
from ...dialects.verify import function_meshes, is_per_rank, on_different_meshes
from ..rewriting import tensor_functions


def locally_called(module: ModuleOp) -> set[str]:
    ops = (op for function in tensor_functions(module) for op in function.body.ops)
    return {op.callee.string_value() for op in ops if isinstance(op, CallLocalOp)}


def global_functions(module: ModuleOp) -> Iterator[tuple[func.FuncOp, list[str]]]:
    """The functions on meshes that are not yet per-rank programs, with those meshes."""
    if not dist.declared_meshes(module):
        return
    with unchanging(module):
        found = list(_global_functions(module))
    yield from found


def _global_functions(module: ModuleOp) -> Iterator[tuple[func.FuncOp, list[str]]]:
    per_shard = locally_called(module)
    for function in tensor_functions(module):
        values = (*function.args, *(value for op in function.body.ops for value in op.results))
        is_placed = any(isinstance(value.type, DistTensorType) for value in values)
        if is_placed or not (is_per_rank(function) or function.sym_name.data in per_shard):
            if names := function_meshes(function):
                yield function, names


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


def whole_gathers(function: func.FuncOp) -> Iterator[dist.RedistributeOp]:
    """Of a placed function, the moves after which every rank has all of a split tensor."""

    def is_split(value: SSAValue) -> bool:
        _, name, placement = held_as(value)
        return bool(placement.effective(dist.find_mesh(function, name)).split_axes)

    for op in function.body.ops:
        if (
            isinstance(op, dist.RedistributeOp)
            and is_split(op.inputs[0])
            and not is_split(op.result)
        ):
            yield op


def assign_meshes(function: func.FuncOp, names: list[str]) -> dict[SSAValue, str]:
    """A value lies where it is stated to, else with its operands, else with its users.

    An op that no placement comes down to is repeated on each mesh that uses it.
    """
    ops = list(function.body.ops)
    values = [*function.args, *(value for op in ops for value in op.results)]
    if len(names) == 1:
        return dict.fromkeys(values, names[0])
    homes: dict[SSAValue, str] = {
        value: dist.mesh_name(function, value.type.data.mesh)
        for value in values
        if isinstance(value.type, DistTensorType)
    }
    free: list[Operation] = []
    for op in ops[:-1]:
        used = list(dict.fromkeys(homes[x] for x in op.operands if x in homes))
        if used[1:]:
            meshes = (dist.find_mesh(op, name) for name in used[:2])
            raise MeshError(f"{op.name}: {on_different_meshes(*meshes)}", location_of(op))
        if op.results[0] not in homes and not used:
            free.append(op)
        elif op.results[0] not in homes:
            homes |= dict.fromkeys(op.results, used[0])

    def wanted(value: SSAValue) -> list[str]:
        users = (use.operation for use in value.uses)
        found = {homes[user.results[0]] for user in users if user.results}
        return [name for name in names if name in found]

    for op in reversed(free):
        first, *others = dict.fromkeys(name for x in op.results for name in wanted(x)) or names[:1]
        homes |= dict.fromkeys(op.results, first)
        for name in others:
            Rewriter.insert_op(copy := op.clone(), InsertPoint.before(op))
            homes |= dict.fromkeys(copy.results, name)
            for old, new in zip(op.results, copy.results):
                for use in list(old.uses):
                    if use.operation.results and homes[use.operation.results[0]] == name:
                        use.operation.operands[use.index] = new
    for argument in function.args:
        homes.setdefault(argument, (wanted(argument) or names)[0])
    return homes
