"""The state that the patterns of `dist-partition` share.

A pattern needs both views of an operand: the global one, whose type states the placement, and the
running rank's shard. So the global ops are erased only when all have been converted.
"""

from collections.abc import Mapping, Sequence

from xdsl.dialects import func
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.rewriter import Rewriter

from ...dialects.dist import ops as dist
from ...dialects.interfaces import Fetching
from ...dialects.kernel.builder import KernelBuilder
from ...dialects.support.control_flow import is_scalar_op, nested_ops
from ...dialects.support.extents import Extent
from ...dialects.support.mesh import Box, Mesh, group_size, local_box, position_in_group
from ...dialects.support.shaped import DistTensorType, dtype_of, held_as, placement_of, tensor_type
from ...dialects.trace.builder import TraceBuilder
from ..dist.patches import Fetch, FetchPlan
from ..rewriting import Conversion, SymbolNames, builder_before
from .reshard import gathered


class Partition(Conversion):
    """The conversion of one function, which lies on one mesh. To an op's rule it is `Shards`."""

    def __init__(self, function: func.FuncOp, mesh: Mesh, names: SymbolNames) -> None:
        self._global_ops = [op for op in nested_ops(function.body.block) if not is_scalar_op(op)]
        super().__init__(function, self._global_ops)
        self.mesh, self.names = mesh, names
        self.fetch_plan = FetchPlan(self._global_ops, mesh)
        self.halos: dict[Fetch, SSAValue] = {}
        """The shards with halos that have been fetched so far."""
        self.shards: dict[SSAValue, SSAValue] = {}
        """For each global value, what the running rank holds of it."""
        self.convert_arguments(function.body)
        self.build = TraceBuilder(function.body.block)
        """Emits before the op that is being converted."""

    def begin(self, op: Operation) -> None:
        if isinstance(op, Fetching):  # As an exchange, it would lose the checks of its extents.
            builder_before(op, KernelBuilder).require(op.requirements())
        self.build = builder_before(op, TraceBuilder)

    def record(self, op: Operation, shards: Sequence[SSAValue]) -> None:
        self._map(op.results, shards)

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
        self._map(old.args, new.args)

    def _map(self, values: Sequence[SSAValue], shards: Sequence[SSAValue]) -> None:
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
        axes, (_, count) = self._axes(value, dim), self.group(value, dim)
        return gathered(self.build, local, held_as(value).mesh, axes, count, dim) if axes else local

    def finish(self) -> None:
        for op in reversed(self._global_ops):
            Rewriter.erase_op(op)
        self.function.attributes[dist.SIGNATURE] = self.function.function_type
        self.function.update_function_type()
