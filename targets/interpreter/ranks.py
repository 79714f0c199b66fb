"""Runs a block on all ranks in lockstep: control flow, calls, and the ops in which ranks meet."""

from __future__ import annotations

from collections.abc import Sequence
from functools import singledispatch

import numpy as np
from xdsl.dialects import func, scf
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import IsTerminator

from ...dialects.chunk.ops import LaunchOp
from ...dialects.coll import ops as coll
from ...dialects.coll.exchange import ExchangeOp
from ...dialects.dist import ops as dist
from ...dialects.dist.calls import (
    CallLocalOp,
    CallOp,
    bindings,
    find_callee,
    is_per_shard,
    sizes_of,
)
from ...dialects.kernel.functions import EnterOp, KernelFuncOp
from ...dialects.kernel.tiles import TilesOp, tile_name
from ...dialects.support.control_flow import RegionOp, used_values
from ...dialects.support.entry_points import tensor_spec
from ...dialects.support.errors import fault, location_of
from ...dialects.support.extents import evaluate, evaluate_all
from ...dialects.support.mesh import Mesh, coordinate_values, group_members
from ...dialects.support.shaped import DistTensorType, Shaped, held_as, shaped
from ...dialects.support.symbols import find_symbol
from ...dialects.verify import meets_other_ranks
from ..shards import Array, among, assemble, split
from .collectives import launch, received, states_whole_output
from .exchanges import evaluated_box, exchanged
from .kernels import Sizes
from .local import can_run_locally, require, run_locally, unwritten

Values = Sequence[Sequence[Array]]
"""For each operand or result, an array for each rank."""


class Ranks:
    """The ranks of a mesh, or just some, and the values that they have computed in one function."""

    def __init__(self, mesh: Mesh, sizes: Sizes, only: Sequence[tuple[int, ...]] = ()) -> None:
        self.mesh, self.sizes = mesh, sizes
        self.symbols = {r: {**sizes, **coordinate_values(r)} for r in only or mesh.coordinates()}
        """For each rank's coordinates, what its symbols stand for."""
        self.known: dict[SSAValue, Sequence[Array]] = {}

    def run_block(self, block: Block, arguments: Values) -> Values:
        """Gives the operands of its terminator."""
        self.known.update(zip(block.args, arguments))
        for op in block.ops:
            operands = [self.known[operand] for operand in op.operands]
            if op.has_trait(IsTerminator):
                return operands
            self.known.update(zip(op.results, self.run_op(op, operands)))
        return []

    def run_op(self, op: Operation, operands: Values) -> Values:
        if not isinstance(op, RegionOp) or len(self.symbols) == 1 or meets_other_ranks(op):
            return _run(op, self, operands)
        results: list[Values] = []  # Here the ranks may take different paths.
        for number, rank in enumerate(self.symbols):
            alone = Ranks(self.mesh, self.sizes, [rank])
            alone.known = {x: [self.known[x][number]] for x in used_values(op)}
            results.append(_run(op, alone, [alone.known[x] for x in op.operands]))
        return [[array for (array,) in result] for result in zip(*results)]

    def call(self, function: Operation, arguments: Values) -> Values:
        callee = Ranks(self.mesh, self.sizes, list(self.symbols))
        return callee.run_block(function.regions[0].block, arguments)

    def agreed(self, op: Operation, scalars: Sequence[Array]) -> int:
        if len(distinct := set(map(int, scalars))) > 1:
            message = f"ranks take different paths through an {op.name} that holds a collective"
            raise fault(ValueError, message, location_of(op))
        return distinct.pop()

    def groups(self, axes: Sequence[int]) -> list[list[int]]:
        """For each rank, the positions of its group's members."""
        positions = {rank: position for position, rank in enumerate(self.symbols)}
        return [[positions[m] for m in group_members(self.mesh, axes, r)] for r in positions]


def callee_of(op: Operation) -> Operation | None:
    if not isinstance(op, func.CallOp | coll.RunOp | EnterOp | CallOp | CallLocalOp):
        return None
    return find_symbol(op, op.callee)


def has_meaning(op: Operation) -> bool:
    """Apart from the ops in its regions, and from its callee."""
    if isinstance(op, LaunchOp):
        return states_whole_output(op.find_program())
    is_registered = _run.dispatch(type(op)) is not _run.dispatch(Operation)
    return is_registered or op.has_trait(IsTerminator) or can_run_locally(op)


@singledispatch
def _run(op: Operation, ranks: Ranks, operands: Values) -> Values:
    results = [
        run_locally(op, [operand[number] for operand in operands], symbols)
        for number, symbols in enumerate(ranks.symbols.values())
    ]
    return list(zip(*results))


@_run.register
def _for(op: scf.ForOp, ranks: Ranks, operands: Values) -> Values:
    (low, high, step), carried = (ranks.agreed(op, x) for x in operands[:3]), operands[3:]
    if step <= 0:
        raise fault(ValueError, "the step of a loop must be positive", location_of(op))
    for trip in range(low, high, step):
        counter = [np.array(trip, operands[0][0].dtype)] * len(ranks.symbols)
        carried = ranks.run_block(op.body.block, [counter, *carried])
    return carried


@_run.register
def _while(op: scf.WhileOp, ranks: Ranks, operands: Values) -> Values:
    while True:
        condition, *passed = ranks.run_block(op.before_region.block, operands)
        if not ranks.agreed(op, condition):
            return passed
        operands = ranks.run_block(op.after_region.block, passed)


@_run.register
def _if(op: scf.IfOp, ranks: Ranks, operands: Values) -> Values:
    region = op.true_region if ranks.agreed(op, operands[0]) else op.false_region
    return ranks.run_block(region.block, []) if region.blocks else []


@_run.register
def _call(op: func.CallOp | coll.RunOp | EnterOp, ranks: Ranks, operands: Values) -> Values:
    """With a mesh, just its ranks make the call. `kernel.enter` stores the results."""
    callee, stated = callee_of(op), None if isinstance(op, func.CallOp) else op.mesh
    assert isinstance(callee, func.FuncOp)
    arguments, outs = operands[: len(callee.args)], operands[len(callee.args) :]
    if stated is None:
        results = ranks.call(callee, arguments)
    else:
        mesh = dist.find_mesh(op, stated.string_value())
        positions = list(map(ranks.mesh.devices.index, mesh.devices))
        held = [[argument[position] for position in positions] for argument in arguments]
        results = [among(x, mesh, ranks.mesh) for x in Ranks(mesh, ranks.sizes).call(callee, held)]
    for out, result in zip(outs, results):
        for buffer, array in zip(out, result):
            buffer[...] = array if array.size else 0
    return results[: len(op.results)]


@_run.register
def _place(op: dist.PlacingOp | dist.ReplicaToShardOp, ranks: Ranks, operands: Values) -> Values:
    """In global view a placement changes no element."""
    if isinstance(op, dist.PlacingOp) or isinstance(op.result.type, DistTensorType):
        return operands
    boxes = (evaluated_box(op.piece(), symbols) for symbols in ranks.symbols.values())
    return [[x[box.slices()] for x, box in zip(operands[0], boxes)]]


@_run.register
def _collective(op: coll.GroupOp, ranks: Ranks, operands: Values) -> Values:
    groups = ([operands[0][member] for member in group] for group in ranks.groups(op.group_axes()))
    return [[received(op, group, ranks.mesh, rank) for group, rank in zip(groups, ranks.symbols)]]


@_run.register
def _exchange(op: ExchangeOp, ranks: Ranks, operands: Values) -> Values:
    return [exchanged(op, operands, ranks.mesh, ranks.sizes)]


@_run.register
def _launch(op: LaunchOp, ranks: Ranks, operands: Values) -> Values:
    groups = zip(ranks.groups(op.axes.data), ranks.symbols.values())
    for position, (group, symbols) in enumerate(groups):
        require(op, symbols)
        inputs = [operands[0][member] for member in group]
        launch(op, group.index(position), inputs, operands[1][position], symbols)
    return []


@_run.register
def _tiles(op: TilesOp, ranks: Ranks, operands: Values) -> Values:
    for number, (rank, symbols) in enumerate(ranks.symbols.items()):
        for point in np.ndindex(evaluate_all(op.grid.data, symbols)):
            tile = {tile_name(axis): index for axis, index in enumerate(point)}
            alone = Ranks(ranks.mesh, {**ranks.sizes, **tile}, [rank])
            alone.run_block(op.body.block, [[operand[number]] for operand in operands])
    return []


def _call_kernel(
    op: CallOp | CallLocalOp, types: Sequence[Shaped], ranks: Ranks, operands: Values
) -> Values:
    callee, results = find_callee(op), list[Values]()
    assert isinstance(callee, KernelFuncOp)
    body, bound = callee.body.block, bindings(callee, types, sizes_of(op))
    for number, (rank, symbols) in enumerate(ranks.symbols.items()):
        sizes = {**symbols, **{name: evaluate(extent, symbols) for name, extent in bound.items()}}
        ins = [[np.array(operand[number], order="C")] for operand in operands]
        outs = [[unwritten(out, sizes)] for out in body.args[len(ins) :]]
        Ranks(ranks.mesh, sizes, [rank]).run_block(body, [*ins, *outs])
        results.append(outs)
    return [[array for (array,) in result] for result in zip(*results)]


@_run.register
def _call_on_tensors(op: CallOp, ranks: Ranks, operands: Values) -> Values:
    return _call_kernel(op, list(map(shaped, (*op.operands, *op.results))), ranks, operands)


@_run.register
def _call_on_shards(op: CallLocalOp, ranks: Ranks, operands: Values) -> Values:
    """In global view, where each value is one whole array."""
    mesh, callee = dist.find_mesh(op, held_as(op.results[0]).mesh), find_callee(op)
    values, members = (*op.operands, *op.results), Ranks(mesh, ranks.sizes)
    specs = [tensor_spec(value.type, op, mesh) for value in values]
    shards = [split(whole, spec.placement, mesh) for (whole,), spec in zip(operands, specs)]
    if is_per_shard(callee):
        results = members.call(callee, shards)
    else:
        types = [dist.local_shaped(value.type, op, mesh) for value in values]
        results = _call_kernel(op, types, members, shards)
    return [
        [assemble(result, evaluate_all(spec.shape, ranks.sizes), spec.placement, mesh)]
        for result, spec in zip(results, specs[len(operands) :])
    ]
