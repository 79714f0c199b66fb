"""Programs for users' arrays under MPI. Other ranks cannot reach those, so scratch stages them.

A rank copies what others need to its scratch, signals, and then reads theirs. With double
scratch that needs no handshake, so a small collective takes one signal's time.
"""

from collections.abc import Callable

from xdsl.dialects.builtin import UnknownLoc

from ...dialects.chunk import steps
from ...dialects.chunk.builder import ANY_LENGTH, add_rank, new_program
from ...dialects.chunk.ops import ProgramOp, StepOp, parts_of, set_steps
from ...dialects.chunk.refs import Link, Ref
from ...dialects.support.dtypes import DType
from ...dialects.support.extents import part

Phases = list[list[StepOp]]
"""Between two, each rank signals all others and waits for them."""


def _move(source: Ref, target: Ref) -> StepOp:
    return (steps.CopyOp if source.peer is None else steps.GetOp).of([source], [target])


def _phases(kind: str, rank: int, peers: list[int], root: int | None, two_shots: bool) -> Phases:
    def theirs(index: Callable[[int], int]) -> list[Ref]:
        return [Ref("s", index(peer), peer=peer) for peer in peers]

    if kind == "broadcast":
        source = Ref("i", 0) if rank == root else Ref("s", 0, peer=root)
        return [[_move(source, Ref("s", 0))] * (rank == root), [_move(source, Ref("o", 0))]]
    splits = two_shots or parts_of(kind, 2)[0] > 1
    mine, sources = Ref("i", rank * splits), theirs(lambda _: rank * splits)
    offered = [_move(Ref("i", n), Ref("s", n)) for n in (peers if splits else [0])]
    if kind in ("allgather", "alltoall"):
        taken = zip([mine, *sources], [rank, *peers])
        return [offered, [_move(source, Ref("o", sender)) for source, sender in taken]]
    results = [Ref("o", rank), Ref("s", rank)] if two_shots else [Ref("o", 0)]
    phases = [offered, [steps.ReduceOp.of([mine, *sources], results)]]
    sums = [_move(ref, Ref("o", ref.first)) for ref in theirs(lambda peer: peer)]
    return [*phases, sums] if two_shots else phases


def staged_program(
    kind: str, ranks: int, dtype: DType, reduction: str | None, root: int | None
) -> ProgramOp:
    """Each part is `ANY_LENGTH` long. Of three or more ranks, each sums only its share."""
    settings = {"reduction": reduction, "root": root, "double_scratch": True}
    program = new_program(kind, kind, dtype, UnknownLoc(), **settings)
    inputs, outputs = ((ANY_LENGTH,) * count for count in parts_of(kind, ranks))
    if two_shots := kind == "allreduce" and ranks > 2:
        inputs = outputs = tuple(part(ANY_LENGTH, ranks, n) for n in range(ranks))
    for rank in range(ranks):
        peers = [(rank + step) % ranks for step in range(1, ranks)]
        (ops, *later), links = _phases(kind, rank, peers, root, two_shots), list(map(Link, peers))
        for phase in later:
            ops += (steps.SyncOp.create(), steps.SignalOp.of(links), steps.WaitOp.of(links))
            ops += (steps.SyncOp.create(), *phase)
        set_steps(add_rank(program, inputs, outputs, inputs).add_block(), ops)
    return program
