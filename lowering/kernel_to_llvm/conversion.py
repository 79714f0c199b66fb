"""`convert-kernel-to-llvm`: the order in which functions are converted, and their entry points."""

from collections.abc import Collection
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, FunctionType, ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.passes import ModulePass

from ...dialects.dist import ops as dist
from ...dialects.kernel.functions import EnterOp
from ...dialects.kernel.ops import AllocOp, root_of
from ...dialects.kernel.tasks import LaunchOp
from ...dialects.support import entry_points
from ...dialects.support.abi import ARGUMENT_NAMES, PREFIX, ContextWord
from ...dialects.support.building import find_function, refuse
from ...dialects.support.control_flow import nested_ops
from ...dialects.support.cores import SOURCE
from ...dialects.support.extents import axis_number, symbols_of
from ...dialects.support.in_place import IN_PLACE, in_place_pairs
from ...dialects.support.mesh import SINGLE
from ...dialects.support.shaped import BufferType, shape_of, shaped, tensor_type
from ...dialects.support.syntax import ExtentAttr, NumbersAttr
from ...dialects.verify import function_mesh
from ..llvm.builder import POINTER, STATUS, Declarations, stem_for
from ..llvm.calls import callee_symbol, convert_function
from ..llvm.converter import Values
from ..llvm.functions import TaskConverter, declare_core
from ..rewriting import callees_first, entry_functions, unexpected
from .converter import PASS_NAME, BufferConverter, Summary, illegal
from .overwrites import first_overwrite, may_loop
from .patterns import add_launcher
from .regions import EntryConverter, call_symbol

Started = tuple[EntryConverter, Values]
"""A function under construction, and the addresses of its arena, its arguments and its results."""


def _result_allocations(function: func.FuncOp, build: BufferConverter) -> list[SSAValue]:
    terminator = function.body.block.last_op
    assert terminator is not None
    roots, pairs = list[SSAValue](), in_place_pairs(function)
    for number, result in enumerate(terminator.operands):
        if not isinstance(result.type, BufferType):
            raise unexpected(terminator, PASS_NAME, "lower-to-chunk")
        root = root_of(result)
        if isinstance(root.owner, Operation) and root.owner.dialect_name() == "coll":
            raise illegal(root.owner)
        if number in pairs:
            if result is not function.args[pairs[number]]:
                raise refuse(terminator, f"result {number} must be argument {pairs[number]}")
        elif not isinstance(root.owner, AllocOp) or root in roots:
            raise refuse(terminator, "each result must be a kernel.alloc of its own")
        slack = shaped(result).bytes - shaped(root).bytes
        build.require(terminator, slack, "a result must be its whole allocation")
        roots.append(root)
    return roots


def _description(function: func.FuncOp, summary: Summary, module: ModuleOp) -> dict[str, Attribute]:
    """The attributes from which `entry_points.read_signature` learns how to call the function."""
    local = function.function_type
    signature = dist.global_signature(function) or FunctionType.from_lists(
        *([tensor_type(*shaped(t)) for t in types] for types in (local.inputs, local.outputs))
    )
    extents = [e for type_ in (*signature.inputs, *signature.outputs) for e in shape_of(type_)]
    if any(axis_number(name) is not None for name in symbols_of(*extents)):
        raise refuse(function, "shapes that differ between ranks need a dist.signature")
    for name in sorted(symbols_of(*extents, summary.arena_bytes)):
        if axis_number(name) is None:
            entry_points.symbol_position(module, name)
    attributes = {dist.SIGNATURE: signature, entry_points.ARENA: ExtentAttr(summary.arena_bytes)}
    if any(names := [argument.name_hint or "" for argument in function.args]):
        attributes[ARGUMENT_NAMES] = ArrayAttr(list(map(StringAttr, names)))
    attributes |= {k: x for k, x in function.attributes.items() if k in (IN_PLACE, ARGUMENT_NAMES)}
    if (found := function_mesh(function)) is not None:
        attributes[entry_points.MESH] = SymbolRefAttr(found[0])
        if summary.shared and found[1].size > 1:
            attributes[entry_points.SHARED] = NumbersAttr(summary.shared)
    return attributes


def _start_entry_point(function: func.FuncOp, declarations: Declarations) -> Started:
    symbol = PREFIX + function.sym_name.data
    build = EntryConverter(declarations, symbol, (), STATUS, function.location, "external")
    arena = build.word(build.context, ContextWord.ARENA, POINTER)
    table = build.word(build.context, ContextWord.BUFFERS, POINTER)
    count = len(function.args) + len(function.function_type.outputs)
    return build, [arena, *(build.word(table, number, POINTER) for number in range(count))]


def _start_callee(function: func.FuncOp, declarations: Declarations) -> Started:
    types = [POINTER] * (1 + len(function.args) + len(function.function_type.outputs))
    symbol = call_symbol(function.sym_name.data)
    build = EntryConverter(declarations, symbol, types, STATUS, function.location)
    build.mark("no_inline")
    return build, build.arguments


def _convert_body(
    function: func.FuncOp, build: EntryConverter, addresses: Values, summaries: dict[str, Summary]
) -> Summary:
    (arena, *pointers), block = addresses, function.body.block
    _, mesh = function_mesh(function) or (None, SINGLE)
    build.begin(mesh, arena, summaries)
    buffers = [*function.args, *_result_allocations(function, build)]
    build.values.update(zip(buffers, pointers))
    build.overwrite = first_overwrite(function, summaries)
    return Summary(
        build.convert_body(block),
        tuple(number for number, buffer in enumerate(buffers) if buffer in build.shared),
        any(may_loop(op, summaries) for op in nested_ops(block)),
    )


def _convert_entries(functions: Collection[func.FuncOp], declarations: Declarations) -> None:
    """Callees come first, as a caller must know the size of their arenas."""
    calls = [op for x in functions for op in nested_ops(x.body.block) if isinstance(op, EnterOp)]
    called = {call.callee.string_value() for call in calls if call.mesh is None}
    entered = {call.callee.string_value() for call in calls if call.mesh is not None}
    summaries: dict[str, Summary] = {}
    for function in callees_first(functions, _calls_of):
        is_callee = (name := function.sym_name.data) in called
        start = _start_callee if is_callee else _start_entry_point
        build, pointers = start(function, declarations)
        summaries[name] = summary = _convert_body(function, build, pointers, summaries)
        if is_callee:  # It gets an entry point as well, if anything else may run it.
            if function.sym_visibility == StringAttr("private") and name not in entered:
                continue
            build, pointers = _start_entry_point(function, declarations)
            call = build.call(call_symbol(name), build.context, *pointers, result=STATUS)
            build.leave(*call.results)
        build.function.attributes |= _description(function, summary, declarations.module)


def _calls_of(function: func.FuncOp) -> dict[func.FuncOp, Operation]:
    calls = (op for op in nested_ops(function.body.block) if isinstance(op, EnterOp))
    return {find_function(call, call.callee): call for call in calls}


def _convert_tasks(functions: list[func.FuncOp], declarations: Declarations) -> None:
    """A function may be both launched and called. One that is neither is still checked."""
    calls = [op for op in declarations.module.walk() if isinstance(op, LaunchOp | func.CallOp)]
    launched = {op.callee.string_value() for op in calls if isinstance(op, LaunchOp)}
    called = {op.callee.string_value() for op in calls if isinstance(op, func.CallOp)}
    for function in functions:
        if function.is_declaration and SOURCE in function.attributes:
            declare_core(function, declarations)
    defined = [function for function in functions if not function.is_declaration]
    declarations.names.update(map(callee_symbol, defined))
    for function in defined:
        if (name := function.sym_name.data) in launched:
            body = convert_function(function, declarations, f"{stem_for(name)}.body", TaskConverter)
            add_launcher(stem_for(name), body)
        if name in called or name not in launched:
            callee = convert_function(
                function, declarations, callee_symbol(function), TaskConverter
            )
            callee.mark("always_inline")


@dataclass(frozen=True)
class ConvertKernelPass(ModulePass):
    """Lowers entry functions and their task functions to the `llvm` dialect.

    An entry point takes the context and returns a status. Its attributes and the module's keep
    what a caller needs: the global types, the mesh, the symbols, the arena and the failures.

    Loops and branches become blocks, and loops poll for signals and for other ranks' failures. A
    function that its own ranks call is compiled once, and takes an arena and its buffers directly.
    """

    name = PASS_NAME

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        declarations, entries = Declarations(op), dict.fromkeys(entry_functions(op))
        functions = [function for function in op.ops if isinstance(function, func.FuncOp)]
        _convert_tasks([x for x in functions if x not in entries], declarations)
        _convert_entries(entries, declarations)
        for function in functions:
            op.body.block.erase_op(function)
        for survivor in op.ops:
            if survivor.dialect_name() != "llvm" and not isinstance(survivor, dist.MeshOp):
                raise illegal(survivor)
