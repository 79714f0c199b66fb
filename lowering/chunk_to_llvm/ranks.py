"""The native code of one rank of a flat chunk program."""

from collections.abc import Iterable, Sequence

from xdsl.dialects import builtin, llvm
from xdsl.ir import Block, SSAValue
from xdsl.utils.type import get_element_type_or_self

from ...dialects.chunk import ops as chunk
from ...dialects.chunk import steps
from ...dialects.chunk.refs import BUFFERS, Ref
from ...dialects.kernel.tasks import flat_memref
from ...dialects.support.building import refuse
from ...dialects.support.extents import Extent, flat_index
from ...dialects.support.mesh import Mesh, group_members, own_coordinates, position_in_group
from ..chunk.schedule import Event, Schedule
from ..cpu.chunk_loops import chunk_loop
from ..llvm.builder import POINTER, FunctionBuilder
from ..llvm.extents import ExtentValues

LEAST_STREAMED_BYTES = 1 << 24
"""With this much data at hand, an output would only push the rest out of the caches."""


class RankCode:
    """The function takes the input, the output and maybe the scratch.

    Both ends of a message start it at its place in the proof's order, and neither waits there.
    All that a rank then waits for lies earlier in that order, so it cannot hang.
    """

    is_in_pieces = False
    """Then a copy is part of a longer one, which `memmove` would not suit its method to."""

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
        members = group_members(mesh, axes, own_coordinates(mesh))
        self.mesh_ranks = [flat_index(member, mesh.shape) for member in members]
        self.element = get_element_type_or_self(flat_memref(program.dtype.data))
        self._in_flight: list[Ref] | None = None
        """What the messages that are under way read and write."""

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

    def _move(self, sources: Sequence[Ref], targets: Sequence[Ref]) -> None:
        if self._bytes(sources[0]) == 0:
            return
        build, size = self.build, self.extent(self._bytes(sources[0]))
        # In the order of the ranks, so that two that form one sum get the same bits.
        addresses = [self.address(ref, size, False) for ref in sorted(sources, key=self.owner)]
        addresses += [self.address(ref, size, True) for ref in targets]
        _, length = self.ranks[self.owner(sources[0])].elements(sources[0])

        def run(streams: list[bool]) -> None:
            if len(sources) > 1 or any(streams) or self.is_in_pieces:
                name = chunk_loop(self.program, len(sources), streams, build.declarations)
                build.call(name, build.context, *addresses, count)
                return
            for target in addresses[1:]:
                arguments = (target, addresses[0], size, build.number(0, builtin.i1))
                build.intrinsic("memmove.p0.p0.i64", arguments)

        count, whole = self.extent(length), self.streamed_bytes(sources)
        streams = [ref.buffer == "o" for ref in targets]
        if not any(streams) or isinstance(whole, int):
            run(
                [
                    own and isinstance(whole, int) and whole >= LEAST_STREAMED_BYTES
                    for own in streams
                ]
            )
            return
        near, far, after = Block(), Block(), Block()
        is_near = build.compare("slt", self.extent(whole), build.number(LEAST_STREAMED_BYTES))
        build.branch(is_near, near, far)
        for block, own in ((near, [False] * len(streams)), (far, streams)):
            build.enter(block)
            run(own)
            build.jump(after)
        build.enter(after)

    def streamed_bytes(self, sources: Sequence[Ref]) -> Extent:
        """It decides whether a move bypasses the caches. A whole copy leaves that to `memmove`."""
        return self._bytes(sources[0]) * len(sources) if len(sources) > 1 else 0

    def _complete(self) -> None:
        if self._in_flight is not None:
            self.build.call_checked("mw_mpi_complete")
        self._in_flight = None

    def _make_way(self, refs: Iterable[Ref]) -> None:
        if any(ref.overlaps(other) for ref in refs for other in self._in_flight or ()):
            self._complete()

    def _start_message(self, function: str, peer: int, refs: Sequence[Ref]) -> None:
        """Without chunks it is only a signal."""
        size = self.extent(self._bytes(refs[0]) if refs else 0)
        address = self.address(refs[0], size, False) if refs else self.build.arguments[0]
        self.build.call_checked(function, self.peer(peer), address, size)
        self._in_flight = [*(self._in_flight or ()), *refs]

    def _messages(self, op: steps.PostOp | steps.SignalOp, sender: int) -> None:
        for number, link in enumerate(op.links.data):
            sources, targets = op.moves()[number] if isinstance(op, steps.PostOp) else ((), ())
            if sender == self.rank:
                self._start_message("mw_mpi_send", link.peer, sources)
            elif link.peer == self.rank:
                self._make_way(own := [ref._replace(peer=None) for ref in targets])
                self._start_message("mw_mpi_receive", sender, own)

    def _emit(self, op: chunk.StepOp) -> None:
        if isinstance(op, steps.WaitOp) and op.links.data[0].is_port:
            self._complete()
        elif isinstance(op, steps.WaitOp):
            for link in op.links.data:
                self.build.call_checked("mw_wait", self.peer(link.peer))
        elif isinstance(op, steps.SignalOp):
            if self._in_flight:  # The peer may take it that what was sent has left.
                self._complete()
            for link in op.links.data:
                self.build.call("mw_signal", self.build.context, self.peer(link.peer))
        elif isinstance(op, steps.DataOp):
            self._make_way(op.targets.data)
            for sources, targets in op.moves():
                self._move(sources, targets)

    def emit(self, order: Iterable[Event]) -> None:
        """Syncs need no code: one thread runs the ops in order."""
        for event in order:
            op, rank = event.op, event.agent.rank
            self.build.location = op.location
            try:
                if isinstance(op, steps.PostOp | steps.SignalOp) and op.links.data[0].is_port:
                    self._messages(op, rank)
                elif rank == self.rank:
                    self._emit(op)
            except ValueError as error:
                raise refuse(op, str(error)) from None
        self._complete()
        self.build.succeed()


def emit_ranks(
    build: FunctionBuilder,
    schedule: Schedule,
    mesh: Mesh,
    axes: Sequence[int],
    kind: type[RankCode] = RankCode,
) -> None:
    """Ends the function with a branch for each member of the group."""
    orders = [list[Event]() for _ in schedule.ranks]
    for event in schedule.order:
        for rank in {event.agent.rank, *(peer for _, peer, _, is_port in event.gives if is_port)}:
            orders[rank].append(event)
    member = ExtentValues(build, mesh)(position_in_group(mesh, axes))
    for rank, order in enumerate(orders):
        mine, others = Block(), Block()
        build.branch(build.compare("eq", member, build.number(rank)), mine, others)
        build.enter(mine)
        kind(build, schedule.program, rank, mesh, axes).emit(order)
        build.enter(others)
    build.insert(llvm.UnreachableOp())
    build.finish()
