"""The chunk language: Python that says which chunks go where, in the manner of MSCCLang.

`ranks[0].input[1].put(ranks[1].output[0])` records an op in a thread block of rank 0. `assemble.py`
then turns the recorded ops into a `chunk.program`.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.builtin import LocationAttr

from ..support.building import location_attr
from ..support.errors import CompileError, caller_location
from ..support.extents import Shape
from ..support.syntax import NumbersAttr
from . import steps
from .ops import REDUCING, StepOp
from .refs import PACKETS, Link, LinksAttr, Nesting, Ref

Blocks = int | Sequence[int]
"""One thread block, or a group that shares the op."""

Contents = tuple[tuple[int, int], ...]
"""The inputs that were reduced into something, sorted: each a rank and an index into its input."""

MOST_TERMS = 4096  # Of `Contents`. A faulty program can double them with every op.


class Buffer:
    """Indexing it with a number or a slice gives `Chunks`. A scratch buffer grows to fit."""

    def __init__(self, rank: Rank, kind: str, name: str, size: int = 0) -> None:
        self.rank, self.name, self._kind, self._size = rank, name, kind, size
        self._offset = 0

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Chunks]:
        return map(self.__getitem__, range(self._size))

    def __getitem__(self, index: int | slice) -> Chunks:
        program = self.rank.program
        if isinstance(index, slice):
            first, end = index.start or 0, self._size if index.stop is None else index.stop
        else:
            first, end = operator.index(index), index + 1
        is_fixed = self._kind in "io"
        if not 0 <= first < end or (is_fixed and end > self._size) or getattr(index, "step", None):
            count = f"the {self._size} chunks of " * is_fixed
            raise program._refusal(f"[{first}:{end}] is not a range of {count}{self.name}")
        self._size = max(self._size, end)
        inner, outer, offset = self.rank._nesting
        if self._kind == inner:  # In place, chunks go by their names in the outer buffer.
            return Chunks(self.rank._buffers[outer], first + offset, end - first)
        return Chunks(self, first, end - first)


class Chunks(NamedTuple):
    """Consecutive chunks of one rank's buffer. Ops pack and unpack those that are packets.

    The ops run in the thread `block` of the rank that owns `self`, and return what they write.
    """

    buffer: Buffer
    first: int
    size: int

    def __repr__(self) -> str:
        return f"{self.buffer.name}[{self.first}:{self.first + self.size}] of rank {self.rank}"

    @property
    def rank(self) -> int:
        return self.buffer.rank.number

    @property
    def _program(self) -> ChunkBuilder:
        return self.buffer.rank.program

    @property
    def _is_packed(self) -> bool:
        return self.buffer._kind == PACKETS

    def _places(self) -> list[tuple[Buffer, int]]:
        return [(self.buffer, self.first + offset) for offset in range(self.size)]

    def _ref(self, rank: int, group: tuple[int, ...] = ()) -> Ref:
        """How an op of that rank names these chunks."""
        peer = group or (None if self.rank == rank else self.rank)
        return Ref(self.buffer._kind, self.buffer._offset + self.first, self.size, peer)

    @property
    def holds(self) -> list[Contents]:
        """For each chunk, the inputs that the ops so far have reduced into it: (rank, chunk)."""
        return [tuple(sorted(self._program._contents.get(at, ()))) for at in self._places()]

    def split(self, count: int) -> list[Chunks]:
        if count < 1 or self.size % count:
            raise self._program._refusal(f"{self} cannot be split into {count} equal parts")
        size = self.size // count
        return [Chunks(self.buffer, self.first + n * size, size) for n in range(count)]

    def group(self, other: Chunks) -> Chunks:
        """Joins two adjacent ranges of chunks into one."""
        low, high = sorted((self, other), key=lambda chunks: chunks.first)
        if low.buffer is not high.buffer or low.first + low.size != high.first:
            raise self._program._refusal(f"{self} and {other} are not neighbours")
        return Chunks(low.buffer, low.first, low.size + high.size)

    def _on(self, rank: int) -> Chunks:
        """The same chunks of another rank."""
        buffer = self._program.ranks[rank]._buffer(self.buffer._kind, self.buffer.name)
        return buffer[self.first : self.first + self.size]

    def _require(self, other: Chunks, is_local: bool, verb: str) -> None:
        if not isinstance(other, Chunks) or other._program is not self._program:
            raise self._program._refusal(f"{verb} takes chunks of this program, not {other!r}")
        if (other.rank == self.rank) != is_local:
            where = f"on rank {self.rank}" if is_local else "on another rank"
            raise self._program._refusal(f"{verb} needs {other} to be {where}")

    def copy(self, target: Chunks, block: Blocks = 0) -> Chunks:
        """Copies them within the rank. This also packs into packets, and unpacks from them."""
        self._require(target, True, "copy")
        if target != self:
            self._program._move(steps.CopyOp, self.rank, block, [self], [target])
        return target

    def put(self, target: Chunks, block: Blocks = 0, port: bool | None = None) -> Chunks:
        """Writes them to a peer: by a port if asked to or if it is on another node."""
        self._require(target, False, "put")
        program, source = self._program, self
        if not program._uses_port(self.rank, target.rank, port):
            return program._move(steps.PutOp, self.rank, block, [self], [target])
        if target._is_packed and not self._is_packed:
            source = self.copy(self.buffer.rank._staging(True, self.size), block)
        return program._move(steps.PostOp, self.rank, block, [source], [target])

    def get(self, source: Chunks, block: Blocks = 0) -> Chunks:
        """Fills these chunks from a peer's."""
        self._require(source, False, "get")
        if self._program._uses_port(self.rank, source.rank, None):
            return source.put(self, block)
        return self._program._move(steps.GetOp, self.rank, block, [source], [self])

    def reduce(
        self,
        *others: Chunks,
        out: Chunks | None = None,
        also: Sequence[Chunks] = (),
        block: Blocks = 0,
    ) -> Chunks:
        """Reduces these and `others`, of any ranks, into `out` or else here, and into `also`."""
        program, out = self._program, self if out is None else out
        self._require(out, True, "reduce")
        also = [also] if isinstance(also, Chunks) else also
        for chunks in (*others, *also):
            self._require(chunks, getattr(chunks, "rank", None) == self.rank, "reduce")
        sources = [source._within_reach(self.rank, block) for source in others]
        far = [target for target in also if program._uses_port(self.rank, target.rank, None)]
        near = [target for target in also if target not in far]
        program._move(steps.ReduceOp, self.rank, block, [self, *sources], [out, *near])
        for target in far:
            out.put(target, block)
        return out

    def _within_reach(self, rank: int, block: Blocks) -> Chunks:
        """Chunks that the rank can read. A port cannot read, so another node sends it a copy."""
        if not self._program._uses_port(rank, self.rank, None):
            return self
        return self.put(self._program.ranks[rank]._staging(self._is_packed, self.size), block)

    def group_load_reduce(
        self, out: Chunks | None = None, ranks: Iterable[int] | None = None, block: Blocks = 0
    ) -> Chunks:
        """A switch reduces these chunks of `ranks`, by default all, into `out` or else here.

        MSCCL++ can run it only together with a `group_store` of the result to where it lies.
        """
        self._require(out := self if out is None else out, True, "group_load_reduce")
        group = self._program._group(ranks)
        return self._program._move(steps.GroupReduceOp, self.rank, block, [self], [out], group)

    def group_store(
        self, target: Chunks | None = None, ranks: Iterable[int] | None = None, block: Blocks = 0
    ) -> Chunks:
        """A switch stores these chunks on all `ranks`, at the index of `target` or of these."""
        self._require(target := self if target is None else target, True, "group_store")
        group = self._program._group(ranks)
        return self._program._move(steps.GroupStoreOp, self.rank, block, [self], [target], group)

    def signal(self, peer: Chunks | Rank | int, **options: Any) -> None:
        self.buffer.rank.signal(peer, **options)

    def wait(self, peer: Chunks | Rank | int, **options: Any) -> None:
        self.buffer.rank.wait(peer, **options)

    def flush(self, peer: Chunks | Rank | int, **options: Any) -> None:
        self.buffer.rank.flush(peer, **options)

    def expect(self, *inputs: Chunks) -> None:
        """States a postcondition: these output chunks end as the reduction of those inputs."""
        self._program._expected.append((self, inputs, self._program._here()))


class Semaphore(NamedTuple):
    rank: Rank
    number: int

    def release(self, block: int = 0) -> None:
        self.rank._add(block, partial(steps.ReleaseOp.of, [self.number]))

    def acquire(self, block: int = 0) -> None:
        self.rank._add(block, partial(steps.AcquireOp.of, [self.number]))


class PendingOp(NamedTuple):
    """A recorded op. It can be made only once the scratch buffers have their offsets."""

    make: Callable[[], StepOp]
    order: int
    location: LocationAttr
    pipeline: tuple[int, int, int] | None  # An id, the unit in bytes, and the chunks.


class Rank:
    """One rank's buffers, and the ops recorded for each of its thread blocks."""

    def __init__(self, program: ChunkBuilder, number: int, inputs: Shape, outputs: Shape) -> None:
        self.program, self.number, self._lengths = program, number, (inputs, outputs)
        self.input = Buffer(self, "i", "the input", len(inputs))
        self.output = Buffer(self, "o", "the output", len(outputs))
        self._buffers: dict[Any, Buffer] = {"i": self.input, "o": self.output}
        nesting = Nesting.of(len(inputs), len(outputs), number)
        self._nesting = nesting if program.in_place else Nesting()
        self._blocks: dict[int, list[PendingOp]] = defaultdict(list)
        self._semaphores: list[int] = []
        self._barriers: dict[tuple[int, ...], int] = {}

    def _buffer(self, kind: str, name: str) -> Buffer:
        key = kind if kind in "io" else (kind, name)
        if key not in self._buffers:
            self._buffers[key] = Buffer(self, kind, name)
        return self._buffers[key]

    def scratch(self, name: str = "scratch") -> Buffer:
        return self._buffer("s", name)

    def packets(self, name: str = "packets") -> Buffer:
        """Scratch that carries flags, so that reading it waits for the data. Written once."""
        return self._buffer(PACKETS, name)

    def _staging(self, is_packed: bool, size: int) -> Chunks:
        buffer = self._buffer(PACKETS if is_packed else "s", "(staging)")
        return buffer[len(buffer) : len(buffer) + size]

    def _add(self, block: int, make: Callable[[], StepOp]) -> None:
        program = self.program
        if not isinstance(block, int) or not 0 <= block < 1024:
            raise program._refusal(f"{block!r} is not the number of a thread block")
        program._count += 1
        pending = PendingOp(make, program._count, program._here(), program._pipeline)
        self._blocks[block].append(pending)

    def _on_link(
        self,
        kind: type[steps.LinkOp],
        peer: Chunks | Rank | int,
        block: int = 0,
        channel: int | None = None,
        port: bool | None = None,
        relaxed: bool = False,
    ) -> None:
        other = peer.number if isinstance(peer, Rank) else peer
        other = other.rank if isinstance(other, Chunks) else other
        if other == self.number or other not in range(len(self.program.ranks)):
            raise self.program._refusal(f"rank {self.number} has no peer {other!r}")
        is_port = self.program._uses_port(self.number, other, port)
        link = Link(other, block if channel is None else channel, is_port)
        self._add(block, partial(kind.of, [link], relaxed))

    def signal(self, peer: Chunks | Rank | int, **options: Any) -> None:
        """The options are `block`, `port`, `relaxed` and `channel`, by default the block's."""
        self._on_link(steps.SignalOp, peer, **options)

    def wait(self, peer: Chunks | Rank | int, **options: Any) -> None:
        """Waits for the peer's next signal on the same channel."""
        self._on_link(steps.WaitOp, peer, **options)

    def flush(self, peer: Chunks | Rank | int, block: int = 0, channel: int | None = None) -> None:
        self._on_link(steps.FlushOp, peer, block, channel, port=True)

    def barrier(self, blocks: Iterable[int]) -> None:
        group = tuple(sorted(set(blocks)))
        number = self._barriers.setdefault(group, len(self._barriers)) if group[1:] else None
        for block in group:
            among = partial(steps.BarrierOp.of, number or 0, len(group))
            self._add(block, steps.SyncOp.create if number is None else among)

    def semaphore(self, initial: int = 0) -> Semaphore:
        self._semaphores.append(initial)
        return Semaphore(self, len(self._semaphores) - 1)


class ChunkBuilder:
    """Records ops, which are meant to act in that order. `chunk-synchronize` makes them do so."""

    def __init__(
        self,
        name: str,
        collective: str,
        lengths: Sequence[tuple[Shape, Shape]],
        dtype: Any = np.float32,
        location: LocationAttr | None = None,
        **settings: Any,
    ) -> None:
        """`lengths` are each rank's input and output chunks. `settings` are the program's."""
        self._location, self._count = location, 0
        self.name, self.collective, self._dtype = name, collective, np.dtype(dtype)
        self.in_place, self._settings = bool(settings.get("in_place")), settings
        self.root: int = settings.get("root") or 0
        self.nodes: Sequence[int] = settings.get("nodes") or [0] * len(lengths)
        self.ranks = [Rank(self, number, *sides) for number, sides in enumerate(lengths)]
        self._pipeline: tuple[int, int, int] | None = None
        self._expected: list[tuple[Chunks, Sequence[Chunks], LocationAttr]] = []
        self._reduces = collective in REDUCING
        self._contents: dict[tuple[Buffer, int], Contents] = {
            chunk._places()[0]: ((rank.number, index),)
            for rank in self.ranks
            for index, chunk in enumerate(rank.input)
        }

    def _here(self) -> LocationAttr:
        return self._location or location_attr(caller_location())

    def _refusal(self, message: str) -> CompileError:
        return CompileError(message, caller_location())

    def _uses_port(self, rank: int, peer: int, asked: bool | None) -> bool:
        return self.nodes[rank] != self.nodes[peer] if asked is None else asked

    def _group(self, ranks: Iterable[int] | None) -> tuple[int, ...]:
        group = tuple(sorted(range(len(self.ranks)) if ranks is None else set(ranks)))
        if not set(group) <= set(range(len(self.ranks))):
            raise self._refusal(f"{list(group)} are not all among the {len(self.ranks)} ranks")
        return group

    @contextmanager
    def pipeline(self, unit_bytes: int, chunks: int = 1) -> Iterator[None]:
        """The ops inside, on references of `chunks`, are repeated for each unit of bytes."""
        if self._pipeline is not None:
            raise self._refusal("pipelines do not nest")
        self._pipeline = (self._count, unit_bytes, chunks)
        try:
            yield
        finally:
            self._pipeline = None

    def _move(
        self,
        kind: type[steps.DataOp],
        rank: int,
        blocks: Blocks,
        sources: Sequence[Chunks],
        targets: Sequence[Chunks],
        group: tuple[int, ...] = (),
    ) -> Chunks:
        """Records a data op in each of the blocks, and follows what the chunks then hold."""
        if odd := [chunks for chunks in (*sources, *targets) if chunks.size != sources[0].size]:
            raise self._refusal(f"{sources[0]} and {odd[0]} differ in size")
        reduces = kind is steps.GroupReduceOp
        read, written = (
            [chunks._on(peer) for chunks in side for peer in group] if group and spread else side
            for side, spread in ((sources, reduces), (targets, not reduces))
        )
        self._reduces |= len(read) > 1 or kind is steps.ReduceOp
        for column in zip(*(chunks._places() for chunks in (*read, *written))):
            held = [x for place in column[: len(read)] for x in self._contents.get(place, ())]
            self._contents.update(dict.fromkeys(column[len(read) :], tuple(held[:MOST_TERMS])))

        def refs(side: Sequence[Chunks], is_group: bool) -> list[Ref]:
            return [chunks._ref(rank, group if is_group else ()) for chunks in side]

        def make(number: int, block: int) -> StepOp:
            links = (Link(target.rank, block, True) for target in targets)
            return kind.of(
                refs(sources, reduces),
                refs(targets, not reduces),
                part=NumbersAttr((number, len(listed))) if listed[1:] else None,
                links=LinksAttr(tuple(links)) if kind is steps.PostOp else None,
            )

        listed = list(blocks) if isinstance(blocks, Iterable) else [blocks]
        if not listed or len(set(listed)) < len(listed):
            raise self._refusal(f"a group needs one or more distinct blocks, not {listed}")
        for number, block in enumerate(listed):
            self.ranks[rank]._add(block, partial(make, number, block))
        return targets[0]
