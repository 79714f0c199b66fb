"""Turns any proved program into one that ranks with one thread and shared memory can run.

Each rank gets one block, with its ops in the order of the proof's schedule. What was ordered
between ranks, by whatever means, is then ordered by the one link between them. Between
hosts that link is a port, and each transfer a message.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.builder import Builder
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.chunk import steps
from ...dialects.chunk.builder import add_rank, allocate_scratch, new_program
from ...dialects.chunk.ops import (
    OVER_MPI,
    ExpectOp,
    LaunchOp,
    ProgramOp,
    StepOp,
    launches_of,
    set_steps,
)
from ...dialects.chunk.refs import PACKETS, Link, LinksAttr, Ref
from ...dialects.kernel.builder import KernelBuilder
from ...dialects.kernel.functions import EnterOp
from ...dialects.kernel.ops import ConstantOp, possible_roots
from ...dialects.kernel.views import View, copied
from ...dialects.support.control_flow import Operand, nested_ops
from ...dialects.support.extents import Shape, part
from ...dialects.support.shaped import shaped
from ...dialects.support.syntax import WordAttr
from ..rewriting import entry_functions
from .prove import Proof, programs_of, prove
from .schedule import Event, Place, Schedule
from .sizes import telling_sizes

_FLAT_OPS = (
    steps.CopyOp,
    steps.PutOp,
    steps.GetOp,
    steps.ReduceOp,
    steps.SyncOp,
    steps.SignalOp,
    steps.WaitOp,
)


def is_flat(program: ProgramOp) -> bool:
    hosts = program.hosts or [0] * len(program.ranks)

    def fits(op: StepOp, rank: int) -> bool:
        if isinstance(op, steps.LinkOp | steps.PostOp):
            ends = (Link(p, 0, hosts[p] != hosts[rank]) for p, *_ in op.links.data)
            if tuple(ends) != op.links.data:
                return False
        if isinstance(op, steps.DataOp):
            is_plain = op.part is None and not any(ref.is_packed for ref in op.refs)
            if not is_plain or any(ref.buffer == "i" for ref in op.targets.data):
                return False
            if isinstance(op, steps.PostOp):
                return op.ending == "flush"
            if any(hosts[owner] != hosts[rank] for ref in op.refs for owner in ref.owners(rank)):
                return False
        return isinstance(op, _FLAT_OPS)

    is_single = all(len(rank.blocks) <= 1 for rank in program.ranks)
    ops = ((op, n) for n, rank in enumerate(program.ranks) for op in steps.all_steps(rank))
    return program.in_place is None and is_single and all(fits(*own) for own in ops)


class _Flattener:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.atoms = schedule, schedule.cuts.per_chunk
        self.ops: list[list[StepOp]] = [[] for _ in schedule.ranks]
        self.sent, self.awaited = Counter[tuple[int, int]](), Counter[tuple[int, int]]()
        """By sender and receiver."""
        self.tickets: dict[tuple[Event, int], int] = {}
        self.hosts = schedule.program.hosts or [0] * len(schedule.ranks)
        self.packed = set[Place]()
        transfers = [own for event in schedule.order for own in event.transfers]
        written = {place[:2] for own in transfers for place in own.targets}
        self.homes: list[dict[str, tuple[str, int]]] = []
        """Where each buffer of the schedule now begins."""
        self.scratch: list[Shape] = []
        for number, rank in enumerate(schedule.ranks):
            homes, scratch = {"i": ("i", 0), "o": ("o", 0), "s": ("s", 0)}, self.cut(number, "s")
            if (number, PACKETS) in written:
                homes[PACKETS], scratch = ("s", len(scratch)), scratch * 2
            is_aliased = schedule.place(number, "o", 0)[1] == "i"
            if is_aliased and rank.lengths("i") == rank.lengths("o"):
                homes["i"] = ("o", 0)
            elif is_aliased or (number, "i") in written:  # The caller's input stays as it is.
                homes["i"], scratch = ("s", len(scratch)), scratch + self.cut(number, "i")
            self.homes.append(homes)
            self.scratch.append(scratch)

    def cut(self, rank: int, buffer: str) -> Shape:
        lengths = self.schedule.ranks[rank].lengths(buffer)
        return tuple(part(n, self.atoms, atom) for n in lengths for atom in range(self.atoms))

    def _ref(self, place: Place, count: int, rank: int) -> Ref:
        owner, name, atom = place
        buffer, offset = self.homes[owner][name]
        return Ref(buffer, offset + atom, count, None if owner == rank else owner)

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

    def _wait(self, rank: int, peer: int, ticket: int) -> None:
        """The link's earlier signals are given sooner, so waiting for them too cannot hang."""
        while self.awaited[peer, rank] < ticket:
            self._add(rank, steps.WaitOp.of([self._link(rank, peer)]))
            self.awaited[peer, rank] += 1

    def _move(self, rank: int, sources: list[Ref], targets: list[Ref]) -> Iterator[steps.DataOp]:
        if len(sources) > 1:
            first, result = (next(r for r in own if r.peer is None) for own in (sources, targets))
            sources.remove(first)
            yield steps.ReduceOp.of(
                [first, *sources], [result, *(r for r in targets if r != result)]
            )
            return
        for target in targets:
            kind = steps.PutOp if target.peer is not None else steps.CopyOp
            if (link := self._link(rank, target.owners(rank)[0])).is_port:
                self.sent[rank, link.peer] += 1
                yield steps.PostOp.of(
                    sources, [target], links=LinksAttr((link,)), then=WordAttr("flush")
                )
            elif target != sources[0]:
                yield (kind if sources[0].peer is None else steps.GetOp).of(sources, [target])

    def _runs(self, targets: Sequence[Place], count: int) -> Iterator[tuple[int, int, list[Place]]]:
        """Packets that are written again with the same value stay as they are."""
        atoms = [[(r, b, first + n) for r, b, first in targets] for n in range(count)]
        if any(place in self.packed for own in atoms for place in own):
            yield from ((n, 1, [p for p in atoms[n] if p not in self.packed]) for n in range(count))
        elif count:
            yield 0, count, list(targets)
        self.packed.update(place for own in atoms for place in own if place[1] == PACKETS)

    def _follow(self, event: Event, readers: Sequence[int]) -> None:
        rank = event.agent.rank
        for other in event.causes:
            if other.agent.rank != rank:
                self._wait(rank, other.agent.rank, self.tickets[other, rank])
        before = {peer: self.sent[rank, peer] for _, peer, *_ in event.gives}
        for sources, targets, whole in event.transfers:
            for offset, count, places in self._runs(targets, whole):
                read = [self._ref((r, b, first + offset), count, rank) for r, b, first in sources]
                for op in self._move(rank, read, [self._ref(p, count, rank) for p in places]):
                    self._add(rank, op, event)
        for peer in dict.fromkeys((*(counter[1] for counter in event.gives), *readers)):
            if peer in before and self.sent[rank, peer] > before[peer]:
                self.tickets[event, peer] = self.sent[rank, peer]  # A message is its own signal.
            elif peer != rank:
                self.tickets[event, peer] = self._signal(rank, peer)

    def _copy(self, rank: int, buffer: str) -> None:
        """Between the caller's input or output, and where the program works on it."""
        own = Ref(buffer, 0, len(self.cut(rank, buffer)))
        home = self._ref(self.schedule.place(rank, buffer, 0), own.size, rank)
        if own.size and home != own:
            source, target = (own, home) if buffer == "i" else (home, own)
            self._add(rank, steps.CopyOp.of([source], [target]))

    def _handshake(self, pairs: Sequence[tuple[int, int]]) -> None:
        tickets = [self._signal(*pair) for pair in pairs]
        for (sender, receiver), ticket in zip(pairs, tickets):
            self._wait(receiver, sender, ticket)

    def run(self, is_enclosed: bool) -> None:
        order, readers = self.schedule.order, defaultdict[Event, list[int]](list)
        for event in order:
            for writer in event.awaited if event.transfers else ():
                readers[writer].append(event.agent.rank)
        # Between launches a rank's scratch is other memory, and it tells no peer where.
        places = (
            (event.agent.rank, place[0])
            for event in (() if is_enclosed else order)
            for own in event.transfers
            for place in (*own.sources, *own.targets)
        )
        visits = [(rank, owner) for rank, owner in dict.fromkeys(places) if rank != owner]
        for rank in range(len(self.ops)):
            self._copy(rank, "i")
        self._handshake([(owner, rank) for rank, owner in visits])
        for event in order:
            self._follow(event, readers[event])
        self._handshake(visits)
        for (sender, receiver), ticket in self.sent.items():
            self._wait(receiver, sender, ticket)
        for rank in range(len(self.ops)):
            self._copy(rank, "o")


def _flattened(program: ProgramOp, proof: Proof) -> ProgramOp:
    cuts = min(telling_sizes(program).cuts, key=lambda own: own.per_chunk)
    is_same = cuts.size == proof.schedule.cuts.size
    flattener = _Flattener(proof.schedule if is_same else Schedule(program, cuts))
    flattener.run(proof.is_enclosed)
    settings = {name: own.data for name in ("reduction", "root") if (own := getattr(program, name))}
    name, collective, atoms = program.sym_name.data, program.collective.data, flattener.atoms
    flat = new_program(name, collective, program.dtype.data, program.location, **settings)
    if program.hosts is not None:
        flat.nodes, flat.attributes[OVER_MPI] = program.nodes, program.attributes[OVER_MPI]
    for number, (old, ops) in enumerate(zip(program.ranks, flattener.ops)):
        inputs, outputs = (flattener.cut(number, buffer) for buffer in "io")
        rank = add_rank(flat, inputs, outputs, flattener.scratch[number])
        for expectation in old.expectations:
            target, *sources = (
                ref._replace(first=ref.first * atoms, size=ref.size * atoms)
                for ref in (*expectation.target.data, *expectation.sources.data)
            )
            rank.add_expectation(ExpectOp.of(target, sources))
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
            build = KernelBuilder(Builder(InsertPoint.before(use.op)), use.op.location)
            use.op.operands[use.number] = copied(build, View.of(use.value), *shaped(use.value))
        else:
            shared += (call for root in roots for call in calls.pop(root, ()))


def _shares_scratch(program: ProgramOp) -> bool:
    moves = (op for op in steps.all_steps(program) if isinstance(op, steps.DataOp))
    return any(ref.buffer == "s" and ref.peer is not None for op in moves for ref in op.refs)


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
            own = [one for one in launches if one.program.root_reference == program.sym_name]
            if not own or (is_flat(program) and not _shares_scratch(program)):
                continue
            if (proof := prove(program)).is_enclosed and is_flat(program):
                continue
            Rewriter.replace_op(program, flat := _flattened(program, proof))
            for launch in own:
                build = KernelBuilder(Builder(InsertPoint.before(launch)), launch.location)
                launch.operands = (*launch.operands[:2], *allocate_scratch(build, flat))
