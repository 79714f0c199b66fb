"""Compiles a staged chunk program into a loop over the pieces of two arrays.

MPI ranks cannot touch each other's private arrays. A staged program moves those piece by piece
through its scratch, the stage, which is a small block of shared memory.
"""

from collections.abc import Sequence

from xdsl.dialects import llvm
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.utils.type import get_element_type_or_self

from ...dialects.chunk.builder import ANY_LENGTH
from ...dialects.chunk.ops import ProgramOp, parts_of
from ...dialects.chunk.refs import Ref
from ...dialects.kernel.tasks import flat_memref
from ...dialects.support.abi import PREFIX, ContextWord, step_name
from ...dialects.support.extents import Extent, symbol
from ...dialects.support.mesh import Mesh
from ..chunk.prove import prove
from ..llvm.builder import POINTER, STATUS, WORD, Declarations, FunctionBuilder
from .ranks import RankConverter, convert_ranks

_WHOLE = symbol("whole")


class _PieceConverter(RankConverter):
    """Its function takes where the piece begins in each array, its length, and that of a part."""

    is_in_pieces = True

    def __init__(
        self, build: FunctionBuilder, program: ProgramOp, rank: int, mesh: Mesh, axes: Sequence[int]
    ) -> None:
        super().__init__(build, program, rank, mesh, axes)
        self.extent.known.update(zip(map(str, (ANY_LENGTH, _WHOLE)), build.arguments[2:]))

    def bytes_at_hand(self, sources: Sequence[Ref]) -> Extent:
        _, parts = parts_of(self.program.collective.data, len(self.ranks))
        return _WHOLE * parts * self.program.dtype.data.itemsize

    def address(self, ref: Ref, size: SSAValue, is_written: bool) -> SSAValue:
        build = self.build
        if ref.buffer == "s":
            owner = self.peer(self.owner(ref))
            (stage,) = build.call("mw_stage", build.context, owner, result=POINTER).results
            return build.address(stage, self.extent(self.ranks[0].elements(ref)[0]), self.element)
        if self.program.collective.data == "allreduce":
            return super().address(ref, size, is_written)
        offset = build.binary(llvm.MulOp, build.arguments[3], build.number(ref.first))
        return build.address(build.arguments["io".index(ref.buffer)], offset, self.element)


def staged_module(program: ProgramOp, mesh: Mesh, axes: Sequence[int]) -> ModuleOp:
    """`@mw.main` has an input and an output. Its symbols are the lengths of a part and a piece."""
    declarations, place = Declarations(module := ModuleOp([])), program.location
    piece = FunctionBuilder(declarations, "piece", [POINTER, POINTER, WORD, WORD], STATUS, place)
    convert_ranks(piece, prove(program).schedule, mesh, axes, _PieceConverter)

    build = FunctionBuilder(declarations, f"{PREFIX}main", (), STATUS, place, "external")
    buffers = build.word(build.context, ContextWord.BUFFERS, POINTER)
    symbols = build.word(build.context, ContextWord.SYMBOLS, POINTER)
    arrays = [build.word(buffers, number, POINTER) for number in range(2)]
    count, step = (build.word(symbols, number) for number in range(2))
    element = get_element_type_or_self(flat_memref(program.dtype.data))

    def run_piece(first: SSAValue) -> Sequence[SSAValue]:
        length = build.overloaded("smin", build.binary(llvm.SubOp, count, first), step)
        build.call("mw_turn_stage", build.context)
        starts = (build.address(array, first, element) for array in arrays)
        return build.call_checked("piece", *starts, length, count)

    build.note_step(step_name("collective", program.collective.data, ""))
    build.loop(build.number(0), count, step, (), run_piece)
    build.note_step(None)
    build.succeed()
    build.finish()
    return module
