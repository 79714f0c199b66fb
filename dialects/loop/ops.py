"""What `scf`, `arith` and `math` lack to stand for a Python loop over arrays.

A *loop function* is a `func.func` with the attribute `loop.function`. It takes scalars and flat
memrefs, of which none that is written overlaps another. Integers that count or index are `i64`.

It has no results and raises nothing. It ends at `loop.leave`, or at the first check that fails, and
in both cases hands a *state* to its caller: a place in the Python program, and the values that are
live there. Python goes on from that place, and so raises what there is to raise. Memory must then
be as Python would have it at that place. So a check may fail although nothing is wrong, and a pass
may put one wide check before a loop in the place of the narrow ones within it.

The body of a loop that the user wrote begins with its `loop.state`, whose operands are the block's
arguments and values from outside. With the first arguments in their place, it is the state before
the loop. The loops of a single array operation have no state, and the checks within them name one
from outside.
"""

from __future__ import annotations

from abc import ABC
from collections.abc import Sequence
from functools import cache

from xdsl.dialects import builtin, func
from xdsl.ir import (
    Attribute,
    Data,
    Operation,
    ParametrizedAttribute,
    SSAValue,
    TypeAttribute,
)
from xdsl.irdl import irdl_attr_definition, irdl_op_definition, prop_def, result_def, traits_def
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect, Pure

from ..support.limits import MOST_DIMENSIONS
from ..support.syntax import INPUTS, RESULT, InputsOp, NumberAttr, NumbersAttr, WordAttr

FUNCTION = "loop.function"
INDEPENDENT = "loop.independent"
"""Marks an `scf.for` of which no trip writes what another reads or writes."""
CAREFUL = "loop.careful"
"""Marks a loop before which a pass must put no check, as one has failed there for nothing."""

ELEMENTS: dict[str, Attribute] = {
    **{f"i{bits}": builtin.IntegerType(bits) for bits in (8, 16, 32, 64)},
    **{"f32": builtin.f32, "f64": builtin.f64},
}
"""A boolean is stored as an `i8`, and a complex number along a last dimension of two floats."""


def is_loop_function(op: Operation) -> bool:
    return isinstance(op, func.FuncOp) and FUNCTION in op.attributes


@cache
def memory_type(element: Attribute) -> Attribute:
    return builtin.MemRefType(element, [builtin.DYNAMIC_INDEX])


_MEMORY_TYPES = frozenset(map(memory_type, ELEMENTS.values()))


def is_memory_type(type_: Attribute) -> bool:
    return isinstance(type_, builtin.MemRefType) and type_ in _MEMORY_TYPES


def is_scalar_type(type_: Attribute) -> bool:
    return type_ == builtin.i1 or type_ in ELEMENTS.values()


def check_loop_function(function: func.FuncOp) -> None:
    """Raises ValueError."""
    if len(function.body.blocks) != 1 or function.function_type.outputs.data:
        raise ValueError("a loop function has one block and no results")
    if not all(is_scalar_type(x) or is_memory_type(x) for x in function.function_type.inputs):
        raise ValueError("a loop function takes scalars and flat memrefs")


def _expect_integers(values: Sequence[SSAValue], what: str) -> None:
    if any(value.type != builtin.i64 for value in values):
        raise ValueError(f"expected {what} of type i64")


@irdl_attr_definition
class StateType(ParametrizedAttribute, TypeAttribute):
    """A place where Python can go on, with its values."""

    name = "loop.state"


STATE = StateType()


@irdl_attr_definition
class ViewType(Data[tuple[int, str]], TypeAttribute):
    """`!loop.view<2, f64>`: memory with so many subscripts."""

    name = "loop.view"

    @property
    def rank(self) -> int:
        return self.data[0]

    @property
    def element(self) -> Attribute:
        return ELEMENTS[self.data[1]]

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[int, str]:
        with parser.in_angle_brackets():
            position = parser.pos
            rank = parser.parse_integer(allow_boolean=False, allow_negative=False)
            if rank > MOST_DIMENSIONS + 1:  # The parts of a complex number take one more.
                parser.raise_error(f"a view has at most {MOST_DIMENSIONS + 1} subscripts", position)
            parser.parse_punctuation(",")
            position = parser.pos
            if (element := str(parser.parse_type())) not in ELEMENTS:
                parser.raise_error(f"expected one of {', '.join(ELEMENTS)}", position)
        return rank, element

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data[0]}, {self.data[1]}>")


@irdl_op_definition
class StateOp(InputsOp):
    """The place numbered `site`, with the scalars and memrefs that are live there."""

    name = "loop.state"
    site = prop_def(NumberAttr)
    result = result_def(STATE)
    traits = traits_def(Pure())
    assembly_format = f"$site `(` {INPUTS} `)` attr-dict"

    def validate(self) -> None:
        if not all(is_scalar_type(type_) or is_memory_type(type_) for type_ in self.operand_types):
            raise ValueError("a state holds scalars and flat memrefs")


class LeavingOp(InputsOp, ABC):
    """An op that may end the function, with the state that is its first operand."""

    @property
    def state(self) -> StateOp:
        owner = self.inputs[0].owner
        assert isinstance(owner, StateOp)
        return owner

    def expect_after_state(self, *types: Attribute) -> None:
        self.expect_types(STATE, *types)
        if not isinstance(self.inputs[0].owner, StateOp):
            raise ValueError("the state must come straight from a loop.state")


@irdl_op_definition
class LeaveOp(LeavingOp):
    """`%state`: ends the function."""

    name = "loop.leave"
    reason = prop_def(NumberAttr)
    assembly_format = f"{INPUTS} `reason` $reason attr-dict"

    def validate(self) -> None:
        self.expect_after_state()


@irdl_op_definition
class CheckOp(LeavingOp):
    """`%state, %condition`: ends the function unless the condition holds."""

    name = "loop.check"
    reason = prop_def(NumberAttr)
    assembly_format = f"{INPUTS} `reason` $reason attr-dict"

    def validate(self) -> None:
        self.expect_after_state(builtin.i1)


@irdl_op_definition
class ExactOp(LeavingOp):
    """`add`, `sub` or `mul` of `%state, %a, %b`: ends the function rather than wrap around."""

    name = "loop.exact"
    operation = prop_def(WordAttr)
    reason = prop_def(NumberAttr)
    result = result_def(builtin.i64)
    assembly_format = f"$operation {INPUTS} `reason` $reason attr-dict"

    def validate(self) -> None:
        self.expect_after_state(builtin.i64, builtin.i64)
        if self.operation.data not in ("add", "sub", "mul"):
            raise ValueError(f"'{self.operation.data}' is not one of add, sub, mul")


@irdl_op_definition
class AllocOp(LeavingOp):
    """`%state, %count`: new memory, which lasts while anything refers to it.

    Its elements are not set. If there is none to be had, the function ends.
    """

    name = "loop.alloc"
    result = result_def()
    assembly_format = f"{INPUTS} {RESULT}"

    def validate(self) -> None:
        self.expect_after_state(builtin.i64)
        if not is_memory_type(self.result.type):
            raise ValueError("expected a flat memref as the result")


@irdl_op_definition
class AssumeOp(InputsOp):
    """Tells the passes the least and the greatest value of an argument."""

    name = "loop.assume"
    bounds = prop_def(NumbersAttr)
    assembly_format = f"{INPUTS} `within` $bounds attr-dict"

    def validate(self) -> None:
        self.expect_types(builtin.i64)
        if len(self.bounds.data) != 2:
            raise ValueError("expected two bounds")


@irdl_op_definition
class ViewOp(InputsOp):
    """`%memref, %offset, %strides...`: gives memory subscripts. All are counted in elements.

    Within one view, elements that are written are the same only if all their subscripts are.
    """

    name = "loop.view"
    result = result_def(ViewType)
    traits = traits_def(Pure())
    assembly_format = f"{INPUTS} {RESULT}"

    @property
    def memory(self) -> SSAValue:
        return self.inputs[0]

    @property
    def offset(self) -> SSAValue:
        return self.inputs[1]

    @property
    def strides(self) -> Sequence[SSAValue]:
        return self.inputs[2:]

    def validate(self) -> None:
        type_ = self.result.type
        self.expect_types(memory_type(type_.element), *[builtin.i64] * (1 + type_.rank))


def view_of(value: SSAValue) -> ViewOp:
    """A view is never carried or yielded: its memory, offset and strides are."""
    if not isinstance(value.owner, ViewOp):
        raise ValueError("expected a view that comes straight from a loop.view")
    return value.owner


class AccessOp(InputsOp, ABC):
    """A load or a store. Checks before it have made sure that its element exists."""

    @property
    def view(self) -> ViewOp:
        return view_of(self.inputs[0])

    @property
    def subscripts(self) -> Sequence[SSAValue]:
        return self.inputs[1 : 1 + self.view.result.type.rank]


@irdl_op_definition
class LoadOp(AccessOp):
    """`%view, %subscripts...`: reads an element."""

    name = "loop.load"
    result = result_def()
    traits = traits_def(MemoryReadEffect())
    assembly_format = f"{INPUTS} {RESULT}"

    def validate(self) -> None:
        if not self.inputs:
            raise ValueError("expected a view")
        type_ = self.view.result.type
        self.expect_types(type_, *[builtin.i64] * type_.rank)
        if self.result.type != type_.element:
            raise ValueError(f"expected a result of type {type_.element}")


@irdl_op_definition
class StoreOp(AccessOp):
    """`%view, %subscripts..., %value`: writes an element."""

    name = "loop.store"
    traits = traits_def(MemoryWriteEffect())
    assembly_format = f"{INPUTS} attr-dict"

    @property
    def value(self) -> SSAValue:
        return self.inputs[-1]

    def validate(self) -> None:
        if not self.inputs:
            raise ValueError("expected a view")
        type_ = self.view.result.type
        self.expect_types(type_, *[builtin.i64] * type_.rank, type_.element)


@irdl_op_definition
class MatmulOp(InputsOp):
    """`%left, %right, %out, %m, %n, %k`: a matrix product by BLAS, into memory of its own.

    Each operand has a stride of 1, and another that spans that dimension. `%out` is row-major.
    """

    name = "loop.matmul"
    traits = traits_def(MemoryReadEffect(), MemoryWriteEffect())
    assembly_format = f"{INPUTS} attr-dict"

    def validate(self) -> None:
        self.expect_inputs(6)
        _expect_integers(self.inputs[3:], "sizes")
        types = {view_of(value).result.type.data for value in self.inputs[:3]}
        if types not in ({(2, "f32")}, {(2, "f64")}):
            raise ValueError("expected three views of two dimensions, all of f32 or of f64")


@irdl_op_definition
class KeepOp(InputsOp):
    """`%memref`: its address, for a list to hold. The memory is then never used for another."""

    name = "loop.keep"
    result = result_def(builtin.i64)
    assembly_format = f"{INPUTS} attr-dict"

    def validate(self) -> None:
        self.expect_inputs(1)
        if not is_memory_type(self.inputs[0].type):
            raise ValueError("expected a flat memref")


@irdl_op_definition
class KeptOp(InputsOp):
    """`%address`: the memory that a `loop.keep` was given. It may be that of any other memref."""

    name = "loop.kept"
    result = result_def()
    traits = traits_def(Pure())
    assembly_format = f"{INPUTS} {RESULT}"

    def validate(self) -> None:
        self.expect_types(builtin.i64)
        if not is_memory_type(self.result.type):
            raise ValueError("expected a flat memref as the result")


@irdl_op_definition
class SameOp(InputsOp):
    """`%memref, %memref`: whether they are one memory. If not, they have no element in common."""

    name = "loop.same"
    result = result_def(builtin.i1)
    traits = traits_def(Pure())
    assembly_format = f"{INPUTS} attr-dict"

    def validate(self) -> None:
        self.expect_inputs(2)
        if not all(map(is_memory_type, self.operand_types)):
            raise ValueError("expected two flat memrefs")


@irdl_op_definition
class DrawOp(InputsOp):
    """`%function, %arguments...`: calls the C function at an address, to draw a random number.

    Draws keep their order. They touch no memref.
    """

    name = "loop.draw"
    result = result_def()
    assembly_format = f"{INPUTS} {RESULT}"

    def validate(self) -> None:
        if not self.inputs or not all(map(is_scalar_type, (*self.operand_types, self.result.type))):
            raise ValueError("expected an address, scalar arguments and a scalar result")
        _expect_integers(self.inputs[:1], "an address")


@irdl_op_definition
class ExternalOp(InputsOp):
    """Calls a function of the C library that only computes, such as `erf`."""

    name = "loop.external"
    function = prop_def(WordAttr)
    result = result_def()
    traits = traits_def(Pure())
    assembly_format = f"$function {INPUTS} {RESULT}"

    def validate(self) -> None:
        if not all(map(is_scalar_type, (*self.operand_types, self.result.type))):
            raise ValueError("expected scalar arguments and a scalar result")


STAGED_OPS = (
    *(StateOp, LeaveOp, CheckOp, ExactOp, AssumeOp, AllocOp, ViewOp, LoadOp, StoreOp),
    *(MatmulOp, KeepOp, KeptOp, SameOp, DrawOp, ExternalOp),
)
"""Those that staging makes. `launches` has the rest."""
