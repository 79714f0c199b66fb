"""Gathers the steps of each per-shard function into a function of the module."""

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects import func
from xdsl.dialects.builtin import SymbolRefAttr
from xdsl.ir import Attribute, Block, Region, SSAValue

from ...dialects.coll.exchange import ExchangeOp, LayoutAttr
from ...dialects.dist import ops as dist
from ...dialects.dist.calls import CallLocalOp
from ...dialects.support.building import OpBuilder
from ...dialects.support.layouts import Layout
from ...dialects.support.mesh import Mesh, Placement, group_size
from ...dialects.support.shaped import (
    Distributed,
    DistTensorType,
    Shaped,
    dist_type,
    shaped,
    tensor_type,
)
from ...dialects.trace.builder import TraceBuilder
from .steps import OF_A_RANK


class ShardFunctions:
    """A step belongs to the open function if it is one of the rank's, or uses such a value."""

    def __init__(
        self, outer: OpBuilder, name_of: Callable[[Mesh], str], fresh: Callable[[str], str]
    ) -> None:
        self.functions: list[func.FuncOp] = []
        self.outer, self._name_of, self._fresh = outer, name_of, fresh
        """`outer` builds the block of `@main` that the steps have come to."""
        self._start()

    def _start(self) -> None:
        self._block, self._passed = Block(), list[tuple[SSAValue, bool]]()
        """Each argument's global value, and whether the function sees just a shard of it."""

    def _holds(self, value: SSAValue) -> bool:
        block = value.owner if isinstance(value.owner, Block) else value.owner.parent
        return block is self._block

    def placed(self, name: str, operands: list[SSAValue]) -> tuple[OpBuilder, list[SSAValue]]:
        """Where the op of a step goes, and its operands there."""
        if name.startswith(OF_A_RANK) or any(map(self._holds, operands)):
            return self._builder(), list(map(self._inside, operands))
        return self.outer, operands

    def _builder(self) -> TraceBuilder:
        return TraceBuilder(self._block, self.outer.location)

    def entered(self, whole: SSAValue, shard: Attribute) -> SSAValue:
        self._passed.append((whole, True))
        return self._block.insert_arg(shard, len(self._block.args))

    def _inside(self, value: SSAValue) -> SSAValue:
        """Every rank sees the whole of a value from outside."""
        if self._holds(value):
            return value
        if (value, False) not in self._passed:
            self._passed.append((value, False))
            self._block.insert_arg(tensor_type(*shaped(value)), len(self._block.args))
        return self._block.args[self._passed.index((value, False))]

    def shifted(self, x: SSAValue, mesh: Mesh, axes: tuple[int, ...], by: int) -> SSAValue:
        """As the rows of a tensor with one for each rank, which is rolled."""
        build, (shape, dtype), count = self._builder(), shaped(x), group_size(mesh, axes)
        placement = Placement.replicated(mesh).with_entry(axes, 0)
        rows = Distributed(Shaped((count, *shape), dtype), self._name_of(mesh), placement)
        layout, operands = Layout.of(rows.tensor.shape, placement, mesh), [build.keepdims(x, [0])]
        for offset in (by, by - count):
            moved = layout._replace(offsets=(offset, *layout.offsets[1:]))
            sides = {"source": LayoutAttr.of(moved, rows), "target": LayoutAttr.of(layout, rows)}
            operands[1:] = [build.value(ExchangeOp, operands, operands[0].type, **sides)]
        return build.reshape(operands[1], shape)

    def call(self, results: Sequence[SSAValue], types: Any, mesh: Mesh) -> Sequence[SSAValue]:
        """End the function, and call it."""
        outer, block, mesh_name = self.outer, self._block, self._name_of(mesh)
        results = list(map(self._inside, results))
        self._builder().create(func.ReturnOp, results)
        name = self._fresh(f"per_shard.{len(self.functions)}")
        signature = (block.arg_types, [x.type for x in results])
        self.functions.append(func.FuncOp(name, signature, Region(block), "private"))
        self.functions[-1].location = outer.location
        operands: list[SSAValue] = []
        for x, is_shard in self._passed:
            if isinstance(x.type, DistTensorType) and not is_shard:
                whole = dist_type(shaped(x), mesh_name, Placement.replicated(mesh))
                x = outer.value(dist.RedistributeOp, [x], whole)
            operands.append(x)
        self._start()
        returned = [dist_type(Shaped(shape, dtype), mesh_name, at) for shape, dtype, at in types]
        call = CallLocalOp.create(
            operands=operands, result_types=returned, properties={"callee": SymbolRefAttr(name)}
        )
        return outer.insert(call).results
