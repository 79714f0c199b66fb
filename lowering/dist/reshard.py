"""The collectives and local ops that move a tensor from one placement to another."""

from collections.abc import Sequence

from xdsl.dialects.builtin import SymbolRefAttr
from xdsl.ir import Attribute, SSAValue

from ...dialects import coll, trace
from ...dialects.dist import local_shaped
from ...dialects.dtypes import neutral
from ...dialects.extents import total
from ...dialects.mesh import Box, Mesh, Placement, own_coordinates
from ...dialects.shaped import Distributed, dist_type, shape_of, tensor_type
from ...dialects.syntax import NumberAttr, NumbersAttr, WordAttr
from ...dialects.trace_builder import TraceBuilder


class Resharding:
    """One rank's shard on its way between placements."""

    def __init__(self, build: TraceBuilder, value: SSAValue, source: Distributed, mesh: Mesh) -> None:
        self.build, self.value, self.mesh = build, value, mesh
        self.tensor, self.mesh_name = source.tensor, source.mesh
        self.placement = self._effective(source.placement)

    def to(self, placement: Placement) -> SSAValue:
        target = self._effective(placement)
        self._reduce(target)
        self._move(self._splits_only(target))
        self._make_partial(target)
        return self.value

    def _effective(self, placement: Placement) -> Placement:
        return placement.with_entry((a for a, n in enumerate(self.mesh.shape) if n == 1), None)

    @staticmethod
    def _splits_only(placement: Placement) -> Placement:
        return placement.with_entry(placement.axes_of(placement.reduction), None)

    def _local_type(self, placement: Placement) -> Attribute:
        type_ = dist_type(self.tensor, self.mesh_name, placement)
        return tensor_type(*local_shaped(type_, self.mesh))

    def _collective(
        self, op: type[coll.GroupOp], axes: Sequence[int], entry: int | None, **properties: Attribute
    ) -> None:
        self.placement = self.placement.with_entry(axes, entry)
        self.value = self.build.value(
            op,
            (self.value,),
            self._local_type(self.placement),
            mesh=SymbolRefAttr(self.mesh_name),
            axes=NumbersAttr(tuple(axes)),
            **properties,
        )

    def _reduce(self, target: Placement) -> None:
        reduction = self.placement.reduction
        if reduction is None:
            return
        remaining: list[int] = []
        for axis in self.placement.axes_of(reduction):
            dim = target.entries[axis]
            axes = (*self.placement.axes_of(dim), axis)
            if isinstance(dim, int) and target.axes_of(dim)[: len(axes)] == axes:
                self._collective(
                    coll.ReduceScatterOp,
                    [axis],
                    dim,
                    reduction=WordAttr(reduction),
                    split=NumberAttr(dim),
                )
            elif dim != reduction:
                remaining.append(axis)
        if remaining:
            self._collective(coll.AllReduceOp, remaining, None, reduction=WordAttr(reduction))

    def _move(self, target: Placement) -> None:
        # Per dimension, the minor axes that stop splitting it and those that start.
        dropped: dict[int, tuple[int, ...]] = {}
        added: dict[int, tuple[int, ...]] = {}
        for dim in range(len(self.tensor.shape)):
            old, new = self.placement.axes_of(dim), target.axes_of(dim)
            kept = max(n for n in range(min(len(old), len(new)) + 1) if old[:n] == new[:n])
            for changes, axes in ((dropped, old[kept:]), (added, new[kept:])):
                if axes:
                    changes[dim] = axes
        if not added:
            for dim, axes in dropped.items():
                self._collective(coll.AllGatherOp, axes, None, join=NumberAttr(dim))
        elif not dropped:
            box = Box.whole(shape_of(self.value))
            for dim, axes in added.items():
                box = box.cut(dim, axes, self.mesh, own_coordinates(self.mesh))
            self.value = self.build.slice(self.value, box)
        elif len(dropped) == 1 and list(dropped.values()) == list(added.values()):
            ((join, axes),), (split,) = dropped.items(), added
            self._collective(
                coll.AllToAllOp, axes, split, split=NumberAttr(split), join=NumberAttr(join)
            )
        else:
            self.value = self.build.value(
                coll.ExchangeOp,
                (self.value,),
                self._local_type(target),
                source=self._layout(self._splits_only(self.placement)),
                target=self._layout(target),
            )

    def _layout(self, placement: Placement) -> coll.LayoutAttr:
        tensor = Distributed(self.tensor, self.mesh_name, placement)
        return coll.LayoutAttr(coll.Layout(tensor, (0,) * len(self.tensor.shape)))

    def _make_partial(self, target: Placement) -> None:
        """The first rank of each group keeps the value, and the others hold a neutral one."""
        reduction, build = target.reduction, self.build
        if reduction is None:
            return
        axes = set(target.axes_of(reduction)) - set(self.placement.axes_of(reduction))
        if axes:
            position = build.extent(total(own_coordinates(self.mesh)[axis] for axis in axes))
            is_first = build.apply("equal", position, build.extent(0))
            nothing = build.constant(neutral(reduction, self.tensor.dtype))
            self.value = build.infer(trace.WhereOp, is_first, self.value, nothing)
