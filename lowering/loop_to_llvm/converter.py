"""What the patterns share while they convert a loop function, or the body of a launch."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from typing import NamedTuple

from xdsl.dialects import builtin, llvm
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ...dialects.loop.launches import YieldOp
from ...dialects.loop.ops import StateOp
from ..llvm.builder import POINTER, WORD
from ..llvm.converter import Converter, Values
from ..llvm.marks import ALIAS_CLASS, BRANCH_WEIGHTS, PURE
from ..llvm.properties import integer_attr
from .blocks import MemoryPlan

_USUALLY_TRUE = builtin.DenseArrayBase.from_list(builtin.i32, [2**20, 1])
"""So rare that LLVM spills around the other way, even if that is in an inner loop."""
_POSITIONS = [builtin.DenseArrayBase.from_list(builtin.i64, [position]) for position in (0, 1)]


class Slot(NamedTuple):
    """The addresses of two variables, which remember a block from one trip to the next."""

    block: SSAValue
    limit: SSAValue
    """One more than the elements that the block can hold, or 0 if it is gone or kept."""


class LoopConverter(Converter, ABC):
    """Call `begin`, convert the body, and then call `complete`."""

    terminators = (*Converter.terminators, YieldOp)

    def begin(self, plan: MemoryPlan, budget: SSAValue) -> None:
        """The entry block stays open, for what must be set up once."""
        self.plan = plan
        self.budget = self.variable(budget)
        """The work that may be done before the next poll. It is never negative."""
        self.slots: dict[Operation, list[Slot]] = {}
        self._first = Block()
        self.enter(self._first)

    def complete(self) -> None:
        with self.appending_to(self.entry):
            self.jump(self._first)

    @abstractmethod
    def heap(self) -> SSAValue:
        """The address of the `%Heap` that owns what is allocated here."""

    @abstractmethod
    def exit_for(self, state: StateOp) -> Block:
        """The block that leaves with this state. Its argument is the reason."""

    def usually(
        self,
        condition: SSAValue,
        taken: Block,
        rare: Block,
        to_taken: Values = (),
        to_rare: Values = (),
    ) -> None:
        branch = self.branch(condition, taken, rare, to_taken, to_rare)
        branch.attributes[BRANCH_WEIGHTS] = _USUALLY_TRUE

    def require(self, condition: SSAValue, state: StateOp, reason: int) -> None:
        following = Block()
        self.usually(condition, following, self.exit_for(state), to_rare=[self.number(reason)])
        self.enter(following)

    @contextmanager
    def rarely_unless(self, condition: SSAValue) -> Iterator[None]:
        """What is built meanwhile runs only if the condition is false, and lies out of the way."""
        rare, after = Block(), Block()
        self.usually(condition, after, rare)
        self.enter(rare)
        yield
        self.jump(after)
        self.enter(after)

    def variable(self, initial: SSAValue) -> SSAValue:
        """The address of a word on the stack, which LLVM turns into SSA values."""
        with self.appending_to(self.entry):
            self.store(address := self.stack_words(1), initial)
        return address

    @cached_property
    def null(self) -> SSAValue:
        with self.appending_to(self.entry):
            return self.value(llvm.ZeroOp, (), POINTER)

    def integer_of(self, pointer: SSAValue) -> SSAValue:
        return self.value(llvm.PtrToIntOp, (pointer,), WORD)

    def field(self, record: SSAValue, position: int, type_: Attribute) -> SSAValue:
        return self.value(llvm.ExtractValueOp, [record], type_, position=_POSITIONS[position])

    def classify_last(self, memory: SSAValue) -> None:
        """Tell LLVM what the last op, a load or a store of the source's memref, cannot alias."""
        if (number := self.plan.alias_class(memory)) is not None and self.block.last_op:
            self.block.last_op.attributes[ALIAS_CLASS] = integer_attr(number)

    def compute(self, name: str, arguments: Sequence[SSAValue], result: Attribute) -> SSAValue:
        if name not in self.declarations.names:
            type_ = llvm.LLVMFunctionType([argument.type for argument in arguments], result)
            declared = llvm.FuncOp(name, type_, llvm.LinkageAttr("external"))
            declared.attributes[PURE] = builtin.UnitAttr()
            self.declarations.add(declared)
        return super().compute(name, arguments, result)


@cache
def record_type(*fields: Attribute) -> Attribute:
    return llvm.LLVMStructType.from_type_list(fields)
