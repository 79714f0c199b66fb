"""The state that the patterns of `dist-partition` share, and their base class.

A pattern needs both views of an operand: the global one, whose type states the placement, and the
running rank's shard. So, as in MLIR's dialect conversion, patterns build the new ops beside the old
ones, and the old ones are erased only when all have been converted.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from xdsl.dialects import func
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import Rewriter

from ...dialects.dist import ops as dist
from ...dialects.support.control_flow import is_scalar, is_scalar_op, nested_ops
from ...dialects.support.mesh import Box, Mesh, own_coordinates, shard_box
from ...dialects.support.shaped import dtype_of, held_as, tensor_type
from ...dialects.trace.builder import TraceBuilder
from ..dist.patches import Fetch, Planner
from ..rewriting import SymbolNames


class Partition:
    """The conversion of one function, which lies on one mesh."""

    def __init__(self, function: func.FuncOp, mesh: Mesh, names: SymbolNames) -> None:
        self.function, self.mesh, self.names = function, mesh, names
        self._global_ops = [op for op in nested_ops(function.body.block) if not is_scalar_op(op)]
        self.unconverted = set[object](self._global_ops)
        self.fetch_plan = Planner(self._global_ops, mesh)
        self.halos: dict[Fetch, SSAValue] = {}
        """The shards with halos that have been fetched so far."""
        self.shards: dict[SSAValue, SSAValue] = {}
        """For each global value, what the running rank holds of it."""
        self.convert_arguments(function.body)

    def local_box(self, value: SSAValue) -> Box:
        """The running rank's part of a global value."""
        tensor, _, placement = held_as(value)
        return shard_box(tensor.shape, placement, self.mesh, own_coordinates(self.mesh))

    def local_type(self, value: SSAValue) -> Attribute:
        if is_scalar(value.type):
            return value.type
        return tensor_type(self.local_box(value).shape, dtype_of(value))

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
            if is_scalar(value.type):  # The ops on scalars stay as they are.
                value.replace_all_uses_with(shard)

    def local_copy(
        self, op: Operation, kind: type[Operation] | None = None, **changes: Attribute | None
    ) -> Operation:
        """The same op on shards, or one of another `kind`, with these properties changed."""
        properties = op.properties | changes
        return (kind or type(op)).create(
            operands=[x if is_scalar(x.type) else self.shards[x] for x in op.operands],
            result_types=list(map(self.local_type, op.results)),
            properties={name: value for name, value in properties.items() if value is not None},
            attributes=op.attributes,
        )

    def finish(self) -> None:
        for op in reversed(self._global_ops):
            Rewriter.erase_op(op)
        self.function.attributes[dist.SIGNATURE] = self.function.function_type
        self.function.update_function_type()


@dataclass
class PartitionPattern(RewritePattern, ABC):
    """Builds the ops with which each rank computes its shards of a global op's results."""

    SOURCE: ClassVar[Any]
    """The class of the ops that it converts, or a union of classes."""
    partition: Partition

    @abstractmethod
    def convert(self, op: Any, build: TraceBuilder) -> Sequence[SSAValue] | None:
        """The shards of the results, or None to leave the op to another pattern."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        unconverted = self.partition.unconverted
        if not isinstance(op, self.SOURCE):
            return
        if not unconverted.isdisjoint((op.parent_op(), *(x.owner for x in op.operands))):
            return
        if (shards := self.convert(op, TraceBuilder(rewriter, op.location))) is not None:
            self.partition.record(op.results, shards)
            unconverted.remove(op)
            rewriter.notify_op_modified(op)
