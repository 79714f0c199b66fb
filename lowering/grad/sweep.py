"""The reverse sweep: goes back through a function's ops, and emits the ops of the gradient."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from xdsl.builder import Builder
from xdsl.dialects import func
from xdsl.dialects.builtin import StringAttr, SymbolRefAttr
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.dist import ops as dist
from ...dialects.dist.calls import CallLocalOp, find_callee, is_per_shard
from ...dialects.interfaces import Cotangent, Differentiable, Live, Mask, SparseCotangent
from ...dialects.support.building import refuse
from ...dialects.support.mesh import Placement
from ...dialects.support.shaped import dist_type, dtype_of, held_as, shape_of, shaped
from ...dialects.trace import ops as trace
from ...dialects.trace.builder import TraceBuilder
from ...dialects.trace.cotangents import cotangent_dtype, no_gradient, wide
from ...dialects.trace.derivatives import power_vjp
from ...dialects.trace.ufuncs import is_function, minus
from ..rewriting import SymbolNames
from .activity import activated_by, active_operands, first_obstacle
from .sums import dense_sum, fills


def _union(build: TraceBuilder, first: Mask, second: Mask) -> Mask:
    if isinstance(first, SSAValue) and isinstance(second, SSAValue):
        return first if first is second else build.apply("bitwise_or", first, second)
    return Live.EVERYWHERE if Live.EVERYWHERE in (first, second) else Live.WHERE_NONZERO


def _through_root(
    build: TraceBuilder, op: Operation, cotangent: SSAValue, number: int
) -> tuple[SSAValue, SSAValue] | None:
    """For a power of a square root, as of a norm: the root's operand and its cotangent.

    One step at a time, that would be zero times infinity where the root is zero.
    """
    root = op.operands[number]
    if not is_function(root.owner, "sqrt") or root.type != op.results[0].type:
        return None
    if is_function(op, "square", "multiply") and all(x is root for x in op.operands):
        found = wide(build, cotangent) / len(op.operands)
    elif is_function(op, "power") and number == 0:
        half, less = wide(build, op.operands[1]) / 2, minus(build, op.operands[1], 2)
        found = power_vjp(wide(build, cotangent), wide(build, root), half, less)
    else:
        return None
    assert isinstance(root.owner, Operation)
    return root.owner.operands[0], found.value


def _conjugated(build: TraceBuilder, x: SSAValue) -> SSAValue:
    return build.apply("conjugate", x) if dtype_of(x).kind == "c" else x


def _dual_type(op: Operation, value: SSAValue, mesh: str) -> Attribute:
    """Of the cotangent of a per-shard function's operand or result.

    Copies are each given a term of it, and the terms of a sum are each given all of it.
    """
    placement = dist.stated_placement(value) or Placement.replicated(dist.find_mesh(op, mesh))
    if placement.reduction not in (None, "sum"):
        raise no_gradient(op)
    dual = placement.reduced().with_entry(placement.axes_of(None), "sum")
    return dist_type(shaped(value), mesh, dual)


class Sweep:
    """Computes the gradients of one pullback."""

    def __init__(self, build: TraceBuilder, names: SymbolNames) -> None:
        self.build, self.names = build, names
        self._active: set[SSAValue] = set()
        self._after_products: set[SSAValue] = set()
        """The values whose cotangents will reach a matrix product. Only they need masks."""
        self._dense: dict[SSAValue, SSAValue] = {}
        """For each value, the sum of the dense cotangents that its users have given so far."""
        self._masks: dict[SSAValue, Mask] = {}
        """Of those sums."""
        self._sparse: dict[SSAValue, list[tuple[SparseCotangent, Mask]]] = defaultdict(list)

    def gradients(
        self,
        ops: Sequence[Operation],
        cotangents: Iterable[tuple[SSAValue, SSAValue]],
        variables: Sequence[SSAValue],
    ) -> list[SSAValue]:
        """`ops` are all that lie between the variables and the values that have cotangents."""
        build, place = self.build, self.build.location
        self._active.update(variables)
        between: list[tuple[Operation, list[SSAValue]]] = []
        for op in ops:
            # A variable is active already, and counts as independent of what it is made from.
            if outputs := [x for x in activated_by(op, self._active) if x not in self._active]:
                between.append((op, outputs))
                self._active.update(outputs)
                if isinstance(op, trace.MatmulOp) or self._after_products & {*op.operands}:
                    self._after_products.update(outputs)
        for value, cotangent in cotangents:
            if value in self._active:
                mask = Live.EVERYWHERE if trace.splat_of(cotangent) else Live.WHERE_NONZERO
                self._add(value, _conjugated(build, cotangent), mask)
        for op, outputs in reversed(between):
            if reached := [x for x in outputs if x in self._dense or x in self._sparse]:
                build.location = op.location
                self._step_back(op, reached)
        build.location = place
        sums = {x: _conjugated(build, self._narrow_sum(x)) for x in dict.fromkeys(variables)}
        return [sums[variable] for variable in variables]

    def _sum(self, value: SSAValue) -> tuple[SSAValue, Mask]:
        pairs, mask = self._sparse.pop(value, []), self._masks.pop(value, Live.WHERE_NONZERO)
        sparse = [cotangent for cotangent, _ in pairs]
        if pairs and mask is not Live.EVERYWHERE:
            are_live = all(known is Live.EVERYWHERE for _, known in pairs)
            is_filled = are_live and fills(sparse, shape_of(value))
            mask = Live.EVERYWHERE if is_filled else Live.WHERE_NONZERO
        return dense_sum(self.build, value, self._dense.pop(value, None), sparse), mask

    def _narrow_sum(self, value: SSAValue) -> SSAValue:
        return self.build.cast(self._sum(value)[0], dtype_of(value))

    def _add(self, value: SSAValue, cotangent: Cotangent, mask: Mask = Live.WHERE_NONZERO) -> None:
        if not isinstance(cotangent, SSAValue):
            self._sparse[value].append((cotangent, mask))
            return
        cotangent = self.build.cast(cotangent, cotangent_dtype(value))
        if value in self._dense:
            cotangent = self.build.apply("add", self._dense[value], cotangent)
            mask = _union(self.build, self._masks[value], mask)
        self._dense[value] = cotangent
        self._masks[value] = mask if value in self._after_products else Live.WHERE_NONZERO

    def _step_back(self, op: Operation, reached: Sequence[SSAValue]) -> None:
        wanted = active_operands(op, self._active)
        if isinstance(op, CallLocalOp) and is_per_shard(find_callee(op)):
            return self._through_shards(op, reached, wanted)
        if not isinstance(op, Differentiable):
            raise no_gradient(first_obstacle(op, self._active))
        build, (g, mask) = self.build, self._sum(op.results[0])
        for number in wanted:
            operand = op.operands[number]
            if (shortcut := _through_root(build, op, g, number)) is not None:
                operand, cotangent = shortcut
            elif (cotangent := op.masked_vjp(build, g, number, mask)) is None:
                continue
            if isinstance(cotangent, SSAValue) and shape_of(cotangent) != shape_of(operand):
                found = f"has shape {shape_of(cotangent)}, not {shape_of(operand)}"
                raise refuse(op, f"the vjp of {op.name} for operand {number} {found}")
            if operand in self._after_products:
                self._add(operand, cotangent, op.operand_mask(build, g, number, mask))
            else:
                self._add(operand, cotangent)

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
        found = Sweep(inner, self.names).gradients(ops, pairs, [block.args[n] for n in wanted])
        returned.operands = [_conjugated(inner, gradient) for gradient in found]
        twin.update_function_type()
        cotangents = [
            self.build.value(dist.RedistributeOp, [self._narrow_sum(x)], _dual_type(op, x, mesh))
            for x in reached
        ]
        call = CallLocalOp.create(
            operands=[*op.operands, *cotangents],
            result_types=[_dual_type(op, op.operands[number], mesh) for number in wanted],
            properties={"callee": SymbolRefAttr(name)},
        )
        for number, cotangent in zip(wanted, self.build.insert(call).results):
            self._add(op.operands[number], cotangent)
