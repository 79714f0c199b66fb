"""Applies conversion patterns to a function, as MLIR's dialect conversion does.

A pattern gets an op together with its operands as they were converted, and builds the `llvm` ops
that replace it. The source function stays whole until all is converted. So a pattern still sees
the types that the `llvm` dialect forgets, such as a memref's elements, and no block is ever split,
which in xDSL takes time in proportion to its length.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, get_args

from xdsl.dialects import arith, builtin, func, scf
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ...dialects.support.building import refuse
from ...dialects.support.shaped import BufferType
from .builder import POINTER, WORD, FunctionBuilder

Values = Sequence[SSAValue]
Lowered = SSAValue | Values | None
"""What replaces an op's results, or None if the pattern does not apply to the op."""


class ConversionPattern(ABC):
    """Lowers the ops of the types with which its `lower` annotates `op`."""

    @abstractmethod
    def lower(self, op: Any, operands: Values, build: Any, /) -> Lowered: ...

    def op_types(self) -> Iterable[type[Operation]]:
        annotation = self.lower.__annotations__["op"]
        return get_args(annotation) or (annotation,)


@dataclass
class OneToOnePattern(ConversionPattern, ABC):
    """Lowers a family of ops alike. `targets` says what each of them becomes."""

    targets: Mapping[type[Operation], Any]

    def op_types(self) -> Iterable[type[Operation]]:
        return self.targets


def by_op_type(*patterns: ConversionPattern) -> dict[type[Operation], ConversionPattern]:
    """Where several patterns lower one type of op, the last is taken."""
    return {op_type: pattern for pattern in patterns for op_type in pattern.op_types()}


def convert_type(type_: Attribute) -> Attribute:
    if isinstance(type_, builtin.IndexType):
        return WORD
    return POINTER if isinstance(type_, builtin.MemRefType | BufferType) else type_


def result_type(op: Operation) -> Attribute:
    return convert_type(op.results[0].type)


def constant_of(value: SSAValue) -> int | None:
    op = value.owner
    if isinstance(op, arith.ConstantOp) and isinstance(op.value, builtin.IntegerAttr):
        return op.value.value.data
    return None


class Converter(FunctionBuilder):
    """Builds one `llvm.func`. The conversion is full: an op that no pattern lowers is illegal."""

    patterns: ClassVar[Mapping[type[Operation], ConversionPattern]]

    @cached_property
    def values(self) -> dict[SSAValue, SSAValue]:
        """What each value of the source has become."""
        return {}

    def convert_block(self, block: Block, arguments: Values = ()) -> Values:
        """Append the block's ops to the current block, and give its terminator's operands."""
        values = self.values
        values.update(zip(block.args, arguments))
        for op in block.ops:
            operands = [values[operand] for operand in op.operands]
            self.location = op.location
            if isinstance(op, scf.YieldOp | scf.ConditionOp | func.ReturnOp):
                return operands
            try:
                lowered = self.convert_op(op, operands)
            except ValueError as error:
                raise refuse(op, str(error)) from None
            if lowered is None:
                raise self.illegal(op)
            values.update(zip(op.results, [lowered] if isinstance(lowered, SSAValue) else lowered))
        return ()

    def convert_op(self, op: Operation, operands: Values) -> Lowered:
        pattern = self.patterns.get(type(op))
        return None if pattern is None else pattern.lower(op, operands, self)

    def illegal(self, op: Operation) -> Exception:
        return refuse(op, f"{op.name} cannot be lowered to the llvm dialect")
