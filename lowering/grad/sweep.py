"""The reverse sweep: goes back through a function's ops, and emits the ops of the gradient."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from xdsl.builder import Builder
from xdsl.dialects import func
from xdsl.dialects.builtin import StringAttr, SymbolRefAttr
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import dist, trace
from ...dialects.dist_calls import CallLocalOp, find_callee, is_per_shard
from ...dialects.dtypes import is_inexact
from ...dialects.shaped import dtype_of, held_as, shape_of
from ...dialects.trace_builder import TraceBuilder
from ...dialects.trace_gradients import DetachOp, VariableOp
from ..rewriting import SymbolNames
from ..trace.terms import Term
from .collectives import dual_type, share_across_ranks
from .shares import Rows, Share, Window, no_rule, share_of, summed_to
from .sums import completed


def _conjugated(build: TraceBuilder, x: SSAValue) -> SSAValue:
    return build.apply("conjugate", x) if dtype_of(x).kind == "c" else x


def _sources(op: Operation) -> Iterable[tuple[int, SSAValue]]:
    """The operands that a gradient can reach."""
    return list(enumerate(op.operands))[isinstance(op, DetachOp) :]


class Sweep:
    """A cotangent that `where` has cleared stays zero through the elementwise ops before it.

    So a branch that was not chosen adds nothing, even where its derivative is not a number.
    """

    def __init__(self, build: TraceBuilder, names: SymbolNames) -> None:
        self.build, self.names = build, names
        self._varying: set[SSAValue] = set()
        self._dense: dict[SSAValue, SSAValue] = {}
        self._sparse: dict[SSAValue, list[Window | Rows]] = defaultdict(list)
        self._masks: dict[SSAValue, SSAValue] = {}
        """Where the dense sum can be other than zero, if that is known."""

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
        for value, cotangent in cotangents:
            if value in self._varying:
                self._add(value, _conjugated(build, cotangent))
        for op in reversed(between):
            if reached := [x for x in op.results if x in self._dense or x in self._sparse]:
                build.location = op.location
                self._step_back(op, reached)
        build.location = place
        sums = {x: _conjugated(build, self._sum(x)) for x in dict.fromkeys(variables)}
        return [sums[variable] for variable in variables]

    def _sum(self, value: SSAValue) -> SSAValue:
        sparse = self._sparse.pop(value, ())
        return completed(self.build, value, self._dense.pop(value, None), sparse)

    def _add(self, value: SSAValue, share: Share, mask: SSAValue | None = None) -> None:
        if not isinstance(share, SSAValue):
            self._sparse[value].append(share)
            return
        if value in self._dense:
            share = self.build.apply("add", self._dense[value], share)
            earlier = self._masks.pop(value, None)
            if mask is not earlier:
                mask = mask and earlier and self.build.apply("bitwise_or", earlier, mask)
        self._dense[value] = share
        if mask is not None:
            self._masks[value] = mask

    def _step_back(self, op: Operation, reached: Sequence[SSAValue]) -> None:
        wanted = [(number, x) for number, x in _sources(op) if x in self._varying]
        if isinstance(op, CallLocalOp) and is_per_shard(find_callee(op)):
            return self._through_shards(op, reached, [number for number, _ in wanted])
        if len(op.results) > 1:
            raise no_rule(op)
        mask = None if op.results[0] in self._sparse else self._masks.get(op.results[0])
        g = self._sum(op.results[0])
        for number, operand in wanted:
            if isinstance(op, VariableOp | DetachOp):
                self._add(operand, g, mask)
            elif not isinstance(op, trace.TraceOp):
                self._add(operand, share_across_ranks(self.build, op, g, number))
            elif (share := share_of(self.build, op, g, number)) is None:
                continue
            elif isinstance(op, trace.ElementwiseOp) and isinstance(share, SSAValue):
                self._add_elementwise(op, number, share, None if share is g else mask, mask)
            else:
                self._add(operand, share)

    def _add_elementwise(
        self,
        op: trace.ElementwiseOp,
        number: int,
        share: SSAValue,
        to_clear: SSAValue | None,
        mask: SSAValue | None,
    ) -> None:
        build, operand = self.build, op.inputs[number]
        if isinstance(op, trace.WhereOp):
            chosen = op.inputs[0] if number == 1 else build.apply("invert", op.inputs[0])
            mask = chosen if mask is None else build.apply("bitwise_and", mask, chosen)
        elif to_clear is not None:
            share = build.infer(trace.WhereOp, to_clear, share, build.full((), dtype_of(share), 0))
        share = Term(build, share).spread(shape := shape_of(op.result))
        if shape != shape_of(operand):
            share, mask = summed_to(build, share, shape_of(operand)), None
        self._add(operand, share, mask)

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
            self.build.value(dist.RedistributeOp, [self._sum(x)], dual_type(op, x, mesh))
            for x in reached
        ]
        call = CallLocalOp.create(
            operands=[*op.operands, *cotangents],
            result_types=[dual_type(op, op.operands[number], mesh) for number in wanted],
            properties={"callee": SymbolRefAttr(name)},
        )
        for number, share in zip(wanted, self.build.insert(call).results):
            self._add(op.operands[number], share)
