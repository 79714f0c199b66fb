"""Proves a chunk program for all interleavings and all sizes.

Each end of a link belongs to one block, so the n-th wait always meets the n-th signal. Then one
run decides deadlock and happens-before for every schedule. If that run has no race, every
schedule computes what it does, and the chunks' contents can be followed symbolically.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects import chunk
from ...dialects.building import refuse

Clock = NDArray[np.int64]
"""For each block, the first stretch between its syncs that is not known to be over."""

Place = tuple[int, str, int]
"""A rank, a buffer and a chunk."""

Contents = tuple[tuple[int, int], ...]
"""The input chunks, as rank and index, that were reduced into a chunk."""


@dataclass(eq=False)
class _Block:
    id: int
    rank: int
    number: int
    steps: deque[chunk.StepOp]
    known: Clock
    """What precedes the block's next op."""
    acquired: Clock
    """What will precede it after the next sync."""

    def __str__(self) -> str:
        return f"block {self.number} of rank {self.rank}"

    def at_next_sync(self) -> Clock:
        clock = np.maximum(self.known, self.acquired)
        clock[self.id] += 1
        return clock


class _Access(NamedTuple):
    block: _Block
    stretch: int
    op: chunk.StepOp
    writes: bool

    def precedes(self, clock: Clock) -> bool:
        return bool(clock[self.block.id] > self.stretch)


def _show(place: Place) -> str:
    return f"{place[1]}[{place[2]}] of rank {place[0]}"


def _show_contents(contents: Contents | None) -> str:
    return " + ".join(_show((rank, "i", index)) for rank, index in contents or ()) or "nothing"


@dataclass
class _Proof:
    program: chunk.ProgramOp
    blocks: list[list[_Block]] = field(default_factory=list)
    signals: dict[tuple[int, int], deque[Clock]] = field(default_factory=lambda: defaultdict(deque))
    link_owners: dict[tuple[str, int, int], _Block] = field(default_factory=dict)
    accesses: dict[Place, list[_Access]] = field(default_factory=lambda: defaultdict(list))
    contents: dict[Place, Contents] = field(default_factory=dict)
    order: dict[int, list[chunk.StepOp]] = field(default_factory=lambda: defaultdict(list))

    def run(self) -> None:
        ranks = self.program.ranks
        starts = np.eye(sum(len(rank.blocks) for rank in ranks), dtype=np.int64)
        ids = iter(range(len(starts)))
        for r, rank in enumerate(ranks):
            self.contents |= {(r, "i", i): ((r, i),) for i in range(len(rank.lengths("i")))}
            self.blocks.append(
                [
                    _Block(id_, r, number, deque(block.steps), starts[id_], starts[id_])
                    for (number, block), id_ in zip(enumerate(rank.blocks), ids)
                ]
            )
        running = [block for blocks in self.blocks for block in blocks]
        while running := [block for block in running if block.steps]:
            if not sum(map(self._advance, running)):
                stuck = "; ".join(f"{block} {self._waits_for(block)}" for block in running[:8])
                raise refuse(running[0].steps[0], f"deadlock: {stuck}")

    def _missing_signals(self, block: _Block, op: chunk.WaitOp) -> list[int]:
        return [peer for peer in op.peers.data if not self.signals[peer, block.rank]]

    def _waits_for(self, block: _Block) -> str:
        if isinstance(op := block.steps[0], chunk.WaitOp):
            return f"waits for rank {self._missing_signals(block, op)[0]}"
        return "waits at a barrier"

    def _advance(self, block: _Block) -> int:
        done = 0
        while block.steps and self._try(block, block.steps[0]):
            self.order[block.rank].append(block.steps.popleft())
            done += 1
        return done

    def _try(self, block: _Block, op: chunk.StepOp) -> bool:
        if isinstance(op, chunk.LinkOp):
            for peer in op.peers.data:
                owner = self.link_owners.setdefault((op.name, block.rank, peer), block)
                if owner is not block:
                    raise refuse(op, f"{owner} and {block} share their link to rank {peer}")
        match op:
            case chunk.SignalOp():
                for peer in op.peers.data:
                    self.signals[block.rank, peer].append(block.known)
            case chunk.WaitOp():
                if self._missing_signals(block, op):
                    return False
                for peer in op.peers.data:
                    published = self.signals[peer, block.rank].popleft()
                    block.acquired = np.maximum(block.acquired, published)
            case chunk.BarrierOp():
                blocks = self.blocks[block.rank]
                if not all(b.steps and isinstance(b.steps[0], chunk.BarrierOp) for b in blocks):
                    return False
                clock = np.maximum.reduce([other.at_next_sync() for other in blocks])
                for other in blocks:
                    other.known = clock
                    if other is not block:
                        other.steps.popleft()
            case chunk.DataOp():
                self._move(block, op)
            case _:
                block.known = block.at_next_sync()
        return True

    def _move(self, block: _Block, op: chunk.DataOp) -> None:
        for sources, targets in op.moves():
            for offset in range(sources[0].size):
                reads, writes = (
                    [(ref.owner(block.rank), ref.buffer, ref.first + offset) for ref in refs]
                    for refs in (sources, targets)
                )
                here = [(place, False) for place in reads] + [(place, True) for place in writes]
                for place, is_write in here:
                    self._check_access(block, op, place, is_write)
                if unwritten := [place for place in reads if place not in self.contents]:
                    raise refuse(op, f"{block} reads {_show(unwritten[0])}, which is not written")
                value = tuple(sorted(part for place in reads for part in self.contents[place]))
                self.contents |= dict.fromkeys(writes, value)
                # Noted last, because a move may write exactly the chunk that it reads.
                for place, is_write in here:
                    stretch = int(block.known[block.id])
                    self.accesses[place].append(_Access(block, stretch, op, is_write))

    def _check_access(self, block: _Block, op: chunk.StepOp, place: Place, writes: bool) -> None:
        if not any(block.known[other.id] for other in self.blocks[place[0]]):
            raise refuse(
                op, f"{block} touches {_show(place)} before that rank is known to have started"
            )
        for earlier in self.accesses[place]:
            if (writes or earlier.writes) and not earlier.precedes(block.known):
                raise refuse(
                    op,
                    f"race on {_show(place)}: {op.name} in {block} is not ordered with "
                    f"{earlier.op.name} in {earlier.block}",
                )

    def check_ending(self) -> None:
        for (sender, receiver), unused in self.signals.items():
            if unused:
                raise refuse(self.program, f"rank {receiver} misses a signal from rank {sender}")
        ends = [
            np.maximum.reduce([b.at_next_sync() for b in bs]) if bs else None for bs in self.blocks
        ]
        for place, accesses in self.accesses.items():
            for access in accesses:
                if (end := ends[place[0]]) is None or not access.precedes(end):
                    raise refuse(
                        access.op,
                        f"{access.block} may touch {_show(place)} after that rank has finished",
                    )

    def check_postcondition(self) -> None:
        ranks = self.program.ranks
        for place, expected in _postcondition(self.program):
            length = ranks[place[0]].lengths("o")[place[2]]
            found = self.contents.get(place)
            lengths = {ranks[rank].lengths("i")[index] for rank, index in expected}
            if found != expected and {length, *lengths} != {0}:
                raise refuse(
                    ranks[place[0]],
                    f"{_show(place)} ends with {_show_contents(found)}, "
                    f"not {_show_contents(expected)}",
                )


def _postcondition(program: chunk.ProgramOp) -> Iterator[tuple[Place, Contents]]:
    kind, ranks = program.collective.data, program.ranks
    everyone, root = range(len(ranks)), 0 if program.root is None else program.root.data
    # How many parts each buffer has. Every part has the same number of chunks.
    parts_in = len(ranks) if kind in ("reducescatter", "alltoall", "exchange", "scatter") else 1
    parts_out = len(ranks) if kind in ("allgather", "alltoall", "exchange") else 1
    per_part = max(len(ranks[0].lengths("o")) // parts_out, 1)
    counts = (parts_in * per_part, parts_out * per_part)
    for rank in ranks:
        if (len(rank.lengths("i")), len(rank.lengths("o"))) != counts:
            raise refuse(rank, f"{kind} needs {counts[0]} input and {counts[1]} output chunks here")
    for r in everyone:
        for index in range(counts[1]):
            part, offset = divmod(index, per_part)
            senders = everyone if kind in chunk.REDUCING else [part if parts_out > 1 else root]
            source = offset + (r * per_part if parts_in > 1 else 0)
            yield (r, "o", index), tuple((sender, source) for sender in senders)


def prove(program: chunk.ProgramOp) -> list[list[chunk.StepOp]]:
    """Raise CompileError, or give for each rank an order of its blocks' ops that cannot hang.

    The orders come from one finished run, so the earliest op of that run which has not been
    executed is always next on its rank and ready, however the ranks' speeds differ.
    """
    proof = _Proof(program)
    proof.run()
    proof.check_ending()
    proof.check_postcondition()
    return [proof.order[rank] for rank in range(len(proof.blocks))]


@dataclass(frozen=True)
class ProvePass(ModulePass):
    """Refuses a chunk program that can deadlock, race, or miss its collective's postcondition."""

    name = "chunk-prove"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for program in op.ops:
            if isinstance(program, chunk.ProgramOp):
                prove(program)
