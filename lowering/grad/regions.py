"""Goes back through a loop or a branch, with another one that mirrors it.

The *backward* op carries a cotangent for each useful value that the *forward* op carries, and a
running total for each that it captures:

    %y = scf.for %i ... iter_args(%u = %x) {      %dx, %dw = scf.for ... iter_args(%dv, %total) {
      %v = trace.multiply %u, %w                    %du = trace.multiply %dv, %w
      scf.yield %v                                  %more = %total + %dv * %u
    }                                               scf.yield %du, %more
                                                  }

At first its blocks use forward values such as `%u` directly. Once the outermost backward op is
complete, `residuals.py` brings those to it.
"""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from xdsl.dialects import builtin, scf
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from ...dialects.dist.ops import declared_meshes
from ...dialects.simd.builder import ScalarBuilder
from ...dialects.stack.ops import is_stack
from ...dialects.support.control_flow import (
    DataFlowEdge,
    RegionOp,
    data_flow_edges,
    inner_blocks,
    used_values,
)
from ...dialects.support.shaped import DistTensorType, Shaped, dist_type, shape_of, tensor_type
from ...dialects.trace.builder import TraceBuilder
from ...dialects.trace.cotangents import cotangent_dtype
from ..rewriting import builder_before
from ..trace.carrying import carry_through
from ..trace.redundancy import drop_unused_ops
from .residuals import Residuals

Pairs = Iterable[tuple[SSAValue, SSAValue]]
"""Values with their cotangents."""
ThroughOps = Callable[[TraceBuilder, list[Operation], Pairs, list[SSAValue]], list[SSAValue]]
"""A sweep: from some cotangents, back through these ops, to the cotangents of some variables."""


def cotangent_type(value: SSAValue) -> Attribute:
    """It lies as the value does, once that is reduced."""
    if is_stack(value):
        return value.type
    tensor = Shaped(shape_of(value), cotangent_dtype(value))
    if not isinstance(value.type, DistTensorType):
        return tensor_type(*tensor)
    return dist_type(tensor, value.type.data.mesh, value.type.data.placement.reduced())


class _Mirror(NamedTuple):
    forward: Block
    backward: Block
    counters: SSAValue | None = None
    """In an `scf.for`, the sum of the two blocks' counters."""


class Nest:
    """The outermost loop or branch that a sweep goes back through, with those inside it."""

    def __init__(self) -> None:
        self.mirrors: list[_Mirror] = []
        """Each comes after those inside it."""
        self.whiles: list[tuple[Operation, Operation]] = []
        """Forward loops, with the backward ones whose last operand must be their count of trips."""

    def finish(self, forward: Operation, backward: Operation) -> None:
        """Have the forward op save the residuals.

        A stack cannot pass between blocks that run at different rates, or between the stages of a
        function on several meshes. There a copy of the op runs just before the backward one.
        """
        values, blocks = dict[SSAValue, SSAValue](), dict[Block, Block]()
        if forward.parent is not backward.parent or declared_meshes(backward)[1:]:
            forward = _repeated(forward, backward, values, blocks)
            for op in backward.walk():
                op.operands = [values.get(operand, operand) for operand in op.operands]
        for loop, mirror in self.whiles:
            body = loop.regions[1].block
            mirror.operands = [*mirror.operands[:-1], _counted_trips(blocks.get(body, body))]
        residuals = Residuals(forward, backward)
        for old, new, counters in self.mirrors:
            drop_unused_ops(new)
            residuals.supply(blocks.get(old, old), new, counters)


def _repeated(
    op: Operation, before: Operation, values: dict[SSAValue, SSAValue], blocks: dict[Block, Block]
) -> Operation:
    """A copy of the op, after copies of those that make the stacks that it uses."""
    for stack in filter(is_stack, used_values(op)):
        if stack not in values and isinstance(stack.owner, Operation):
            _repeated(stack.owner, before, values, blocks)
    assert before.parent is not None
    before.parent.insert_op_before(copy := op.clone(values, blocks), before)
    return copy


def _counted_trips(body: Block) -> SSAValue:
    """A new result of the `scf.while` whose second region this is."""
    loop, end = body.parent_op(), body.last_op
    assert loop is not None and end is not None
    zero = builder_before(loop, ScalarBuilder).constant(0, builtin.i64)
    zero.name_hint = "trips"
    build = builder_before(end, ScalarBuilder)
    return carry_through(
        loop, zero, body, lambda n: build.apply("arith.addi", n, build.constant_like(1, n))
    )


class Reversal:
    """Builds the backward op of one loop or branch."""

    def __init__(
        self, op: RegionOp, useful: Container[SSAValue], nest: Nest, through_ops: ThroughOps
    ) -> None:
        self.op, self.nest, self.through_ops = op, nest, through_ops
        self.edges = [
            edge for edge in data_flow_edges(op) if any(x in useful for x in edge.targets)
        ]
        self.captured = [
            x for x in dict.fromkeys(used_values(op)[len(op.operands) :]) if x in useful
        ]
        self.results = [x for edge in self.edges for x in edge.targets if x.owner is op]
        """The forward results whose cotangents the backward op starts from."""
        self.operands = _sources(self.edges, op)

    def emit(
        self, build: TraceBuilder, cotangents: list[SSAValue], totals: Mapping[SSAValue, SSAValue]
    ) -> Operation:
        """`cotangents` are those of `results`. `totals` has the captured values' so far.

        In a branch, a total may be missing. The backward op gives the cotangents of `operands`, and
        then the new totals.
        """
        if isinstance(op := self.op, scf.IfOp):
            return self._branch(op, build, cotangents, totals)
        firsts = [*cotangents, *(totals[value] for value in self.captured)]
        if isinstance(op, scf.ForOp):
            return self._for(op, build, firsts)
        return self._while(op, build, firsts)

    def _arguments(self, block: Block) -> list[SSAValue]:
        """Those whose cotangents the backward block passes on, and then the captured values."""
        carried = [x for edge in self.edges for x in edge.targets if x.owner is block]
        return [*carried, *self.captured]

    def _types(self, block: Block) -> list[Attribute]:
        return list(map(cotangent_type, self._arguments(block)))

    def _create(
        self,
        build: TraceBuilder,
        operands: Sequence[SSAValue],
        types: Sequence[Attribute],
        blocks: Sequence[Block],
    ) -> Operation:
        """It is inserted before it is filled, as rules find meshes through the module."""
        regions = [Region(block) for block in blocks]
        return build.insert(
            type(self.op).create(operands=operands, result_types=types, regions=regions)
        )

    def _sweep(
        self,
        mirror: _Mirror,
        cotangents: Sequence[SSAValue],
        totals: Mapping[SSAValue, SSAValue] | None = None,
    ) -> list[SSAValue]:
        """Without `totals`, those follow the cotangents of what the forward block passes on."""
        *ops, end = mirror.forward.ops
        pairs = list(zip(_sources(self.edges, end), cotangents))
        if totals is None:
            totals = dict(zip(self.captured, cotangents[len(pairs) :], strict=True))
        build = TraceBuilder(mirror.backward, self.op.location)
        variables = self._arguments(mirror.forward)
        found = self.through_ops(build, ops, [*totals.items(), *pairs], variables)
        self.nest.mirrors.append(mirror)
        return found

    def _branch(
        self,
        op: scf.IfOp,
        build: TraceBuilder,
        cotangents: list[SSAValue],
        totals: Mapping[SSAValue, SSAValue],
    ) -> Operation:
        arms, types = [Block(), Block()], list(map(cotangent_type, self.captured))
        backward = self._create(build, [op.cond], types, arms)
        for forward, arm in zip(inner_blocks(op), arms, strict=True):
            found = self._sweep(_Mirror(forward, arm), cotangents, totals)
            TraceBuilder(arm, op.location).create(scf.YieldOp, found)
        return backward

    def _for(self, op: scf.ForOp, build: TraceBuilder, firsts: list[SSAValue]) -> Operation:
        """It has the same bounds, and so as many trips. The forward counter is their reflection."""
        forward, outer = op.body.block, ScalarBuilder(build.builder, op.location)
        span = outer.apply("arith.subi", op.ub, op.lb)
        reach = outer.apply("arith.subi", span, outer.constant_like(1, span))
        last = outer.apply("arith.subi", reach, outer.apply("arith.remui", reach, op.step))
        counters = outer.apply("arith.addi", op.lb, outer.apply("arith.addi", op.lb, last))
        body = Block(arg_types=[op.lb.type, *(types := self._types(forward))])
        backward = self._create(build, [op.lb, op.ub, op.step, *firsts], types, [body])
        found = self._sweep(_Mirror(forward, body, counters), body.args[1:])
        ScalarBuilder(body, op.location).create(scf.YieldOp, found)
        return backward

    def _while(self, op: scf.WhileOp, build: TraceBuilder, firsts: list[SSAValue]) -> Operation:
        """The first region ran first and last, so each backward region mirrors its namesake."""
        before, after = inner_blocks(op)
        first = Block(arg_types=[*self._types(after), builtin.i64])
        second = Block(arg_types=[*self._types(before), builtin.i64])
        unknown = ScalarBuilder(build.builder, op.location).constant(0, builtin.i64)
        backward = self._create(build, [*firsts, unknown], second.arg_types, [first, second])
        self.nest.whiles.append((op, backward))

        *cotangents, left = first.args
        found = self._sweep(_Mirror(before, first), cotangents)
        inner = ScalarBuilder(first, op.location)
        goes_on = inner.compare("ne", left, inner.constant_like(0, left))
        inner.create(scf.ConditionOp, [goes_on, *found, left])

        *cotangents, left = second.args
        found = self._sweep(_Mirror(after, second), cotangents)
        inner = ScalarBuilder(second, op.location)
        fewer = inner.apply("arith.subi", left, inner.constant_like(1, left))
        inner.create(scf.YieldOp, [*found, fewer])
        return backward


def _sources(edges: Sequence[DataFlowEdge], op: Operation) -> list[SSAValue]:
    """The operands of a loop or a terminator that lie on these edges."""
    return [source.value for edge in edges for source in edge.sources if source.op is op]
