"""The chunk sizes at which a program must be proved, and how its ops then subdivide the chunks.

Most programs act alike at every size. But a group of blocks slices a reference, and a pipeline
walks it unit by unit, so which ops overlap can depend on the size, which counts units of alignment.
A subchunk is a piece of a chunk that every op touches wholly or not at all: if two blocks share one
op and three another, a chunk of size 6 has subchunks that start at 0, 2, 3 and 4.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ...dialects.chunk.ops import ProgramOp
from ...dialects.chunk.steps import DataOp, PipelineOp, all_steps
from ...dialects.support.building import refuse

FEWEST_SIZES = 8  # Proved whatever they cost, which covers the first that `_candidates` gives.
EFFORT = 100_000  # Ops times subchunks, summed over all further sizes: a few seconds.
MOST_ITERATIONS = 40  # Of a pipeline, however far a semaphore lets one block run ahead.
MOST_EVENTS = 4_000_000  # More would take minutes and gigabytes.
MOST_SEARCHED = 2048  # Sizes tried for new overlaps, enough for any one group of up to 60 blocks.


class Slicing(NamedTuple):
    """All in a program that makes its behaviour depend on the size."""

    groups: frozenset[tuple[int, int]]  # The chunks of a reference, and the blocks that share it.
    pipelines: frozenset[tuple[int, int, int]]  # Its unit and chunks, and those of a reference.
    lead: int  # The most iterations by which a semaphore lets one block run ahead of another.
    ops: int

    @staticmethod
    def of(program: ProgramOp) -> "Slicing":
        groups, pipelines = set[tuple[int, int]](), set[tuple[int, int, int]]()
        for op in (ops := all_steps(program)):
            if isinstance(op, DataOp) and op.part is not None:
                groups.update((ref.size, op.part.data[1]) for ref in op.refs)
            elif isinstance(op, PipelineOp):
                sizes = {ref.size for inner in op.steps for ref in inner.refs} or {1}
                unit = -(-op.unit.data // program.unit)
                pipelines.update((unit, op.chunks.data, size) for size in sizes)
        lead = max((n for rank in program.ranks for n in rank.initial_values), default=0)
        return Slicing(frozenset(groups), frozenset(pipelines), lead, len(ops))

    @property
    def even_size(self) -> int:
        """The least size at which every group's slices are equally long."""
        return math.lcm(*(blocks for _, blocks in self.groups))

    @property
    def period(self) -> int:
        """Within so many sizes the slices overlap in every way that they ever do.

        A slice's ends stray from their even places by less than a quarter of the group's blocks.
        Once the even places lie further apart than that, only the size's remainder matters.
        """
        return max((self.even_size * (blocks // 2 + 2) for _, blocks in self.groups), default=0)


def slice_of(length: int, number: int, count: int) -> tuple[int, int]:
    each, more = divmod(length, count)
    return number * each + min(number, more), (number + 1) * each + min(number + 1, more)


class Subdivision:
    """At one size, cuts every chunk into the same `per_chunk` subchunks."""

    def __init__(self, slicing: Slicing, size: int, repeats: bool = True) -> None:
        """Unless it `repeats`, each pipeline does everything in one iteration."""
        self.size, self.repeats = size, repeats
        starts = [
            slice_of(chunks * size, number, blocks)[0]
            for chunks, blocks in sorted(slicing.groups)
            for number in range(blocks)
        ]
        for unit, chunks, length in sorted(slicing.pipelines) if repeats else ():
            starts += range(0, min(self.iterations(unit, chunks) * unit + 1, length * size), unit)
        offsets = sorted({0, *(start % size for start in starts)})
        self._numbers = {offset: number for number, offset in enumerate(offsets)}
        self.per_chunk = len(offsets)
        self.pattern = tuple(map(self.subchunk_at, starts))  # Equal where ops overlap alike.

    def iterations(self, unit: int, chunks: int) -> int:
        return -(-chunks * self.size // unit) if self.repeats else 1

    def subchunk_at(self, offset: int) -> int:
        return offset // self.size * self.per_chunk + self._numbers[offset % self.size]


def simplest_subdivision(program: ProgramOp) -> Subdivision:
    """With equal slices, and one iteration of each pipeline."""
    return Subdivision(slicing := Slicing.of(program), slicing.even_size, repeats=False)


def _candidates(slicing: Slicing, least: int) -> Iterator[int]:
    even = slicing.even_size
    if not slicing.pipelines:
        yield even
    # The pipeline with the longest iterations runs a few times, then once, then past any lead.
    longest = max((unit / chunks for unit, chunks, _ in slicing.pipelines), default=0)
    for count in (3, 2, 1, min(slicing.lead + 2, MOST_ITERATIONS)) if longest else ():
        yield max(int(count * longest) // even * even, 1)
    if longest:
        yield int(2 * longest) + 1  # Its last iteration is partial.
    yield 1
    yield from range(least, least + min(slicing.period, MOST_SEARCHED))


def subdivisions_to_prove(program: ProgramOp) -> tuple[list[Subdivision], bool]:
    """One for each way in which the ops overlap, and whether those are all the ways."""
    slicing, found = Slicing.of(program), dict[tuple[int, ...], Subdivision]()
    (least, most), step = program.size_range, program.message_step
    lowest, affordable = max(-(-least // step), 1), EFFORT // (slicing.ops + 1)
    for size in _candidates(slicing, lowest):
        size = max(min(size, most // step), lowest)
        counts = (-(-chunks * size // unit) for unit, chunks, _ in slicing.pipelines)
        if (count := max(counts, default=0)) > 8 * MOST_ITERATIONS and found:
            continue
        if count * slicing.ops > MOST_EVENTS:
            raise refuse(program, f"limit: {count} iterations of a pipeline are too many to prove")
        if (new := Subdivision(slicing, size)).pattern not in found:
            if len(found) >= FEWEST_SIZES and (affordable := affordable - new.per_chunk) < 0:
                return list(found.values()), False
            found[new.pattern] = new
    return list(found.values()), slicing.period <= MOST_SEARCHED
