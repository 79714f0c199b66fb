"""The state that the patterns of `dist-partition` share, and their base class.

A pattern needs both views of an operand: the global one, whose type states the placement, and the
running rank's shard. So, as in MLIR's dialect conversion, patterns build the new ops beside the old
ones, and the old ones are erased only when all have been converted.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from xdsl.dialects import func
from xdsl.dialects.builtin import SymbolRefAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import Rewriter

from ...dialects.coll.ops import AllGatherOp
from ...dialects.dist import ops as dist
from ...dialects.support.control_flow import is_scalar_op, nested_ops
from ...dialects.support.extents import Extent
from ...dialects.support.mesh import (
    Box,
    Mesh,
    group_size,
    local_box,
    position_in_group,
)
from ...dialects.support.shaped import (
    DistTensorType,
    dtype_of,
    held_as,
    placement_of,
    shaped,
    tensor_type,
)
from ...dialects.support.syntax import NumberAttr, NumbersAttr
from ...dialects.trace.builder import TraceBuilder
from ..dist.patches import Fetch, FetchPlan
from ..rewriting import SymbolNames


class Partition:
    """The conversion of one function, which lies on one mesh. To an op's rule it is `Shards`."""

    def __init__(self, function: func.FuncOp, mesh: Mesh, names: SymbolNames) -> None:
        self.function, self.mesh, self.names = function, mesh, names
        self._global_ops = [op for op in nested_ops(function.body.block) if not is_scalar_op(op)]
        self.unconverted = set[object](self._global_ops)
        self.fetch_plan = FetchPlan(self._global_ops, mesh)
        self.halos: dict[Fetch, SSAValue] = {}
        """The shards with halos that have been fetched so far."""
        self.shards: dict[SSAValue, SSAValue] = {}
        """For each global value, what the running rank holds of it."""
        self.convert_arguments(function.body)
        self.build = TraceBuilder(function.body.block)
        """Emits before the op that is being converted."""

    def box(self, value: SSAValue) -> Box:
        """The running rank's part of a global value."""
        tensor, _, placement = held_as(value)
        return local_box(tensor.shape, placement, self.mesh)

    def local_type(self, value: SSAValue) -> Attribute:
        if not isinstance(value.type, DistTensorType):  # A scalar.
            return value.type
        return tensor_type(self.box(value).shape, dtype_of(value))

    def convert_arguments(self, region: Region) -> None:
        """Move the region's ops to a block whose arguments are shards."""
        old = region.detach_block(0)
        new = Block(arg_types=list(map(self.local_type, old.args)))
        new.add_ops([old.detach_op(op) for op in old.ops])
        region.add_block(new)
        self.record(old.args, new.args)

    def record(self, values: Sequence[SSAValue], shards: Sequence[SSAValue]) -> None:
        for value, shard in zip(values, shards):
            self.shards[value], shard.name_hint = shard, shard.name_hint or value.name_hint
            if not isinstance(value.type, DistTensorType):  # The ops on scalars stay as they are.
                value.replace_all_uses_with(shard)

    def on_shards(self, op: Operation, **changes: Attribute | None) -> Sequence[SSAValue]:
        return self.emit_as(type(op), op, op.properties | changes).results

    def emit_as(
        self, kind: type[Operation], op: Operation, properties: Mapping[str, Attribute | None]
    ) -> Operation:
        """Emit an op of this kind that takes and gives the shards of what `op` does."""
        local = kind.create(
            operands=[self.shards.get(operand, operand) for operand in op.operands],
            result_types=list(map(self.local_type, op.results)),
            properties={name: value for name, value in properties.items() if value is not None},
            attributes=op.attributes,
        )
        return self.build.insert(local)

    def _axes(self, value: SSAValue, dim: int) -> tuple[int, ...]:
        return placement_of(value).effective(self.mesh).axes_of(dim)

    def group(self, value: SSAValue, dim: int) -> tuple[Extent, int]:
        axes = self._axes(value, dim)
        return position_in_group(self.mesh, axes), group_size(self.mesh, axes)

    def all_gather(self, local: SSAValue, value: SSAValue, dim: int) -> SSAValue:
        (shape, dtype), axes = shaped(local), self._axes(value, dim)
        joined = Box.whole(shape).with_range(dim, 0, shape[dim] * group_size(self.mesh, axes))
        mesh, type_ = SymbolRefAttr(held_as(value).mesh), tensor_type(joined.shape, dtype)
        properties = {"mesh": mesh, "axes": NumbersAttr(axes), "join": NumberAttr(dim)}
        return self.build.value(AllGatherOp, [local], type_, **properties) if axes else local

    def finish(self) -> None:
        for op in reversed(self._global_ops):
            Rewriter.erase_op(op)
        self.function.attributes[dist.SIGNATURE] = self.function.function_type
        self.function.update_function_type()


@dataclass
class PartitionPattern(RewritePattern, ABC):
    """Builds the ops with which each rank computes its shards of a global op's results."""

    SOURCE: ClassVar[Any]
    """The class or interface of the ops that it converts, or a union of them."""
    partition: Partition

    @abstractmethod
    def convert(self, op: Any, partition: Partition) -> Sequence[SSAValue] | None:
        """The shards of the results, or None to leave the op to another pattern."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        partition = self.partition
        if not isinstance(op, self.SOURCE):
            return
        # What depends on an op that no pattern took is left too, and that op is then refused.
        if partition.unconverted.isdisjoint((op.parent_op(), *(x.owner for x in op.operands))):
            partition.build = TraceBuilder(rewriter, op.location)
            if (shards := self.convert(op, partition)) is not None:
                partition.record(op.results, shards)
                partition.unconverted.remove(op)
                rewriter.notify_op_modified(op)
