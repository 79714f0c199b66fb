"""Builds the `scf` ops for the loops and branches among a list of steps."""

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects import arith, builtin, scf
from xdsl.ir import Attribute, Block, SSAValue
from xdsl.ir import Region as IRRegion

from ...dialects.support.shaped import DistTensorType, shape_of, shaped, tensor_type
from ...dialects.trace.builder import TraceBuilder
from ...dialects.trace.scalars import FromScalarOp, ItemOp
from .nesting import LoopOperands, Nesting, Region, arms_of
from .steps import Step

_INDEX = builtin.IndexType()


def _unplaced(build: TraceBuilder, value: SSAValue) -> SSAValue:
    """What flows through a region has a plain type, so that the compiler chooses its placement."""
    if not isinstance(value.type, DistTensorType):
        return value
    return build.reshape(value, shape_of(value))


def _types(values: Sequence[SSAValue]) -> list[Attribute]:
    return [tensor_type(*shaped(value)) for value in values]


class RegionOps:
    def __init__(
        self,
        steps: Sequence[Step],
        nesting: Nesting,
        values: dict[int, Any],
        fill: Callable[[Region, TraceBuilder], None],
    ) -> None:
        """`fill` builds the steps of a region, and adds their results to `values`."""
        self._steps, self._nesting, self._values, self._fill = steps, nesting, values, fill

    def results_of(self, node: int, build: TraceBuilder) -> Sequence[SSAValue]:
        builders = {"if": self._if, "for": self._for, "while": self._while}
        return builders[self._steps[node][0].name](node, build)

    def _operands(self, nodes: Sequence[int], build: TraceBuilder) -> list[SSAValue]:
        return [_unplaced(build, self._values[node]) for node in nodes]

    def _yielding(self, region: Region, inner: TraceBuilder, nodes: Sequence[int]) -> None:
        location = inner.location
        self._fill(region, inner)
        inner.location = location
        inner.insert(scf.YieldOp(*self._operands(nodes, inner)))

    def _if(self, node: int, build: TraceBuilder) -> Sequence[SSAValue]:
        step, regions = self._steps[node], self._nesting.regions_of[node]
        condition, arms = self._values[step[1]], arms_of(step)
        if not any(region.nodes for region in regions):
            pairs = [(self._values[x], self._values[y]) for x, y in zip(*arms)]
            if not any(shape_of(x) for x, _ in pairs):
                return [build.where(condition, x, y) for x, y in pairs]
        blocks = Block(), Block()
        for region, block, arm in zip(regions, blocks, arms):
            self._yielding(region, TraceBuilder(block, build.location), arm)
        types = _types([self._values[x] for x in arms[0]])
        flag = build.value(ItemOp, [condition], builtin.i1)
        return build.insert(scf.IfOp(flag, types, [blocks[0]], [blocks[1]])).results

    def _for(self, node: int, build: TraceBuilder) -> Sequence[SSAValue]:
        step, (region,) = self._steps[node], self._nesting.regions_of[node]
        loop, start = LoopOperands.of(step), dict(step[0].properties)["start"]
        first, one = (
            build.insert(arith.ConstantOp(builtin.IntegerAttr(n, _INDEX))).result
            for n in (start, 1)
        )
        trips = build.value(ItemOp, [self._values[loop.control]], builtin.i64)
        end = build.value(arith.IndexCastOp, [trips], _INDEX)
        initial = self._operands(loop.initial, build)
        block = Block(arg_types=[_INDEX, *_types(initial)])
        inner = TraceBuilder(block, build.location)
        self._values.update(zip(loop.carried, block.args[1:]))
        for counter in (x for x in region.nodes if self._steps[x][0].name == "counter"):
            number = inner.value(arith.IndexCastOp, [block.args[0]], builtin.i64)
            type_ = builtin.TensorType(builtin.i64, ())
            self._values[counter] = inner.value(FromScalarOp, [number], type_)
        self._yielding(region, inner, loop.next)
        return build.insert(scf.ForOp(first, end, one, initial, block)).results

    def _while(self, node: int, build: TraceBuilder) -> Sequence[SSAValue]:
        loop, (first, second) = LoopOperands.of(self._steps[node]), self._nesting.regions_of[node]
        initial, handed_on = self._operands(loop.initial, build), self._nesting.handed_on(node)
        before = Block(arg_types=_types(initial))
        inner = TraceBuilder(before, build.location)
        self._values.update(zip(loop.carried, before.args))
        self._fill(first, inner)
        inner.location = build.location
        flag = inner.value(ItemOp, [self._values[loop.control]], builtin.i1)
        passed = self._operands(handed_on, inner)
        inner.insert(scf.ConditionOp(flag, *passed))
        after, outside = Block(arg_types=_types(passed)), dict(self._values)
        self._values.update(zip(handed_on, after.args))
        self._yielding(second, TraceBuilder(after, build.location), loop.next)
        self._values.update(outside)
        op = scf.WhileOp(initial, _types(passed), IRRegion(before), IRRegion(after))
        results = dict(zip(handed_on, build.insert(op).results))
        return [results[x] for x in loop.passed]
