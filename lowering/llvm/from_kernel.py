from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects import builtin, func, llvm
from xdsl.dialects.builtin import FunctionType, ModuleOp
from xdsl.ir import Operation, Region, SSAValue
from xdsl.passes import ModulePass

from ...dialects import chunk, dist, entry_points, kernel
from ...dialects.abi import ALIGNMENT, ContextWord, Failure
from ...dialects.building import location_of, refuse
from ...dialects.extents import Extent, axis_number, ceildiv, is_nonnegative, symbols_of
from ...dialects.in_place import IN_PLACE, in_place_pairs
from ...dialects.kernel import root_of
from ...dialects.kernel_tasks import CallOp, LaunchOp
from ...dialects.mesh import SINGLE
from ...dialects.shaped import BufferType, shape_of, shaped, tensor_type
from ...dialects.syntax import ExtentAttr, NumbersAttr
from ...dialects.verify import function_mesh
from ..rewriting import SymbolNames, entry_functions, unexpected
from .builder import POINTER, STATUS, WORD, Declarations, FunctionBuilder
from .extents import ExtentValues
from .functions import convert_function

_REMEDIES = {
    "kernel.map": "kernel-vectorize",
    "kernel.matmul": "kernel-to-blas",
    "kernel.scan": "kernel-ordered-to-loops",
    "kernel.scatter": "kernel-ordered-to-loops",
    "chunk.launch": "convert-chunk-to-llvm",
}


def _add_launcher(task: func.FuncOp, declarations: Declarations) -> None:
    """Define `name(context, buffers..., sizes..., items, work)`, which runs the task's ranges."""
    name, place = task.sym_name.data, task.location
    body = convert_function(task, declarations, f"{name}.body")
    body.mark("always_inline")
    types = [argument.type for argument in body.arguments[:-2]]

    build = FunctionBuilder(declarations, f"{name}.task", [POINTER, WORD, WORD], None, place)
    frame, begin, end = build.arguments
    arguments = [build.word(frame, position, type_) for position, type_ in enumerate(types)]
    build.call(f"{name}.body", build.context, *arguments, begin, end)
    build.insert(llvm.ReturnOp())

    build = FunctionBuilder(declarations, f"{name}.launch", [*types, WORD, WORD], STATUS, place)
    build.mark("no_inline")
    *arguments, items, work = build.arguments
    frame = build.insert(llvm.AllocaOp(build.number(len(types)), WORD, alignment=8)).res
    for position, argument in enumerate(arguments):
        build.insert(llvm.StoreOp(argument, build.address(frame, position, WORD)))
    address = build.insert(llvm.AddressOfOp(f"{name}.task", POINTER)).result
    call = build.call("mw_parallel", build.context, address, frame, items, work, result=STATUS)
    build.insert(llvm.ReturnOp(call.results[0]))


class _EntryPoint:
    def __init__(
        self, function: func.FuncOp, declarations: Declarations, names: SymbolNames
    ) -> None:
        self.function, self.module, self.names = function, declarations.module, names
        name = entry_points.PREFIX + function.sym_name.data
        self.build = FunctionBuilder(declarations, name, (), STATUS, function.location, "external")
        found = function_mesh(function)
        self.mesh = SINGLE if found is None else found[1]
        self.extent = ExtentValues(self.build, self.mesh)
        self.arena = self.build.word(self.build.context, ContextWord.ARENA, POINTER)
        self.arena_bytes: Extent = 0
        self.pointers: dict[SSAValue, SSAValue] = {}

    def convert(self) -> None:
        build, function = self.build, self.function
        table = build.word(build.context, ContextWord.BUFFERS, POINTER)
        for position, buffer in enumerate([*function.args, *self._result_allocations()]):
            self.pointers[buffer] = build.word(table, position, POINTER)
        for op in function.body.ops:
            build.location = op.location
            try:
                self._convert(op)
            except ValueError as error:
                raise refuse(op, str(error)) from None
        build.finish()
        self._describe()

    def _result_allocations(self) -> list[SSAValue]:
        terminator = self.function.body.block.last_op
        assert terminator is not None
        roots: list[SSAValue] = []
        pairs = in_place_pairs(self.function)
        for number, result in enumerate(terminator.operands):
            if not isinstance(result.type, BufferType):
                raise unexpected(terminator, ConvertKernelPass.name, "lower-to-chunk")
            root = root_of(result)
            if isinstance(root.owner, Operation) and root.owner.dialect_name() == "coll":
                raise unexpected(root.owner, ConvertKernelPass.name, "lower-to-chunk")
            if number in pairs:
                if result is not self.function.args[pairs[number]]:
                    raise refuse(terminator, f"result {number} must be argument {pairs[number]}")
            elif not isinstance(root.owner, kernel.AllocOp) or root in roots:
                raise refuse(terminator, "each result must be a kernel.alloc of its own")
            self._require(
                terminator,
                shaped(result).bytes - shaped(root).bytes,
                "a result must be its whole allocation",
            )
            roots.append(root)
        return roots

    def _require(self, op: Operation, slack: Extent, message: str) -> None:
        if not is_nonnegative(slack):
            failure = Failure("ValueError", message, location_of(op))
            status = self.build.number(entry_points.failure_status(self.module, failure), STATUS)
            holds = self.build.compare("sge", self.extent(slack), self.build.number(0))
            self.build.return_unless(holds, status)

    def _convert(self, op: Operation) -> None:
        build = self.build
        match op:
            case kernel.AllocOp() if op.result not in self.pointers:
                size = shaped(op.result).bytes
                self._require(op, size, "a buffer's size is negative")
                offset = self.extent(self.arena_bytes)
                self.pointers[op.result] = build.address(self.arena, offset, builtin.i8)
                self.arena_bytes += ALIGNMENT * ceildiv(size, ALIGNMENT)
            case kernel.AllocOp():
                pass
            case kernel.ViewOp():
                for slack, message in op.requirements():
                    self._require(op, slack, message)
                self.pointers[op.result] = self.pointers[op.inputs[0]]
            case kernel.ConstantOp():
                self.pointers[op.result] = self._constant(op)
            case kernel.RequireOp():
                self._require(op, op.slack.data, op.message.data)
            case LaunchOp():
                sizes = map(self.extent, (*op.sizes.data, op.items.data, op.work.data))
                buffers = (self.pointers[buffer] for buffer in op.inputs)
                build.call_checked(f"{op.callee.string_value()}.launch", *buffers, *sizes)
            case CallOp():
                build.call_checked(op.callee.string_value(), *(self.pointers[b] for b in op.inputs))
            case func.ReturnOp():
                build.succeed()
            case _:
                ours = op.dialect_name() in ("trace", "dist", "coll")
                remedy = "lower-to-chunk" if ours else _REMEDIES.get(op.name)
                raise unexpected(op, ConvertKernelPass.name, remedy)

    def _constant(self, op: kernel.ConstantOp) -> SSAValue:
        array = op.value.array(*shaped(op.result))
        word = builtin.IntegerType(8 * array.itemsize)
        bits = array.ravel().view(np.dtype(f"i{array.itemsize}")).tolist() or [0]
        value = builtin.DenseIntOrFPElementsAttr.from_list(
            builtin.TensorType(word, [len(bits)]), bits
        )
        name = self.names.fresh("constant.data")
        type_ = llvm.LLVMArrayType(builtin.IntAttr(len(bits)), word)
        data = llvm.GlobalOp(type_, name, "internal", constant=True, value=value, body=Region())
        data.location = op.location
        self.module.body.block.add_op(data)
        return self.build.insert(llvm.AddressOfOp(name, POINTER)).result

    def _describe(self) -> None:
        own = self.function.function_type
        signature = dist.global_signature(self.function) or FunctionType.from_lists(
            *([tensor_type(*shaped(t)) for t in types] for types in (own.inputs, own.outputs))
        )
        extents = [e for type_ in (*signature.inputs, *signature.outputs) for e in shape_of(type_)]
        if any(axis_number(name) is not None for name in symbols_of(*extents)):
            raise refuse(self.function, "shapes that differ between ranks need a dist.signature")
        for name in sorted(symbols_of(*extents, self.arena_bytes)):
            if axis_number(name) is None:
                entry_points.symbol_position(self.module, name)
        attributes = self.build.function.attributes
        attributes[dist.SIGNATURE] = signature
        attributes[entry_points.ARENA] = ExtentAttr(self.arena_bytes)
        if IN_PLACE in self.function.attributes:
            attributes[IN_PLACE] = self.function.attributes[IN_PLACE]
        if self.mesh is not SINGLE:
            attributes[entry_points.MESH] = NumbersAttr(self.mesh.shape)


@dataclass(frozen=True)
class ConvertKernelPass(ModulePass):
    """Lowers entry functions and their task functions to the `llvm` dialect.

    An entry point takes the context and returns a status. Its attributes and the module's keep
    what a caller needs: the global types, the mesh, the symbols, the arena and the failures.
    """

    name = "convert-kernel-to-llvm"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        declarations, names = Declarations(op), SymbolNames(op.ops)
        sources = list(op.ops)
        entries = list(entry_functions(op))
        launched = {o.callee.string_value() for o in op.walk() if isinstance(o, LaunchOp)}
        helpers = [o for o in sources if isinstance(o, func.FuncOp) and o not in entries]
        declarations.promise(helper.sym_name.data for helper in helpers)
        for helper in helpers:
            if helper.sym_name.data in launched:
                _add_launcher(helper, declarations)
            else:
                convert_function(helper, declarations, helper.sym_name.data).mark("always_inline")
        for entry in entries:
            _EntryPoint(entry, declarations, names).convert()
        for source in sources:
            if isinstance(source, func.FuncOp | dist.MeshOp):
                op.body.block.erase_op(source)
            elif source.dialect_name() != "llvm":
                remedy = "convert-chunk-to-llvm" if isinstance(source, chunk.ProgramOp) else None
                raise unexpected(source, self.name, remedy)
