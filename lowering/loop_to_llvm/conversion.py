"""`convert-loop-to-llvm`: a loop function's entry point, and its exits."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import builtin, func
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp, UnitAttr
from xdsl.ir import Attribute, Block, SSAValue
from xdsl.passes import ModulePass

from ...dialects.loop import frames
from ...dialects.loop.exits import NO_SITE
from ...dialects.loop.ops import StateOp, is_loop_function
from ...dialects.loop.signatures import signature_attributes, type_codes
from ...dialects.simd.ops import is_float
from ...dialects.support.abi import PREFIX, ContextWord
from ...dialects.support.syntax import NumberAttr
from ..llvm.builder import POINTER, STATUS, WORD, Declarations, FunctionBuilder, stem_for
from ..llvm.calls import callee_symbol, convert_function
from ..llvm.converter import convert_type
from ..llvm.marks import NOALIAS
from .blocks import MemoryPlan
from .launches import BUDGET, BodyConverter


def _widened(value: SSAValue, build: FunctionBuilder) -> SSAValue:
    if value.type in (WORD, POINTER, builtin.f64):
        return value
    if is_float(value.type):
        return build.cast("fpext", value, builtin.f64)
    return build.cast("zext" if value.type == builtin.i1 else "sext", value, WORD)


def _argument(frame: SSAValue, position: int, type_: Attribute, build: FunctionBuilder) -> SSAValue:
    stored = POINTER if type_ == POINTER else builtin.f64 if is_float(type_) else WORD
    value = build.word(frame, frames.VALUES + position, stored)
    if type_ == stored:
        return value
    return build.cast("fptrunc" if is_float(type_) else "trunc", value, type_)


class _FunctionConverter(BodyConverter):
    """Builds `void (context, frame, arguments...)`."""

    def convert_body(self, function: func.FuncOp, plan: MemoryPlan) -> None:
        self.frame, *arguments = self.arguments
        self.exits: dict[StateOp, Block] = {}
        self.frame_words = frames.VALUES + len(arguments)
        self._words: dict[int, SSAValue] = {}
        self.begin(plan, self.number(BUDGET))
        self.convert_block(function.body.block, arguments)
        nowhere = StateOp.create(properties={"site": NumberAttr(NO_SITE)}, location=self.location)
        self.jump(self.exit_for(nowhere), [self.number(0)])
        for number, (state, block) in enumerate(self.exits.items(), 1):
            self.location = state.location
            self.enter(block)
            self.store(self._word(frames.EXIT), self.number(number))
            self.store(self._word(frames.REASON), block.args[0])
            self._write_state(state)
            self.leave()
        self.complete()

    def heap(self) -> SSAValue:
        return self._word(frames.HEAP)

    def exit_for(self, state: StateOp) -> Block:
        if state not in self.exits:
            self.exits[state] = Block(arg_types=[WORD])
        return self.exits[state]

    def _word(self, position: int) -> SSAValue:
        if position not in self._words:
            with self.appending_to(self.entry):
                self._words[position] = self.address(self.frame, position, WORD)
        return self._words[position]

    def _write_state(self, state: StateOp) -> None:
        """Arrays on the stack are copied into the frame, each after its size."""
        end = frames.VALUES + len(state.operands)
        values = {value: self.values[value] for value in state.operands}
        for value in values:
            if (size := self.plan.stack_bytes(value)) is not None:
                self.store(self._word(end), self.number(size))
                copy, is_volatile = self._word(end + 1), self.number(0, builtin.i1)
                arguments = (copy, values[value], self.number(size), is_volatile)
                self.intrinsic("memcpy.p0.p0.i64", arguments)
                values[value], end = copy, end + 2 + size // 8
        for position, value in enumerate(state.operands, frames.VALUES):
            self.store(self._word(position), _widened(values[value], self))
        self.frame_words = max(self.frame_words, end)


def _convert_loop_function(function: func.FuncOp, declarations: Declarations) -> None:
    name, inputs = function.sym_name.data, function.function_type.inputs.data
    plan, types = MemoryPlan(function), list(map(convert_type, inputs))
    symbol = f"{stem_for(name)}.body"
    body = _FunctionConverter(declarations, symbol, [POINTER, *types], None, function.location)
    body.convert_body(function, plan)
    body.mark("no_inline")
    if not plan.reads_lists:  # A list may hold the address of an argument.
        marks = ({NOALIAS: UnitAttr()} if type_ == POINTER else {} for type_ in types)
        body.function.arg_attrs = ArrayAttr(list(map(DictionaryAttr, ({}, {}, *marks))))

    build = FunctionBuilder(declarations, PREFIX + name, (), STATUS, function.location, "external")
    frame = build.word(build.context, ContextWord.BUFFERS, POINTER)
    arguments = [_argument(frame, position, type_, build) for position, type_ in enumerate(types)]
    build.call(symbol, build.context, frame, *arguments)
    build.succeed()
    exits = tuple((state.site.data, type_codes(state.operand_types)) for state in body.exits)
    sizes = body.frame_words, bool(body.slots)
    signature = frames.LoopSignature(PREFIX + name, type_codes(inputs), exits, *sizes)
    build.function.attributes |= signature_attributes(signature)


@dataclass(frozen=True)
class ConvertLoopPass(ModulePass):
    """Lowers loop functions, and the functions that they call, to the `llvm` dialect.

    An entry point finds its arguments in a frame, and writes the state there as it leaves. Each
    state has one block for that, which lies out of the way. A `loop.alloc` uses the blocks of its
    earlier trips again, or the stack, and the body of a `loop.parallel` becomes a function.
    """

    name = "convert-loop-to-llvm"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        functions = [function for function in op.ops if isinstance(function, func.FuncOp)]
        if not any(map(is_loop_function, functions)):
            return
        declarations = Declarations(op)
        callees = [x for x in functions if not is_loop_function(x) and not x.is_declaration]
        declarations.names.update(map(callee_symbol, callees))
        for callee in callees:
            convert_function(callee, declarations, callee_symbol(callee)).mark("always_inline")
        for function in filter(is_loop_function, functions):
            _convert_loop_function(function, declarations)
        for function in functions:
            op.body.block.erase_op(function)
