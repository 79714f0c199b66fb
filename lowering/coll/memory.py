"""How much memory each rank needs for a function on buffers."""

from collections import Counter
from itertools import accumulate
from typing import NamedTuple

from xdsl.dialects import func
from xdsl.ir import Block, Operation

from ...dialects.dist.ops import find_mesh
from ...dialects.kernel.functions import EnterOp
from ...dialects.kernel.ops import root_of
from ...dialects.support.building import find_function
from ...dialects.support.control_flow import inner_blocks
from ...dialects.support.extents import Extent, total
from ...dialects.support.mesh import Mesh, on_each_rank
from ...dialects.support.shaped import shaped
from ..kernel.order import lifetimes
from .cost import SymbolValues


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


def _peak(
    block: Block, mesh: Mesh, sizes: SymbolValues, known: dict[Block, Counter[int]]
) -> Counter[int]:
    """By device id, the most bytes of intermediates in the block and in all that it runs."""
    if block in known:
        return known[block]
    ops, peak = list(block.ops), Counter[int]()
    alive = _alive(ops)
    held = {n: Counter(dict(zip(mesh.devices, on_each_rank(n, mesh, sizes)))) for n in set(alive)}
    for moment in held.values():
        peak |= moment
    for op, extent in zip(ops, alive):
        inner_mesh, blocks = mesh, inner_blocks(op)
        if isinstance(op, EnterOp):
            inner_mesh = mesh if op.mesh is None else find_mesh(op, op.mesh.string_value())
            blocks = inner_blocks(find_function(op, op.callee))
        for inner in blocks:
            peak |= held[extent] + _peak(inner, inner_mesh, sizes, known)
    return known.setdefault(block, peak)


def memory(function: func.FuncOp, mesh: Mesh, sizes: SymbolValues) -> list[Memory]:
    block = function.body.block
    assert block.last_op is not None
    results = set(map(root_of, block.last_op.operands)) - set(function.args)
    kept = (
        on_each_rank(total(shaped(buffer).bytes for buffer in buffers), mesh, sizes)
        for buffers in (function.args, results)
    )
    peak = _peak(block, mesh, sizes, {})
    return list(map(Memory, *kept, (peak[device] for device in mesh.devices)))
