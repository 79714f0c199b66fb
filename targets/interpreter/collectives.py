"""What the standard collectives, and the launches of chunk programs, mean in NumPy."""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import accumulate, pairwise

import numpy as np

from ...dialects.chunk.ops import LaunchOp
from ...dialects.coll import ops as coll
from ...dialects.support.dtypes import REDUCTIONS
from ...dialects.support.extents import Shape, evaluate_all
from ...dialects.support.mesh import Box, Mesh
from ...lowering.chunk.postcondition import expected_chunks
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


def launch(
    op: LaunchOp, member: int, inputs: Sequence[Array], output: Array, sizes: Mapping[str, int]
) -> None:
    """Fills one member's output as the program's postcondition says, whatever its steps are."""

    def chunks(buffer: Array, lengths: Shape) -> list[Array]:
        ends = accumulate(evaluate_all(lengths, sizes), initial=0)
        return [buffer.reshape(-1)[begin:end] for begin, end in pairwise(ends)]

    program = op.find_program()
    combine = REDUCTIONS[program.reduction.data if program.reduction else "sum"]
    sent = [chunks(x, rank.lengths("i")) for x, rank in zip(inputs, program.ranks)]
    targets = chunks(output, program.ranks[member].lengths("o"))
    for receiver, target, sources in expected_chunks(program):
        if receiver == member:
            targets[target][...] = reduce(combine, (sent[rank][chunk] for rank, chunk in sources))
