"""What the standard collectives, and chunk programs, mean in NumPy.

A program means what its collective says, whatever its steps are. That is stated here afresh, and
not taken from the prover, so that each checks the other.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import accumulate, chain, pairwise

import numpy as np

from ...dialects.chunk.ops import LaunchOp, ProgramOp
from ...dialects.coll import ops as coll
from ...dialects.support.dtypes import REDUCTIONS
from ...dialects.support.extents import Shape, evaluate_all
from ...dialects.support.mesh import Box, Mesh
from ..shards import Array


def received(op: coll.GroupOp, group: Sequence[Array], mesh: Mesh, rank: tuple[int, ...]) -> Array:
    """What one rank gets from the operands of its group."""
    if (reduction := op.reduction_name()) is not None:
        whole = np.asarray(reduce(REDUCTIONS[reduction], group))
    elif (root := op.optional("root")) is not None:
        whole = group[root]
    else:
        whole = np.concatenate(group, op.optional("join"))
    if (dim := op.optional("split")) is not None:
        whole = whole[Box.whole(whole.shape).cut(dim, op.group_axes(), mesh, rank).slices()]
    return whole.copy()


def states_whole_output(program: ProgramOp) -> bool:
    """A `sendrecv` does not say who sends to whom, and a custom program may leave chunks open."""
    if program.collective.data != "custom":
        return program.collective.data != "sendrecv"
    for rank in program.ranks:
        targets = (op.target.data[0] for op in rank.expectations)
        stated = {ref.first + n for ref in targets for n in range(ref.size)}
        if len(stated) < len(rank.lengths("o")):
            return False
    return True


def stated_outputs(
    program: ProgramOp, member: int, inputs: Sequence[Sequence[Array]]
) -> dict[int, Array]:
    """One member's output chunks by their index, from each member's input chunks."""
    kind, ranks = program.collective.data, program.ranks
    combine = REDUCTIONS[program.reduction.data if program.reduction else "sum"]
    if kind == "custom" or any(rank.expectations for rank in ranks):
        stated: dict[int, Array] = {}
        for op in ranks[member].expectations:
            (target,), refs = op.target.data, op.sources.data
            sources = [(owner, ref.first) for ref in refs for owner in ref.owners(member)]
            for n in range(target.size):
                terms = (inputs[owner][first + n] for owner, first in sources)
                stated[target.first + n] = reduce(combine, terms)
        return stated
    if kind in ("reducescatter", "alltoall", "exchange", "scatter"):
        count = len(inputs[0]) // len(ranks)
        inputs = [chunks[member * count : (member + 1) * count] for chunks in inputs]
    if kind in ("allreduce", "reducescatter"):
        outputs = [reduce(combine, terms) for terms in zip(*inputs)]
    else:
        outputs = chain(*inputs) if program.root is None else inputs[program.root.data]
    lengths = ranks[member].lengths("o")
    return {index: chunk for index, chunk in enumerate(outputs) if lengths[index] != 0}


def launch(
    op: LaunchOp, member: int, inputs: Sequence[Array], output: Array, sizes: Mapping[str, int]
) -> None:
    """Fills one member's output."""

    def chunks(buffer: Array, lengths: Shape) -> list[Array]:
        ends = accumulate(evaluate_all(lengths, sizes), initial=0)
        return [buffer.reshape(-1)[begin:end] for begin, end in pairwise(ends)]

    program = op.find_program()
    sent = [chunks(x, rank.lengths("i")) for x, rank in zip(inputs, program.ranks)]
    targets = chunks(output, program.ranks[member].lengths("o"))
    for index, chunk in stated_outputs(program, member, sent).items():
        targets[index][...] = chunk
