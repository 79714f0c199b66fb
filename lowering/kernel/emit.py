"""Emits the vector code of one `kernel.map`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from xdsl.dialects import arith, builtin
from xdsl.dialects.utils import FastMathFlag
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.utils.type import get_element_type_or_self

from ...dialects import kernel
from ...dialects.kernel_tasks import FailOp
from ...dialects.scalar_builder import CONVERSIONS, INDEX, bit_width
from ...dialects.shaped import BufferType
from ...dialects.simd import lanes_of, with_lanes
from .code import Code, Number, Values
from .nest import Nest
from .stages import Level, Stages, Sweep
from .tasks import Task

SUM_BLOCK = 128
"""Float sums restart after this many steps, and after this many such blocks, and gather the
pieces in f64. That bounds the error about as NumPy's pairwise summation does."""

FASTMATH = arith.FastMathFlagsAttr(
    frozenset(map(FastMathFlag, ("arcp", "contract", "afn", "reassoc", "nsz")))
)


@dataclass
class _Scope:
    code: Code
    coordinates: dict[int, Number]
    """Of the loops that this scope enters."""
    mask: SSAValue | None = None
    values: dict[SSAValue, SSAValue] = field(default_factory=dict[SSAValue, SSAValue])
    splats: dict[SSAValue, SSAValue] = field(default_factory=dict[SSAValue, SSAValue])
    offsets: dict[int, Number] = field(default_factory=dict[int, Number])


class Emitter:
    """Each value is emitted on demand in the outermost scope that its level allows."""

    def __init__(self, op: kernel.MapOp, nest: Nest, fastmath: bool, task: Task) -> None:
        self.op, self.nest, self.fastmath, self.task = op, nest, fastmath, task
        self.stages = Stages(op, nest)
        self.stash = self.stages.stash()
        self.scopes = {Level.FUNCTION: _Scope(task.code, {})}

    def emit(self) -> None:
        self.task.code.loop(self.task.begin, self.task.end, 1, (), self._item)

    def _item(self, code: Code, item: SSAValue, _: Values) -> Values:
        nest = self.nest
        coordinates = dict(enumerate(code.unravel(item, [self.task.number(n) for n in nest.grid])))
        if not nest.lanes_are_rows:
            self.scopes[Level.ITEM] = _Scope(code, coordinates)
            self.scopes[Level.STRIP] = _Scope(code, {})
            return self._row()
        low = code.multiply(coordinates.pop(nest.lane_loop), nest.span)
        self.scopes[Level.ITEM] = _Scope(code, coordinates)

        def strip(code: Code, i: Number, mask: SSAValue | None, _: Values) -> Values:
            self.scopes[Level.STRIP] = _Scope(code, {nest.lane_loop: i}, mask)
            return self._row()

        return self._strips(code, low, nest.span, (), strip)

    def _strips(
        self,
        code: Code,
        low: Number,
        span: int | None,
        carried: Values,
        body: Callable[[Code, Number, SSAValue | None, Values], Values],
    ) -> Values:
        extent = self.task.number(self.nest.extents[self.nest.lane_loop])
        whole = isinstance(extent, int) and extent % self.nest.lanes == 0
        high = _block_end(code, low, span, extent)
        return code.strips(low, high, self.nest.lanes, carried, body, whole)

    def _row(self) -> Values:
        *sweeps, last = self.stages.sweeps
        for number, sweep in enumerate(sweeps):
            if any(sweep):
                self._sweep(number, sweep)
        self._evaluate(self.stages.wanted(last))
        self._finish(last, Level.STRIP)
        return ()

    def _sweep(self, number: int, sweep: Sweep) -> None:
        nest, row = self.nest, self.scopes[self.stages.row_level]
        names = [op.reduction.data for op in sweep.reductions]
        types = [with_lanes(op.result.type, nest.lanes) for op in sweep.reductions]
        wide_types = [
            with_lanes(builtin.f64, nest.lanes)
            if (n, op.result.type) == ("sum", builtin.f32)
            else t
            for n, op, t in zip(names, sweep.reductions, types)
        ]
        last = len(nest.extents) - 1

        def innermost(
            code: Code, outer: dict[int, Number], low: Number, span: int | None
        ) -> Values:
            def step(code: Code, i: Number, mask: SSAValue | None, partials: Values) -> Values:
                self.scopes[Level.SWEEP] = _Scope(code, {**outer, last: i}, mask)
                return self._step(number, sweep, partials)

            empty = [code.identity(name, type_) for name, type_ in zip(names, types)]
            if not nest.lanes_are_rows:
                return self._strips(code, low, span, empty, step)
            high = _block_end(code, low, span, self.task.number(nest.extents[last]))
            return code.loop(low, high, 1, empty, lambda c, i, old: step(c, i, row.mask, old))

        def gather(
            code: Code,
            low: Number,
            high: Number,
            step: int,
            inner: Callable[[Code, Number], Values],
        ) -> Values:
            def add(code: Code, i: SSAValue, totals: Values) -> Values:
                partials = [_as(code, p, t.type) for p, t in zip(inner(code, i), totals)]
                return list(map(code.combine, names, totals, partials))

            empty = [code.identity(name, type_) for name, type_ in zip(names, wide_types)]
            return code.loop(low, high, step, empty, add)

        def descend(code: Code, outer: dict[int, Number]) -> Values:
            loop = nest.batch + len(outer)
            end = self.task.number(nest.extents[loop])
            if loop < last:
                return gather(code, 0, end, 1, lambda c, i: descend(c, {**outer, loop: i}))
            span, extent = (
                SUM_BLOCK * (1 if nest.lanes_are_rows else nest.lanes),
                nest.extents[last],
            )
            if "sum" not in names or (isinstance(extent, int) and extent <= span):
                return innermost(code, outer, 0, None)

            def blocks(code: Code, low: Number, size: int | None) -> Values:
                high = _block_end(code, low, size, end)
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
        if self.stash is not None:
            value, first, output = self.stash
            stream = self.stages.output_stream(output)
            if number > first:
                scope.values[value] = self._read(stream, value.type)
            elif number == first:
                self._evaluate([value])
                self._write(stream, value, scope)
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

            def fail(code: Code, check: kernel.CheckOp = check) -> Values:
                code.create(FailOp, (), None, **check.properties).location = check.location
                return ()

            code.when(code.apply("arith.xori", passed, code.constant_like(1, passed)), (), fail)
        for output in sweep.outputs:
            self._write(self.stages.output_stream(output), self.op.yielded[output], scope)

    def _scope_of(self, value: SSAValue) -> _Scope:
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

    def _compute(self, value: SSAValue, scope: _Scope) -> SSAValue:
        code, op = scope.code, value.owner
        lanes = self.nest.lanes if self.stages.variations[value].is_vector else None
        if not isinstance(op, Operation):
            return self._read(self.stages.stream_of[value], value.type)
        code.location = op.location
        if isinstance(op, kernel.IndexOp):
            stream = self.stages.stream_of[value]
            return code.integers(self._offset(stream), self._lane_stride(stream), lanes)
        if isinstance(op, kernel.LoadOp):
            return self._look_up(op, scope, lanes)
        operands = [self._value(v) if lanes is None else self._vector(v) for v in op.operands]
        match op:
            case arith.CmpfOp():
                return code.compare(
                    arith.CMPF_COMPARISON_OPERATIONS[op.predicate.value.data], *operands
                )
            case arith.CmpiOp():
                return code.compare(
                    arith.CMPI_COMPARISON_OPERATIONS[op.predicate.value.data], *operands
                )
            case arith.SelectOp():
                return code.select(*operands)
            case arith.DivSIOp() | arith.DivUIOp() | arith.RemSIOp() | arith.RemUIOp():
                return code.apply(op.name, operands[0], _harmless_divisor(code, op.name, *operands))
            case _ if op.name in CONVERSIONS:
                return code.convert(CONVERSIONS[op.name], operands[0], value.type)
            case _:
                properties = dict(op.properties)
                if self.fastmath and "fastmath" in properties:
                    properties["fastmath"] = FASTMATH
                return code.value(type(op), operands, with_lanes(value.type, lanes), **properties)

    def _lane_stride(self, stream: int) -> Number:
        return self.task.number(self.nest.streams[stream].strides[self.nest.lane_loop])

    def _offset(self, number: int) -> Number:
        stream = self.nest.streams[number]
        offset = self.task.number(stream.offset)
        for level in range(Level.ITEM, self.stages.of_stream(number).level + 1):
            scope = self.scopes[Level(level)]
            if number not in scope.offsets:
                for loop, coordinate in scope.coordinates.items():
                    distance = scope.code.multiply(
                        coordinate, self.task.number(stream.strides[loop])
                    )
                    offset = scope.code.add(offset, distance)
                scope.offsets[number] = offset
            offset = scope.offsets[number]
        return offset

    def _read(self, stream: int, type_: Attribute) -> SSAValue:
        level, is_vector, _ = self.stages.of_stream(stream)
        scope, lanes = self.scopes[level], self.nest.lanes if is_vector else None
        memory, offset = self.task.memories[stream], self._offset(stream)
        stored = scope.code.read(memory, offset, lanes, self._lane_stride(stream), scope.mask)
        return _from_memory(scope.code, stored, type_)

    def _write(self, stream: int, value: SSAValue, scope: _Scope) -> None:
        emitted = (
            self._vector(value) if self.stages.of_stream(stream).is_vector else self._value(value)
        )
        memory, offset = self.task.memories[stream], self._offset(stream)
        stored = _to_memory(scope.code, emitted)
        scope.code.write(stored, memory, offset, self._lane_stride(stream), scope.mask)

    def _look_up(self, op: kernel.LoadOp, scope: _Scope, lanes: int | None) -> SSAValue:
        code, stream = scope.code, self.stages.stream_of[op.inputs[0]]
        column = self.nest.streams[stream].column
        assert column is not None
        length, spacing = map(self.task.number, column)
        memory, offset, stride = (
            self.task.memories[stream],
            self._offset(stream),
            self._lane_stride(stream),
        )
        index = self._value(op.inputs[1])
        own_lanes = lanes_of(index.type)
        inside = code.compare("ult", index, code.integers(length, 0, own_lanes))
        distance = code.apply("arith.muli", index, code.integers(spacing, 0, own_lanes))
        if own_lanes is None:
            offset = code.add(offset, code.cast_index(distance, INDEX))
        else:
            offset = code.apply("arith.addi", code.integers(offset, stride, lanes), distance)
        fill = code.splat(_to_memory(code, self._value(op.inputs[2])), lanes)
        if lanes is None:
            (stored,) = code.when(inside, [fill], lambda code: [code.read(memory, offset)])
        else:
            mask = code.splat(inside, lanes)
            if scope.mask is not None:
                mask = code.apply("arith.andi", mask, scope.mask)
            stored = code.read(memory, offset, lanes, stride, mask, fill)
        return _from_memory(code, stored, op.result.type)


def _harmless_divisor(code: Code, name: str, dividend: SSAValue, divisor: SSAValue) -> SSAValue:
    """1 where the division would end the process, as it can even in a lane beyond the tail."""
    traps = code.compare("eq", divisor, code.constant_like(0, divisor))
    if name.endswith("si"):
        lowest = code.constant_like(1 << (bit_width(dividend.type) - 1), dividend)
        flips = code.compare("eq", divisor, code.constant_like(-1, divisor))
        overflows = code.apply("arith.andi", code.compare("eq", dividend, lowest), flips)
        traps = code.apply("arith.ori", traps, overflows)
    return code.select(traps, code.constant_like(1, divisor), divisor)


def _block_end(code: Code, low: Number, span: int | None, extent: Number) -> Number:
    if span is None:
        return extent
    if isinstance(low, int) and isinstance(extent, int):
        return min(low + span, extent)
    return code.compute("minsi", code.add(low, span), extent)


def _as(code: Code, value: SSAValue, type_: Attribute) -> SSAValue:
    """Move a sum between f32 and f64."""
    element = get_element_type_or_self(type_)
    if get_element_type_or_self(value.type) == element:
        return value
    return code.convert("fpext" if element == builtin.f64 else "fptrunc", value, element)


def _to_memory(code: Code, value: SSAValue) -> SSAValue:
    is_bool = get_element_type_or_self(value.type) == builtin.i1
    return code.convert("zext", value, builtin.i8) if is_bool else value


def _from_memory(code: Code, stored: SSAValue, type_: Attribute) -> SSAValue:
    return (
        code.compare("ne", stored, code.constant_like(0, stored)) if type_ == builtin.i1 else stored
    )
