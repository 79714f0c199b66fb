"""`cpu-unroll-loops`: lets several trips of a time-step loop share one pass over memory.

Fusion and tiling join the kernels of one block. So to have them join those of several trips, the
loop is unrolled while it is still on tensors, where a trip's result simply is the next one's input.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import builtin, scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects.interfaces import FactoredOp
from ...dialects.simd.builder import INDEX, ScalarBuilder
from ...dialects.support.control_flow import is_scalar_op
from ...dialects.support.factors import FactorKind
from ...dialects.support.shaped import is_shaped, shape_of, shaped
from ...dialects.support.sizes import ranges_at
from ...dialects.trace.ops import TraceOp
from ...dialects.trace.scalars import FromScalarOp, ItemOp
from ..dist.control_flow import constant_integer, trip_count
from ..rewriting import builder_before, tensor_functions, with_nested
from ..trace.costs import is_cheap
from ..trace.redundancy import drop_unused_ops
from .machine import PRIVATE_CACHE_BYTES

MOST_TRIPS = 16
"""At once. By then the memory's time is a small part of the whole."""
MOST_COST = 96
"""Of the unrolled body, in cheap ops on each element. More would hide no more of the memory's
time, and would take long to compile."""
COSTLY_OP = 12
"""In cheap ops: a division, a transcendental function, a reduction or a small product."""
REMAINDER_RATIO = 4
"""The trips that are left over are unrolled by this much less."""
SMALL_RATIO = 16
"""An array this much smaller than the largest, such as a sum of rows, may be used freely."""
MOST_STEP = 2**32
"""Any multiple of it that is needed fits the counter."""


def _large_arguments(body: Block) -> list[SSAValue]:
    """The carried arrays, if they exceed the cache together."""
    arrays = [x for x in body.args if is_shaped(x.type) and shape_of(x)]
    sizes = {array: ranges_at(body).typical(shaped(array).bytes) for array in arrays}
    if sum(sizes.values()) <= PRIVATE_CACHE_BYTES:
        return []
    return [array for array in arrays if SMALL_RATIO * sizes[array] > max(sizes.values())]


def _cost_by_rows(body: Block, arrays: list[SSAValue]) -> int | None:
    """Of a trip, if each row of the arrays goes through all trips independently of the others.

    Otherwise None. A reduction over the rows does no harm, unless a later op on rows waits for it.
    """
    *ops, end = body.ops
    waiting, cost = set[SSAValue](), 0
    for _ in body.args:  # What waits may be passed on from one carried value to the next.
        dims, cost = dict.fromkeys(arrays, 0), 0
        for op in ops:
            cut = [(number, dims[x]) for number, x in enumerate(op.operands) if x in dims]
            if not waiting.isdisjoint(op.operands):
                if cut:
                    return None
                waiting.update(op.results)
            elif cut:
                assert isinstance(op, FactoredOp)
                factor_map = op.factor_maps()[0]
                factor, *others = {factor_map.operands[number][dim] for number, dim in cut}
                kind = FactorKind.WHOLE if others else factor_map.kind(factor)
                if kind is FactorKind.PARALLEL:
                    dims[op.results[0]] = factor_map.result.index(factor)
                elif kind is FactorKind.REDUCTION:
                    waiting.update(op.results)
                else:
                    return None
                is_free = isinstance(op, TraceOp) and not op.computes()
                cost += 1 if is_cheap(op) else 0 if is_free else COSTLY_OP
        for argument, value in zip(body.args[1:], end.operands):
            if value in waiting:
                waiting.add(argument)
            elif argument in arrays and dims.get(value) != 0:
                return None
    return cost


def _factor(loop: scf.ForOp) -> int:
    body, step = loop.body.block, constant_integer(loop.step)
    *ops, _ = body.ops
    if loop.step.type not in (INDEX, builtin.i64) or step is None or not 0 < step <= MOST_STEP:
        return 1
    if not all(isinstance(op, TraceOp | ItemOp | FromScalarOp) or is_scalar_op(op) for op in ops):
        return 1
    if not (arrays := _large_arguments(body)) or not (cost := _cost_by_rows(body, arrays)):
        return 1
    return min(MOST_COST // cost, MOST_TRIPS)


def unroll(loop: scf.ForOp, factor: int) -> None:
    """Put a loop before it that takes `factor` trips at a time. It keeps those left over."""
    build, step, body = (
        builder_before(loop, ScalarBuilder),
        constant_integer(loop.step),
        loop.body.block,
    )
    assert step is not None
    stride = build.constant_like(factor * step, loop.step)
    if (trips := trip_count(loop)) is None:
        span = build.apply("arith.subi", build.apply("arith.maxsi", loop.ub, loop.lb), loop.lb)
        whole = build.apply("arith.subi", span, build.apply("arith.remui", span, stride))
        middle = build.apply("arith.addi", loop.lb, whole)
    else:
        first, limit = constant_integer(loop.lb), constant_integer(loop.ub)
        assert first is not None and limit is not None
        middle = build.constant_like(min(first + trips // factor * factor * step, limit), loop.lb)
    block = Block(arg_types=body.arg_types)
    unrolled = build.insert(scf.ForOp(loop.lb, middle, stride, loop.iter_args, block))
    inner, (counter, *carried) = ScalarBuilder(block, loop.location), block.args
    *ops, end = body.ops
    for trip in range(factor):
        ahead = inner.apply("arith.addi", counter, inner.constant_like(trip * step, counter))
        values = dict[SSAValue, SSAValue](zip(body.args, (ahead, *carried)))
        block.add_ops(op.clone(values) for op in ops)
        carried = [values.get(value, value) for value in end.operands]
    inner.create(scf.YieldOp, carried)
    drop_unused_ops(block)
    loop.operands = [middle, loop.ub, loop.step, *unrolled.results]


@dataclass(frozen=True)
class UnrollLoopsPass(ModulePass):
    """Unrolls each `scf.for` on tensors whose trips would otherwise wait for memory.

    That is one whose carried arrays exceed a core's cache, and whose body is cheap and treats their
    rows independently. The factor is the larger the cheaper the body is. Loops with smaller factors
    follow for the remaining trips, so the bounds may be known only at run time.
    """

    name = "cpu-unroll-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        loops = [x for x in with_nested(*tensor_functions(op)) if isinstance(x, scf.ForOp)]
        for loop in loops:
            factor = _factor(loop)
            while factor > 1:
                if (trips := trip_count(loop)) is None or trips >= factor:
                    unroll(loop, factor)
                factor //= REMAINDER_RATIO
            if trip_count(loop) == 0 and _factor(loop) > 1:
                Rewriter.replace_op(loop, (), loop.iter_args)
