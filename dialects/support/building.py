"""What every dialect's builder shares: an insertion point and a source location."""

from collections.abc import Sequence
from typing import TypeVar

from xdsl.builder import Builder
from xdsl.dialects import func
from xdsl.dialects.builtin import (
    FileLineColLoc,
    IntAttr,
    LocationAttr,
    StringAttr,
    SymbolRefAttr,
    UnknownLoc,
)
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint

from .errors import CompileError, Location, location_of
from .symbols import find_symbol

OpT = TypeVar("OpT", bound=Operation)


def location_attr(location: Location | None) -> LocationAttr:
    if location is None:
        return UnknownLoc()
    return FileLineColLoc(
        StringAttr(location.file), IntAttr(location.line), IntAttr(location.column)
    )


def find_function(op: Operation, name: SymbolRefAttr) -> func.FuncOp:
    function = find_symbol(op, name)
    if not isinstance(function, func.FuncOp):
        raise ValueError(f"there is no function {name}")
    return function


def refuse(op: Operation, message: str) -> CompileError:
    return CompileError(message, location_of(op))


class OpBuilder:
    """Inserts ops at the end of a block, or through a rewriter, all with one location."""

    def __init__(self, target: Block | Builder, location: LocationAttr | None = None) -> None:
        self.builder = Builder(InsertPoint.at_end(target)) if isinstance(target, Block) else target
        self.location = UnknownLoc() if location is None else location

    def insert(self, op: OpT) -> OpT:
        op.location = self.location
        return self.builder.insert(op)

    def create(
        self,
        op_type: type[OpT],
        operands: Sequence[SSAValue] = (),
        result: Attribute | None = None,
        **properties: Attribute | None,
    ) -> OpT:
        return self.insert(
            op_type.create(
                operands=operands,
                result_types=() if result is None else (result,),
                properties={name: value for name, value in properties.items() if value is not None},
            )
        )

    def value(
        self,
        op_type: type[Operation],
        operands: Sequence[SSAValue],
        result: Attribute,
        **properties: Attribute | None,
    ) -> SSAValue:
        return self.create(op_type, operands, result, **properties).results[0]
