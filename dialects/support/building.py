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

from .errors import CompileError, Location
from .symbols import find_symbol

OpT = TypeVar("OpT", bound=Operation)


def location_attr(location: Location | None) -> LocationAttr:
    if location is None:
        return UnknownLoc()
    return FileLineColLoc(
        StringAttr(location.file), IntAttr(location.line), IntAttr(location.column)
    )


def unpack_location(place: FileLineColLoc) -> Location:
    return Location(place.filename.data, place.line.data, place.column.data)


def location_of(op: Operation | None) -> Location | None:
    """The place of the op, or else of the nearest enclosing op that has one."""
    while op is not None:
        if isinstance(op.location, FileLineColLoc):
            return unpack_location(op.location)
        op = op.parent_op()
    return None


def place_of(given: object) -> Location | None:
    """Of an op, or of a location attribute."""
    if isinstance(given, Operation):
        return location_of(given)
    if not isinstance(given, Attribute):
        raise TypeError(f"the place of an error is an op or its location, not {given!r}")
    return unpack_location(given) if isinstance(given, FileLineColLoc) else None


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
