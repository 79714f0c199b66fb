"""The `kernel` ops that call a *core function*: what a generalised ufunc does per batch element.

It works on the *core dimensions* of the operands, which a signature such as `(m,n),(n)->(m)` names.
It takes a flat memref for each operand, whose elements are dense and in row-major order, and then
the extent of each name. It gives an `i64`, which is zero unless it has failed.
"""

from collections.abc import Iterator, Sequence
from typing import Self

from xdsl.dialects import arith, builtin, func
from xdsl.dialects.builtin import FlatSymbolRefAttrConstr, StringAttr, SymbolRefAttr
from xdsl.ir import Attribute
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def
from xdsl.parser import Parser
from xdsl.printer import Printer

from ..support.building import find_function
from ..support.cores import SOURCE, CoreSignature, parse_signature, source_may_fail
from ..support.dtypes import DType
from ..support.extents import Extent, Shape
from ..support.requirements import Requirement, equal
from ..support.shaped import dtype_of, shape_of
from ..support.syntax import INPUTS, ExtentsAttr, InputsOp, format_list, parse_extents
from .ops import KernelOp, check_in_place_update
from .tasks import flat_memref


def core_type(dtypes: Sequence[DType], numbers: int) -> builtin.FunctionType:
    inputs: list[Attribute] = [*map(flat_memref, dtypes), *[builtin.IndexType()] * numbers]
    return builtin.FunctionType.from_lists(inputs, [builtin.i64])


def core_may_fail(function: func.FuncOp) -> bool:
    if isinstance(source := function.attributes.get(SOURCE), StringAttr):
        return source_may_fail(source.data)
    returned = None if function.is_declaration else function.get_return_op()
    status = returned and returned.operands[0].owner
    return not isinstance(status, arith.ConstantOp) or status.value != builtin.IntegerAttr(0, 64)


def core_extents(signature: CoreSignature, shapes: Sequence[Shape]) -> dict[str, Extent]:
    """The extent of each name, from the first of the operands' core shapes that has it."""
    pairs = [pair for dims, shape in zip(signature.operands, shapes) for pair in zip(dims, shape)]
    return {name: next(n for dim, n in pairs if dim == name) for name in signature.names}


def operand_name(signature: CoreSignature, number: int) -> str:
    inputs = len(signature.inputs)
    return f"input {number}" if number < inputs else f"output {number - inputs}"


def core_requirements(signature: CoreSignature, shapes: Sequence[Shape]) -> Iterator[Requirement]:
    extents = core_extents(signature, shapes)
    for number, (dims, shape) in enumerate(zip(signature.operands, shapes)):
        for axis, (dim, extent) in enumerate(zip(dims, shape), -len(dims)):
            wanted = dim if isinstance(dim, int) else extents[dim]
            where = f"{operand_name(signature, number)} has length {extent} along axis {axis}"
            yield from equal(extent, wanted, f"{where}, but core dimension {dim} is {wanted}")


@irdl_op_definition
class ApplyOp(KernelOp):
    """Calls a core function at each iteration, on the operands' `:` dimensions, which come last.

    Core loops run in order, on one thread. An output that is an input too starts with its values.
    After its memrefs the function gets `sizes`, or else the extents of the signature's names.
    """

    name = "kernel.apply"
    callee = prop_def(FlatSymbolRefAttrConstr)
    signature = prop_def(StringAttr)
    sizes = opt_prop_def(ExtentsAttr)

    def calling(
        self, callee: SymbolRefAttr, signature: StringAttr, sizes: Shape | None = None
    ) -> Self:
        self.callee, self.signature = callee, signature
        self.sizes = None if sizes is None else ExtentsAttr(sizes)
        return self

    def core_signature(self) -> CoreSignature:
        return parse_signature(self.signature.data)

    def numbers(self) -> Shape:
        if self.sizes is not None:
            return self.sizes.data
        return tuple(core_extents(self.core_signature(), self.core_shapes()).values())

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        callee = SymbolRefAttr(parser.parse_symbol_name())
        parser.parse_keyword("as")
        signature = StringAttr(parser.parse_str_literal())
        sizes = parse_extents(parser) if parser.parse_optional_keyword("sizes") else None
        return super().parse(parser).calling(callee, signature, sizes)

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.callee} as {self.signature}")
        if self.sizes is not None:
            printer.print_string(f" sizes {format_list(self.sizes.data)}")
        super().print(printer)

    def core_shapes(self) -> list[Shape]:
        return [shape_of(buffer)[len(at) - at.count(None) :] for buffer, at in self.accesses]

    def requirements(self) -> Iterator[Requirement]:
        yield from super().requirements()
        yield from core_requirements(self.core_signature(), self.core_shapes())

    def check_access(self, number: int) -> None:
        buffer, at = self.accesses[number]
        count = len(self.core_signature().operands[number])
        columns = [dim for dim, entry in enumerate(at) if entry is None]
        if len(at) != len(shape_of(buffer)) or columns != list(range(len(at) - count, len(at))):
            raise ValueError(
                f"operand {number} needs an entry per dimension, ':' for the last {count}"
            )

    def validate(self) -> None:
        signature = self.core_signature()
        if (len(self.ins), len(self.outs)) != tuple(map(len, signature)):
            raise ValueError(f"the ins and outs do not match the signature {signature}")
        self.check_accesses(writes_columns=True)
        expected = core_type(list(map(dtype_of, self.operands)), len(self.numbers()))
        if find_function(self, self.callee).function_type != expected:
            raise ValueError(f"{self.callee} must have type {expected}")
        for out in self.outs:
            check_in_place_update(out, self.accesses)


@irdl_op_definition
class InvokeOp(InputsOp):
    """In a task function, calls a core function. If that fails, so do the task and the program.

    The operands are a memref and an offset for each of the callee's memrefs, and then its extents.
    """

    name = "kernel.invoke"
    callee = prop_def(FlatSymbolRefAttrConstr)
    assembly_format = f"$callee `(` {INPUTS} `)` attr-dict"

    def validate(self) -> None:
        type_, index = find_function(self, self.callee).function_type, builtin.IndexType()
        expected = [part for t in type_.inputs for part in ([t] if t == index else [t, index])]
        if list(self.operand_types) != expected or type_.outputs.data != (builtin.i64,):
            raise ValueError(f"expected a core, and operands of types {format_list(expected)}")
