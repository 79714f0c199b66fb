"""Emits the vector code of one `kernel.map`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import cast

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.utils.type import get_element_type_or_self

from ...dialects import kernel
from ...dialects.kernel_tasks import FailOp
from ...dialects.shaped import BufferType
from ...dialects.simd import lanes_of, with_lanes
from .code import Code, item_bytes
from .costs import MOST_SHUFFLED_STRIDE
from .cpu import LINE_BYTES, Cpu
from .lanewise import from_memory, lanewise, to_memory
from .lookups import Lookup
from .loops import Number, Values
from .nest import BLOCK_SIDE, Nest
from .stages import Level, Stages, Sweep
from .tasks import Task
from .transpose import Plane, Transposer

SUM_BLOCK = 128
"""Float sums restart after this many steps, and after this many such blocks, and gather the
pieces in f64. That bounds the error about as NumPy's pairwise summation does."""

PREFETCH_BYTES = 8192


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

    def __init__(self, op: kernel.MapOp, nest: Nest, cpu: Cpu, fastmath: bool, task: Task) -> None:
        self.op, self.nest, self.cpu, self.fastmath, self.task = op, nest, cpu, fastmath, task
        self.stages, code = Stages(op, nest), task.code
        self.scopes = {Level.FUNCTION: _Scope(code, {})}
        self.stash: dict[SSAValue, tuple[int, SSAValue]] = {}
        """For each value that is kept between sweeps, the first of them, and its scratch."""
        for value, first in self.stages.stashed().items():
            steps = task.number(nest.extents[-1])
            count = (code.multiply if nest.lanes_are_rows else code.add)(steps, nest.lanes)
            self.stash[value] = first, code.scratch(value.type, count)
        self.blocks = {
            stream: Transposer(
                code, get_element_type_or_self(task.memories[stream].type), cpu, BLOCK_SIDE**2
            )
            for stream in nest.transposed
        }
        self.columns = {
            stream: code.scratch(
                get_element_type_or_self(task.memories[stream].type),
                self._row_length() * nest.lanes,
            )
            for stream in nest.interleaved
        }
        self.block_row: Number = 0
        self.bypasses = self._whether_to_bypass()
        if nest.bypass:
            self.spare = code.scratch(
                get_element_type_or_self(task.memories[nest.bypass.streams[0]].type), nest.lanes
            )

    def _whether_to_bypass(self) -> SSAValue | None:
        if (bypass := self.nest.bypass) is None:
            return None
        code = self.task.code
        faults = code.index(code.subtract(1, self.task.number(bypass.wanted)))
        for stream in bypass.streams:
            excess = code.compute("andi", code.address(self.task.memories[stream]), LINE_BYTES - 1)
            faults = code.compute("ori", faults, excess)
        return code.compare("eq", faults, code.index(0))

    def emit(self) -> None:
        self.task.code.each(self.task.begin, self.task.end, 1, self._item)

    def _item(self, code: Code, item: SSAValue) -> None:
        nest = self.nest
        coordinates = dict(enumerate(code.unravel(item, [self.task.number(n) for n in nest.grid])))
        if not nest.lanes_are_rows:
            self.scopes[Level.ITEM] = _Scope(code, coordinates)
            self.scopes[Level.STRIP] = _Scope(code, {})
            self._row()
            return
        low = code.multiply(coordinates.pop(nest.lane_loop), nest.span)
        if nest.block_loop is None:
            self._span(code, coordinates, low)
        else:
            self._block(code, coordinates, low, nest.block_loop)

    def _block(self, code: Code, coordinates: dict[int, Number], low: Number, loop: int) -> None:
        nest, number = self.nest, self.task.number
        top = code.multiply(coordinates[loop], BLOCK_SIDE)
        corner = {**coordinates, loop: top, nest.lane_loop: low}
        height, width = (
            code.least(code.subtract(number(nest.extents[own]), corner[own]), BLOCK_SIDE)
            for own in (loop, nest.lane_loop)
        )
        for stream, transposer in self.blocks.items():
            offset, strides, _ = nest.streams[stream]
            offset = code.moved(
                number(offset), corner.values(), (number(strides[k]) for k in corner)
            )
            source = Plane(self.task.memories[stream], offset, self._lane_stride(stream))
            transposer.copy(code, source, width, height, BLOCK_SIDE)

        def row(code: Code, i: SSAValue) -> None:
            self.block_row = code.subtract(code.multiply(i, BLOCK_SIDE), low)
            self._span(code, {**coordinates, loop: code.add(top, i)}, low)

        code.each(0, height, 1, row)

    def _span(self, code: Code, coordinates: dict[int, Number], low: Number) -> None:
        self.scopes[Level.ITEM] = _Scope(code, coordinates)

        def strip(code: Code, i: Number, mask: SSAValue | None, _: Values) -> Values:
            self.scopes[Level.STRIP] = _Scope(code, {self.nest.lane_loop: i}, mask)
            if len(self.nest.extents) == self.nest.batch:
                self._prefetch(self.scopes[Level.STRIP], 0)
            staged = list(self.columns) if mask is None else []
            inputs = self.op.input_count.data
            for stream in (stream for stream in staged if stream < inputs):
                self._regroup(code, stream, is_input=True)
            self._row()
            for stream in (stream for stream in staged if stream >= inputs):
                self._regroup(code, stream, is_input=False)
            return ()

        self._strips(code, low, self.nest.span, (), strip, writes=True)

    def _row_length(self) -> int:
        return cast(int, self.nest.extents[-1])

    def _regroup(self, code: Code, stream: int, is_input: bool) -> None:
        """Move a strip's short rows between memory and scratch, where each column is a vector."""
        places = [
            (self.task.memories[stream], self._offset(stream, Level.STRIP)),
            (self.columns[stream], 0),
        ]
        sides = [self.nest.lanes, self._row_length()]
        (source, target), (rows, columns) = (x if is_input else x[::-1] for x in (places, sides))
        block = code.read(*source, rows * columns)
        picks = (row * columns + column for column in range(columns) for row in range(rows))
        code.write(code.shuffle(block, block, picks), *target)

    def _staged(self, stream: int, scope: _Scope) -> tuple[SSAValue, Number] | None:
        """Where scratch holds the stream's vector, if it does."""
        if stream in self.blocks:
            return self.blocks[stream].target, scope.code.add(
                self.block_row, scope.coordinates[self.nest.lane_loop]
            )
        if stream in self.columns and scope.mask is None:
            return self.columns[stream], scope.code.multiply(
                *scope.coordinates.values(), self.nest.lanes
            )
        return None

    def _strips(
        self,
        code: Code,
        low: Number,
        span: int | None,
        carried: Values,
        body: Callable[[Code, Number, SSAValue | None, Values], Values],
        writes: bool,
    ) -> Values:
        nest = self.nest
        extent = self.task.number(nest.extents[nest.lane_loop])
        high = code.block_end(low, span, extent)
        if writes and nest.bypass is not None and nest.bypass.peel is not None:
            start = code.add(self._offset(nest.bypass.streams[0], Level.ITEM), low)
            head = code.compute("andi", code.subtract(0, start), nest.bypass.peel - 1)
            return code.peeled_strips(low, high, head, nest.lanes, carried, body)
        whole = isinstance(extent, int) and extent % nest.lanes == 0
        return code.strips(low, high, nest.lanes, carried, body, whole)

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
                return self._strips(code, low, span, empty, step, bool(sweep.outputs))
            high = code.block_end(low, span, self.task.number(nest.extents[last]))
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
        self._prefetch(scope, number)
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

    def _prefetch(self, scope: _Scope, sweep: int) -> None:
        """The first sweep looks a little ahead, unless a costly one can fetch the next row."""
        nest = self.nest
        fetches_rows = self.stages.costly_sweep is not None and nest.batch and nest.has_short_rows
        if scope.mask is not None or sweep != (self.stages.costly_sweep if fetches_rows else 0):
            return
        for stream in nest.prefetched:
            memory = self.task.memories[stream]
            ahead = PREFETCH_BYTES // item_bytes(memory)
            if fetches_rows:
                ahead = self.task.number(nest.streams[stream].strides[nest.batch - 1])
            scope.code.prefetch(memory, scope.code.add(self._offset(stream), ahead), nest.lanes)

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
        return lanewise(code, op, operands, lanes, self.fastmath)

    def _lane_stride(self, stream: int) -> Number:
        return self.task.number(self.nest.streams[stream].strides[self.nest.lane_loop])

    def _offset(self, number: int, innermost: Level = Level.SWEEP) -> Number:
        stream = self.nest.streams[number]
        offset = self.task.number(stream.offset)
        for level in range(Level.ITEM, min(self.stages.of_stream(number).level, innermost) + 1):
            scope = self.scopes[Level(level)]
            if number not in scope.offsets:
                strides = (self.task.number(stream.strides[loop]) for loop in scope.coordinates)
                scope.offsets[number] = scope.code.moved(
                    offset, scope.coordinates.values(), strides
                )
            offset = scope.offsets[number]
        return offset

    def _read(self, stream: int, type_: Attribute) -> SSAValue:
        level, is_vector, _ = self.stages.of_stream(stream)
        scope, lanes = self.scopes[level], self.nest.lanes if is_vector else None
        if (place := self._staged(stream, scope)) is not None:
            return from_memory(scope.code, scope.code.read(*place, lanes, 1, scope.mask), type_)
        memory, offset = self.task.memories[stream], self._offset(stream)
        stored = scope.code.read(memory, offset, lanes, self._lane_stride(stream), scope.mask)
        return from_memory(scope.code, stored, type_)

    def _write(self, stream: int, value: SSAValue, scope: _Scope) -> None:
        emitted = (
            self._vector(value) if self.stages.of_stream(stream).is_vector else self._value(value)
        )
        memory, offset = self.task.memories[stream], self._offset(stream)
        code, stride, bypass = scope.code, self._lane_stride(stream), self.nest.bypass
        stored = to_memory(code, emitted)
        if (place := self._staged(stream, scope)) is not None:
            return code.write(stored, *place)
        is_spaced = isinstance(stride, int) and 1 < abs(stride) <= MOST_SHUFFLED_STRIDE
        if self.bypasses and bypass and stream in bypass.streams:
            code.either(
                self.bypasses,
                lambda code: (
                    code.write_past_caches(stored, memory, offset, scope.mask, self.spare) or ()
                ),
                lambda code: code.write(stored, memory, offset, 1, scope.mask) or (),
            )
        elif scope.mask is None and is_spaced and self.cpu.bits == 512:
            code.write_spaced(stored, memory, offset, cast(int, stride))
        else:
            code.write(stored, memory, offset, stride, scope.mask)

    def _look_up(self, op: kernel.LoadOp, scope: _Scope, lanes: int | None) -> SSAValue:
        stream, position = self.stages.stream_of[op.inputs[0]], op.inputs[1]
        column = self.nest.streams[stream].column
        assert column is not None
        place = self.task.memories[stream], self._offset(stream), self._lane_stride(stream)
        lookup = Lookup(*place, *map(self.task.number, column), lanes, scope.mask)
        fill = scope.code.splat(to_memory(scope.code, self._value(op.inputs[2])), lanes)
        if isinstance(position.owner, kernel.IndexOp):
            linear = self.stages.stream_of[position]
            stored = lookup.along(scope.code, self._offset(linear), self._lane_stride(linear), fill)
        else:
            stored = lookup.at(scope.code, self._value(position), fill)
        return from_memory(scope.code, stored, op.result.type)


def _as(code: Code, value: SSAValue, type_: Attribute) -> SSAValue:
    """Move a sum between f32 and f64."""
    element = get_element_type_or_self(type_)
    if get_element_type_or_self(value.type) == element:
        return value
    return code.convert("fpext" if element == builtin.f64 else "fptrunc", value, element)
