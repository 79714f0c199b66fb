"""Inserts the synchronisation that makes a program's ops take effect in their stated order."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnknownLoc
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ...dialects.chunk import steps
from ...dialects.chunk.ops import ORDER, ProgramOp, StepOp, set_steps
from ...dialects.chunk.refs import PACKETS, Link
from ...dialects.support.syntax import WordAttr
from .clocks import Clock
from .findings import error_of
from .portable import MOST_LINKS
from .prove import examine, programs_of, prove
from .schedule import Agent, Event, Place, Schedule
from .sizes import single_pass
from .syncs import with_syncs

PUBLISHED, STARTED = range(2)
"""A clock's rows: ops whose writes are visible, and those only known to have run."""

Token = Link | int
"""One end of a link, or a semaphore."""


class _Route(NamedTuple):
    sender: Agent
    receiver: Agent
    loops: tuple[Operation | None, Operation | None] = (None, None)


class _Touch(NamedTuple):
    event: Event
    is_write: bool
    slicing: tuple[int, int, int]
    """Where its reference begins, its size, and among how many blocks it is shared."""
    number: int

    def clashes_with(self, other: "_Touch") -> bool:
        is_apart = self.slicing == other.slicing and self.number != other.number
        return (self.is_write or other.is_write) and not is_apart

    def covers(self, other: "_Touch") -> bool:
        return self.slicing[2] == 1 or self[2:] == other[2:]


def _loop_of(op: Operation) -> steps.PipelineOp | None:
    return loop if isinstance(loop := op.parent_op(), steps.PipelineOp) else None


def _ops(tokens: Iterable[Token], gives: bool, relaxed: bool = False) -> Iterator[StepOp]:
    """As few as can hold them. A token that comes twice needs two."""
    kinds: dict[tuple[bool | None, int], list[Token]] = defaultdict(list)
    seen = Counter[Token]()
    for token in tokens:
        kinds[token.is_port if isinstance(token, Link) else None, seen[token]].append(token)
        seen[token] += 1
    for (is_port, _), own in kinds.items():
        for first in range(0, len(own), MOST_LINKS):
            some = own[first : first + MOST_LINKS]
            if is_port is None:
                kind = steps.ReleaseOp if gives else steps.AcquireOp
                yield kind.of(n for n in some if isinstance(n, int))
            else:
                links = (link for link in some if isinstance(link, Link))
                yield (steps.SignalOp if gives else steps.WaitOp).of(links, relaxed and not is_port)


class _Links:
    """Gives each route a counter of its own, sharing a link with the way back where it can."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self._tokens: dict[_Route, tuple[Token, Token]] = {}
        self._taken = {counter for counter, uses in schedule.given.items() if uses}
        self._posters: dict[tuple[int, Link], set[Agent]] = defaultdict(set)
        self._known: dict[tuple[Agent, int], dict[Link, None]] = defaultdict(dict)
        """The links that a block already lists, by peer."""
        for event in schedule.order:
            for link in event.op.links.data if isinstance(event.op, steps.PostOp) else ():
                self._posters[event.agent.rank, link].add(event.agent)
                self._known[event.agent, link.peer][link] = None

    def _choose(self, sender: Agent, receiver: Agent) -> Link:
        nodes, rank, peer = self.schedule.program.nodes, sender.rank, receiver.rank
        is_far = nodes is not None and nodes.data[rank] != nodes.data[peer]
        theirs = (link._replace(peer=peer) for link in self._known[receiver, rank])
        ours = list(self._known[sender, peer])
        for link in (*ours, *theirs):
            if link.outwards(rank) not in self._taken and self._posters[rank, link] <= {sender}:
                return link
        link = Link(peer, 0, is_far)
        while any(
            end.outwards(own) in self._taken or self._posters[own, end]
            for own, end in ((rank, link), (peer, link._replace(peer=rank)))
        ):
            link = link._replace(number=link.number + 1)
        return link

    def tokens(self, route: _Route) -> tuple[Token, Token]:
        """The sender's and the receiver's."""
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
        self.schedule = schedule = Schedule(program, single_pass(program))
        if (deadlock := schedule.deadlock()) is not None:
            raise error_of(deadlock)
        self.turns = {event: turn for turn, event in enumerate(schedule.order)}
        self.links, agents = _Links(schedule), schedule.agents
        self.blocks: list[list[Agent]] = [[] for _ in schedule.ranks]
        for agent in agents:
            self.blocks[agent.rank].append(agent)
        self.known: list[Clock] = [self._start(agent) for agent in agents]
        self.after: dict[Event, Clock] = {}
        self.signals: dict[Operation, list[Token]] = defaultdict(list)
        self.waits: dict[Operation, list[Token]] = defaultdict(list)
        """After and before an op. For a block: at its start, and at its end."""
        self.opening: dict[Operation, list[Token]] = defaultdict(list)
        self.conflicts: dict[Operation, set[Operation]] = defaultdict(set)
        self.history: dict[Place, list[_Touch]] = defaultdict(list)
        self.visits: dict[tuple[Agent, int], Event] = {}
        """A block's last access to a peer's plain data."""
        self.sends: dict[tuple[Agent, int], None] = {}
        self.peers: dict[Agent, set[int]] = {agent: set() for agent in agents}
        for event in schedule.order:
            refs = event.op.refs if isinstance(event.op, steps.DataOp) else ()
            self.peers[event.agent].update(o for ref in refs for o in ref.owners(event.agent.rank))

    def _start(self, agent: Agent) -> Clock:
        """A column for each block, and then one for each rank's start."""
        clock = np.zeros((2, len(self.schedule.agents) + len(self.blocks)), np.int32)
        clock[:, len(self.schedule.agents) + agent.rank] = 1
        return clock

    def _learn(self, agent: Agent, clock: Clock, row: int = PUBLISHED) -> None:
        self.known[agent.id][row:] = np.maximum(self.known[agent.id][row:], clock[row:])

    def _partner(self, rank: int, agent: Agent) -> Agent:
        """The block of a rank that is to shake hands with this one."""
        blocks = self.blocks[rank]
        talking = [own for own in blocks if agent.rank in self.peers[own]]
        partner = min(talking or blocks, key=lambda own: own.number != agent.number)
        return partner if talking else min(blocks, key=lambda own: len(self.peers[own]))

    def _open(self, agent: Agent, rank: int) -> None:
        column = len(self.schedule.agents) + rank
        if not self.known[agent.id][STARTED, column]:
            partner = self._partner(rank, agent)
            self.peers[partner].add(agent.rank)
            given, taken = self.links.tokens(_Route(partner, agent))
            self.signals[partner.op].append(given)
            self.opening[agent.op].append(taken)
            self.known[agent.id][STARTED, column] = 1

    def _edge(self, earlier: Event, receiver: Agent, op: Operation) -> None:
        """Within two pipelines of one shape it holds for each iteration, and else for the whole."""
        first, second = loops = _loop_of(earlier.op), _loop_of(op)
        is_inside = first and second and (first.unit, first.chunks) == (second.unit, second.chunks)
        route = _Route(earlier.agent, receiver, loops if is_inside else (None, None))
        given, taken = self.links.tokens(route)
        self.signals[earlier.op if is_inside else first or earlier.op].append(given)
        self.waits[op if is_inside else second or op].append(taken)
        self._learn(receiver, self.after[earlier])

    def _touches(self, event: Event) -> Iterator[tuple[Place, _Touch]]:
        """Of whole chunks, since a block group's slices lie elsewhere at each size."""
        op, atoms = event.op, self.schedule.cuts.per_chunk
        if not isinstance(op, steps.DataOp):
            return
        number, count = (0, 1) if op.part is None else op.part.data
        for refs, is_write in ((op.sources.data, False), (op.targets.data, True)):
            for ref in refs:
                for owner in ref.owners(event.agent.rank):
                    _, buffer, first = self.schedule.place(owner, ref.buffer, ref.first)
                    touch = _Touch(event, is_write, (first, ref.size, count), number)
                    for chunk in range(ref.size):
                        yield (owner, buffer, first + chunk * atoms), touch

    def _rivals(self, event: Event) -> list[Event]:
        """The earlier ops that this one must follow, the latest first."""
        rivals, is_raw = set[Event](), getattr(event.op, "raw", None) is not None
        for place, touch in self._touches(event):
            history = self.history[place]
            if place[1] != PACKETS or (is_raw and not touch.is_write):
                rivals.update(own.event for own in history if touch.clashes_with(own))
            if touch.is_write:
                history[:] = (own for own in history if not touch.covers(own))
            history.append(touch)
        return sorted(rivals - {event}, key=self.turns.__getitem__, reverse=True)

    def _follow(self, event: Event) -> None:
        agent, op = event.agent, event.op
        for earlier in self._rivals(event):
            if earlier.agent is agent:
                self.conflicts[op].add(earlier.op)
            elif self.known[agent.id][PUBLISHED, earlier.agent.id] <= earlier.position:
                self._edge(earlier, agent, op)
        for ref in op.refs if isinstance(op, steps.DataOp) else ():
            for rank in (own for own in ref.owners(agent.rank) if own != agent.rank):
                if ref.is_packed:
                    self.sends[agent, rank] = None
                else:
                    self.visits[agent, rank] = event
                    self._open(agent, rank)
        for sender, _ in filter(None, event.matches):
            is_weak = any(getattr(own.op, "relaxed", None) is not None for own in (sender, event))
            self._learn(agent, self.after[sender], STARTED if is_weak else PUBLISHED)
        is_barrier = isinstance(op, steps.BarrierOp)
        for other in event.awaited:
            clock = self.known[other.agent.id] if is_barrier else self.after[other]
            self._learn(agent, clock, PUBLISHED if is_barrier else STARTED)
        self.known[agent.id][:, agent.id] = event.position + 1
        self.after[event] = self.known[agent.id].copy()

    def _ends(self) -> list[Clock]:
        return [np.max([self.known[own.id] for own in blocks], axis=0) for blocks in self.blocks]

    def run(self) -> None:
        for event in self.schedule.order:
            self._follow(event)
        ends, first_rank = self._ends(), len(self.schedule.agents)
        # With two halves, it is enough that the last launch's packets are read by this one's end.
        is_doubled = self.program.double_scratch is not None
        for agent, rank in self.sends:
            if not (is_doubled and ends[agent.rank][STARTED, first_rank + rank]):
                self.known[agent.id][STARTED, first_rank + rank] = self._has_opened(agent, rank)
                self._open(agent, rank)
        for (agent, rank), event in self.visits.items():
            if ends[rank][PUBLISHED, agent.id] <= event.position:
                partner = self._partner(rank, agent)
                self._edge(event, partner, partner.op)
                ends[rank] = np.maximum(ends[rank], self.after[event])
        for agent in self.schedule.agents:
            self._rewrite(agent)

    def _has_opened(self, agent: Agent, rank: int) -> bool:
        return any(isinstance(own, Link) and own.peer == rank for own in self.opening[agent.op])

    def _completed(self, op: steps.PostOp, signals: list[Token]) -> list[StepOp]:
        """A plain copy is flushed at once, in one op with its signal if it has one."""
        links = op.links.data
        if op.ending is None and all(link in signals for link in links):
            op.then = WordAttr("flush")
            for link in links:
                signals.remove(link)
        elif op.ending == "signal":
            op.then = WordAttr("flush")
        return [op] if op.ending else [op, steps.FlushOp.of(links)]

    def _woven(self, ops: Iterable[StepOp]) -> list[StepOp]:
        """A signal is held back while its block goes on unhindered, so that several become one."""
        woven, held, since = list[StepOp](), list[Token](), set[Operation]()
        for op in ops:
            waits, signals = self.waits.get(op, ()), self.signals.get(op, [])
            is_plain = isinstance(op, steps.DataOp) and not any(r.is_packed for r in op.refs)
            if waits or not is_plain or isinstance(op, steps.PostOp) or self.conflicts[op] & since:
                woven += (*_ops(held, gives=True), *_ops(waits, gives=False))
                held, since = [], set[Operation]()
            if isinstance(op, steps.PipelineOp):
                set_steps(op, self._woven(op.steps))
            woven += (
                self._completed(op, signals) if isinstance(op, steps.PostOp) and is_plain else [op]
            )
            held += signals
            since.add(op)
        return [*woven, *_ops(held, gives=True)]

    def _rewrite(self, agent: Agent) -> None:
        block = agent.op
        opening = [
            *_ops(self.signals[block], gives=True, relaxed=True),
            *_ops(self.opening[block], gives=False, relaxed=True),
        ]
        ops = [*opening, *self._woven(block.steps), *_ops(self.waits[block], gives=False)]
        set_steps(block, with_syncs(ops, self.conflicts))
        for op in steps.all_steps(block):
            if isinstance(op.location, UnknownLoc):
                op.location = block.location


def synchronize(program: ProgramOp) -> None:
    """The result is not proved. A program that is already safe by its own means stays as it is."""
    ops = steps.all_steps(program)
    has_own = any(not isinstance(op, steps.DataOp | steps.PipelineOp) for op in ops)
    if not (has_own and examine(program).holds):
        for rank in program.ranks:
            if not rank.blocks:
                rank.add_block()
        _Synchronizer(program).run()
    forget_order(program)


def forget_order(program: ProgramOp) -> None:
    for op in steps.all_steps(program):
        op.attributes.pop(ORDER, None)


@dataclass(frozen=True)
class SynchronizePass(ModulePass):
    """Adds the syncs, signals, waits, semaphores and flushes that a chunk program lacks.

    Ops are meant to act in the order of their `order` attributes, or else with all blocks in step.
    A program that is already safe by its own synchronisation gets no more. The `order` attributes
    are removed, and the result is proved.
    """

    name = "chunk-synchronize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for program in programs_of(op):
            synchronize(program)
            prove(program)
