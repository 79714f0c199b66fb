from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, FunctionType, ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ...dialects.chunk import ops as chunk
from ...dialects.dist import ops as dist
from ...dialects.kernel import ops as kernel
from ...dialects.kernel.functions import EnterOp
from ...dialects.kernel.ops import root_of
from ...dialects.kernel.tasks import CallOp, LaunchOp
from ...dialects.support import entry_points
from ...dialects.support.abi import ARGUMENT_NAMES, ContextWord
from ...dialects.support.building import refuse
from ...dialects.support.cores import SOURCE
from ...dialects.support.extents import axis_number, symbols_of
from ...dialects.support.in_place import IN_PLACE, in_place_pairs
from ...dialects.support.mesh import SINGLE
from ...dialects.support.shaped import BufferType, shape_of, shaped, tensor_type
from ...dialects.support.syntax import ExtentAttr, NumbersAttr
from ...dialects.verify import function_mesh
from ..llvm.builder import POINTER, STATUS, Declarations, FunctionBuilder, stem_for
from ..llvm.functions import convert_function, core_symbol, declare_core
from ..rewriting import SymbolNames, entry_functions, unexpected
from .launchers import add_launcher
from .overwrites import first_overwrite
from .steps import PASS_NAME, Steps


class _EntryPoint:
    def __init__(
        self, function: func.FuncOp, declarations: Declarations, names: SymbolNames
    ) -> None:
        self.function, self.module = function, declarations.module
        name = entry_points.PREFIX + function.sym_name.data
        self.build = FunctionBuilder(declarations, name, (), STATUS, function.location, "external")
        self.mesh_name, self.mesh = function_mesh(function) or (None, SINGLE)
        arena = self.build.word(self.build.context, ContextWord.ARENA, POINTER)
        self.steps = Steps(self.build, self.mesh, names, arena)

    def convert(self) -> None:
        table = self.build.word(self.build.context, ContextWord.BUFFERS, POINTER)
        buffers = [*self.function.args, *self._result_allocations()]
        for position, buffer in enumerate(buffers):
            self.steps.pointers[buffer] = self.build.word(table, position, POINTER)
        self.steps.convert(self.function.body.block, first_overwrite(self.function))
        self._describe()
        calls = (op for op in self.function.body.ops if isinstance(op, CallOp | EnterOp))
        passed = {root_of(buffer) for op in calls for buffer in op.operands}
        shared = tuple(position for position, own in enumerate(buffers) if own in passed)
        if shared and self.mesh.size > 1:
            self.build.function.attributes[entry_points.SHARED] = NumbersAttr(shared)

    def _result_allocations(self) -> list[SSAValue]:
        terminator = self.function.body.block.last_op
        assert terminator is not None
        roots: list[SSAValue] = []
        pairs = in_place_pairs(self.function)
        for number, result in enumerate(terminator.operands):
            if not isinstance(result.type, BufferType):
                raise unexpected(terminator, PASS_NAME, "lower-to-chunk")
            root = root_of(result)
            if isinstance(root.owner, Operation) and root.owner.dialect_name() == "coll":
                raise unexpected(root.owner, PASS_NAME, "lower-to-chunk")
            if number in pairs:
                if result is not self.function.args[pairs[number]]:
                    raise refuse(terminator, f"result {number} must be argument {pairs[number]}")
            elif not isinstance(root.owner, kernel.AllocOp) or root in roots:
                raise refuse(terminator, "each result must be a kernel.alloc of its own")
            self.steps.require(
                terminator,
                shaped(result).bytes - shaped(root).bytes,
                "a result must be its whole allocation",
            )
            roots.append(root)
        return roots

    def _describe(self) -> None:
        own = self.function.function_type
        signature = dist.global_signature(self.function) or FunctionType.from_lists(
            *([tensor_type(*shaped(t)) for t in types] for types in (own.inputs, own.outputs))
        )
        extents = [e for type_ in (*signature.inputs, *signature.outputs) for e in shape_of(type_)]
        if any(axis_number(name) is not None for name in symbols_of(*extents)):
            raise refuse(self.function, "shapes that differ between ranks need a dist.signature")
        for name in sorted(symbols_of(*extents, self.steps.arena_bytes)):
            if axis_number(name) is None:
                entry_points.symbol_position(self.module, name)
        attributes = self.build.function.attributes
        attributes[dist.SIGNATURE] = signature
        attributes[entry_points.ARENA] = ExtentAttr(self.steps.arena_bytes)
        if IN_PLACE in self.function.attributes:
            attributes[IN_PLACE] = self.function.attributes[IN_PLACE]
        if ARGUMENT_NAMES in self.function.attributes:
            attributes[ARGUMENT_NAMES] = self.function.attributes[ARGUMENT_NAMES]
        elif any(names := [argument.name_hint or "" for argument in self.function.args]):
            attributes[ARGUMENT_NAMES] = ArrayAttr(list(map(StringAttr, names)))
        if self.mesh_name is not None:
            attributes[entry_points.MESH] = SymbolRefAttr(self.mesh_name)


@dataclass(frozen=True)
class ConvertKernelPass(ModulePass):
    """Lowers entry functions and their task functions to the `llvm` dialect.

    An entry point takes the context and returns a status. Its attributes and the module's keep
    what a caller needs: the global types, the mesh, the symbols, the arena and the failures.
    """

    name = PASS_NAME

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        declarations, names = Declarations(op), SymbolNames(op.ops)
        sources = list(op.ops)
        entries = list(entry_functions(op))
        calls = [own for own in op.walk() if isinstance(own, LaunchOp | func.CallOp)]
        launched = {own.callee.string_value() for own in calls if isinstance(own, LaunchOp)}
        called = {own.callee.string_value() for own in calls if isinstance(own, func.CallOp)}
        helpers = [o for o in sources if isinstance(o, func.FuncOp) and o not in entries]
        for helper in helpers:
            if helper.is_declaration and SOURCE in helper.attributes:
                declare_core(helper, declarations)
        helpers = [helper for helper in helpers if not helper.is_declaration]
        declarations.promise(map(core_symbol, helpers))
        for helper in helpers:
            if helper.sym_name.data in launched:
                name = stem_for(helper.sym_name.data)
                add_launcher(name, convert_function(helper, declarations, f"{name}.body"))
            if helper.sym_name.data in called or helper.sym_name.data not in launched:
                convert_function(helper, declarations, core_symbol(helper)).mark("always_inline")
        # A function that runs others must know the size of their arenas.
        for entry in sorted(entries, key=lambda entry: dist.RANKS in entry.attributes):
            _EntryPoint(entry, declarations, names).convert()
        for source in sources:
            if isinstance(source, func.FuncOp):
                op.body.block.erase_op(source)
            elif source.dialect_name() != "llvm" and not isinstance(source, dist.MeshOp):
                remedy = "convert-chunk-to-llvm" if isinstance(source, chunk.ProgramOp) else None
                raise unexpected(source, self.name, remedy)
