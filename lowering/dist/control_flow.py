"""Loops and calls, as the passes on meshes see them.

A function and all that it calls are placed together, so values flow across calls just as they do
around loops. Costs are weighed by how often each block runs.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

from xdsl.dialects import arith, func, scf
from xdsl.dialects.builtin import IntegerAttr, ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.stack.ops import EmptyOp, family_of
from ...dialects.support.building import find_function, refuse
from ...dialects.support.control_flow import (
    DataFlowEdge,
    LoopOp,
    Operand,
    RegionOp,
    data_flow_edges,
    inner_blocks,
)
from ...dialects.support.shaped import is_shaped
from ...dialects.support.sizes import inherit_sizes
from ..rewriting import SymbolNames, callees_first, tensor_functions, with_nested

_PRIVATE = StringAttr("private")


def defining_block(value: SSAValue) -> Block | None:
    return value.owner if isinstance(value.owner, Block) else value.owner.parent


def defined_values(op: Operation) -> list[SSAValue]:
    """Its results, and the arguments of its blocks."""
    return [*op.results, *(argument for block in inner_blocks(op) for argument in block.args)]


def tensors_in(function: func.FuncOp) -> list[SSAValue]:
    """All that it defines, at any depth."""
    return [x for op in with_nested(function) for x in defined_values(op) if is_shaped(x.type)]


def calls_in(op: Operation) -> list[func.CallOp]:
    """Those that it is or holds."""
    return [call for call in with_nested(op) if type(call) is func.CallOp]


def callee_of(call: func.CallOp) -> func.FuncOp:
    callee = find_function(call, call.callee)
    if len(callee.body.blocks) != 1:
        raise refuse(call, f"on a mesh, {call.callee} needs a body of one block")
    if not all(map(is_shaped, (*call.operand_types, *call.result_types))):
        problem = "takes or gives scalars; run trace-legalize-scalars first"
        raise refuse(call, f"{call.callee} {problem}")
    return callee


def call_tree(root: func.FuncOp) -> list[func.FuncOp]:
    """The function and all that it calls, directly or not. Each comes after all its callers."""
    return callees_first([root], lambda caller: {callee_of(x): x for x in calls_in(caller)})[::-1]


def root_functions(module: ModuleOp) -> list[func.FuncOp]:
    """The functions on tensors but those that are private and that a `func.call` names."""
    functions = list(tensor_functions(module))
    private = {function for function in functions if function.sym_visibility == _PRIVATE}
    calls = (call for function in functions for call in calls_in(function)) if private else ()
    callees = {find_function(call, call.callee) for call in calls} & private
    return [function for function in functions if function not in callees]


def separate_callees(module: ModuleOp, meshes: Mapping[SSAValue | Operation, str]) -> None:
    """Copy callees until each serves one root function on one mesh, and can be placed for that.

    `meshes` has the mesh of each call in a root function that is in global view. A callee inherits
    what its root states of the symbols' sizes.
    """
    roots, names = root_functions(module), SymbolNames(module.ops)
    taken, versions = set(roots), dict[tuple[func.FuncOp, Hashable], func.FuncOp]()
    pending = [(call, (root, meshes.get(call))) for root in roots for call in calls_in(root)]
    for call, context in pending:
        callee = version = callee_of(call)
        if (callee, context) not in versions:
            if callee in taken:
                version = callee.clone()
                version.sym_name = StringAttr(names.fresh(callee.sym_name.data))
                version.sym_visibility = _PRIVATE
                Rewriter.insert_op(version, InsertPoint.after(callee))
            taken.add(version)
            inherit_sizes(version, root=context[0])
            versions[callee, context] = versions[version, context] = version
            pending += ((inner, context) for inner in calls_in(version))
        call.callee = SymbolRefAttr(versions[callee, context].sym_name)


def edges_in(functions: Sequence[func.FuncOp]) -> Iterator[tuple[Operation, DataFlowEdge]]:
    """The data-flow edges of a call tree, each with the loop, branch or callee that it belongs to.

    An argument of a callee is one edge from the operands of all its calls, and likewise a result.
    So is the way through a stack, which belongs to its `stack.empty`, and may lack either end.
    """
    calls: dict[func.FuncOp, list[func.CallOp]] = defaultdict(list)
    for op in with_nested(*functions):
        if isinstance(op, func.CallOp):
            calls[callee_of(op)].append(op)
        elif isinstance(op, RegionOp):
            yield from ((op, edge) for edge in data_flow_edges(op))
        elif isinstance(op, EmptyOp):
            pushes, pops = family_of(op)
            sources = tuple(Operand(push, 1) for push in pushes)
            yield op, DataFlowEdge(sources, tuple(pop.element for pop in pops))
    for callee, sites in calls.items():
        terminator = callee.body.block.last_op
        assert terminator is not None
        for n, argument in enumerate(callee.args):
            yield callee, DataFlowEdge(tuple(Operand(call, n) for call in sites), (argument,))
        for n, results in enumerate(zip(*(call.results for call in sites))):
            yield callee, DataFlowEdge((Operand(terminator, n),), results)


def constant_integer(value: SSAValue) -> int | None:
    op = value.owner
    if isinstance(op, arith.ConstantOp) and isinstance(op.value, IntegerAttr):
        return op.value.value.data
    return constant_integer(op.input) if isinstance(op, arith.IndexCastOp) else None


def trip_count(loop: LoopOp) -> int | None:
    """None unless it is an `scf.for` with constant bounds."""
    if not isinstance(loop, scf.ForOp):
        return None
    first, limit, step = map(constant_integer, (loop.lb, loop.ub, loop.step))
    if first is None or limit is None or step is None or step < 1:
        return None
    return max(-((first - limit) // step), 0)


def run_counts(
    functions: Sequence[func.FuncOp], trips: Callable[[LoopOp], int]
) -> Counter[Block | None]:
    """How often each block of a call tree runs, if both arms of every branch do."""
    counts = Counter[Block | None]({functions[0].body.block: 1})
    for op in with_nested(*functions):
        if isinstance(op, func.CallOp):
            counts[callee_of(op).body.block] += counts[op.parent]
        for block in inner_blocks(op) if isinstance(op, RegionOp) else ():
            counts[block] = counts[op.parent] * (trips(op) if isinstance(op, LoopOp) else 1)
    return counts


def hoisting_point(user: Operation, value: SSAValue) -> Operation:
    """The outermost loop around the user that the value comes from outside of, or else the user."""
    point = op = user
    home = defining_block(value)
    while op.parent is not home and (parent := op.parent_op()) is not None:
        op = parent
        point = op if isinstance(op, LoopOp) else point
    return point
