"""Runs several instances of a program side by side, each on its share of the data.

With two instances, chunks `a b` of a part become `a0 a1 b0 b1` if interleaved, and `a0 b0 a1 b1` if
duplicated. Where a reference's chunks would then not be adjacent, its op is split chunk by chunk.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects.chunk import steps
from ...dialects.chunk.builder import ANY_LENGTH, new_pipeline
from ...dialects.chunk.ops import ProgramOp, RankOp, StepOp, launches_of, parts_of, set_steps
from ...dialects.chunk.refs import BUFFERS, LinksAttr, Ref, RefsAttr
from ...dialects.support.building import refuse
from ...dialects.support.extents import part
from ...dialects.support.syntax import NumbersAttr
from .prove import programs_of, prove

POLICIES = ("interleaved", "duplicated")
MOST_INSTANCES = 256  # Each needs thread blocks, and a GPU holds only a few hundred at once.


def _ranges(program: ProgramOp) -> Iterator[tuple[int, str, int, int]]:
    """Yields each reference's rank, outer buffer, first chunk and size."""
    nestings = [rank.nesting for rank in program.ranks]
    for number, rank in enumerate(program.ranks):
        for ref in (ref for op in steps.all_steps(rank) for ref in op.refs):
            for owner in ref.owners(number):
                yield owner, *nestings[owner].resolve(ref.buffer, ref.first), ref.size


class _Replicator:
    def __init__(self, program: ProgramOp, count: int, is_duplicated: bool) -> None:
        self.program, self.count, self.is_duplicated = program, count, is_duplicated
        ranks, ranges = program.ranks, sorted(set(_ranges(program)))
        parts = parts_of(program.collective.data, len(ranks))
        self.per_part = len(ranks[0].lengths("o")) // parts[1]
        self.scratch = max(len(rank.lengths("s")) for rank in ranks)
        # Plain chunks must stay clear of all instances' packets, which take twice the room.
        self.spread = 2 if is_duplicated and {"s", "p"} <= {span[1] for span in ranges} else 1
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
            moved = ([self._ref(ref, instance) for ref in side] for side in (sources, targets))
            made = op.changed(*moved)
            if n < count - 1:  # One signal follows all the pieces.
                made.properties.pop("then", None)
            yield made

    def _ops(self, ops: Sequence[StepOp], instance: int, blocks: int) -> Iterator[StepOp]:
        def renumbered(number: int) -> int:
            return number * self.count + instance

        for op in ops:
            if isinstance(op, steps.DataOp):
                made = list(self._data(op, instance))
            elif isinstance(op, steps.SemaphoreOp):
                made = [op.of(map(renumbered, op.semaphores.data))]
            elif isinstance(op, steps.BarrierOp):
                number, count = op.id_and_count(blocks)
                made = [op.of(renumbered(number), count)]
            elif isinstance(op, steps.PipelineOp):
                body = list(self._ops(op.steps, instance, blocks))
                made = [new_pipeline(op.unit.data, 1 if self.splits else op.chunks.data, body)]
            else:
                made = [op.clone()]
            for new in made:
                if isinstance(new, steps.LinkOp | steps.PostOp):
                    links = (end._replace(number=renumbered(end.number)) for end in new.channels)
                    new.links = LinksAttr(tuple(links))
                new.location = op.location
                yield new

    def replicate(self, rank: RankOp, keeps_totals: bool) -> None:
        """If it `keeps_totals`, each chunk's length is divided among the instances."""
        count, old = self.count, rank.blocks
        for block in old:
            for instance in range(count):
                new = rank.add_block()
                new.location = block.location
                set_steps(new, self._ops(block.steps, instance, len(old)))
            block.detach()
        if values := rank.initial_values:
            rank.semaphores = NumbersAttr(tuple(value for value in values for _ in range(count)))
        for expectation in rank.expectations:
            target, sources = expectation.scaled(count)
            expectation.target, expectation.sources = RefsAttr((target,)), RefsAttr(sources)
        if self.is_duplicated:
            rank.set_lengths("s", rank.lengths("i")[:1] * self.scratch * self.spread)
        for buffer in BUFFERS:
            pieces = ((n, k) for n in rank.lengths(buffer) for k in range(count))
            rank.set_lengths(buffer, (part(n, count, k) if keeps_totals else n for n, k in pieces))


def replicate(program: ProgramOp, count: int, policy: str, is_launched: bool = False) -> None:
    """Changes the program in place, and leaves its proof to the caller."""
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
        if program.collective.data == "custom" or any(rank.expectations for rank in program.ranks):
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
        launched = {launch.program.root_reference for launch in launches_of(op)}
        for program in programs_of(op):
            prove(program)
            replicate(program, self.instances, self.policy, program.sym_name in launched)
            prove(program)
