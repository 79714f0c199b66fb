"""How much memory each rank needs for a function on buffers."""

from collections import Counter
from itertools import accumulate
from typing import NamedTuple

from xdsl.dialects import func
from xdsl.ir import Operation

from ...dialects.dist.ops import find_mesh
from ...dialects.kernel.functions import EnterOp
from ...dialects.kernel.ops import root_of
from ...dialects.support.building import find_function
from ...dialects.support.extents import Extent, total
from ...dialects.support.mesh import Mesh
from ...dialects.support.shaped import shaped
from ..kernel.order import lifetimes
from .cost import Sizes, on_each_rank


class Memory(NamedTuple):
    """In bytes."""

    arguments: int
    results: int
    intermediates: int
    """The most that are alive at once."""


def _alive(ops: list[Operation]) -> list[Extent]:
    """The bytes of intermediates while each op runs."""
    positions = {op: position for position, op in enumerate(ops)}
    changes: list[Extent] = [0] * (len(ops) + 1)
    for root, (first, last) in lifetimes(ops).items():
        changes[positions[first]] += shaped(root).bytes
        changes[positions[last] + 1] -= shaped(root).bytes
    return list(accumulate(changes[:-1]))


def memory(function: func.FuncOp, mesh: Mesh, sizes: Sizes) -> list[Memory]:
    ops = list(function.body.ops)
    results = set(map(root_of, ops[-1].operands)) - set(function.args)
    alive = _alive(ops)
    moments = [on_each_rank(extent, mesh, sizes) for extent in set(alive)]
    for op, extent in zip(ops, alive):
        if isinstance(op, EnterOp):
            own = find_mesh(op, op.mesh.string_value())
            stage = memory(find_function(op, op.callee), own, sizes)
            inner = Counter(
                {device: used.intermediates for device, used in zip(own.devices, stage)}
            )
            outer = on_each_rank(extent, mesh, sizes)
            moments.append([used + inner[device] for used, device in zip(outer, mesh.devices)])
    kept = (
        on_each_rank(total(shaped(buffer).bytes for buffer in buffers), mesh, sizes)
        for buffers in (function.args, results)
    )
    return list(map(Memory, *kept, map(max, zip(*moments))))
