"""Applies conversion patterns to a function, as MLIR's dialect conversion does.

A pattern is a function of an op, its operands as they were converted, and a builder. It builds the
`llvm` ops that replace the op. The source function stays whole until all is converted. So a pattern
still sees the types that the `llvm` dialect forgets, such as a memref's elements, and no block is
ever split, which in xDSL takes time in proportion to its length.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import ClassVar, TypeVar, get_args

from xdsl.dialects import arith, builtin, func, scf
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ...dialects.support.building import refuse
from .builder import POINTER, WORD, FunctionBuilder

Values = Sequence[SSAValue]
Lowered = SSAValue | Values | None
"""What replaces an op's results, or None if the pattern does not apply to the op."""
Pattern = Callable[..., Lowered]
P = TypeVar("P", bound=Pattern)

_POINTER_TYPES = ("memref", "kernel.buffer", "stack.stack")
"""By name, as a loop function need not wait for the import of the tensor dialects."""


class Patterns(dict[type[Operation], Pattern]):
    """The pattern for each type of op. Its methods are decorators."""

    def add(self, pattern: P) -> P:
        """For the types with which the pattern annotates `op`."""
        annotation = pattern.__annotations__["op"]
        self.update(dict.fromkeys(get_args(annotation) or (annotation,), pattern))
        return pattern

    def add_family(self, targets: Mapping[type[Operation], object]) -> Callable[[Pattern], None]:
        """For ops that are lowered alike. The pattern first takes what `targets` has for the op."""
        return lambda pattern: self.update({op: partial(pattern, x) for op, x in targets.items()})


def convert_type(type_: Attribute) -> Attribute:
    if isinstance(type_, builtin.IndexType):
        return WORD
    return POINTER if type_.name in _POINTER_TYPES else type_


def result_type(op: Operation) -> Attribute:
    return convert_type(op.results[0].type)


def constant_of(value: SSAValue) -> int | None:
    op = value.owner
    if isinstance(op, arith.ConstantOp) and isinstance(op.value, builtin.IntegerAttr):
        return op.value.value.data
    return None


class Converter(FunctionBuilder):
    """Builds one `llvm.func`. The conversion is full: an op that no pattern lowers is illegal."""

    patterns: ClassVar[Mapping[type[Operation], Pattern]]
    """Where it joins several tables that have one type of op, the last one's pattern is taken."""
    terminators: ClassVar[tuple[type[Operation], ...]] = scf.YieldOp, scf.ConditionOp, func.ReturnOp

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
            if isinstance(op, self.terminators):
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
        return None if pattern is None else pattern(op, operands, self)

    def illegal(self, op: Operation) -> Exception:
        return refuse(op, f"{op.name} cannot be lowered to the llvm dialect")
