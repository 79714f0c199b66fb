"""Builds the ops that hold a `chunk` program, and those that launch it."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from xdsl.dialects.builtin import LocationAttr, StringAttr, SymbolRefAttr, UnitAttr, UnknownLoc
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from ..kernel.builder import KernelBuilder
from ..support.dtypes import DType
from ..support.extents import Shape, maximum, symbol, total
from ..support.shaped import DTypeAttr
from ..support.syntax import NumberAttr, NumbersAttr, WordAttr
from .ops import LaunchOp, ProgramOp, RankOp, parts_of, set_steps
from .steps import PipelineOp

ANY_LENGTH = symbol("n")
"""The length of every chunk of a program that suits any size of message."""


def even_lengths(collective: str, ranks: int, chunks: int) -> list[tuple[Shape, Shape]]:
    """Each rank's input and output, with `chunks` in each part, or per rank in an all-reduce."""
    inputs, outputs = (ranks, ranks) if collective == "allreduce" else parts_of(collective, ranks)
    return [((ANY_LENGTH,) * inputs * chunks, (ANY_LENGTH,) * outputs * chunks)] * ranks


def _setting(value: Any) -> Attribute:
    if value is True:
        return UnitAttr()
    if isinstance(value, str):
        return WordAttr(value)
    return NumberAttr(value) if isinstance(value, int) else NumbersAttr(tuple(value))


def new_program(
    name: str, collective: str, dtype: DType, location: LocationAttr | None, **settings: Any
) -> ProgramOp:
    """`settings` are its optional properties, as plain values. None and False leave one out."""
    properties = {k: _setting(v) for k, v in settings.items() if v is not None and v is not False}
    properties |= {
        "sym_name": StringAttr(name),
        "collective": WordAttr(collective),
        "dtype": DTypeAttr(dtype),
    }
    return ProgramOp.create(
        properties=properties, regions=[Region(Block())], location=location or UnknownLoc()
    )


def add_rank(program: ProgramOp, inputs: Shape, outputs: Shape, scratch: Shape = ()) -> RankOp:
    """Appends a rank whose chunks have these lengths."""
    last = program.body.block.last_op
    number = NumberAttr(last.number.data + 1 if isinstance(last, RankOp) else 0)
    rank = RankOp.create(
        properties={"number": number}, regions=[Region(Block())], location=program.location
    )
    for buffer, lengths in zip("ios", (inputs, outputs, scratch)):
        rank.set_lengths(buffer, lengths)
    program.body.block.add_op(rank)
    return rank


def new_pipeline(unit: int, chunks: int, ops: Sequence[Operation]) -> PipelineOp:
    properties: dict[str, Attribute] = {"unit": NumberAttr(unit), "chunks": NumberAttr(chunks)}
    pipeline = PipelineOp.create(properties=properties, regions=[Region(Block())])
    pipeline.location = ops[0].location if ops else pipeline.location
    set_steps(pipeline, ops)
    return pipeline


def allocate_scratch(build: KernelBuilder, program: ProgramOp) -> list[SSAValue]:
    """A buffer as large as any rank needs, or none if the program has no scratch."""
    sizes = dict.fromkeys(total(rank.lengths("s")) for rank in program.ranks)
    has_scratch = any(rank.lengths("s") for rank in program.ranks)
    return [build.alloc((reduce(maximum, sizes),), program.dtype.data)] if has_scratch else []


def add_launch(
    build: KernelBuilder,
    program: ProgramOp,
    buffers: Sequence[SSAValue],
    mesh: str,
    axes: tuple[int, ...],
) -> LaunchOp:
    """`buffers` are the input and the output."""
    symbols = {"program": SymbolRefAttr(program.sym_name), "mesh": SymbolRefAttr(mesh)}
    operands = (*buffers, *allocate_scratch(build, program))
    return build.create(LaunchOp, operands, axes=NumbersAttr(axes), **symbols)
