"""Builds the program of an algorithm, and chooses one by the model of a topology."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from xdsl.dialects.builtin import LocationAttr, UnknownLoc

from ...dialects.chunk.assemble import assemble
from ...dialects.chunk.builder import even_lengths
from ...dialects.chunk.language import ChunkBuilder
from ...dialects.chunk.ops import REDUCING, ProgramOp
from ...dialects.chunk.topology import Topology
from ...dialects.support.dtypes import BYTE, FLOAT32, DType, is_inexact
from ...dialects.support.extents import Shape
from .algorithms import ALGORITHMS
from .fuse import fuse_unproved
from .schedule import Schedule
from .synchronize import synchronize
from .timing import Timing, timing

DEFAULT = "all-pairs"
LARGEST_RING = 16  # A larger one is slow to build, and others have its bandwidth in fewer steps.
MOST_BUILT_RANKS = 128  # The time to build and prove a reduction grows with the cube of the ranks.


class Problem(NamedTuple):
    """All that an algorithm's ops depend on."""

    collective: str
    ranks: int
    in_place: bool = False
    root: int | None = None
    nodes: tuple[int, ...] | None = None


def unsuitable(algorithm: str, problem: Problem) -> str | None:
    """Why the algorithm cannot solve this problem, or None if it can."""
    if algorithm not in ALGORITHMS:
        return f"there is no algorithm {algorithm!r}; there are {', '.join(ALGORITHMS)}"
    if problem.collective not in (able := ALGORITHMS[algorithm].collectives):
        return f"{algorithm} does {', '.join(able)}, but not {problem.collective}"
    if algorithm == "switch" and problem.nodes is not None:
        return "a switch does not reach across nodes"
    if algorithm == "two-level" and problem.nodes is None:
        return "two-level needs ranks on two or more nodes"
    if problem.collective == "sendrecv" and (problem.in_place or problem.ranks < 2):
        return "sendrecv needs two or more ranks, and is not in place"
    if not 1 <= problem.ranks <= MOST_BUILT_RANKS:
        return f"a chunk program can span {MOST_BUILT_RANKS} ranks, not {problem.ranks}"
    return None


def build(
    algorithm: str,
    problem: Problem,
    name: str,
    dtype: DType = FLOAT32,
    lengths: Sequence[tuple[Shape, Shape]] | None = None,
    location: LocationAttr | None = None,
    **settings: Any,
) -> ProgramOp:
    """The program is synchronised and fused, but not proved. Without `lengths` it fits any size."""
    builder = ChunkBuilder(
        name,
        problem.collective,
        lengths or even_lengths(problem.collective, problem.ranks, 1),
        dtype,
        location or UnknownLoc(),
        in_place=problem.in_place,
        root=problem.root,
        nodes=problem.nodes,
        double_scratch=algorithm == "packet",
        **settings,
    )
    ALGORITHMS[algorithm].write(builder)
    synchronize(program := assemble(builder))
    fuse_unproved(program)
    return program


@lru_cache(maxsize=256)
def _predict(algorithm: str, problem: Problem, topology: Topology) -> Timing:
    return timing(Schedule(build(algorithm, problem, algorithm)), topology)


def _candidates(problem: Problem, topology: Topology, dtype: DType) -> list[str]:
    excluded = {
        "switch": topology.switch is None or (problem.collective in REDUCING and dtype == BYTE),
        "one-shot": is_inexact(dtype),  # The ranks' results would differ in their last bits.
        "ring": problem.ranks > LARGEST_RING and problem.collective != "sendrecv",
    }
    return [name for name in ALGORITHMS if not excluded.get(name) and not unsuitable(name, problem)]


def fastest(problem: Problem, topology: Topology, dtype: DType, message_bytes: int) -> str:
    """If none is suitable, one that has the collective, so that `unsuitable` can say why not."""
    able = [name for name in ALGORITHMS if problem.collective in ALGORITHMS[name].collectives]
    names = _candidates(problem, topology, dtype) or able[:1] or [DEFAULT]
    if len(names) == 1:
        return names[0]
    return min(names, key=lambda name: _predict(name, problem, topology).seconds(message_bytes))
