"""Inserts the synchronisation that makes a program's ops take effect in their stated order.

Where an op depends on another block's, by a write to the same chunk, and no signal orders them yet,
that block signals and this one waits. A block also waits for a peer to start before it touches the
peer's memory, and the peer waits for it before it ends. `syncs.py` then orders each block's ops.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import UnknownLoc
from xdsl.ir import Operation

from ...dialects.chunk import steps
from ...dialects.chunk.ops import ORDER, ProgramOp, StepOp, set_steps
from ...dialects.chunk.refs import PACKETS, Link
from ...dialects.support.syntax import WordAttr
from .clocks import Clock, is_relaxed
from .deadlock import find_deadlock
from .findings import raise_first
from .plan_ops import MOST_LINKS, batched
from .prove import ProgramPass, examine, prove
from .schedule import Address, Event, Schedule, ThreadBlock
from .syncs import with_syncs

PUBLISHED, STARTED = range(2)
"""A vector clock's rows: ops whose writes are visible, and those only known to have run."""

Token = Link | int
"""One end of a link, or a semaphore."""


class _Route(NamedTuple):
    """Who signals whom, and in which of their pipelines if that happens in each iteration."""

    sender: ThreadBlock
    receiver: ThreadBlock
    loops: tuple[Operation | None, Operation | None] = (None, None)


class _Use(NamedTuple):
    event: Event
    is_write: bool
    slicing: tuple[int, int, int]  # Its reference's start and size, and the blocks that share it.
    number: int  # Of its slice.

    def clashes_with(self, other: "_Use") -> bool:
        is_apart = self.slicing == other.slicing and self.number != other.number
        return (self.is_write or other.is_write) and not is_apart

    def covers(self, other: "_Use") -> bool:
        return self.slicing[2] == 1 or self[2:] == other[2:]


def _loop_of(op: Operation) -> steps.PipelineOp | None:
    return loop if isinstance(loop := op.parent_op(), steps.PipelineOp) else None


def _ops(tokens: Iterable[Token], gives: bool, relaxed: bool = False) -> Iterator[StepOp]:
    """The fewest ops that give or take these tokens. A token that comes twice needs two."""
    kinds: dict[tuple[bool | None, int], list[Token]] = defaultdict(list)
    seen = Counter[Token]()
    for token in tokens:
        kinds[token.is_port if isinstance(token, Link) else None, seen[token]].append(token)
        seen[token] += 1
    for (is_port, _), alike in kinds.items():
        for some in batched(alike, MOST_LINKS):
            if is_port is None:
                kind = steps.ReleaseOp if gives else steps.AcquireOp
                yield kind.of(n for n in some if isinstance(n, int))
            else:
                links = (link for link in some if isinstance(link, Link))
                yield (steps.SignalOp if gives else steps.WaitOp).of(links, relaxed and not is_port)


class _Counters:
    """Gives each route a counter of its own, sharing a link with the way back where it can."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self._tokens: dict[_Route, tuple[Token, Token]] = {}
        self._taken = {counter for counter, uses in schedule.given.items() if uses}
        self._posters: dict[tuple[int, Link], set[ThreadBlock]] = defaultdict(set)
        self._known: dict[tuple[ThreadBlock, int], dict[Link, None]] = defaultdict(dict)  # By peer.
        for event in schedule.order:
            for link in event.op.links.data if isinstance(event.op, steps.PostOp) else ():
                self._posters[event.rank, link].add(event.block)
                self._known[event.block, link.peer][link] = None

    def _choose(self, sender: ThreadBlock, receiver: ThreadBlock) -> Link:
        """A link that either block lists already, since tables are small, or else a new one."""
        nodes, rank, peer = self.schedule.program.nodes, sender.rank, receiver.rank
        is_far = nodes is not None and nodes.data[rank] != nodes.data[peer]
        theirs = (link._replace(peer=peer) for link in self._known[receiver, rank])
        listed = list(self._known[sender, peer])
        for link in (*listed, *theirs):
            if link.outwards(rank) not in self._taken and self._posters[rank, link] <= {sender}:
                return link
        link = Link(peer, 0, is_far)
        while any(
            end.outwards(owner) in self._taken or self._posters[owner, end]
            for owner, end in ((rank, link), (peer, link._replace(peer=rank)))
        ):
            link = link._replace(number=link.number + 1)
        return link

    def tokens(self, route: _Route) -> tuple[Token, Token]:
        """What the sender gives, and what the receiver takes."""
        if route not in self._tokens:
            sender, receiver, _ = route
            if sender.rank == receiver.rank:
                number = self.schedule.ranks[sender.rank].add_semaphore()
                self._tokens[route] = number, number
            else:
                link = self._choose(sender, receiver)
                self._taken.add(link.outwards(sender.rank))
                self._known[sender, receiver.rank][link] = None
                self._tokens[route] = link, link._replace(peer=sender.rank)
        return self._tokens[route]


class _Synchronizer:
    """Follows the ops in order, as if each block ran one at a time, and adds what is missing."""

    def __init__(self, program: ProgramOp) -> None:
        self.program = program
        self.schedule = schedule = Schedule(program)
        if (deadlock := find_deadlock(schedule)) is not None:
            raise_first([deadlock])
        self.turns = {event: turn for turn, event in enumerate(schedule.order)}
        self.counters, all_blocks = _Counters(schedule), schedule.blocks
        self.rank_blocks: list[list[ThreadBlock]] = [[] for _ in schedule.ranks]
        for block in all_blocks:
            self.rank_blocks[block.rank].append(block)
        self.known: list[Clock] = [self._start(block) for block in all_blocks]
        self.after: dict[Event, Clock] = {}
        # To add after and before an op. Those of a `chunk.block` go at its start and its end.
        self.signals: dict[Operation, list[Token]] = defaultdict(list)
        self.waits: dict[Operation, list[Token]] = defaultdict(list)
        self.start_waits: dict[Operation, list[Token]] = defaultdict(list)
        self.conflicts: dict[Operation, set[Operation]] = defaultdict(set)
        self.history: dict[Address, list[_Use]] = defaultdict(list)
        # By block and peer: the last access to the peer's plain data, and whether it gets packets.
        self.visits: dict[tuple[ThreadBlock, int], Event] = {}
        self.sends: dict[tuple[ThreadBlock, int], None] = {}
        self.peers: dict[ThreadBlock, set[int]] = {block: set() for block in all_blocks}
        for event in schedule.order:
            self.peers[event.block].update(o for r in event.op.refs for o in r.owners(event.rank))

    def _start(self, block: ThreadBlock) -> Clock:
        """A column for each block, and then one for each rank's start."""
        clock = np.zeros((2, len(self.schedule.blocks) + len(self.rank_blocks)), np.int32)
        clock[:, len(self.schedule.blocks) + block.rank] = 1
        return clock

    def _join(self, block: ThreadBlock, clock: Clock, row: int = PUBLISHED) -> None:
        self.known[block.id][row:] = np.maximum(self.known[block.id][row:], clock[row:])

    def _partner(self, rank: int, block: ThreadBlock) -> ThreadBlock:
        """The block of a rank that is to shake hands with this one."""
        blocks = self.rank_blocks[rank]
        if talking := [other for other in blocks if block.rank in self.peers[other]]:
            return min(talking, key=lambda other: other.number != block.number)
        return min(blocks, key=lambda other: len(self.peers[other]))

    def _await_start(self, block: ThreadBlock, rank: int) -> None:
        column = len(self.schedule.blocks) + rank
        if not self.known[block.id][STARTED, column]:
            partner = self._partner(rank, block)
            self.peers[partner].add(block.rank)
            given, taken = self.counters.tokens(_Route(partner, block))
            self.signals[partner.op].append(given)
            self.start_waits[block.op].append(taken)
            self.known[block.id][STARTED, column] = 1

    def _order(self, earlier: Event, receiver: ThreadBlock, op: Operation) -> None:
        """Orders `earlier` before `op`: in each iteration, if they lie in like pipelines."""
        first, second = loops = _loop_of(earlier.op), _loop_of(op)
        is_inside = first and second and (first.unit, first.chunks) == (second.unit, second.chunks)
        route = _Route(earlier.block, receiver, loops if is_inside else (None, None))
        given, taken = self.counters.tokens(route)
        self.signals[earlier.op if is_inside else first or earlier.op].append(given)
        self.waits[op if is_inside else second or op].append(taken)
        self._join(receiver, self.after[earlier])

    def _uses(self, event: Event) -> Iterator[tuple[Address, _Use]]:
        """It counts whole chunks, since a block group's slices lie elsewhere at each size."""
        op, per_chunk = event.op, self.schedule.per_chunk
        if not isinstance(op, steps.DataOp):
            return
        number, count = (0, 1) if op.part is None else op.part.data
        for refs, is_write in ((op.sources.data, False), (op.targets.data, True)):
            for ref in refs:
                for owner in ref.owners(event.rank):
                    _, buffer, first = self.schedule.address(owner, ref.buffer, ref.first)
                    use = _Use(event, is_write, (first, ref.size, count), number)
                    for chunk in range(ref.size):
                        yield (owner, buffer, first + chunk * per_chunk), use

    def _dependencies(self, event: Event) -> list[Event]:
        """The earlier ops that this one must follow, the latest first."""
        dependencies, is_raw = set[Event](), "raw" in event.op.properties
        for address, use in self._uses(event):
            history = self.history[address]
            if address[1] != PACKETS or (is_raw and not use.is_write):
                dependencies.update(old.event for old in history if use.clashes_with(old))
            if use.is_write:
                history[:] = (old for old in history if not use.covers(old))
            history.append(use)
        return sorted(dependencies - {event}, key=self.turns.__getitem__, reverse=True)

    def _follow(self, event: Event) -> None:
        block, op = event.block, event.op
        for earlier in self._dependencies(event):
            if earlier.block is block:
                self.conflicts[op].add(earlier.op)
            elif self.known[block.id][PUBLISHED, earlier.block.id] <= earlier.position:
                self._order(earlier, block, op)
        for ref in op.refs:
            for rank in (owner for owner in ref.owners(block.rank) if owner != block.rank):
                if ref.is_packed:
                    self.sends[block, rank] = None
                else:
                    self.visits[block, rank] = event
                    self._await_start(block, rank)
        for sender, _ in filter(None, event.matches):
            row = STARTED if is_relaxed(sender, event) else PUBLISHED
            self._join(block, self.after[sender], row)
        is_barrier = isinstance(op, steps.BarrierOp)
        for other in event.awaited:
            clock = self.known[other.block.id] if is_barrier else self.after[other]
            self._join(block, clock, PUBLISHED if is_barrier else STARTED)
        self.known[block.id][:, block.id] = event.position + 1
        self.after[event] = self.known[block.id].copy()

    def _ends(self) -> list[Clock]:
        return [np.max([self.known[b.id] for b in blocks], axis=0) for blocks in self.rank_blocks]

    def run(self) -> None:
        for event in self.schedule.order:
            self._follow(event)
        ends, first_rank = self._ends(), len(self.schedule.blocks)
        # Packets must not overwrite the last launch's unread ones. With double scratch it is enough
        # that the peer has started this launch before this rank ends it.
        is_doubled = self.program.double_scratch is not None
        for block, rank in self.sends:
            if not (is_doubled and ends[block.rank][STARTED, first_rank + rank]):
                listed = (end.peer for end in self.start_waits[block.op] if isinstance(end, Link))
                self.known[block.id][STARTED, first_rank + rank] = rank in listed
                self._await_start(block, rank)
        for (block, rank), event in self.visits.items():
            if ends[rank][PUBLISHED, block.id] <= event.position:
                partner = self._partner(rank, block)
                self._order(event, partner, partner.op)
                ends[rank] = np.maximum(ends[rank], self.after[event])
        for block in self.schedule.blocks:
            self._rewrite(block)

    def _flushed(self, op: steps.PostOp, signals: list[Token]) -> list[StepOp]:
        """A plain copy is flushed at once, in one op with its signal if it has one."""
        links = op.links.data
        if op.ending is None and all(link in signals for link in links):
            op.then = WordAttr("flush")
            for link in links:
                signals.remove(link)
        elif op.ending == "signal":
            op.then = WordAttr("flush")
        return [op] if op.ending else [op, steps.FlushOp.of(links)]

    def _with_signals(self, ops: Iterable[StepOp]) -> list[StepOp]:
        """A signal is held back while its block goes on unhindered, so that several become one."""
        result, held, since = list[StepOp](), list[Token](), set[Operation]()
        for op in ops:
            waits, signals = self.waits.get(op, ()), self.signals.get(op, [])
            is_plain = isinstance(op, steps.DataOp) and not op.uses_packets
            if waits or not is_plain or isinstance(op, steps.PostOp) or self.conflicts[op] & since:
                result += (*_ops(held, gives=True), *_ops(waits, gives=False))
                held, since = [], set[Operation]()
            if isinstance(op, steps.PipelineOp):
                set_steps(op, self._with_signals(op.steps))
            is_post = isinstance(op, steps.PostOp)
            result += self._flushed(op, signals) if is_post and is_plain else [op]
            held += signals
            since.add(op)
        return [*result, *_ops(held, gives=True)]

    def _rewrite(self, block: ThreadBlock) -> None:
        holder = block.op
        ops = [
            *_ops(self.signals[holder], gives=True, relaxed=True),
            *_ops(self.start_waits[holder], gives=False, relaxed=True),
            *self._with_signals(holder.steps),
            *_ops(self.waits[holder], gives=False),
        ]
        set_steps(holder, with_syncs(ops, self.conflicts))
        for op in steps.all_steps(holder):
            if isinstance(op.location, UnknownLoc):
                op.location = holder.location


def synchronize(program: ProgramOp) -> None:
    """The result is not proved. A program that is already safe by its own means stays as it is."""
    ops = steps.all_steps(program)
    is_synchronised = any(not isinstance(op, steps.DataOp | steps.PipelineOp) for op in ops)
    if not (is_synchronised and examine(program).holds):
        for rank in program.ranks:
            if not rank.blocks:
                rank.add_block()
        _Synchronizer(program).run()
    forget_order(program)


def forget_order(program: ProgramOp) -> None:
    for op in steps.all_steps(program):
        op.attributes.pop(ORDER, None)


class SynchronizePass(ProgramPass):
    """Adds the syncs, signals, waits, semaphores and flushes that a chunk program lacks.

    Ops are meant to act in the order of their `order` attributes, or else with all blocks in step.
    A program that is already safe by its own synchronisation gets no more. The `order` attributes
    are removed, and the result is proved.
    """

    name = "chunk-synchronize"

    def run(self, program: ProgramOp) -> None:
        synchronize(program)
        prove(program)
