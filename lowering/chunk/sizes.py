"""The chunk sizes at which a program behaves differently, and how its ops then cut the chunks.

A size is in units of the alignment. Only block groups and pipelines make it matter.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ...dialects.chunk.ops import ProgramOp
from ...dialects.chunk.steps import DataOp, PipelineOp, all_steps
from ...dialects.support.building import refuse

FEWEST_SIZES = 8
EFFORT = 100_000
"""The ops that may be run at all sizes together, once the fewest are tried."""
MOST_ITERATIONS = 40
MOST_EVENTS = 4_000_000
MOST_SEARCHED = 2048


class Cutters(NamedTuple):
    slices: frozenset[tuple[int, int]]
    """Of the block groups: the chunks of a reference, and the blocks that share it."""
    pipelines: frozenset[tuple[int, int, int]]
    """The unit, the pipeline's chunks, and the chunks of a reference in it."""
    depth: int
    """The most iterations by which a semaphore lets one block lead another."""
    ops: int

    @staticmethod
    def of(program: ProgramOp) -> "Cutters":
        slices, pipelines = set[tuple[int, int]](), set[tuple[int, int, int]]()
        for op in (ops := all_steps(program)):
            if isinstance(op, DataOp) and op.part is not None:
                slices.update((ref.size, op.part.data[1]) for ref in op.refs)
            elif isinstance(op, PipelineOp):
                sizes = {r.size for own in op.steps if isinstance(own, DataOp) for r in own.refs}
                unit = -(-op.unit.data // program.unit)
                pipelines.update((unit, op.chunks.data, size) for size in sizes or {1})
        depth = max((n for rank in program.ranks for n in rank.initial_values), default=0)
        return Cutters(frozenset(slices), frozenset(pipelines), depth, len(ops))

    @property
    def even_size(self) -> int:
        """At which all slices are equal."""
        return math.lcm(*(count for _, count in self.slices))

    @property
    def period(self) -> int:
        """Within so many sizes the slices overlap in every way that they ever do.

        A slice's ends stray from their even places by less than a quarter of the group's blocks.
        Once the even places lie further apart than that, only the size's remainder matters.
        """
        return max((self.even_size * (count // 2 + 2) for _, count in self.slices), default=0)


def slice_of(length: int, number: int, count: int) -> tuple[int, int]:
    each, more = divmod(length, count)
    return number * each + min(number, more), (number + 1) * each + min(number + 1, more)


class Cuts:
    """Cuts every chunk into the same atoms, so that each op touches whole ones."""

    def __init__(self, cutters: Cutters, size: int, repeats: bool = True) -> None:
        """Unless it `repeats`, each pipeline does everything in one iteration."""
        self.size, self.repeats = size, repeats
        places = [
            slice_of(chunks * size, number, count)[0]
            for chunks, count in sorted(cutters.slices)
            for number in range(count)
        ]
        for unit, chunks, length in sorted(cutters.pipelines) if repeats else ():
            reach = self.iterations(unit, chunks) * unit
            places += range(0, min(reach + 1, length * size), unit)
        offsets = sorted({0, *(place % size for place in places)})
        self._atoms = {offset: number for number, offset in enumerate(offsets)}
        self.per_chunk = len(offsets)
        self.pattern = tuple(map(self.atom, places))
        """Equal for sizes at which the ops overlap in the same ways."""

    def iterations(self, unit: int, chunks: int) -> int:
        return -(-chunks * self.size // unit) if self.repeats else 1

    def atom(self, offset: int) -> int:
        return offset // self.size * self.per_chunk + self._atoms[offset % self.size]


def single_pass(program: ProgramOp) -> Cuts:
    """With equal slices, and one iteration of each pipeline."""
    return Cuts(cutters := Cutters.of(program), cutters.even_size, repeats=False)


def _candidates(cutters: Cutters, least: int) -> Iterator[int]:
    even = cutters.even_size
    if not cutters.pipelines:
        yield even
    # The pipeline with the longest iterations runs once, then a few times, then past any lead.
    longest = max((unit / chunks for unit, chunks, _ in cutters.pipelines), default=0)
    for count in (3, 2, 1, min(cutters.depth + 2, MOST_ITERATIONS)) if longest else ():
        yield max(int(count * longest) // even * even, 1)
    if longest:
        yield int(2 * longest) + 1
    yield 1
    yield from range(least, least + min(cutters.period, MOST_SEARCHED))


class Sizes(NamedTuple):
    cuts: list[Cuts]
    is_exhaustive: bool
    """Whether they show every way in which the block groups' slices overlap."""


def telling_sizes(program: ProgramOp) -> Sizes:
    cutters, found = Cutters.of(program), dict[tuple[int, ...], Cuts]()
    least, most = program.sizes.data if program.sizes else (0, math.inf)
    scale, affordable = program.unit * program.message_chunks, EFFORT // (cutters.ops + 1)
    lowest = max(-(-least // scale), 1)
    for size in _candidates(cutters, lowest):
        size = max(size, lowest) if size * scale <= most else max(int(most // scale), lowest)
        counts = (-(-chunks * size // unit) for unit, chunks, _ in cutters.pipelines)
        if (count := max(counts, default=0)) > 8 * MOST_ITERATIONS and found:
            continue
        if count * cutters.ops > MOST_EVENTS:
            raise refuse(program, f"limit: {count} iterations of a pipeline are too many to prove")
        if (cuts := Cuts(cutters, size)).pattern not in found:
            if len(found) >= FEWEST_SIZES and (affordable := affordable - cuts.per_chunk) < 0:
                return Sizes(list(found.values()), False)
            found[cuts.pattern] = cuts
    return Sizes(list(found.values()), cutters.period <= MOST_SEARCHED)
