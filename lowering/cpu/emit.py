"""Emits the vector code of one `kernel.map`."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.utils.type import get_element_type_or_self

from ...dialects.kernel import ops as kernel
from ...dialects.kernel.tasks import FailOp
from ...dialects.simd.ops import lanes_of, with_lanes
from ...dialects.support.shaped import BufferType
from .code import TaskBuilder
from .lanewise import from_memory, lanewise, to_memory
from .loops import Number, Strip, Values
from .machine import Cpu
from .nest import BLOCK_SIDE, Nest
from .stages import Level, Stages, Sweep
from .streams import Scope, Streams
from .tasks import Task

SUM_BLOCK = 128
"""Float sums restart after this many steps, and after this many such blocks, and gather the
pieces in f64. That bounds the error about as NumPy's pairwise summation does."""


class _Emitter:
    """Each value is emitted on demand in the outermost scope that its level allows."""

    def __init__(self, op: kernel.MapOp, nest: Nest, cpu: Cpu, fastmath: bool, task: Task) -> None:
        self.op, self.nest, self.fastmath, self.task = op, nest, fastmath, task
        self.stages, code = Stages(op, nest), task.code
        self.scopes = {Level.FUNCTION: Scope(code, {})}
        self.stash: dict[SSAValue, tuple[int, SSAValue]] = {}
        """For each value that is kept between sweeps, the first of them, and its scratch."""
        for value, first in self.stages.stashed().items():
            steps = task.number(nest.extents[-1])
            count = (code.multiply if nest.lanes_are_rows else code.add)(steps, nest.lanes)
            self.stash[value] = first, code.scratch(value.type, count)
        self.streams = Streams(self.stages, cpu, task, self.scopes)

    def item(self, code: TaskBuilder, item: SSAValue) -> None:
        nest = self.nest
        coordinates = dict(enumerate(code.unravel(item, [self.task.number(n) for n in nest.grid])))
        if not nest.lanes_are_rows:
            self.scopes[Level.ITEM] = Scope(code, coordinates)
            self.scopes[Level.STRIP] = Scope(code, {})
            self._row()
            return
        low = code.multiply(coordinates.pop(nest.lane_loop), nest.span)
        if nest.block_loop is None:
            self._span(code, coordinates, low)
        else:
            self._block(code, coordinates, low, nest.block_loop)

    def _block(
        self, code: TaskBuilder, coordinates: dict[int, Number], low: Number, loop: int
    ) -> None:
        nest, number = self.nest, self.task.number
        top = code.multiply(coordinates[loop], BLOCK_SIDE)
        corner = {**coordinates, loop: top, nest.lane_loop: low}
        height, width = (
            code.least(code.subtract(number(nest.extents[side]), corner[side]), BLOCK_SIDE)
            for side in (loop, nest.lane_loop)
        )
        self.streams.transpose_block(code, corner, height, width)
        with code.each(0, height) as i:
            self.streams.block_row = code.subtract(code.multiply(i, BLOCK_SIDE), low)
            self._span(code, {**coordinates, loop: code.add(top, i)}, low)

    def _span(self, code: TaskBuilder, coordinates: dict[int, Number], low: Number) -> None:
        self.scopes[Level.ITEM] = Scope(code, coordinates)

        def strip(code: TaskBuilder, i: Number, mask: SSAValue | None, _: Values) -> Values:
            self.scopes[Level.STRIP] = Scope(code, {self.nest.lane_loop: i}, mask)
            if len(self.nest.extents) == self.nest.batch:
                self.streams.prefetch(self.scopes[Level.STRIP], 0)
            self.streams.regroup(inputs=True)
            self._row()
            self.streams.regroup(inputs=False)
            return ()

        self._strips(code, low, self.nest.span, (), strip, writes=True)

    def _strips(
        self,
        code: TaskBuilder,
        low: Number,
        span: int | None,
        carried: Values,
        body: Strip[TaskBuilder],
        writes: bool,
    ) -> Values:
        nest = self.nest
        extent = self.task.number(nest.extents[nest.lane_loop])
        high = code.block_end(low, span, extent)
        if writes and nest.bypass is not None and nest.bypass.peel is not None:
            start = code.add(self.streams.offset(nest.bypass.streams[0], Level.ITEM), low)
            head = code.compute("andi", code.subtract(0, start), nest.bypass.peel - 1)
            return code.peeled_strips(low, high, head, nest.lanes, carried, body)
        whole = isinstance(extent, int) and extent % nest.lanes == 0
        return code.strips(low, high, nest.lanes, carried, body, whole)

    def _row(self) -> None:
        *sweeps, last = self.stages.sweeps
        for number, sweep in enumerate(sweeps):
            if any(sweep):
                self._sweep(number, sweep)
        self._evaluate(self.stages.wanted(last))
        self._finish(last, Level.STRIP)

    def _sweep(self, number: int, sweep: Sweep) -> None:
        nest, row = self.nest, self.scopes[self.stages.row_level]
        names = [op.reduction.data for op in sweep.reductions]
        types = [with_lanes(op.result.type, nest.lanes) for op in sweep.reductions]
        single, double = (with_lanes(type_, nest.lanes) for type_ in (builtin.f32, builtin.f64))
        wide_types = [double if (n, t) == ("sum", single) else t for n, t in zip(names, types)]
        last = len(nest.extents) - 1

        def innermost(
            code: TaskBuilder, outer: dict[int, Number], low: Number, span: int | None
        ) -> Values:
            def step(
                code: TaskBuilder, i: Number, mask: SSAValue | None, partials: Values
            ) -> Values:
                self.scopes[Level.SWEEP] = Scope(code, {**outer, last: i}, mask)
                return self._step(number, sweep, partials)

            empty = [code.identity(name, type_) for name, type_ in zip(names, types)]
            if not nest.lanes_are_rows:
                return self._strips(code, low, span, empty, step, bool(sweep.outputs))
            high = code.block_end(low, span, self.task.number(nest.extents[last]))
            return code.loop(low, high, 1, empty, lambda c, i, old: step(c, i, row.mask, old))

        def gather(
            code: TaskBuilder,
            low: Number,
            high: Number,
            step: int,
            inner: Callable[[TaskBuilder, Number], Values],
        ) -> Values:
            def add(code: TaskBuilder, i: SSAValue, totals: Values) -> Values:
                partials = [_as(code, p, t.type) for p, t in zip(inner(code, i), totals)]
                return list(map(code.combine, names, totals, partials))

            empty = [code.identity(name, type_) for name, type_ in zip(names, wide_types)]
            return code.loop(low, high, step, empty, add)

        def descend(code: TaskBuilder, outer: dict[int, Number]) -> Values:
            loop = nest.batch + len(outer)
            end = self.task.number(nest.extents[loop])
            if loop < last:
                return gather(code, 0, end, 1, lambda c, i: descend(c, {**outer, loop: i}))
            span = SUM_BLOCK * (1 if nest.lanes_are_rows else nest.lanes)
            extent = nest.extents[last]
            if "sum" not in names or (isinstance(extent, int) and extent <= span):
                return innermost(code, outer, 0, None)

            def blocks(code: TaskBuilder, low: Number, size: int | None) -> Values:
                high = code.block_end(low, size, end)
                return gather(code, low, high, span, lambda c, at: innermost(c, outer, at, span))

            run = span * SUM_BLOCK
            if isinstance(extent, int) and extent <= run:
                return blocks(code, 0, None)
            return gather(code, 0, end, run, lambda c, low: blocks(c, low, run))

        for op, name, total in zip(sweep.reductions, names, descend(row.code, {})):
            if not nest.lanes_are_rows:
                total = row.code.across_lanes(name, total)
            row.values[op.result] = _as(row.code, total, op.result.type)

    def _step(self, number: int, sweep: Sweep, partials: Values) -> Values:
        scope, wanted = self.scopes[Level.SWEEP], self.stages.wanted(sweep)
        self.streams.prefetch(scope, number)
        for value, (first, memory) in self.stash.items():
            (step,) = scope.coordinates.values()
            offset = scope.code.multiply(step, self.nest.lanes if self.nest.lanes_are_rows else 1)
            if number > first:
                scope.values[value] = scope.code.read(memory, offset, self.nest.lanes)
            elif number == first:
                self._evaluate([value], known=scope.values)
                scope.code.write(self._value(value), memory, offset)
        self._evaluate(wanted, known=scope.values)
        combined: list[SSAValue] = []
        for op, partial in zip(sweep.reductions, partials):
            updated = scope.code.combine(op.reduction.data, partial, self._vector(op.inputs[0]))
            if scope.mask is not None and not self.nest.lanes_are_rows:
                updated = scope.code.select(scope.mask, updated, partial)
            combined.append(updated)
        self._finish(sweep, Level.SWEEP)
        return combined

    def _finish(self, sweep: Sweep, level: Level) -> None:
        """Stores come after all loads, which is what makes an update in place safe."""
        scope = self.scopes[level]
        for check in sweep.checks:
            code, passed = scope.code, self._value(check.inputs[0])
            if lanes_of(passed.type) is not None:
                if scope.mask is not None:
                    passed = code.select(scope.mask, passed, code.constant_like(1, passed))
                passed = code.across_lanes("umin", passed)
            with code.only_if(code.apply("arith.xori", passed, code.constant_like(1, passed))):
                code.create(FailOp, (), None, **check.properties).location = check.location
        for output in sweep.outputs:
            stream, value = self.stages.output_stream(output), self.op.yielded[output]
            emitted = self._vector if self.stages.of_stream(stream).is_vector else self._value
            if (store := self.op.masked_store(output)) is None:
                self.streams.write(stream, emitted(value), scope)
            else:
                chosen, new = map(emitted, store)
                self.streams.write_where(stream, chosen, new, scope)

    def _scope_of(self, value: SSAValue) -> Scope:
        return self.scopes[self.stages.variations[value].level]

    def _value(self, value: SSAValue) -> SSAValue:
        return self._scope_of(value).values[value]

    def _vector(self, value: SSAValue) -> SSAValue:
        scope = self._scope_of(value)
        if value not in scope.splats:
            scope.splats[value] = scope.code.splat(scope.values[value], self.nest.lanes)
        return scope.splats[value]

    def _evaluate(self, wanted: Values, known: Iterable[SSAValue] = ()) -> None:
        needed = self.stages.needs(wanted, known)
        for value in (*self.op.body.block.args, *(v for op in self.stages.ops for v in op.results)):
            if value not in needed or isinstance(value.type, BufferType):
                continue
            scope = self._scope_of(value)
            if value not in scope.values:
                scope.values[value] = self._compute(value, scope)

    def _compute(self, value: SSAValue, scope: Scope) -> SSAValue:
        code, op = scope.code, value.owner
        lanes = self.nest.lanes if self.stages.variations[value].is_vector else None
        if not isinstance(op, Operation):
            return self.streams.read(self.stages.stream_of[value], value.type)
        code.location = op.location
        if isinstance(op, kernel.IndexOp):
            stream = self.stages.stream_of[value]
            return code.integers(self.streams.offset(stream), self.streams.stride(stream), lanes)
        if isinstance(op, kernel.LoadOp):
            return self._look_up(op, scope, lanes)
        operands = [self._value(v) if lanes is None else self._vector(v) for v in op.operands]
        return lanewise(code, op, operands, lanes, self.fastmath)

    def _look_up(self, op: kernel.LoadOp, scope: Scope, lanes: int | None) -> SSAValue:
        stream, position = self.stages.stream_of[op.inputs[0]], op.inputs[1]
        lookup = self.streams.lookup(stream, lanes, scope.mask)
        fill = scope.code.splat(to_memory(scope.code, self._value(op.inputs[2])), lanes)
        if isinstance(position.owner, kernel.IndexOp):
            linear = self.stages.stream_of[position]
            first, step = self.streams.offset(linear), self.streams.stride(linear)
            stored = lookup.along(scope.code, first, step, fill)
        else:
            stored = lookup.at(scope.code, self._value(position), fill)
        return from_memory(scope.code, stored, op.result.type)


def emit_map(op: kernel.MapOp, nest: Nest, cpu: Cpu, fastmath: bool, task: Task) -> None:
    task.each_item(_Emitter(op, nest, cpu, fastmath, task).item)


def _as(code: TaskBuilder, value: SSAValue, type_: Attribute) -> SSAValue:
    """Move a sum between f32 and f64."""
    element = get_element_type_or_self(type_)
    if get_element_type_or_self(value.type) == element:
        return value
    return code.convert("fpext" if element == builtin.f64 else "fptrunc", value, element)
