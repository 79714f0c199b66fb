"""The `kernel` op that runs several kernels on one part of their data after another."""

from collections.abc import Sequence
from typing import Self

from xdsl.ir import Operation, Region, SSAValue
from xdsl.irdl import irdl_op_definition, prop_def, region_def, traits_def, var_operand_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove, NoTerminator

from ..support.control_flow import RegionOp
from ..support.extents import Extent, Shape, is_nonnegative, substitute, symbol, symbols_of
from ..support.shaped import BufferType, shape_of
from ..support.syntax import (
    ExtentsAttr,
    NumberAttr,
    ValidatedOp,
    format_list,
    parse_extents,
    parse_group,
    parse_value,
    print_ins_and_outs,
)
from .ops import AllocOp, check_writable, root_of


def tile_name(axis: int) -> str:
    return f"tile{axis}"


@irdl_op_definition
class TilesOp(ValidatedOp):
    """Runs its body once for each point of a grid, in any order and on any of the rank's threads.

    The body's arguments are the buffers, and its symbols `tile0`, `tile1`, ... are the point. What
    it allocates is the thread's own. No tile may write what another reads or writes.
    """

    name = "kernel.tiles"
    buffers = var_operand_def(BufferType)
    grid = prop_def(ExtentsAttr)
    input_count = prop_def(NumberAttr)
    body = region_def("single_block")
    traits = traits_def(IsolatedFromAbove(), NoTerminator())

    @classmethod
    def of(
        cls, grid: Shape, ins: Sequence[SSAValue], outs: Sequence[SSAValue], body: Region
    ) -> Self:
        properties = {"grid": ExtentsAttr(grid), "input_count": NumberAttr(len(ins))}
        return cls.create(operands=[*ins, *outs], properties=properties, regions=[body])

    def validate(self) -> None:
        if self.body.block.arg_types != tuple(self.operand_types):
            raise ValueError(
                f"the body's arguments must have types {format_list(self.operand_types)}"
            )
        if isinstance(self.parent_op(), TilesOp):
            raise ValueError("tiles cannot be nested")
        if any(isinstance(op, RegionOp) for op in self.body.ops):
            raise ValueError("a tile cannot hold a loop or a branch")
        roots = list(map(root_of, self.operands))
        for out in self.operands[self.input_count.data :]:
            check_writable(out)
            if roots.count(root_of(out)) > 1:
                raise ValueError("a buffer that is written can be passed only once")
        fixed = [*self.operands, *(op.result for op in self.body.ops if isinstance(op, AllocOp))]
        names = symbols_of(*self.grid.data, *(extent for x in fixed for extent in shape_of(x)))
        if any(tile_name(axis) in names for axis in range(len(self.grid.data))):
            raise ValueError("the grid and the buffers' shapes cannot depend on the tile")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        grid = parse_extents(parser)
        ins, outs = (
            parse_group(parser, word, lambda: parse_value(parser)) for word in ("ins", "outs")
        )
        return cls.of(grid, ins, outs, parser.parse_region())

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {format_list(self.grid.data)}")
        print_ins_and_outs(printer, self.operands, self.input_count.data, printer.print_ssa_value)
        printer.print_string(" ")
        printer.print_region(self.body)


def always_holds(slack: Extent, place: Operation | None) -> bool:
    """Whether the extent is provably not negative in the body of this op."""
    if is_nonnegative(slack) or not isinstance(place, TilesOp):
        return is_nonnegative(slack)
    # The proof knows only that symbols are not negative. Counting tiles from the far end turns
    # `tile0 < count` into such a fact.
    names = map(tile_name, range(len(place.grid.data)))
    flipped = {name: count - 1 - symbol(name) for name, count in zip(names, place.grid.data)}
    return is_nonnegative(substitute(slack, flipped))


def is_in_tiles(op: Operation) -> bool:
    return isinstance(op.parent_op(), TilesOp)
