"""The `kernel` ops for functions that fill their callers' buffers."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Self

from xdsl.dialects.builtin import FlatSymbolRefAttrConstr, StringAttr, SymbolNameConstraint
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    region_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.rewriter import Rewriter
from xdsl.traits import IsolatedFromAbove, NoTerminator, SymbolOpInterface

from ..coll.ops import check_stage
from ..support.building import find_function
from ..support.extents import Extent, substitute, substitute_all
from ..support.in_place import in_place_pairs
from ..support.shaped import BufferType, buffer_type
from ..support.syntax import (
    INPUTS,
    ExtentAttr,
    ExtentsAttr,
    InputsOp,
    NumberAttr,
    ValidatedOp,
    WordsAttr,
    format_list,
    parse_group,
    print_ins_and_outs,
)
from .ops import (
    AllocOp,
    ConstantOp,
    IndicesAttr,
    KernelOp,
    RequireOp,
    ViewOp,
    check_writable,
    root_of,
)


@irdl_op_definition
class KernelFuncOp(ValidatedOp):
    """Kernels that fill the `outs`, for `dist.call`.

    A symbol that is a whole extent of a buffer, and each of `sizes`, gets its value from the call.
    """

    name = "kernel.func"
    sym_name = prop_def(SymbolNameConstraint())
    input_count = prop_def(NumberAttr)
    sizes = prop_def(WordsAttr)
    body = region_def("single_block")
    traits = traits_def(SymbolOpInterface(), IsolatedFromAbove(), NoTerminator())

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def argument() -> Parser.Argument:
            parsed = parser.parse_argument()
            parser.parse_optional_location()
            return parsed

        name = parser.parse_symbol_name()
        ins, outs = (parse_group(parser, word, argument) for word in ("ins", "outs"))
        sizes = WordsAttr.parse_parameter(parser) if parser.parse_optional_keyword("sizes") else ()
        stated = {"sym_name": name, "input_count": NumberAttr(len(ins)), "sizes": WordsAttr(sizes)}
        return cls.create(properties=stated, regions=[parser.parse_region([*ins, *outs])])

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_symbol_name(self.sym_name.data)
        arguments = self.body.block.args
        print_ins_and_outs(printer, arguments, self.input_count.data, printer.print_block_argument)
        printer.print_string(f" sizes {format_list(self.sizes.data)} " if self.sizes.data else " ")
        printer.print_region(self.body, print_entry_block_args=False, print_empty_block=False)

    def validate(self) -> None:
        types = self.body.block.arg_types
        if not all(isinstance(type_, BufferType) for type_ in types):
            raise ValueError("expected arguments of type !kernel.buffer")
        if not 0 <= self.input_count.data < len(types):
            raise ValueError("expected one or more outs")
        for op in self.body.ops:
            if not isinstance(op, KernelOp | AllocOp | ViewOp | ConstantOp | RequireOp):
                raise ValueError(f"expected kernels and their buffers, found {op.name}")

    def bound(self, values: Mapping[str, Extent], name: str) -> KernelFuncOp:
        """A copy with these values in the place of its symbols."""
        copy = self.clone()
        copy.sym_name, copy.sizes = StringAttr(name), WordsAttr(())
        for op in copy.walk():
            for key, attribute in op.properties.items():
                op.properties[key] = _substituted(attribute, values)
        retype_buffers(copy, lambda value: _substituted(value.type, values))
        return copy


def _substituted(attribute: Attribute, values: Mapping[str, Extent]) -> Attribute:
    match attribute:
        case ExtentAttr():
            return ExtentAttr(substitute(attribute.data, values))
        case ExtentsAttr():
            return ExtentsAttr(substitute_all(attribute.data, values))
        case IndicesAttr():
            indices = (
                tuple(None if entry is None else substitute(entry, values) for entry in index)
                for index in attribute.data
            )
            return IndicesAttr(tuple(indices))
        case BufferType():
            return buffer_type(substitute_all(attribute.data.shape, values), attribute.data.dtype)
        case _:
            return attribute


def retype_buffers(scope: Operation, new_type: Callable[[SSAValue], Attribute]) -> None:
    for op in scope.walk():
        blocks: list[Block] = [block for region in op.regions for block in region.blocks]
        for value in (*op.results, *(arg for block in blocks for arg in block.args)):
            if isinstance(value.type, BufferType):
                Rewriter.replace_value_with_new_type(value, new_type(value))


@irdl_op_definition
class EnterOp(InputsOp):
    """Calls a function on buffers: the first `input_count` are its arguments, the rest its results.

    The callee computes its results in the caller's buffers. With a mesh, this is `coll.run`, and
    only the ranks of that mesh call. Without one it is `func.call`, and all ranks do.
    """

    name = "kernel.enter"
    inputs = var_operand_def(BufferType)
    callee = prop_def(FlatSymbolRefAttrConstr)
    mesh = opt_prop_def(FlatSymbolRefAttrConstr)
    input_count = prop_def(NumberAttr)
    assembly_format = f"$callee `(` {INPUTS} `)` `ins` $input_count (`on` $mesh^)? attr-dict"

    def validate(self) -> None:
        if self.mesh is None:
            self._check_call()
        else:
            check_stage(self, self.callee, self.mesh, self.operands, self.input_count.data)
        for out in self.operands[self.input_count.data :]:
            check_writable(out)

    def _check_call(self) -> None:
        callee, count = find_function(self, self.callee), self.input_count.data
        inputs, outputs = callee.function_type.inputs.data, callee.function_type.outputs.data
        if callee.is_declaration or in_place_pairs(callee):
            raise ValueError(f"{self.callee} must have a body, and cannot write its arguments")
        if (tuple(self.operand_types), count) != (inputs + outputs, len(inputs)):
            raise ValueError(f"expected ins {format_list(inputs)} and outs {format_list(outputs)}")
        roots = list(map(root_of, self.operands))
        if any(roots.count(root) > 1 for root in roots[count:]):
            raise ValueError("a buffer that is written can be passed only once")
