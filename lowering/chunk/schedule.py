"""Runs one launch of a program in one order, and matches each wait with what releases it.

Counters only grow and packets stay once written, so nothing that a block does can stop another.
If this order finishes, every order does, provided that no two blocks race for one counter.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from ...dialects.chunk import steps
from ...dialects.chunk.ops import ORDER, BlockOp, ProgramOp, StepOp
from ...dialects.chunk.refs import PACKETS, Ref, SyncCounter
from ...dialects.support.syntax import NumberAttr
from .sizes import Subdivision, simplest_subdivision, slice_of

Address = tuple[int, str, int]
"""A rank, a buffer and a subchunk (see `sizes.py`). In place, only the outer buffer is named."""


class Transfer(NamedTuple):
    """Reduces `length` subchunks from each source, and stores them from each target on."""

    sources: list[Address]
    targets: list[Address]
    length: int


class ThreadBlock(NamedTuple):
    id: int  # Among the blocks of all ranks.
    rank: int
    number: int  # Among those of its rank.
    op: BlockOp


class Event:
    """One execution of an op: the `position`-th of its block, maybe in a `turn` of a pipeline."""

    def __init__(self, block: ThreadBlock, op: StepOp, position: int, turn: int | None) -> None:
        self.block, self.op, self.position, self.iteration = block, op, position, turn
        self.rank, self.transfers = block.rank, list[Transfer]()
        self.gives, self.takes = op.gives(self.rank), op.takes(self.rank)  # One for each thread.
        self.matches: list[tuple[Event, int] | None] = []
        """For each take, the event and the thread that gave it, or None for an initial value."""
        self.awaited: list[Event] = []
        """The writers of the packets that it reads, or all who meet at a barrier."""

    def __str__(self) -> str:
        top = self.op if self.iteration is None else self.op.parent_op()
        assert top is not None and top.parent is not None
        where = f"block {self.block.number} of rank {self.rank}, op "
        where += str(top.parent.get_operation_index(top))
        if self.iteration is not None and self.op.parent is not None:
            where += f".{self.op.parent.get_operation_index(self.op)} in iteration {self.iteration}"
        return f"{where} ({text_of(self.op)})"

    @property
    def causes(self) -> list[Event]:
        """The events whose signals or packets it waits for."""
        writers = self.awaited if self.transfers else ()
        return [*(match[0] for match in self.matches if match), *writers]

    def packets(self, written: bool) -> Iterator[Address]:
        """Those that it writes, or else those that it waits for."""
        for transfer in self.transfers if written or "raw" not in self.op.properties else ():
            for rank, buffer, first in transfer.targets if written else transfer.sources:
                if buffer == PACKETS:
                    yield from ((rank, buffer, first + n) for n in range(transfer.length))


def text_of(op: StepOp) -> str:
    return str(op).partition(" {")[0].removeprefix("chunk.").strip()


class Schedule:
    """`events` lists each block's, and `order` has all that ran, each after those it waits for.

    Those that meet at a barrier are adjacent there. After a deadlock, `blocked_on` has the counter,
    packet or barrier that each stuck block needs.
    """

    def __init__(self, program: ProgramOp, subdivision: Subdivision | None = None) -> None:
        self.program, self.ranks = program, program.ranks
        self.subdivision = subdivision or simplest_subdivision(program)
        self.per_chunk = self.subdivision.per_chunk
        self._nestings = [rank.nesting for rank in self.ranks]
        ops = [(r, n, op) for r, rank in enumerate(self.ranks) for n, op in enumerate(rank.blocks)]
        self.blocks = [ThreadBlock(number, *fields) for number, fields in enumerate(ops)]
        self._block_counts = [len(rank.blocks) for rank in self.ranks]
        self._initial = [rank.initial_values for rank in self.ranks]
        self.events, self.order = list(map(self._unrolled, self.blocks)), list[Event]()
        self.given: dict[SyncCounter, list[tuple[Event, int]]] = defaultdict(list)
        self.taken: dict[SyncCounter, list[Event]] = defaultdict(list)
        self._packet_writers: dict[Address, Event] = {}
        self.progress = [0] * len(self.blocks)  # How many events of each block have run.
        self.blocked_on: dict[int, Hashable] = {}
        self._run()

    def address(self, rank: int, buffer: str, chunk: int) -> Address:
        buffer, chunk = self._nestings[rank].resolve(buffer, chunk)
        return rank, buffer, chunk * self.per_chunk

    def show(self, address: Address) -> str:
        rank, buffer, subchunk = address
        chunk = f"{buffer}[{subchunk // self.per_chunk}] of rank {rank}"
        return "a part of " * (self.per_chunk > 1) + chunk

    def _transfers(self, op: steps.DataOp, rank: int, window: range | None) -> Iterator[Transfer]:
        def addresses(refs: tuple[Ref, ...], offset: int) -> list[Address]:
            starts = (self.address(o, r.buffer, r.first) for r in refs for o in r.owners(rank))
            return [(owner, buffer, first + offset) for owner, buffer, first in starts]

        for sources, targets in op.moves():
            low, high = 0, sources[0].size * self.subdivision.size
            if op.part is not None:
                low, high = slice_of(high, *op.part.data)
            elif window is not None and not op.uses_packets:
                low, high = min(window.start, high), min(window.stop, high)
            first, end = map(self.subdivision.subchunk_at, (low, high))
            yield Transfer(addresses(sources, first), addresses(targets, first), end - first)

    def _unrolled(self, block: ThreadBlock) -> list[Event]:
        events: list[Event] = []

        def add(op: StepOp, iteration: int | None = None, window: range | None = None) -> None:
            events.append(Event(block, op, len(events), iteration))
            if isinstance(op, steps.DataOp):
                events[-1].transfers += self._transfers(op, block.rank, window)

        for op in block.op.steps:
            if not isinstance(op, steps.PipelineOp):
                add(op)
                continue
            unit, body = -(-op.unit.data // self.program.unit), op.steps
            for n in range(self.subdivision.iterations(unit, op.chunks.data)):
                window = range(n * unit, (n + 1) * unit) if self.subdivision.repeats else None
                for inner in body:
                    add(inner, n, window)
        return events

    def _initial_value(self, counter: SyncCounter) -> int:
        sender, receiver, number, _ = counter
        return self._initial[sender][number] if sender == receiver else 0

    def _missing(self, event: Event) -> Hashable | None:
        """A counter or a packet that the event must still wait for."""
        for counter in event.takes:
            wanted = len(self.taken[counter]) + event.takes.count(counter)
            if wanted > len(self.given[counter]) + self._initial_value(counter):
                return counter
        return next((p for p in event.packets(False) if p not in self._packet_writers), None)

    def barrier_of(self, event: Event) -> tuple[Hashable, int]:
        """Its identity, and the number of blocks that must arrive."""
        assert isinstance(event.op, steps.BarrierOp)
        number, count = event.op.id_and_count(self._block_counts[event.rank])
        return ("barrier", event.rank, number), count

    def _run(self) -> None:
        """Follows the ops' `order` attributes, or else keeps all blocks in step."""
        ready: list[tuple[int, int]] = []
        sleepers: dict[Hashable, list[int]] = defaultdict(list)
        arrived: dict[Hashable, list[Event]] = defaultdict(list)

        def wake(block: int) -> None:
            self.blocked_on.pop(block, None)
            if (position := self.progress[block]) < len(self.events[block]):
                stated = self.events[block][position].op.attributes.get(ORDER)
                turn = stated.data if isinstance(stated, NumberAttr) else position
                heapq.heappush(ready, (turn, block))

        for block in range(len(self.blocks)):
            wake(block)
        while ready:
            block = heapq.heappop(ready)[1]
            group = [event := self.events[block][self.progress[block]]]
            if isinstance(event.op, steps.BarrierOp):
                key, count = self.barrier_of(event)
                arrived[key].append(event)
                if len(arrived[key]) < count:
                    self.blocked_on[block] = key
                    continue
                group = arrived.pop(key)
                for member in group:
                    member.awaited = group
            elif (key := self._missing(event)) is not None:
                self.blocked_on[block] = key
                sleepers[key].append(block)
                continue
            for key in self._perform(event):
                for sleeper in sleepers.pop(key, ()):
                    wake(sleeper)
            for member in group:
                self.order.append(member)
                self.progress[member.block.id] += 1
                wake(member.block.id)

    def _perform(self, event: Event) -> list[Hashable]:
        """Returns the counters and packets that it provides to others."""
        for counter in event.takes:
            number = len(self.taken[counter]) - self._initial_value(counter)
            event.matches.append(self.given[counter][number] if number >= 0 else None)
            self.taken[counter].append(event)
        for thread, counter in enumerate(event.gives):
            self.given[counter].append((event, thread))
        if not event.transfers:
            return list(event.gives)
        event.awaited = list(dict.fromkeys(self._packet_writers[p] for p in event.packets(False)))
        for packet in (written := list(event.packets(True))):
            self._packet_writers.setdefault(packet, event)
        return [*event.gives, *written]
