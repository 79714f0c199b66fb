"""Converts the steps of a flat chunk program, with a branch of code for each rank."""

from collections.abc import Iterable, Sequence

from xdsl.dialects import builtin, llvm
from xdsl.ir import Block, SSAValue
from xdsl.utils.type import get_element_type_or_self

from ...dialects.chunk import ops as chunk
from ...dialects.chunk import steps
from ...dialects.chunk.refs import BUFFERS, Link, Ref
from ...dialects.kernel.tasks import flat_memref
from ...dialects.support.building import refuse
from ...dialects.support.extents import Extent, flat_index
from ...dialects.support.mesh import Mesh, group_members, position_in_group, rank_coordinates
from ..chunk.schedule import Event, Schedule
from ..cpu.chunk_loops import chunk_loop
from ..llvm.builder import POINTER, FunctionBuilder
from ..llvm.converter import Patterns
from ..llvm.extents import ExtentValues
from ..rewriting import unexpected

PASS_NAME = "convert-chunk-to-llvm"

LEAST_BYPASSING_BYTES = 1 << 24
"""With this much data at hand, an output would only push the rest out of the caches."""

_PATTERNS = Patterns()
"""Steps have no operands, so these take only the op and a `RankConverter`."""


class RankConverter:
    """Builds one rank's branch of a function of the input, the output and maybe the scratch.

    A step on a port is an MPI message. Both ends start it at its place in the proof's order, and
    neither waits there. All that a rank then waits for lies earlier in that order, so none hangs.
    """

    is_in_pieces = False
    """Whether each copy is a piece of a longer one. `memmove` would tune itself for the piece."""

    def __init__(
        self,
        build: FunctionBuilder,
        program: chunk.ProgramOp,
        rank: int,
        mesh: Mesh,
        axes: Sequence[int],
    ) -> None:
        self.build, self.program, self.rank, self.ranks = build, program, rank, program.ranks
        self.extent = ExtentValues(build, mesh)
        members = group_members(mesh, axes, rank_coordinates(mesh))
        self.mesh_ranks = [flat_index(member, mesh.shape) for member in members]
        self.element = get_element_type_or_self(flat_memref(program.dtype.data))
        self.in_flight: list[Ref] | None = None
        """The chunks of the messages that are under way, or None if there are no messages."""
        self.sender = rank
        """Whose step is being converted. Another rank's is a message to this one."""

    def owner(self, ref: Ref) -> int:
        return ref.owners(self.rank)[0]

    def peer(self, number: int) -> SSAValue:
        return self.extent(self.mesh_ranks[number])

    def address(self, ref: Ref, size: SSAValue, is_written: bool) -> SSAValue:
        build, which = self.build, BUFFERS.index(ref.buffer)
        if ref.peer is None:
            base = build.arguments[which]
        else:
            details = (build.number(which), size, build.number(int(is_written)))
            arguments = (build.context, self.peer(self.owner(ref)), *details)
            (base,) = build.call("mw_peer_buffer", *arguments, result=POINTER).results
        offset, _ = self.ranks[self.owner(ref)].elements(ref)
        return build.address(base, self.extent(offset), self.element)

    def _bytes(self, ref: Ref) -> Extent:
        return self.ranks[self.owner(ref)].elements(ref)[1] * self.program.dtype.data.itemsize

    def move(self, sources: Sequence[Ref], targets: Sequence[Ref]) -> None:
        if self._bytes(sources[0]) == 0:
            return
        build, size = self.build, self.extent(self._bytes(sources[0]))
        # In the order of the ranks, so that two that form one sum get the same bits.
        addresses = [self.address(ref, size, False) for ref in sorted(sources, key=self.owner)]
        addresses += [self.address(ref, size, True) for ref in targets]
        _, length = self.ranks[self.owner(sources[0])].elements(sources[0])

        def run(is_large: bool) -> None:
            bypasses = [is_large and ref.buffer == "o" for ref in targets]
            if len(sources) > 1 or any(bypasses) or self.is_in_pieces:
                name = chunk_loop(self.program, len(sources), bypasses, build.declarations)
                build.call(name, build.context, *addresses, count)
                return
            for target in addresses[1:]:
                arguments = (target, addresses[0], size, build.number(0, builtin.i1))
                build.intrinsic("memmove.p0.p0.i64", arguments)

        count, whole = self.extent(length), self.bytes_at_hand(sources)
        if isinstance(whole, int) or all(ref.buffer != "o" for ref in targets):
            return run(isinstance(whole, int) and whole >= LEAST_BYPASSING_BYTES)
        near, far, after = Block(), Block(), Block()
        is_near = build.compare("slt", self.extent(whole), build.number(LEAST_BYPASSING_BYTES))
        build.branch(is_near, near, far)
        for block in (near, far):
            build.enter(block)
            run(block is far)
            build.jump(after)
        build.enter(after)

    def bytes_at_hand(self, sources: Sequence[Ref]) -> Extent:
        """What is compared with `LEAST_BYPASSING_BYTES`. A plain copy leaves that to `memmove`."""
        return self._bytes(sources[0]) * len(sources) if len(sources) > 1 else 0

    def complete_messages(self) -> None:
        if self.in_flight is not None:
            self.build.call_checked("mw_mpi_complete")
        self.in_flight = None

    def before_writing(self, refs: Iterable[Ref]) -> None:
        if any(ref.overlaps(other) for ref in refs for other in self.in_flight or ()):
            self.complete_messages()

    def start_message(self, link: Link, sources: Sequence[Ref], targets: Sequence[Ref]) -> None:
        """Send it or receive it, if this rank is at either end. Without chunks it is a signal."""
        if self.sender == self.rank:
            function, peer, refs = "mw_mpi_send", link.peer, sources
        elif link.peer == self.rank:
            function, peer = "mw_mpi_receive", self.sender
            self.before_writing(refs := [ref._replace(peer=None) for ref in targets])
        else:
            return
        size = self.extent(self._bytes(refs[0]) if refs else 0)
        address = self.address(refs[0], size, False) if refs else self.build.arguments[0]
        self.build.call_checked(function, self.peer(peer), address, size)
        self.in_flight = [*(self.in_flight or ()), *refs]

    def convert(self, order: Iterable[Event]) -> None:
        for event in order:
            op, self.sender = event.op, event.block.rank
            self.build.location = op.location
            if (pattern := _PATTERNS.get(type(op))) is None:
                raise unexpected(op, PASS_NAME, "chunk-flatten")
            try:
                pattern(op, self)
            except ValueError as error:
                raise refuse(op, str(error)) from None
        self.complete_messages()
        self.build.succeed()


_MoveOp = steps.CopyOp | steps.PutOp | steps.GetOp | steps.ReduceOp
_LocalSyncOp = steps.SyncOp | steps.BarrierOp | steps.ReleaseOp | steps.AcquireOp | steps.FlushOp


@_PATTERNS.add
def lower_move(op: _MoveOp, rank: RankConverter) -> None:
    rank.before_writing(op.targets.data)
    for sources, targets in op.moves():
        rank.move(sources, targets)


@_PATTERNS.add
def lower_post(op: steps.PostOp, rank: RankConverter) -> None:
    for link, move in zip(op.links.data, op.moves()):
        rank.start_message(link, *move)


@_PATTERNS.add
def lower_signal(op: steps.SignalOp, rank: RankConverter) -> None:
    for link in op.links.data:
        if link.is_port:
            rank.start_message(link, (), ())
            continue
        if rank.in_flight:  # The peer may take it that what was sent has left.
            rank.complete_messages()
        rank.build.call("mw_signal", rank.build.context, rank.peer(link.peer))


@_PATTERNS.add
def lower_wait(op: steps.WaitOp, rank: RankConverter) -> None:
    for link in op.links.data:
        if link.is_port:
            rank.complete_messages()
        else:
            rank.build.call_checked("mw_wait", rank.peer(link.peer))


@_PATTERNS.add
def lower_local_sync(op: _LocalSyncOp, rank: RankConverter) -> None:
    """It needs no code, as one thread runs the rank's ops in the proof's order."""


def convert_ranks(
    build: FunctionBuilder,
    schedule: Schedule,
    mesh: Mesh,
    axes: Sequence[int],
    kind: type[RankConverter] = RankConverter,
) -> None:
    """Ends the function with a branch for each member of the group."""
    orders = [list[Event]() for _ in schedule.ranks]
    for event in schedule.order:
        for rank in {event.block.rank, *(peer for _, peer, _, is_port in event.gives if is_port)}:
            orders[rank].append(event)
    member = ExtentValues(build, mesh)(position_in_group(mesh, axes))
    for rank, order in enumerate(orders):
        with build.when(build.compare("eq", member, build.number(rank))):
            kind(build, schedule.program, rank, mesh, axes).convert(order)
    build.insert(llvm.UnreachableOp())
    build.finish()
