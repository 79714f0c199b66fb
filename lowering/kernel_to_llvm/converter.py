"""What the patterns share while they convert a function on buffers, or the body of a tile.

Such code runs on one thread. It checks extents, launches kernels and calls collectives, and it
returns a status at the first failure. A buffer becomes a pointer. Those that the function
allocates lie in its arena, one block of memory that the caller provides.
"""

import os
from typing import NamedTuple

from xdsl.dialects import builtin
from xdsl.ir import Block, Operation, SSAValue

from ...dialects.chunk import ops as chunk
from ...dialects.kernel.apply import ApplyOp
from ...dialects.kernel.matmul import MatmulOp
from ...dialects.kernel.ops import MapOp
from ...dialects.kernel.ordered import ScanOp, ScatterOp
from ...dialects.kernel.tiles import is_in_tiles
from ...dialects.support.abi import ALIGNMENT, step_name
from ...dialects.support.errors import location_of
from ...dialects.support.extents import Extent, ceildiv, is_nonnegative, largest
from ...dialects.support.mesh import Mesh
from ..llvm.converter import Converter
from ..llvm.extents import ExtentValues, SaturatingExtentValues
from ..llvm.failures import status_of
from ..rewriting import unexpected

PASS_NAME = "convert-kernel-to-llvm"

_EARLIER_PASSES: dict[type[Operation], str] = {
    MapOp: "kernel-vectorize",
    MatmulOp: "kernel-to-blas",
    ApplyOp: "kernel-apply-to-loops",
    **dict.fromkeys((ScanOp, ScatterOp), "kernel-ordered-to-loops"),
    **dict.fromkeys((chunk.LaunchOp, chunk.ProgramOp), "convert-chunk-to-llvm"),
}


def illegal(op: Operation) -> Exception:
    """The refusal of an op that an earlier pass should have lowered, or that none can."""
    is_higher = op.dialect_name() in ("trace", "dist", "coll")
    remedy = "lower-to-chunk" if is_higher else _EARLIER_PASSES.get(type(op))
    return unexpected(op, PASS_NAME, remedy)


class Summary(NamedTuple):
    """What callers need to know of a function that has been converted."""

    arena_bytes: Extent
    shared: tuple[int, ...]
    """The positions, among its arguments and then its results, that other ranks may touch."""
    has_loops: bool
    """Whether it, or a function that it calls, has a loop."""


class BufferConverter(Converter):
    """Call `begin`, give `values` the addresses of the arguments, and then `convert_body`."""

    def begin(self, mesh: Mesh, arena: SSAValue, summaries: dict[str, Summary]) -> None:
        self.mesh, self.arena, self.summaries = mesh, arena, summaries
        self.evaluators = ExtentValues(self, mesh), SaturatingExtentValues(self, mesh)
        self.preheader: Block | None = None
        """Inside regions, the block before the outermost. It is ended only after that region."""
        self.shared: set[SSAValue] = set()
        """The arguments and allocations that other ranks may touch."""
        self.allocated: Extent = 0
        self._peaks: list[Extent] = []
        self._has_steps = False

    def convert_body(self, block: Block) -> Extent:
        """Complete the function, and give the size of its arena."""
        self.convert_block(block)
        self.end_step()
        self.succeed()
        self.finish()
        return largest([self.allocated, *self._peaks])

    def illegal(self, op: Operation) -> Exception:
        return illegal(op)

    def begin_step(self, op: Operation, category: str, symbol: str) -> None:
        """Name what runs from here on, for `mw.profile`. All tiles together are one step."""
        if not is_in_tiles(op):
            place = location_of(op)
            line = "" if place is None else f"{os.path.basename(place.file)}:{place.line}"
            self.note_step(step_name(category, symbol.partition(".")[0], line))
            self._has_steps = True

    def end_step(self) -> None:
        if self._has_steps:
            self.note_step(None)

    def extent(self, extent: Extent, saturates: bool = False) -> SSAValue:
        """It is computed before all regions: once, and where it dominates every later use."""
        with self.appending_to(self.preheader or self.block):
            return self.evaluators[saturates](extent)

    def require(self, op: Operation, slack: Extent, message: str) -> None:
        """End the call with a ValueError at the op's place, if the slack is negative."""
        if not is_nonnegative(slack):
            status = status_of(self, op, message)
            holds = self.compare("sge", self.extent(slack, saturates=True), self.number(0))
            self.return_unless(holds, status)

    def arena_top(self) -> SSAValue:
        return self.address(self.arena, self.extent(self.allocated), builtin.i8)

    def allocate(self, size: Extent) -> SSAValue:
        if not is_nonnegative(size):  # It must not shrink the arena under the earlier buffers.
            self.reserve(0)
        pointer = self.arena_top()
        self.allocated += ALIGNMENT * ceildiv(size, ALIGNMENT)
        return pointer

    def reserve(self, size: Extent) -> None:
        """Make the arena reach at least this many bytes above its present top."""
        self._peaks.append(self.allocated + size)
