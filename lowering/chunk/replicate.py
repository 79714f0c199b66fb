"""Runs several instances of a program side by side, each on its own share of the data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects.chunk import steps
from ...dialects.chunk.builder import ANY_LENGTH, new_pipeline
from ...dialects.chunk.ops import (
    ExpectOp,
    ProgramOp,
    RankOp,
    StepOp,
    alias,
    launches_of,
    parts_of,
    set_steps,
)
from ...dialects.chunk.refs import BUFFERS, LinksAttr, Ref, RefsAttr
from ...dialects.support.building import refuse
from ...dialects.support.extents import part
from ...dialects.support.syntax import NumbersAttr
from .prove import programs_of, prove

POLICIES = ("interleaved", "duplicated")
MOST_INSTANCES = 256


def _ranges(program: ProgramOp) -> Iterator[tuple[int, str, int, int]]:
    """Of every reference: the rank, the buffer that holds it in place, its first chunk and size."""
    ranks = program.ranks
    aliases = [
        alias(len(own.lengths("i")), len(own.lengths("o")), n) for n, own in enumerate(ranks)
    ]
    for number, rank in enumerate(ranks):
        for op in steps.all_steps(rank):
            for ref in op.refs if isinstance(op, steps.DataOp) else ():
                for owner in ref.owners(number):
                    inner, outer, offset = aliases[owner]
                    is_inner = program.in_place is not None and ref.buffer == inner
                    buffer, shift = (outer, offset) if is_inner else (ref.buffer, 0)
                    yield owner, buffer, ref.first + shift, ref.size


class _Replicator:
    def __init__(self, program: ProgramOp, count: int, is_duplicated: bool) -> None:
        self.program, self.count, self.is_duplicated = program, count, is_duplicated
        ranks, ranges = program.ranks, sorted(set(_ranges(program)))
        parts = parts_of(program.collective.data, len(ranks))
        self.per_part = len(ranks[0].lengths("o")) // parts[1]
        self.scratch = max(len(rank.lengths("s")) for rank in ranks)
        # Plain chunks must stay clear of all instances' packets, which take twice the room.
        self.spread = 2 if is_duplicated and {"s", "p"} <= {own[1] for own in ranges} else 1
        if is_duplicated:
            self.splits = any(
                buffer in "io" and first % self.per_part + size > self.per_part
                for _, buffer, first, size in ranges
            )
        else:  # Where references overlap in part, their slices would not hold the same data.
            self.splits = any(a[:2] == b[:2] and a[2] + a[3] > b[2] for a, b in pairwise(ranges))

    def _ref(self, ref: Ref, instance: int) -> Ref:
        if not self.is_duplicated:
            return ref._replace(first=ref.first * self.count + instance * ref.size)
        if ref.memory == "s":
            stride = self.scratch * (1 if ref.is_packed else self.spread)
            return ref._replace(first=ref.first + instance * stride)
        number, offset = divmod(ref.first, self.per_part)
        return ref._replace(first=(number * self.count + instance) * self.per_part + offset)

    def _data(self, op: steps.DataOp, instance: int) -> Iterator[steps.DataOp]:
        is_whole = isinstance(op, steps.ReduceOp) or len({ref.size for ref in op.refs}) == 1
        if self.splits and not is_whole:
            for pair in range(len(op.targets.data)):
                yield from self._data(op.only([pair]), instance)
            return
        count = op.refs[0].size if self.splits else 1
        for n in range(count):
            sources, targets = (
                [r._replace(first=r.first + n, size=1) if self.splits else r for r in refs.data]
                for refs in (op.sources, op.targets)
            )
            made = op.changed(
                *([self._ref(r, instance) for r in own] for own in (sources, targets))
            )
            if n < count - 1:  # One signal follows all the pieces.
                made.properties.pop("then", None)
            yield made

    def _ops(self, ops: Sequence[StepOp], instance: int, blocks: int) -> Iterator[StepOp]:
        def own(number: int) -> int:
            return number * self.count + instance

        for op in ops:
            if isinstance(op, steps.DataOp):
                made = list(self._data(op, instance))
            elif isinstance(op, steps.SemaphoreOp):
                made = [op.of(map(own, op.semaphores.data))]
            elif isinstance(op, steps.BarrierOp):
                number, count = op.id_and_count(blocks)
                made = [op.of(own(number), count)]
            elif isinstance(op, steps.PipelineOp):
                body = list(self._ops(op.steps, instance, blocks))
                made = [new_pipeline(op.unit.data, 1 if self.splits else op.chunks.data, body)]
            else:
                made = [op.clone()]
            for new in made:
                if isinstance(new, steps.LinkOp | steps.PostOp):
                    links = (link._replace(number=own(link.number)) for link in new.links.data)
                    new.links = LinksAttr(tuple(links))
                new.location = op.location
                yield new

    def _widen(self, expectation: ExpectOp) -> None:
        for name in ("target", "sources"):
            refs = getattr(expectation, name).data
            wide = (r._replace(first=r.first * self.count, size=r.size * self.count) for r in refs)
            expectation.properties[name] = RefsAttr(tuple(wide))

    def replicate(self, rank: RankOp, keeps_totals: bool) -> None:
        count, old = self.count, rank.blocks
        for block in old:
            for instance in range(count):
                new = rank.add_block()
                new.location = block.location
                set_steps(new, self._ops(block.steps, instance, len(old)))
            block.detach()
        if rank.initial_values:
            rank.semaphores = NumbersAttr(
                tuple(n for n in rank.initial_values for _ in range(count))
            )
        for expectation in rank.expectations:
            self._widen(expectation)
        if self.is_duplicated:
            rank.set_lengths("s", rank.lengths("i")[:1] * self.scratch * self.spread)
        for buffer in BUFFERS:
            lengths = rank.lengths(buffer)
            pieces = (
                part(n, count, k) if keeps_totals else n for n in lengths for k in range(count)
            )
            rank.set_lengths(buffer, pieces)


def replicate(program: ProgramOp, count: int, policy: str, is_launched: bool = False) -> None:
    """The result is not proved."""
    if not 1 <= count <= MOST_INSTANCES:
        raise refuse(program, f"there can be 1 to {MOST_INSTANCES} instances, not {count}")
    if policy not in POLICIES:
        raise refuse(program, f"instances are {' or '.join(POLICIES)}, not {policy!r}")
    if count == 1:
        return
    lengths = list(program.all_lengths)
    keeps_totals = is_launched or lengths != [ANY_LENGTH]
    is_duplicated = policy == "duplicated"
    if is_duplicated:
        if program.collective.data == "custom" or any(own.expectations for own in program.ranks):
            raise refuse(program, "duplicating would change what its chunks mean; interleave them")
        if len({part(n, count, k) for n in lengths for k in range(count)}) > 1 and keeps_totals:
            raise refuse(program, f"to be duplicated, its chunks must be one multiple of {count}")
    replicator = _Replicator(program, count, is_duplicated)
    for rank in program.ranks:
        replicator.replicate(rank, keeps_totals)


@dataclass(frozen=True)
class ReplicatePass(ModulePass):
    """Runs several instances of a chunk program side by side, each on its own share of the data.

    Every block, link, semaphore and barrier is copied. The program is proved before and after.

    `instances` is the number of copies, from 1 to 256 and by default 2. With `policy=interleaved`,
    the default, each chunk is cut among them. With `policy=duplicated` each part of a buffer is cut
    instead, which is refused for a `custom` collective and for a program that states its own
    expectations.
    """

    name = "chunk-replicate"

    instances: int = 2
    policy: Literal["interleaved", "duplicated"] = "interleaved"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        launches = launches_of(op)
        for program in programs_of(op):
            prove(program)
            is_launched = any(own.program.root_reference == program.sym_name for own in launches)
            replicate(program, self.instances, self.policy, is_launched)
            prove(program)
