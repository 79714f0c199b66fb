"""Builds the program of an algorithm, and chooses one by the model of a topology."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from xdsl.dialects.builtin import LocationAttr, UnknownLoc

from ...dialects.chunk.language import ChunkBuilder, even_lengths
from ...dialects.chunk.ops import REDUCING, ProgramOp
from ...dialects.chunk.topology import Topology
from ...dialects.support.dtypes import BYTE, FLOAT32, DType, is_inexact
from ...dialects.support.extents import Shape
from .algorithms import ALGORITHMS
from .fuse import fuse_unproved
from .schedule import Schedule
from .sizes import single_pass
from .synchronize import synchronize
from .timing import Timing, timing

DEFAULT = "all-pairs"
LARGEST_RING = 16
MOST_BUILT_RANKS = 128
"""The blocks' turns make a reduction grow with the cube of the group."""


class Task(NamedTuple):
    """All that an algorithm's ops depend on."""

    collective: str
    ranks: int
    in_place: bool = False
    root: int | None = None
    nodes: tuple[int, ...] | None = None


def unsuitable(algorithm: str, task: Task) -> str | None:
    """Why the algorithm cannot do this task."""
    if algorithm not in ALGORITHMS:
        return f"there is no algorithm {algorithm!r}; there are {', '.join(ALGORITHMS)}"
    if task.collective not in (able := ALGORITHMS[algorithm].collectives):
        return f"{algorithm} does {', '.join(able)}, but not {task.collective}"
    if algorithm == "switch" and task.nodes is not None:
        return "a switch does not reach across nodes"
    if algorithm == "two-level" and task.nodes is None:
        return "two-level needs ranks on two or more nodes"
    if task.collective == "sendrecv" and (task.in_place or task.ranks < 2):
        return "sendrecv needs two or more ranks, and is not in place"
    if not 1 <= task.ranks <= MOST_BUILT_RANKS:
        return f"a chunk program can span {MOST_BUILT_RANKS} ranks, not {task.ranks}"
    return None


def build(
    algorithm: str,
    task: Task,
    name: str,
    dtype: DType = FLOAT32,
    lengths: Sequence[tuple[Shape, Shape]] | None = None,
    location: LocationAttr | None = None,
    **settings: Any,
) -> ProgramOp:
    """It is synchronised and fused, but not yet proved. Without `lengths` it suits any size."""
    builder = ChunkBuilder(
        name,
        task.collective,
        lengths or even_lengths(task.collective, task.ranks, 1),
        dtype,
        location or UnknownLoc(),
        in_place=task.in_place,
        root=task.root,
        nodes=task.nodes,
        double_scratch=algorithm == "packet",
        **settings,
    )
    ALGORITHMS[algorithm].write(builder)
    synchronize(program := builder._build())
    fuse_unproved(program)
    return program


@lru_cache(maxsize=256)
def predicted(algorithm: str, task: Task, topology: Topology) -> Timing:
    program = build(algorithm, task, algorithm)
    return timing(Schedule(program, single_pass(program)), topology)


def candidates(task: Task, topology: Topology, dtype: DType) -> list[str]:
    excluded = {
        "switch": topology.switch is None or (task.collective in REDUCING and dtype == BYTE),
        "one-shot": is_inexact(dtype),  # The ranks' results would differ in their last bits.
        # It is slow to build, and by then another has its bandwidth with a fraction of its steps.
        "ring": task.ranks > LARGEST_RING and task.collective != "sendrecv",
    }
    return [name for name in ALGORITHMS if not excluded.get(name) and not unsuitable(name, task)]


def fastest(task: Task, topology: Topology, dtype: DType, message_bytes: int) -> str:
    """If none can do the task, one that does its collective, so that it can say why not."""
    able = [name for name, own in ALGORITHMS.items() if task.collective in own.collectives]
    first, *others = candidates(task, topology, dtype) or able[:1] or [DEFAULT]
    if not others:
        return first
    return min(
        first, *others, key=lambda own: predicted(own, task, topology).seconds(message_bytes)
    )
