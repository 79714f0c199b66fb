"""Builds the ops that hold a `chunk` program."""

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import LocationAttr, StringAttr, UnitAttr, UnknownLoc
from xdsl.ir import Attribute, Block, Operation, Region

from ..support.dtypes import DType
from ..support.extents import Shape, symbol
from ..support.shaped import DTypeAttr
from ..support.syntax import NumberAttr, NumbersAttr, WordAttr
from .ops import ProgramOp, RankOp, set_steps
from .steps import PipelineOp

ANY_LENGTH = symbol("n")
"""Of every chunk of a plan that is not made for one message."""

LARGEST_MESSAGE = 2**64 - 1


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
    """The next, with the lengths of its chunks."""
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
    set_steps(pipeline, ops)
    return pipeline
