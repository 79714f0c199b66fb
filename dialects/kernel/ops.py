"""The `kernel` dialect: loops over buffers.

A *kernel* is one op with a nest of loops. Its outer *batch loops* are independent of each other,
and its inner *core loops* are those that it may reduce over, as in a generalised ufunc.

Loops are named `i0`, `i1`, ... in the order they are declared. An operand is a buffer with an
index that is linear in them, which expresses broadcasting, transposition and slicing alike.
"""

from abc import ABC
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

from xdsl.dialects import arith, builtin
from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Attribute, BlockArgument, Region, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import HasParent, IsolatedFromAbove, IsTerminator, Pure

from ..support.abi import EXCEPTIONS
from ..support.dtypes import DType, is_half
from ..support.errors import UnfitError
from ..support.extents import (
    Extent,
    Shape,
    flat_index,
    linear_form,
    loop_name,
    loop_number,
    maximum,
    minimum,
    row_major_strides,
    symbols_of,
    total,
    unless_empty,
)
from ..support.requirements import Requirement, check_requirements
from ..support.shaped import BufferType, buffer_type, dtype_of, element_type, shape_of
from ..support.syntax import (
    INPUTS,
    RESULT,
    Bare,
    ExtentAttr,
    ExtentsAttr,
    InputsOp,
    NumberAttr,
    ValidatedOp,
    WordAttr,
    format_list,
    parse_extent,
    parse_extents,
    parse_group,
    parse_list,
    parse_value,
    print_ins_and_outs,
)
from .memory import (
    AllocOp,
    ConstantOp,
    ViewOp,
    check_writable,
    possible_roots,
    root_of,
    written_buffers,
)

__all__ = ["AllocOp", "ConstantOp", "ViewOp", "possible_roots", "root_of", "written_buffers"]
"""Of `memory`. Passes write `kernel.AllocOp` as they do `kernel.MapOp`."""

Index = tuple[Extent | None, ...]
"""One entry per dimension of a buffer. None, written `:`, hands the dimension to the body."""

REDUCTIONS = ("sum", "prod", "max", "min", "umax", "umin")


def scalar_type(dtype: DType) -> Attribute:
    """The type of an element inside a body, where integers have no sign and halves are bits."""
    if dtype.kind == "c":
        raise UnfitError(f"loops cannot use {dtype}; view it as pairs of floats")
    is_bits = dtype.kind == "u" or is_half(dtype)
    return builtin.IntegerType(8 * dtype.itemsize) if is_bits else element_type(dtype)


def scalar_reduction(reduction: str, dtype: DType) -> str:
    """The name inside a body of a reduction over this dtype."""
    if dtype.kind == "b":
        return "umax" if reduction in ("sum", "max") else "umin"
    return f"u{reduction}" if dtype.kind == "u" and reduction in ("max", "min") else reduction


class Access(NamedTuple):
    """An operand of a kernel, as in `%x[i0 + 1, :]`. The dimension with `:` is its *column*."""

    buffer: SSAValue
    at: Index

    @property
    def position(self) -> Shape:
        """The index, at the start of a dimension that is handed over whole."""
        return tuple(0 if entry is None else entry for entry in self.at)

    def strided(self, loops: int) -> tuple[Extent, Shape]:
        """The offset in elements, and the stride of each loop."""
        return linear_form(flat_index(self.position, shape_of(self.buffer)), loops)

    def column(self) -> tuple[Extent, Extent] | None:
        """The length and stride of the dimension that is handed over whole, if any."""
        if None not in self.at:
            return None
        shape, dim = shape_of(self.buffer), self.at.index(None)
        return shape[dim], row_major_strides(shape)[dim]

    def argument_type(self) -> Attribute:
        column, dtype = self.column(), dtype_of(self.buffer)
        return scalar_type(dtype) if column is None else buffer_type(column[:1], dtype)


def check_in_place_update(out: Access, others: Sequence[Access]) -> None:
    if any(root_of(other.buffer) is root_of(out.buffer) and other != out for other in others):
        raise ValueError("a buffer updated in place must be read where written")


def _parse_index(parser: AttrParser) -> Index:
    return parse_list(
        parser, lambda: None if parser.parse_optional_punctuation(":") else parse_extent(parser)
    )


def format_index(index: Index) -> str:
    return format_list(":" if entry is None else entry for entry in index)


@irdl_attr_definition
class IndicesAttr(Bare[tuple[Index, ...]]):
    """For each buffer of a kernel, an extent or `:` for each dimension."""

    name = "kernel.indices"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Index, ...]:
        return parse_list(parser, lambda: _parse_index(parser))

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(format_list(map(format_index, self.data)))


@irdl_op_definition
class RequireOp(IRDLOperation):
    """Ends the call with a ValueError if the extent is negative: `n - 3` requires that n >= 3."""

    name = "kernel.require"
    slack = prop_def(ExtentAttr)
    message = prop_def(StringAttr)
    assembly_format = "$slack `,` $message attr-dict"

    def requirements(self) -> Iterator[Requirement]:
        yield self.slack.data, self.message.data


class KernelOp(ValidatedOp, ABC):
    """A kernel: `batch` loops around `core` loops, which read `ins` and write `outs`."""

    buffers = var_operand_def(BufferType)
    batch = prop_def(ExtentsAttr)
    core = prop_def(ExtentsAttr)
    indices = prop_def(IndicesAttr)
    input_count = prop_def(NumberAttr)

    @classmethod
    def of(
        cls,
        batch: Shape,
        core_loops: Shape,
        ins: Sequence[Access],
        outs: Sequence[Access],
        *regions: Region,
    ) -> Self:
        return cls.create(
            operands=[access.buffer for access in (*ins, *outs)],
            properties={
                "batch": ExtentsAttr(batch),
                "core": ExtentsAttr(core_loops),
                "indices": IndicesAttr(tuple(access.at for access in (*ins, *outs))),
                "input_count": NumberAttr(len(ins)),
            },
            regions=regions,
        )

    @property
    def loops(self) -> Shape:
        return self.batch.data + self.core.data

    @property
    def accesses(self) -> list[Access]:
        return [Access(*pair) for pair in zip(self.operands, self.indices.data, strict=True)]

    @property
    def ins(self) -> list[Access]:
        return self.accesses[: self.input_count.data]

    @property
    def outs(self) -> list[Access]:
        return self.accesses[self.input_count.data :]

    def requirements(self) -> Iterator[Requirement]:
        """That every access stays within its buffer."""
        loops = self.loops
        for extent in loops:
            yield extent, f"loop extent {extent} is negative"
        for access in self.accesses:
            used = symbols_of(*access.position)
            running = [
                extent
                for loop, extent in enumerate(loops)
                if loop < len(self.batch.data) or loop_name(loop) in used
            ]
            for entry, extent in zip(access.at, shape_of(access.buffer)):
                if entry is None:
                    continue
                offset, strides = linear_form(entry, len(loops))
                low = total([offset, *(minimum(s, 0) * (n - 1) for s, n in zip(strides, loops))])
                high = total([offset, *(maximum(s, 0) * (n - 1) for s, n in zip(strides, loops))])
                message = f"index {entry} leaves a dimension of {extent} elements"
                yield unless_empty(low, running), message
                yield unless_empty(extent - 1 - high, running), message

    def check_access(self, number: int) -> None:
        buffer, at = self.operands[number], self.indices.data[number]
        scalar_type(dtype_of(buffer))
        if len(at) != len(shape_of(buffer)) or at.count(None) > 1:
            raise ValueError(
                f"index {format_index(at)} needs one entry per dimension of "
                f"{shape_of(buffer)}, at most one of them ':'"
            )

    def check_accesses(self, writes_columns: bool = False) -> None:
        if any(loop_number(name) is not None for name in symbols_of(*self.loops)):
            raise ValueError("a loop's extent cannot depend on a loop")
        for number in range(len(self.operands)):
            self.check_access(number)
        if not self.outs:
            raise ValueError("expected one or more outs")
        for out in self.outs:
            check_writable(out.buffer)
            if None in out.at and not writes_columns:
                raise ValueError("an output cannot have a ':' index")
            used = symbols_of(*out.position)
            for loop, extent in enumerate(self.batch.data):
                if extent != 1 and loop_name(loop) not in used:
                    raise ValueError(f"output index {format_index(out.at)} ignores loop i{loop}")
        check_requirements(self.requirements())

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        batch, core_loops = (
            parse_extents(parser) if parser.parse_optional_keyword(keyword) else ()
            for keyword in ("batch", "core")
        )

        def parse_access() -> Access:
            return Access(parse_value(parser), _parse_index(parser))

        ins, outs = (parse_group(parser, keyword, parse_access) for keyword in ("ins", "outs"))
        regions = [parser.parse_region() for _ in cls.get_irdl_definition().regions]
        return cls.of(batch, core_loops, ins, outs, *regions)

    def print(self, printer: Printer) -> None:
        def print_access(access: Access) -> None:
            printer.print_ssa_value(access.buffer)
            printer.print_string(format_index(access.at))

        for keyword, extents in (("batch", self.batch.data), ("core", self.core.data)):
            if extents:
                printer.print_string(f" {keyword} {format_list(extents)}")
        print_ins_and_outs(printer, self.accesses, self.input_count.data, print_access)
        for region in self.regions:
            printer.print_string(" ")
            printer.print_region(region)


@irdl_op_definition
class MapOp(KernelOp):
    """A generalised ufunc. The body computes the outputs' elements from the inputs' elements.

    `kernel.reduce` combines a value over the core loops, and later ops of the body may use the
    result, so a softmax is one kernel. A buffer among both `ins` and `outs` is updated in place.
    Where the body selects the element that it has read from such an argument, it stores nothing.
    """

    name = "kernel.map"
    body = region_def("single_block")
    traits = traits_def(IsolatedFromAbove())

    @property
    def yielded(self) -> Sequence[SSAValue]:
        terminator = self.body.block.last_op
        if not isinstance(terminator, YieldOp):
            raise ValueError("the body must end with kernel.yield")
        return terminator.operands

    def masked_store(self, output: int) -> tuple[SSAValue, SSAValue] | None:
        """The condition and the new value, if the output otherwise keeps its element."""
        choice, out = self.yielded[output].owner, self.outs[output]
        if not isinstance(choice, arith.SelectOp) or not isinstance(choice.rhs, BlockArgument):
            return None
        if self.ins[choice.rhs.index] == out and isinstance(root_of(out.buffer), BlockArgument):
            return choice.cond, choice.lhs
        return None

    def varying(self, loops: set[str], through_reductions: bool) -> set[SSAValue]:
        """The values of the body that change along any of these loops."""
        values: set[SSAValue] = {
            argument
            for argument, access in zip(self.body.block.args, self.ins)
            if loops & symbols_of(*access.position)
        }
        for op in self.body.ops:
            if isinstance(op, IndexOp):
                varies = bool(loops & symbols_of(op.index.data))
            else:
                varies = any(operand in values for operand in op.operands)
            if varies and (through_reductions or not isinstance(op, ReduceOp)):
                values.update(op.results)
        return values

    def validate(self) -> None:
        self.check_accesses()
        expected = [access.argument_type() for access in self.ins]
        if list(self.body.block.arg_types) != expected:
            raise ValueError(f"the body's arguments must have types {format_list(expected)}")
        expected = [access.argument_type() for access in self.outs]
        if [value.type for value in self.yielded] != expected:
            raise ValueError(f"the body must yield types {format_list(expected)}")
        core_loops = {loop_name(loop) for loop in range(len(self.batch.data), len(self.loops))}
        varying = self.varying(core_loops, through_reductions=False)
        for out, value in zip(self.outs, self.yielded):
            used = core_loops & symbols_of(*out.position)
            if used != core_loops and (used or value in varying):
                raise ValueError(
                    f"output index {format_index(out.at)} must use every core loop, "
                    "or none and take a reduced value"
                )
            check_in_place_update(out, self.ins)


def exception_name(stated: WordAttr | None) -> str:
    name = "IndexError" if stated is None else stated.data
    if name not in EXCEPTIONS:
        raise ValueError(f"'{name}' is not one of {', '.join(EXCEPTIONS)}")
    return name


class BodyOp(InputsOp, ABC):
    """An op on elements, in the body of a `kernel.map`."""

    traits = traits_def(HasParent(MapOp))


@irdl_op_definition
class IndexOp(ValidatedOp):
    """The value of an index expression at this iteration."""

    name = "kernel.index"
    index = prop_def(ExtentAttr)
    result = result_def(builtin.i64)
    traits = traits_def(HasParent(MapOp), Pure())
    assembly_format = "$index attr-dict"

    def validate(self) -> None:
        kernel = self.parent_op()
        assert isinstance(kernel, MapOp)
        linear_form(self.index.data, len(kernel.loops))


@irdl_op_definition
class ReduceOp(BodyOp):
    """The operand combined over all core loops. Float max and min propagate NaN."""

    name = "kernel.reduce"
    reduction = prop_def(WordAttr)
    result = result_def()
    traits = traits_def(Pure())
    assembly_format = f"$reduction {INPUTS} {RESULT}"

    def validate(self) -> None:
        self.expect_types(self.result.type)
        if isinstance(kernel := self.parent_op(), MapOp) and not kernel.core.data:
            raise ValueError("the kernel has no core loops to reduce over")
        known = REDUCTIONS[: None if isinstance(self.result.type, builtin.IntegerType) else 4]
        if self.reduction.data not in known:
            raise ValueError(f"'{self.reduction.data}' is not one of {', '.join(known)}")


@irdl_op_definition
class LoadOp(BodyOp):
    """`%column, %index, %fill`: an element of a `:` operand, or `%fill` if out of bounds."""

    name = "kernel.load"
    result = result_def()
    traits = traits_def(Pure())
    assembly_format = f"{INPUTS} {RESULT}"

    def validate(self) -> None:
        if not self.inputs or not isinstance(column := self.inputs[0].type, BufferType):
            raise ValueError("expected a ':' operand, an i64 index and a fill value")
        element = scalar_type(dtype_of(column))
        self.expect_types(column, builtin.i64, element)
        if self.result.type != element:
            raise ValueError(f"the result has type {element}")


@irdl_op_definition
class CheckOp(BodyOp):
    """Ends the call after this kernel, by default with an IndexError, if the operand is false."""

    name = "kernel.check"
    message = prop_def(StringAttr)
    exception = opt_prop_def(WordAttr)
    assembly_format = f"{INPUTS} `else` $message (`as` $exception^)? attr-dict"

    def validate(self) -> None:
        exception_name(self.exception)
        self.expect_types(builtin.i1)


@irdl_op_definition
class YieldOp(BodyOp):
    """One element for each of the kernel's outputs."""

    name = "kernel.yield"
    traits = traits_def(IsTerminator())
    assembly_format = f"{INPUTS} attr-dict"
