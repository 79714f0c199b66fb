"""Turns any proved program into one that ranks with one thread and shared memory can run.

Each rank gets one block, with its ops in the order of the proof's schedule. What was ordered
between ranks, by whatever means, is then ordered by the one link between them. Between
hosts that link is a port, and each transfer a message.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import starmap

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects.chunk import steps
from ...dialects.chunk.builder import add_rank, allocate_scratch, new_program
from ...dialects.chunk.ops import OVER_MPI, LaunchOp, ProgramOp, StepOp, launches_of, set_steps
from ...dialects.chunk.refs import PACKETS, Link, LinksAttr, Ref
from ...dialects.kernel.builder import KernelBuilder
from ...dialects.kernel.functions import EnterOp
from ...dialects.kernel.ops import ConstantOp, possible_roots
from ...dialects.kernel.views import View, copied
from ...dialects.support.control_flow import Operand, nested_ops
from ...dialects.support.extents import Shape, part
from ...dialects.support.shaped import shaped
from ...dialects.support.syntax import WordAttr
from ..rewriting import builder_before, entry_functions
from .prove import Proof, programs_of, prove
from .schedule import Address, Event, Schedule
from .sizes import subdivisions_to_prove

_FLAT_MOVES = (steps.CopyOp, steps.PutOp, steps.GetOp, steps.ReduceOp)
_FLAT_OPS = (*_FLAT_MOVES, steps.SyncOp, steps.SignalOp, steps.WaitOp)


def is_flat(program: ProgramOp) -> bool:
    """Whether it has only what this pass makes, which `convert-chunk-to-llvm` can compile."""
    hosts = program.hosts or [0] * len(program.ranks)

    def fits(op: StepOp, rank: int) -> bool:
        if any(link != (link.peer, 0, hosts[link.peer] != hosts[rank]) for link in op.channels):
            return False
        if isinstance(op, steps.DataOp):
            is_plain = op.part is None and not op.uses_packets
            if not is_plain or any(ref.buffer == "i" for ref in op.targets.data):
                return False
            if isinstance(op, steps.PostOp):
                return op.ending == "flush"
            if any(hosts[owner] != hosts[rank] for ref in op.refs for owner in ref.owners(rank)):
                return False
        return isinstance(op, _FLAT_OPS)

    is_single = all(len(rank.blocks) <= 1 for rank in program.ranks)
    ops = ((op, n) for n, rank in enumerate(program.ranks) for op in steps.all_steps(rank))
    return program.in_place is None and is_single and all(starmap(fits, ops))


class _Flattener:
    """Each subchunk becomes a chunk. Packets, and an input that is written, move to scratch."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.per_chunk = schedule, schedule.per_chunk
        self.ops: list[list[StepOp]] = [[] for _ in schedule.ranks]
        self.sent, self.awaited = Counter[tuple[int, int]](), Counter[tuple[int, int]]()
        """How many signals so far, by sender and receiver."""
        self.signal_numbers: dict[tuple[Event, int], int] = {}  # By event and by its receiver.
        self.hosts = schedule.program.hosts or [0] * len(schedule.ranks)
        self.packed = set[Address]()
        transfers = [transfer for event in schedule.order for transfer in event.transfers]
        written = {address[:2] for transfer in transfers for address in transfer.targets}
        self.starts: list[dict[str, tuple[str, int]]] = []  # Where each old buffer now begins.
        self.scratch: list[Shape] = []
        for number, rank in enumerate(schedule.ranks):
            starts = {"i": ("i", 0), "o": ("o", 0), "s": ("s", 0)}
            scratch = self.lengths_of(number, "s")
            if (number, PACKETS) in written:
                starts[PACKETS], scratch = ("s", len(scratch)), scratch * 2
            is_aliased = schedule.address(number, "o", 0)[1] == "i"
            if is_aliased and rank.lengths("i") == rank.lengths("o"):
                starts["i"] = ("o", 0)
            elif is_aliased or (number, "i") in written:  # The caller's input stays as it is.
                starts["i"], scratch = ("s", len(scratch)), scratch + self.lengths_of(number, "i")
            self.starts.append(starts)
            self.scratch.append(scratch)

    def lengths_of(self, rank: int, buffer: str) -> Shape:
        lengths = self.schedule.ranks[rank].lengths(buffer)
        return tuple(part(n, self.per_chunk, k) for n in lengths for k in range(self.per_chunk))

    def _ref(self, address: Address, count: int, rank: int) -> Ref:
        owner, name, subchunk = address
        buffer, offset = self.starts[owner][name]
        return Ref(buffer, offset + subchunk, count, None if owner == rank else owner)

    def _add(self, rank: int, op: StepOp, event: Event | None = None) -> None:
        ops = self.ops[rank]
        if ops and (type(ops[-1]) is not type(op) or isinstance(op, steps.DataOp)):
            ops.append(steps.SyncOp.create())
        op.location = (event.op if event else self.schedule.program).location
        ops.append(op)

    def _link(self, rank: int, peer: int) -> Link:
        return Link(peer, 0, self.hosts[rank] != self.hosts[peer])

    def _signal(self, rank: int, peer: int) -> int:
        self._add(rank, steps.SignalOp.of([self._link(rank, peer)]))
        self.sent[rank, peer] += 1
        return self.sent[rank, peer]

    def _wait(self, rank: int, peer: int, number: int) -> None:
        """The link's earlier signals are given sooner, so waiting for them too cannot hang."""
        while self.awaited[peer, rank] < number:
            self._add(rank, steps.WaitOp.of([self._link(rank, peer)]))
            self.awaited[peer, rank] += 1

    def _move(self, rank: int, sources: list[Ref], targets: list[Ref]) -> Iterator[steps.DataOp]:
        if len(sources) > 1:
            first, result = (next(r for r in refs if r.peer is None) for refs in (sources, targets))
            sources.remove(first)
            copies = (ref for ref in targets if ref != result)
            yield steps.ReduceOp.of([first, *sources], [result, *copies])
            return
        for target in targets:
            kind = steps.PutOp if target.peer is not None else steps.CopyOp
            if (link := self._link(rank, target.owners(rank)[0])).is_port:
                self.sent[rank, link.peer] += 1
                links = LinksAttr((link,))
                yield steps.PostOp.of(sources, [target], links=links, then=WordAttr("flush"))
            elif target != sources[0]:
                yield (kind if sources[0].peer is None else steps.GetOp).of(sources, [target])

    def _runs(self, targets: list[Address], count: int) -> Iterator[tuple[int, int, list[Address]]]:
        """Cuts a transfer into (offset, length, targets), so that no packet is written twice."""
        rows = [[(r, b, first + n) for r, b, first in targets] for n in range(count)]
        if any(address in self.packed for row in rows for address in row):
            yield from ((n, 1, [a for a in rows[n] if a not in self.packed]) for n in range(count))
        elif count:
            yield 0, count, targets
        self.packed.update(address for row in rows for address in row if address[1] == PACKETS)

    def _translate(self, event: Event, readers: Sequence[int]) -> None:
        """`readers` are the ranks that wait for its packets, and now get a signal instead."""
        rank = event.rank
        for other in event.causes:
            if other.rank != rank:
                self._wait(rank, other.rank, self.signal_numbers[other, rank])
        before = {peer: self.sent[rank, peer] for _, peer, *_ in event.gives}
        for sources, targets, whole in event.transfers:
            for offset, count, addresses in self._runs(targets, whole):
                read = [self._ref((r, b, first + offset), count, rank) for r, b, first in sources]
                for op in self._move(rank, read, [self._ref(p, count, rank) for p in addresses]):
                    self._add(rank, op, event)
        for peer in dict.fromkeys((*(counter.receiver for counter in event.gives), *readers)):
            if peer in before and self.sent[rank, peer] > before[peer]:
                self.signal_numbers[event, peer] = self.sent[rank, peer]  # A message signals too.
            elif peer != rank:
                self.signal_numbers[event, peer] = self._signal(rank, peer)

    def _copy(self, rank: int, buffer: str) -> None:
        """Copies between the caller's input or output and the memory that stands in for it."""
        given = Ref(buffer, 0, len(self.lengths_of(rank, buffer)))
        working = self._ref(self.schedule.address(rank, buffer, 0), given.size, rank)
        if given.size and working != given:
            source, target = (given, working) if buffer == "i" else (working, given)
            self._add(rank, steps.CopyOp.of([source], [target]))

    def _handshake(self, pairs: Sequence[tuple[int, int]]) -> None:
        """The first rank of each pair signals, and the second waits."""
        signal_numbers = [self._signal(*pair) for pair in pairs]
        for (sender, receiver), number in zip(pairs, signal_numbers):
            self._wait(receiver, sender, number)

    def run(self, is_enclosed: bool) -> None:
        order, readers = self.schedule.order, defaultdict[Event, list[int]](list)
        for event in order:
            for writer in event.awaited if event.transfers else ():
                readers[writer].append(event.rank)
        # On a CPU, scratch is allocated for one launch. So handshakes must enclose all uses of it.
        addresses = (
            (event.rank, address[0])
            for event in (() if is_enclosed else order)
            for transfer in event.transfers
            for address in (*transfer.sources, *transfer.targets)
        )
        visits = [(rank, owner) for rank, owner in dict.fromkeys(addresses) if rank != owner]
        for rank in range(len(self.ops)):
            self._copy(rank, "i")
        self._handshake([(owner, rank) for rank, owner in visits])
        for event in order:
            self._translate(event, readers[event])
        self._handshake(visits)
        for (sender, receiver), number in self.sent.items():
            self._wait(receiver, sender, number)
        for rank in range(len(self.ops)):
            self._copy(rank, "o")


def _flattened(program: ProgramOp, proof: Proof) -> ProgramOp:
    coarsest = min(subdivisions_to_prove(program)[0], key=lambda found: found.per_chunk)
    is_same = coarsest.size == proof.schedule.subdivision.size
    flattener = _Flattener(proof.schedule if is_same else Schedule(program, coarsest))
    flattener.run(proof.is_enclosed)
    settings = {key: attr.data for key in ("reduction", "root") if (attr := getattr(program, key))}
    name, collective = program.sym_name.data, program.collective.data
    flat = new_program(name, collective, program.dtype.data, program.location, **settings)
    if program.hosts is not None:
        flat.nodes, flat.attributes[OVER_MPI] = program.nodes, program.attributes[OVER_MPI]
    for number, (old, ops) in enumerate(zip(program.ranks, flattener.ops)):
        inputs, outputs = (flattener.lengths_of(number, buffer) for buffer in "io")
        rank = add_rank(flat, inputs, outputs, flattener.scratch[number])
        for expectation in old.expectations:
            rank.expect(*expectation.scaled(coarsest.per_chunk))
        set_steps(rank.add_block(), ops)
    return flat


def _copy_constants(module: ModuleOp, launches: Sequence[LaunchOp]) -> None:
    """A constant lies among the code, where another process cannot reach it.

    So a launch reads a copy. If the constant comes as an argument, the caller makes the copy.
    """
    calls = defaultdict[SSAValue, list[Operand]](list)
    functions = {function.sym_name: function for function in entry_functions(module)}
    for op in (op for function in functions.values() for op in nested_ops(function.body.block)):
        if isinstance(op, EnterOp):
            for number, argument in enumerate(functions[op.callee.root_reference].args):
                calls[argument].append(Operand(op, number))
    shared = [Operand(launch, 0) for launch in launches]
    for use in shared:
        roots = possible_roots(use.value)
        if any(isinstance(root.owner, ConstantOp) for root in roots):
            build = builder_before(use.op, KernelBuilder)
            use.op.operands[use.number] = copied(build, View.of(use.value), *shaped(use.value))
        else:
            shared += (call for root in roots for call in calls.pop(root, ()))


def _shares_scratch(program: ProgramOp) -> bool:
    refs = (ref for op in steps.all_steps(program) for ref in op.refs)
    return any(ref.buffer == "s" and ref.peer is not None for ref in refs)


@dataclass(frozen=True)
class FlattenPass(ModulePass):
    """Gives each rank of a launched chunk program one block, which one thread can run.

    The program must pass the proof, and its ops are put in an order that the proof shows cannot
    hang. Ports, packets and switches become plain copies and signals; only between hosts does a
    port remain. The result is out of place and never writes its input, and each launch gets the
    scratch that this needs. A program that nothing launches stays as it is.
    """

    name = "chunk-flatten"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if launches := launches_of(op):
            _copy_constants(op, launches)
        for program in programs_of(op):
            uses = [use for use in launches if use.program.root_reference == program.sym_name]
            if not uses or (is_flat(program) and not _shares_scratch(program)):
                continue
            if (proof := prove(program)).is_enclosed and is_flat(program):
                continue
            Rewriter.replace_op(program, flat := _flattened(program, proof))
            for launch in uses:
                build = builder_before(launch, KernelBuilder)
                launch.operands = (*launch.operands[:2], *allocate_scratch(build, flat))
