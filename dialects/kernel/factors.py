"""Infers the factors of a `kernel.func` from its indices.

A factor is an index variable, along which sharding may split the function. A buffer's dimension and
a kernel's loop are one factor if the loop is the whole index and runs over all of the dimension. So
`batch [n] ins(%x[i0]) outs(%y[i0])` joins `%x` and `%y`, and `%x[i0 + 1]` keeps `%x` whole.
"""

from collections import Counter

from xdsl.ir import SSAValue
from xdsl.utils.disjoint_set import DisjointSet

from ..support.dtypes import REDUCTIONS
from ..support.extents import loop_indices, loop_number, symbols_of
from ..support.factors import FactorMap, Factors
from ..support.shaped import dtype_of, shape_of
from . import ops as kernel
from .functions import KernelFuncOp
from .matmul import MatmulOp
from .ops import KernelOp, MapOp, scalar_reduction

Axis = tuple[SSAValue | KernelOp, int]
"""A dimension of a buffer, or a loop of a kernel."""


def _axes(holder: SSAValue | KernelOp) -> list[Axis]:
    extents = holder.loops if isinstance(holder, KernelOp) else shape_of(holder)
    return [(holder, number) for number in range(len(extents))]


class KernelFactors:
    """Joins axes into factors by union-find."""

    def __init__(self, function: KernelFuncOp) -> None:
        args, ops = function.body.block.args, list(function.body.ops)
        self._ins, self._outs = args[: function.input_count.data], args[function.input_count.data :]
        loops = [op for op in ops if isinstance(op, KernelOp)]
        holders = [*args, *(value for op in ops for value in op.results), *loops]
        axes = [axis for holder in holders for axis in _axes(holder)]
        self._sets = DisjointSet(axes)
        self._whole: list[Axis] = []
        self._reductions: dict[SSAValue, tuple[str, list[Axis]]] = {}
        for op in ops:
            if isinstance(op, KernelOp):
                self._link(op)
                self._classify_core_loops(op)
            elif not isinstance(op, kernel.AllocOp):
                self._whole += [axis for x in (*op.operands, *op.results) for axis in _axes(x)]
        find = self._sets.find
        for holder in holders:
            counts = Counter(map(find, _axes(holder)))
            self._whole += [axis for axis, count in counts.items() if count > 1]
        # A factor that a reduced result lacks would count as reduced, so all others stay whole.
        for out, (_, core_loops) in self._reductions.items():
            kept = set(map(find, (*core_loops, *_axes(out))))
            self._whole += [axis for axis in axes if find(axis) not in kept]
        whole = set(map(find, self._whole))
        free = dict.fromkeys(root for root in map(find, axes) if root not in whole)
        self._numbers = {root: number for number, root in enumerate(free)}

    def _link(self, op: KernelOp) -> None:
        loops = loop_indices(len(op.loops))
        for buffer, at in op.accesses:
            for dim, (entry, extent) in enumerate(zip(at, shape_of(buffer))):
                if entry in loops and op.loops[loops.index(entry)] == extent:
                    self._sets.union((buffer, dim), (op, loops.index(entry)))
                    continue
                numbers = () if entry is None else map(loop_number, symbols_of(entry))
                self._whole += [(buffer, dim), *((op, n) for n in numbers if n is not None)]

    def _classify_core_loops(self, op: KernelOp) -> None:
        """A core loop can be split if it is only reduced, straight into a result."""
        core_loops = _axes(op)[len(op.batch.data) :]
        if isinstance(op, MatmulOp):
            reduced, core_loops = {op.outs[0].buffer: "sum"}, core_loops[2:]
        elif isinstance(op, MapOp):
            reduced = _directly_reduced(op)
        else:
            reduced = None
        if reduced is None or any(
            out not in self._outs or out.has_more_than_one_use() for out in reduced
        ):
            self._whole += core_loops
        else:
            self._reductions |= {out: (name, core_loops) for out, name in reduced.items()}

    def of(self, holder: SSAValue | KernelOp) -> Factors:
        """The factor of each dimension or loop, or None where it must stay whole."""
        return tuple(self._numbers.get(self._sets.find(axis)) for axis in _axes(holder))

    def factor_maps(self) -> list[FactorMap]:
        operands = tuple(map(self.of, self._ins))
        names = {out: name for out, (name, _) in self._reductions.items()}
        return [FactorMap(operands, self.of(out), names.get(out)) for out in self._outs]


def _directly_reduced(op: MapOp) -> dict[SSAValue, str] | None:
    """The reduction of each output that is one, or None if the body computes with one."""
    found: dict[SSAValue, str] = {}
    for nested in op.body.ops:
        if not isinstance(nested, kernel.ReduceOp):
            continue
        for use in nested.result.uses:
            if not isinstance(use.operation, kernel.YieldOp):
                return None
            out = op.outs[use.index]
            names = {scalar_reduction(name, dtype_of(out.buffer)): name for name in REDUCTIONS}
            numbers = map(loop_number, symbols_of(*out.position))
            spreads = any(n is not None and n >= len(op.batch.data) for n in numbers)
            if spreads or nested.reduction.data not in names:
                return None
            found[out.buffer] = names[nested.reduction.data]
    return found
