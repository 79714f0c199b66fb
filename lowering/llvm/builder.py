"""Builds `llvm` functions."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from xdsl.dialects import builtin, llvm
from xdsl.dialects.builtin import LocationAttr, ModuleOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.simd.builder import number_attr
from ...dialects.simd.ops import ConvertOp, lanes_of, type_suffix, with_lanes
from ...dialects.support.building import OpBuilder, OpT
from ...dialects.support.syntax import WordAttr
from ..rewriting import SymbolNames
from . import properties

POINTER = llvm.LLVMPointerType()
STATUS = builtin.i32
WORD = builtin.i64

_CASTS: dict[str, type[Operation]] = {
    **{"trunc": llvm.TruncOp, "zext": llvm.ZExtOp, "sext": llvm.SExtOp, "bitcast": llvm.BitcastOp},
    **{"fpext": llvm.FPExtOp, "fptrunc": llvm.FPTruncOp, "sitofp": llvm.SIToFPOp},
}
"""Those that xDSL's `llvm` dialect has. `simd.convert` stands for the others."""


def stem_for(name: str) -> str:
    """Starts a function's symbols. `stem.suffix` can be no C function, intrinsic or entry point."""
    plain = re.sub(r"[^A-Za-z0-9_]", lambda odd: f"${ord(odd[0]):X}$", name)
    return f"${plain}" if plain in ("llvm", "mw") else plain


class Declarations:
    """The module's `llvm.func` symbols, and its tables of constants."""

    def __init__(self, module: ModuleOp) -> None:
        self.module = module
        self.names = {op.sym_name.data for op in module.ops if isinstance(op, llvm.FuncOp)}
        """Of the functions that need no declaration, as they are there or will be added."""
        self.fresh = SymbolNames(module.ops).fresh
        self.tables: dict[tuple[tuple[int, ...], Attribute], str] = {}

    def add(self, function: llvm.FuncOp) -> None:
        self.names.add(function.sym_name.data)
        self.module.body.block.add_op(function)


class FunctionBuilder(OpBuilder):
    """Builds an `llvm.func`, block by block. xDSL needs each block to follow its dominators."""

    def __init__(
        self,
        declarations: Declarations,
        name: str,
        inputs: Sequence[Attribute],
        output: Attribute | None,
        location: LocationAttr,
        linkage: str = "internal",
    ) -> None:
        """The function takes the context before `inputs`."""
        self.declarations = declarations
        self.entry = self.block = Block(arg_types=[POINTER, *inputs])
        super().__init__(self.entry, location)
        type_ = llvm.LLVMFunctionType(self.entry.arg_types, output)
        self.function = llvm.FuncOp(name, type_, llvm.LinkageAttr(linkage), body=Region(self.entry))
        self.function.location = location
        self.context, *self.arguments = self.entry.args
        self.context.name_hint = "context"
        self._constants: dict[tuple[Attribute, Attribute], SSAValue] = {}
        self._numbers: dict[tuple[int, Attribute], SSAValue] = {}
        self._exit: Block | None = None
        self._borrowed: list[SSAValue] = []
        declarations.add(self.function)

    def mark(self, attribute: str) -> None:
        self.function.attributes[attribute] = builtin.UnitAttr()

    def insert(self, op: OpT) -> OpT:
        op.location = self.location
        self.block.add_op(op)
        return op

    def enter(self, block: Block) -> None:
        self.function.body.add_block(block)
        self.block = block

    @contextmanager
    def appending_to(self, block: Block) -> Iterator[None]:
        current, self.block = self.block, block
        yield
        self.block = current

    def _add(
        self,
        kind: type[Operation],
        operands: Sequence[SSAValue],
        results: Sequence[Attribute],
        settings: properties.Properties,
        successors: Sequence[Block] = (),
    ) -> Operation:
        op = kind.create(
            operands=operands,
            result_types=results,
            properties=settings,
            successors=successors,
            location=self.location,
        )
        self.block.add_op(op)
        return op

    def jump(self, block: Block, arguments: Sequence[SSAValue] = ()) -> None:
        self._add(llvm.BrOp, arguments, (), {}, (block,))

    def branch(
        self,
        condition: SSAValue,
        taken: Block,
        other: Block,
        to_taken: Sequence[SSAValue] = (),
        to_other: Sequence[SSAValue] = (),
    ) -> Operation:
        sizes = properties.segments(1, len(to_taken), len(to_other))
        return self._add(
            llvm.CondBrOp, (condition, *to_taken, *to_other), (), sizes, (taken, other)
        )

    @contextmanager
    def when(self, condition: SSAValue, holds: bool = True) -> Iterator[None]:
        """What is built meanwhile runs only if the condition has this value. It may `leave`."""
        inside, after = Block(), Block()
        self.branch(condition, *((inside, after) if holds else (after, inside)))
        self.enter(inside)
        yield
        if not isinstance(self.block.last_op, llvm.ReturnOp):
            self.jump(after)
        self.enter(after)

    def loop(
        self,
        low: SSAValue,
        high: SSAValue,
        step: SSAValue,
        carried: Sequence[SSAValue],
        body: Callable[..., Sequence[SSAValue]],
    ) -> Sequence[SSAValue]:
        """`body` takes the counter and the carried values, and gives their successors."""
        header = Block(arg_types=[value.type for value in (low, *carried)])
        inside, after = Block(), Block()
        self.jump(header, (low, *carried))
        self.enter(header)
        self.branch(self.compare("slt", header.args[0], high), inside, after)
        self.enter(inside)
        updated = body(*header.args)
        self.jump(header, (self.binary(llvm.AddOp, header.args[0], step), *updated))
        self.enter(after)
        return header.args[1:]

    def return_unless(self, condition: SSAValue, status: SSAValue) -> None:
        self._exit = self._exit or Block(arg_types=[STATUS])
        following = Block()
        self.branch(condition, following, self._exit, to_other=[status])
        self.enter(following)

    def leave(self, *results: SSAValue) -> None:
        """Give back the scratch that has been borrowed so far, and return."""
        for block in reversed(self._borrowed):
            self.call("mw_give_back", block)
        self.insert(llvm.ReturnOp(*results))

    def succeed(self) -> None:
        self.leave(self.number(0, STATUS))

    def finish(self) -> None:
        """Add the block to which each `return_unless` branches."""
        if self._exit is not None:
            self.enter(self._exit)
            self.leave(*self._exit.args)

    def attribute(self, value: Attribute, type_: Attribute) -> SSAValue:
        if (value, type_) not in self._constants:
            op = llvm.ConstantOp.create(
                result_types=[type_], properties={"value": value}, location=self.location
            )
            Rewriter.insert_op(op, InsertPoint.at_start(self.entry))
            self._constants[value, type_] = op.result
        return self._constants[value, type_]

    def number(self, value: float, type_: Attribute = WORD) -> SSAValue:
        if isinstance(value, float):  # As keys, 0.0 and -0.0 would be the same.
            return self.attribute(number_attr(value, type_), type_)
        if (known := self._numbers.get(key := (value, type_))) is None:
            known = self._numbers[key] = self.attribute(number_attr(value, type_), type_)
        return known

    def binary(self, op: type[Operation], left: SSAValue, right: SSAValue) -> SSAValue:
        return self.value(op, (left, right), left.type)

    def compare(self, predicate: str, left: SSAValue, right: SSAValue) -> SSAValue:
        type_ = with_lanes(builtin.i1, lanes_of(left.type))
        return self._add(
            llvm.ICmpOp, (left, right), [type_], properties.comparison(predicate)
        ).results[0]

    def select(self, condition: SSAValue, chosen: SSAValue, other: SSAValue) -> SSAValue:
        return self.value(llvm.SelectOp, (condition, chosen, other), other.type)

    def cast(self, conversion: str, value: SSAValue, type_: Attribute) -> SSAValue:
        if conversion in _CASTS:
            return self.value(_CASTS[conversion], (value,), type_)
        return self.value(ConvertOp, (value,), type_, conversion=WordAttr(conversion))

    def splat(self, value: SSAValue, type_: Attribute) -> SSAValue:
        lanes = lanes_of(type_)
        assert lanes is not None and isinstance(type_, builtin.VectorType)
        undefined = self.value(llvm.UndefOp, (), type_)
        first = self.value(llvm.InsertElementOp, (undefined, value, self.number(0)), type_)
        mask = builtin.DenseArrayBase.from_list(builtin.i32, [0] * lanes)
        return self.value(llvm.ShuffleVectorOp, (first, undefined), type_, mask=mask)

    def address(
        self,
        pointer: SSAValue,
        offset: SSAValue | int,
        element: Attribute,
        is_inbounds: bool = False,
    ) -> SSAValue:
        if isinstance(offset, int):
            return self.address(pointer, self.number(offset), element) if offset else pointer
        indexing = properties.indexing(element, is_inbounds)
        return self._add(llvm.GEPOp, (pointer, offset), [POINTER], indexing).results[0]

    def load(
        self, pointer: SSAValue, type_: Attribute = WORD, alignment: int | None = None
    ) -> SSAValue:
        return self._add(llvm.LoadOp, [pointer], [type_], properties.access(alignment)).results[0]

    def store(self, pointer: SSAValue, value: SSAValue, alignment: int | None = None) -> Operation:
        return self._add(llvm.StoreOp, (value, pointer), (), properties.access(alignment))

    def table(self, numbers: tuple[int, ...], word: builtin.IntegerType) -> SSAValue:
        """The address of read-only data."""
        tables, count = self.declarations.tables, len(numbers)
        if (numbers, word) not in tables:
            name = tables[numbers, word] = self.declarations.fresh("constant.data")
            tensor = builtin.TensorType(word, [count])
            value = builtin.DenseIntOrFPElementsAttr.from_list(tensor, numbers)
            type_ = llvm.LLVMArrayType(builtin.IntAttr(count), word)
            data = llvm.GlobalOp(type_, name, "internal", constant=True, value=value, body=Region())
            data.location = self.location
            self.declarations.module.body.block.add_op(data)
        return self.address_of(tables[numbers, word])

    def address_of(self, symbol: str) -> SSAValue:
        return self.insert(llvm.AddressOfOp(symbol, POINTER)).result

    def note_step(self, name: tuple[int, ...] | None) -> None:
        """Tell `mw.profile` that a step begins, or with None only that the last one has ended."""
        address = self.value(llvm.ZeroOp, (), POINTER) if name is None else self.table(name, WORD)
        self.call("mw_note_step", self.context, address)

    def word(
        self, pointer: SSAValue, position: SSAValue | int, type_: Attribute = WORD
    ) -> SSAValue:
        return self.load(self.address(pointer, position, WORD), type_)

    def stack_words(self, count: int) -> SSAValue:
        """Memory in the function's frame. In a loop, an `alloca` would take more on each trip."""
        size = self.number(count)
        assert isinstance(size.owner, Operation)
        op = llvm.AllocaOp(size, WORD, alignment=8)
        op.location = self.location
        self.entry.insert_op_after(op, size.owner)
        return op.res

    def store_words(self, pointer: SSAValue, words: Sequence[SSAValue]) -> None:
        for position, word in enumerate(words):
            self.store(self.address(pointer, position, WORD), word)

    def intrinsic(self, name: str, arguments: Sequence[SSAValue], *result: Attribute) -> Operation:
        settings = {
            "intrin": builtin.StringAttr(f"llvm.{name}"),
            **properties.calling(len(arguments)),
        }
        return self._add(llvm.CallIntrinsicOp, arguments, result, settings)

    def overloaded(self, name: str, *arguments: SSAValue) -> SSAValue:
        """An intrinsic whose name ends with the type of its first argument and its result."""
        type_ = arguments[0].type
        return self.intrinsic(f"{name}.{type_suffix(type_)}", arguments, type_).results[0]

    def call(self, name: str, *arguments: SSAValue, result: Attribute | None = None) -> Operation:
        """A function that is absent gets declared."""
        if name not in self.declarations.names:
            type_ = llvm.LLVMFunctionType([argument.type for argument in arguments], result)
            self.declarations.add(llvm.FuncOp(name, type_, llvm.LinkageAttr("external")))
        return self._call(arguments, result, callee=builtin.SymbolRefAttr(name))

    def call_at(self, address: SSAValue, *arguments: SSAValue, result: Attribute) -> SSAValue:
        return self._call((address, *arguments), result).results[0]

    def _call(
        self, operands: Sequence[SSAValue], result: Attribute | None, **callee: Attribute
    ) -> Operation:
        settings = {**callee, **properties.calling(len(operands)), **properties.C_CONVENTION}
        return self._add(llvm.CallOp, operands, () if result is None else [result], settings)

    def compute(self, name: str, arguments: Sequence[SSAValue], result: Attribute) -> SSAValue:
        """Call a function that has no effect."""
        return self.call(name, *arguments, result=result).results[0]

    def borrow(self, size: SSAValue) -> SSAValue:
        """This thread's scratch memory. Without any, the call fails and the function returns."""
        (block,) = self.call("mw_borrow", self.context, size, result=POINTER).results
        address = self.value(llvm.PtrToIntOp, (block,), WORD)
        with self.when(self.compare("ne", address, self.number(0)), holds=False):
            self.leave()
        self._borrowed.append(block)
        return block

    def fail(self, status: SSAValue, detail: SSAValue | None = None) -> Sequence[SSAValue]:
        """Record a failure. The task goes on, and its launch then returns the status."""
        return self.call("mw_fail", self.context, status, detail or self.number(0)).results

    def call_checked(self, name: str, *arguments: SSAValue) -> Sequence[SSAValue]:
        """Call a function of the context, and return its status if it fails. It has no results."""
        (status,) = self.call(name, self.context, *arguments, result=STATUS).results
        self.return_unless(self.compare("eq", status, self.number(0, STATUS)), status)
        return ()
