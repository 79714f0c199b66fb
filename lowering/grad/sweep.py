"""The reverse sweep: goes back through a function's ops, and emits the ops of the gradient."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from xdsl.builder import Builder
from xdsl.dialects import func
from xdsl.dialects.builtin import StringAttr, SymbolRefAttr
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.dist import ops as dist
from ...dialects.dist.calls import CallLocalOp, find_callee, is_per_shard
from ...dialects.support.dtypes import is_inexact
from ...dialects.support.shaped import dtype_of, held_as, shape_of
from ...dialects.trace import ops as trace
from ...dialects.trace.builder import TraceBuilder
from ...dialects.trace.gradients import DetachOp, VariableOp
from ...dialects.trace.terms import Term
from ..rewriting import SymbolNames
from . import masks
from .collectives import dual_type, share_across_ranks
from .masks import Counts, Mask
from .shares import Rows, Share, Window, cotangent_dtype, no_rule, share_of, summed_to, through_root
from .sums import completed, fill


def _conjugated(build: TraceBuilder, x: SSAValue) -> SSAValue:
    return build.apply("conjugate", x) if dtype_of(x).kind == "c" else x


def _sources(op: Operation) -> Iterable[tuple[int, SSAValue]]:
    """The operands that a gradient can reach."""
    return list(enumerate(op.operands))[isinstance(op, DetachOp) :]


class Sweep:
    def __init__(self, build: TraceBuilder, names: SymbolNames) -> None:
        self.build, self.names = build, names
        self._varying: set[SSAValue] = set()
        self._after_products: set[SSAValue] = set()
        """The values whose cotangents will reach a matrix product. Only they need masks."""
        self._dense: dict[SSAValue, SSAValue] = {}
        self._masks: dict[SSAValue, Mask] = {}
        """Of the dense sums."""
        self._sparse: dict[SSAValue, list[tuple[Window | Rows, Mask]]] = defaultdict(list)

    def gradients(
        self,
        ops: Sequence[Operation],
        cotangents: Iterable[tuple[SSAValue, SSAValue]],
        variables: Sequence[SSAValue],
    ) -> list[SSAValue]:
        """`ops` are all that lie between the variables and the values that have cotangents."""
        build, place = self.build, self.build.location
        self._varying.update(variables)
        between: list[Operation] = []
        for op in ops:
            is_reached = any(operand in self._varying for _, operand in _sources(op))
            if is_reached and self._varying.isdisjoint(op.results):
                between.append(op)
                self._varying.update(x for x in op.results if is_inexact(dtype_of(x)))
                if isinstance(op, trace.MatmulOp) or self._after_products & {*op.operands}:
                    self._after_products.update(op.results)
        for value, cotangent in cotangents:
            if value in self._varying:
                self._add(value, _conjugated(build, cotangent), masks.of_seed(cotangent))
        for op in reversed(between):
            if reached := [x for x in op.results if x in self._dense or x in self._sparse]:
                build.location = op.location
                self._step_back(op, reached)
        build.location = place
        sums = {x: _conjugated(build, self._narrow_sum(x)) for x in dict.fromkeys(variables)}
        return [sums[variable] for variable in variables]

    def _sum(self, value: SSAValue) -> tuple[SSAValue, Mask]:
        pairs, mask = self._sparse.pop(value, []), self._masks.pop(value, Counts.NONZERO)
        sparse = [share for share, _ in pairs]
        if pairs and mask is not Counts.EVERYWHERE:
            are_whole = all(known is Counts.EVERYWHERE for _, known in pairs)
            is_filled = are_whole and fill(sparse, shape_of(value))
            mask = Counts.EVERYWHERE if is_filled else Counts.NONZERO
        return completed(self.build, value, self._dense.pop(value, None), sparse), mask

    def _narrow_sum(self, value: SSAValue) -> SSAValue:
        return self.build.cast(self._sum(value)[0], dtype_of(value))

    def _add(self, value: SSAValue, share: Share, mask: Mask = Counts.NONZERO) -> None:
        if not isinstance(share, SSAValue):
            self._sparse[value].append((share, mask))
            return
        share = self.build.cast(share, cotangent_dtype(value))
        if value in self._dense:
            share = self.build.apply("add", self._dense[value], share)
            mask = masks.union(self.build, self._masks[value], mask)
        self._dense[value] = share
        self._masks[value] = mask if value in self._after_products else Counts.NONZERO

    def _step_back(self, op: Operation, reached: Sequence[SSAValue]) -> None:
        wanted = [(number, x) for number, x in _sources(op) if x in self._varying]
        if isinstance(op, CallLocalOp) and is_per_shard(find_callee(op)):
            return self._through_shards(op, reached, [number for number, _ in wanted])
        if len(op.results) > 1:
            raise no_rule(op)
        build, (g, mask) = self.build, self._sum(op.results[0])
        for number, operand in wanted:
            if isinstance(op, VariableOp | DetachOp):
                share = g
            elif not isinstance(op, trace.TraceOp):
                share = share_across_ranks(build, op, g, number)
            elif (shortcut := through_root(build, op, g, number)) is not None:
                operand, share = shortcut
            elif (share := share_of(build, op, g, number, mask)) is None:
                continue
            if isinstance(op, trace.ElementwiseOp) and isinstance(share, SSAValue):
                share = summed_to(build, Term(build, share).spread(shape_of(g)), shape_of(operand))
            if operand in self._after_products:
                self._add(operand, share, masks.of_share(build, op, number, g, mask))
            else:
                self._add(operand, share)

    def _through_shards(
        self, op: CallLocalOp, reached: Sequence[SSAValue], wanted: Sequence[int]
    ) -> None:
        """The new function repeats the old. Once both are inlined, the repeated ops are shared."""
        callee, mesh = find_callee(op), held_as(op.results[0]).mesh
        assert isinstance(callee, func.FuncOp)
        name, twin = self.names.fresh(f"{op.callee.string_value()}.pullback"), callee.clone()
        twin.sym_name = StringAttr(name)
        Rewriter.insert_op(twin, InsertPoint.after(callee))
        block = twin.body.block
        *ops, returned = block.ops
        inner = TraceBuilder(Builder(InsertPoint.before(returned)), op.location)
        # This sweep's cotangents are conjugated already.
        pairs = [
            (value, _conjugated(inner, block.insert_arg(value.type, len(block.args))))
            for result, value in zip(op.results, returned.operands)
            if result in reached
        ]
        shares = Sweep(inner, self.names).gradients(ops, pairs, [block.args[n] for n in wanted])
        returned.operands = [_conjugated(inner, share) for share in shares]
        twin.update_function_type()
        cotangents = [
            self.build.value(dist.RedistributeOp, [self._narrow_sum(x)], dual_type(op, x, mesh))
            for x in reached
        ]
        call = CallLocalOp.create(
            operands=[*op.operands, *cotangents],
            result_types=[dual_type(op, op.operands[number], mesh) for number in wanted],
            properties={"callee": SymbolRefAttr(name)},
        )
        for number, share in zip(wanted, self.build.insert(call).results):
            self._add(op.operands[number], share)
