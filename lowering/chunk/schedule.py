"""Runs one launch of a program in one order, and matches each wait with what releases it.

Counters only grow and packets stay once written, so nothing that a block does can stop another.
If this order finishes, every order does, provided that no two blocks race for one counter.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from ...dialects.chunk import steps
from ...dialects.chunk.ops import ORDER, BlockOp, ProgramOp, StepOp, alias
from ...dialects.chunk.refs import PACKETS, Counter, Ref
from ...dialects.support.syntax import NumberAttr
from .findings import Finding
from .sizes import Cuts, slice_of

MOST_LISTED = 8

Place = tuple[int, str, int]
"""A rank, a buffer and an atom. In place, only the enclosing buffer is named."""


class Transfer(NamedTuple):
    sources: list[Place]
    targets: list[Place]
    """The first atom of each."""
    atoms: int


class Agent(NamedTuple):
    """A thread block."""

    id: int
    rank: int
    number: int
    op: BlockOp

    def __str__(self) -> str:
        return f"block {self.number} of rank {self.rank}"


class Event:
    """An op in one iteration."""

    __slots__ = "agent awaited gives iteration matches op position takes transfers".split()

    def __init__(self, agent: Agent, op: StepOp, position: int, iteration: int | None) -> None:
        self.agent, self.op, self.position, self.iteration = agent, op, position, iteration
        self.transfers: list[Transfer] = []
        self.takes: list[Counter] = []
        self.gives: list[Counter] = []
        """Both by the thread that handles them."""
        self.matches: list[tuple[Event, int] | None] = []
        """For each that it takes, who gave it and by which thread. None for a first value."""
        self.awaited: list[Event] = []
        """The writers of the packets that it reads, or all who meet at a barrier."""

    def __str__(self) -> str:
        top = self.op if self.iteration is None else self.op.parent_op()
        assert top is not None and top.parent is not None
        where = f"{self.agent}, op {top.parent.get_operation_index(top)}"
        if self.iteration is not None and self.op.parent is not None:
            where += f".{self.op.parent.get_operation_index(self.op)} in iteration {self.iteration}"
        return f"{where} ({text_of(self.op)})"

    @property
    def causes(self) -> list[Event]:
        """The ops whose signals or packets it waits for."""
        writers = self.awaited if self.transfers else ()
        return [*(match[0] for match in self.matches if match), *writers]

    def packets(self, of_targets: bool) -> Iterator[Place]:
        if not of_targets and getattr(self.op, "raw", None) is not None:
            return
        for transfer in self.transfers:
            for rank, buffer, first in transfer.targets if of_targets else transfer.sources:
                if buffer == PACKETS:
                    yield from ((rank, buffer, first + n) for n in range(transfer.atoms))


def text_of(op: StepOp) -> str:
    return str(op).partition(" {")[0].removeprefix("chunk.").strip()


def show_counter(counter: Counter) -> str:
    sender, receiver, number, is_port = counter
    if sender == receiver:
        return f"semaphore {number} of rank {sender}"
    return f"{'port' if is_port else 'link'} {number} from rank {sender} to rank {receiver}"


class Schedule:
    def __init__(self, program: ProgramOp, cuts: Cuts) -> None:
        self.program, self.cuts, self.ranks = program, cuts, program.ranks
        self._aliases = [
            alias(len(rank.lengths("i")), len(rank.lengths("o")), number)
            if program.in_place is not None
            else ("", "", 0)
            for number, rank in enumerate(self.ranks)
        ]
        self.agents: list[Agent] = []
        for rank in self.ranks:
            for number, block in enumerate(rank.blocks):
                self.agents.append(Agent(len(self.agents), rank.number.data, number, block))
        self._blocks = [len(rank.blocks) for rank in self.ranks]
        self._initial = [rank.initial_values for rank in self.ranks]
        self.events = list(map(self._unrolled, self.agents))
        self.order: list[Event] = []
        """Each after all that it waits for. Those that meet at a barrier are adjacent."""
        self.given: dict[Counter, list[tuple[Event, int]]] = defaultdict(list)
        self.taken: dict[Counter, list[Event]] = defaultdict(list)
        self._written: dict[Place, Event] = {}
        self._arrived: dict[Hashable, list[Event]] = defaultdict(list)
        self._next = [0] * len(self.agents)
        self._blocked_on: dict[int, Hashable] = {}
        self._run()

    def place(self, rank: int, buffer: str, chunk: int) -> Place:
        inner, outer, offset = self._aliases[rank]
        if buffer == inner:
            buffer, chunk = outer, chunk + offset
        return rank, buffer, chunk * self.cuts.per_chunk

    def show(self, place: Place) -> str:
        rank, buffer, atom = place
        piece = "a part of " * (self.cuts.per_chunk > 1)
        return f"{piece}{buffer}[{atom // self.cuts.per_chunk}] of rank {rank}"

    def _transfers(self, op: steps.DataOp, rank: int, window: range | None) -> Iterator[Transfer]:
        for sources, targets in op.moves():
            low, high = 0, sources[0].size * self.cuts.size
            if op.part is not None:
                low, high = slice_of(high, *op.part.data)
            elif window is not None and not any(ref.is_packed for ref in op.refs):
                low, high = min(window.start, high), min(window.stop, high)
            first, end = self.cuts.atom(low), self.cuts.atom(high)

            def places(refs: tuple[Ref, ...], first: int = first) -> list[Place]:
                starts = (self.place(o, r.buffer, r.first) for r in refs for o in r.owners(rank))
                return [(owner, buffer, atom + first) for owner, buffer, atom in starts]

            yield Transfer(places(sources), places(targets), end - first)

    def _event(self, event: Event, window: range | None) -> Event:
        op, rank = event.op, event.agent.rank
        if isinstance(op, steps.DataOp):
            event.transfers = list(self._transfers(op, rank, window))
        if isinstance(op, steps.SignalOp) or (isinstance(op, steps.PostOp) and op.ending):
            event.gives = [link.outwards(rank) for link in op.links.data]
        elif isinstance(op, steps.WaitOp):
            event.takes = [link.inwards(rank) for link in op.links.data]
        elif isinstance(op, steps.SemaphoreOp):
            counters = event.gives if isinstance(op, steps.ReleaseOp) else event.takes
            counters += [(rank, rank, number, False) for number in op.semaphores.data]
        return event

    def _unrolled(self, agent: Agent) -> list[Event]:
        events: list[Event] = []
        for op in agent.op.steps:
            if not isinstance(op, steps.PipelineOp):
                events.append(self._event(Event(agent, op, len(events), None), None))
                continue
            unit, body = -(-op.unit.data // self.program.unit), op.steps
            count = self.cuts.iterations(unit, op.chunks.data)
            for n in range(count):
                window = range(n * unit, (n + 1) * unit) if self.cuts.repeats else None
                for own in body:
                    events.append(self._event(Event(agent, own, len(events), n), window))
        return events

    def initial(self, counter: Counter) -> int:
        return self._initial[counter[0]][counter[2]] if counter[0] == counter[1] else 0

    def _lacks(self, event: Event) -> Hashable | None:
        for counter in event.takes:
            wanted = len(self.taken[counter]) + event.takes.count(counter)
            if wanted > len(self.given[counter]) + self.initial(counter):
                return counter
        unwritten = (place for place in event.packets(False) if place not in self._written)
        return next(unwritten, None) if event.transfers else None

    def barrier_of(self, event: Event) -> tuple[tuple[str, int, int], int]:
        assert isinstance(event.op, steps.BarrierOp)
        number, count = event.op.id_and_count(self._blocks[event.agent.rank])
        return ("barrier", event.agent.rank, number), count

    def _run(self) -> None:
        """In the order that the program states, or else with all blocks in step."""
        ready: list[tuple[int, int]] = []
        sleepers: dict[Hashable, list[int]] = defaultdict(list)

        def wake(agent: int) -> None:
            self._blocked_on.pop(agent, None)
            if (position := self._next[agent]) < len(self.events[agent]):
                stated = self.events[agent][position].op.attributes.get(ORDER)
                turn = stated.data if isinstance(stated, NumberAttr) else position
                heapq.heappush(ready, (turn, agent))

        for agent in self.agents:
            wake(agent.id)
        while ready:
            agent = heapq.heappop(ready)[1]
            group = [event := self.events[agent][self._next[agent]]]
            if isinstance(event.op, steps.BarrierOp):
                key, count = self.barrier_of(event)
                self._arrived[key].append(event)
                if len(self._arrived[key]) < count:
                    self._blocked_on[agent] = key
                    continue
                group = self._arrived.pop(key)
                for own in group:
                    own.awaited = group
            elif (key := self._lacks(event)) is not None:
                self._blocked_on[agent] = key
                sleepers[key].append(agent)
                continue
            for key in self._perform(event):
                for sleeper in sleepers.pop(key, ()):
                    wake(sleeper)
            for own in group:
                self.order.append(own)
                self._next[own.agent.id] += 1
                wake(own.agent.id)

    def _perform(self, event: Event) -> list[Hashable]:
        """Gives what others may have been waiting for."""
        for counter in event.takes:
            number = len(self.taken[counter]) - self.initial(counter)
            event.matches.append(self.given[counter][number] if number >= 0 else None)
            self.taken[counter].append(event)
        for thread, counter in enumerate(event.gives):
            self.given[counter].append((event, thread))
        if not event.transfers:
            return list(event.gives)
        event.awaited = list(dict.fromkeys(map(self._written.__getitem__, event.packets(False))))
        written = list(event.packets(True))
        for place in written:
            self._written.setdefault(place, event)
        return [*event.gives, *written]

    def _supplier(self, agent: int) -> int | None:
        """A blocked block that has yet to do what this one waits for."""
        key, stuck = self._blocked_on[agent], self.events[agent][self._next[agent]]
        for other in self._blocked_on:
            remaining = self.events[other][self._next[other] :]
            if isinstance(stuck.op, steps.BarrierOp):
                barriers = (own for own in remaining if isinstance(own.op, steps.BarrierOp))
                supplies = self._blocked_on[other] != key and any(
                    self.barrier_of(own)[0] == key for own in barriers
                )
            else:
                supplies = any(key in (*own.gives, *own.packets(True)) for own in remaining)
            if supplies:
                return other
        return None

    def _account(self, stuck: Event) -> str:
        """Of the counter that a wait is left with. What is missing may lie far earlier."""
        counter: Any = self._blocked_on[stuck.agent.id]
        if counter not in stuck.takes:
            return ""
        events = [event for own in self.events for event in own]
        givers = [event for event in events for own in event.gives if own == counter]
        waits = sum(event.takes.count(counter) for event in events)
        lines = [f"it is awaited {waits} times, and counted up {len(givers)} times"]
        lines += [f"by {event}" for event in givers[:MOST_LISTED]]
        others = {own for event in events for own in event.gives if own[:2] == counter[:2]}
        if not givers and (others := sorted(others - {counter})):
            lines.append(f"there are signals on {', '.join(map(show_counter, others))}")
        return "".join(f"\n  {line}" for line in lines)

    def deadlock(self) -> Finding | None:
        """The cycle of waits, or the chain that ends with a wait that nothing will release."""
        if not self._blocked_on:
            return None
        chain, agent = list[int](), min(self._blocked_on)
        while agent is not None and agent not in chain:
            chain.append(agent)
            agent = self._supplier(agent)
        chain = chain[-1:] if agent is None else chain[chain.index(agent) :]
        stuck, lines = [self.events[own][self._next[own]] for own in chain], list[str]()
        for event in stuck:
            key = self._blocked_on[event.agent.id]
            if isinstance(event.op, steps.BarrierOp):
                what = "the other blocks of its barrier"
            elif key in event.takes:
                what = show_counter(event.takes[event.takes.index(key)])  # pyright: ignore[reportArgumentType]
            else:
                what = f"the packets in {self.show(key)}"  # pyright: ignore[reportArgumentType]
            lines.append(f"{event} waits for {what}")
        if agent is None:
            message = f"{lines[0]}, but no op remains that would release it"
            message += self._account(stuck[0])
        else:
            message = "each of these needs the next, and the last the first:\n  " + "\n  ".join(
                lines
            )
        return Finding("deadlock", message, [event.op for event in stuck])
