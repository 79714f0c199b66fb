"""Emits a kernel's reads and writes of its operands, wherever its loops have got to."""

from dataclasses import dataclass, field
from typing import cast

from xdsl.ir import Attribute, SSAValue
from xdsl.utils.type import get_element_type_or_self

from ...dialects.simd.ops import lanes_of
from .code import TaskBuilder, item_bytes
from .lanewise import from_memory, to_memory
from .lookups import Lookup
from .loops import Number, Values
from .machine import LINE_BYTES, MOST_SHUFFLED_STRIDE, Cpu
from .nest import BLOCK_SIDE
from .stages import Level, Stages
from .tasks import Task
from .transpose import Plane, Transposer

PREFETCH_BYTES = 8192
"""Two pages ahead, since the hardware's prefetcher stops at the end of a page."""


@dataclass
class Scope:
    """What has been emitted at one level of the loop nest."""

    code: TaskBuilder
    coordinates: dict[int, Number]
    """Of the loops that this scope enters."""
    mask: SSAValue | None = None
    values: dict[SSAValue, SSAValue] = field(default_factory=dict[SSAValue, SSAValue])
    splats: dict[SSAValue, SSAValue] = field(default_factory=dict[SSAValue, SSAValue])
    offsets: dict[int, Number] = field(default_factory=dict[int, Number])


class Streams:
    def __init__(self, stages: Stages, cpu: Cpu, task: Task, scopes: dict[Level, Scope]) -> None:
        """`scopes` are the emitter's, which it replaces as it goes."""
        self.stages, self.cpu, self.task, self.scopes = stages, cpu, task, scopes
        self.nest, code = stages.nest, task.code
        nest, elements = self.nest, [get_element_type_or_self(x.type) for x in task.memories]
        self.block_row: Number = 0
        """Where the present row lies in the transposed blocks, less the start of the span."""
        self._blocks = {
            n: Transposer(code, elements[n], cpu, BLOCK_SIDE**2) for n in nest.transposed
        }
        self._row_length = cast(int, nest.extents[-1])
        self._columns = {
            n: code.scratch(elements[n], self._row_length * nest.lanes) for n in nest.interleaved
        }
        self._bypass: tuple[tuple[int, ...], SSAValue, SSAValue] | None = None
        """The streams, whether they bypass the caches in this call, and scratch for one vector."""
        if nest.bypass is not None:
            streams, wanted, _ = nest.bypass
            faults = code.index(code.subtract(1, task.number(wanted)))
            for stream in streams:
                excess = code.compute("andi", code.address(task.memories[stream]), LINE_BYTES - 1)
                faults = code.compute("ori", faults, excess)
            spare = code.scratch(elements[streams[0]], nest.lanes)
            self._bypass = streams, code.compare("eq", faults, code.index(0)), spare

    def stride(self, stream: int, loop: int | None = None) -> Number:
        """By default, from lane to lane."""
        strides = self.nest.streams[stream].strides
        return self.task.number(strides[self.nest.lane_loop if loop is None else loop])

    def offset(self, stream: int, innermost: Level = Level.SWEEP) -> Number:
        offset = self.task.number(self.nest.streams[stream].offset)
        for level in range(Level.ITEM, min(self.stages.of_stream(stream).level, innermost) + 1):
            scope = self.scopes[Level(level)]
            if stream not in scope.offsets:
                strides = (self.stride(stream, loop) for loop in scope.coordinates)
                moved = scope.code.moved(offset, scope.coordinates.values(), strides)
                scope.offsets[stream] = moved
            offset = scope.offsets[stream]
        return offset

    def transpose_block(
        self, code: TaskBuilder, corner: dict[int, Number], height: Number, width: Number
    ) -> None:
        for stream, transposer in self._blocks.items():
            start = self.task.number(self.nest.streams[stream].offset)
            start = code.moved(start, corner.values(), (self.stride(stream, k) for k in corner))
            source = Plane(self.task.memories[stream], start, self.stride(stream))
            transposer.copy(code, source, width, height, BLOCK_SIDE)

    def regroup(self, inputs: bool) -> None:
        """Move a strip's short rows between memory and scratch, where a column is a vector."""
        scope, lanes = self.scopes[Level.STRIP], self.nest.lanes
        for stream, scratch in self._columns.items():
            if scope.mask is None and (stream < self.stages.op.input_count.data) == inputs:
                rows = (self.task.memories[stream], self.offset(stream, Level.STRIP), lanes)
                sides = [rows, (scratch, 0, self._row_length)]
                (source, start, height), (target, end, width) = sides if inputs else sides[::-1]
                block = scope.code.read(source, start, height * width)
                picks = (row * width + column for column in range(width) for row in range(height))
                scope.code.write(scope.code.shuffle(block, block, picks), target, end)

    def _staged(self, stream: int, scope: Scope) -> tuple[SSAValue, Number] | None:
        """Where scratch holds the stream's vector, if it does."""
        if stream in self._blocks:
            step = scope.coordinates[self.nest.lane_loop]
            return self._blocks[stream].target, scope.code.add(self.block_row, step)
        if stream in self._columns and scope.mask is None:
            step = scope.coordinates[self.nest.batch]
            return self._columns[stream], scope.code.multiply(step, self.nest.lanes)
        return None

    def prefetch(self, scope: Scope, sweep: int) -> None:
        """The first sweep looks a little ahead, unless a costly one can fetch the next row."""
        nest, costly = self.nest, self.stages.costly_sweep
        fetches_rows = costly is not None and nest.batch and nest.has_short_rows
        if scope.mask is not None or sweep != (costly if fetches_rows else 0):
            return
        for stream in nest.prefetched:
            memory = self.task.memories[stream]
            near = PREFETCH_BYTES // item_bytes(memory)
            ahead = self.stride(stream, nest.batch - 1) if fetches_rows else near
            scope.code.prefetch(memory, scope.code.add(self.offset(stream), ahead), nest.lanes)

    def read(self, stream: int, type_: Attribute) -> SSAValue:
        level, is_vector, _ = self.stages.of_stream(stream)
        scope, lanes = self.scopes[level], self.nest.lanes if is_vector else None
        if (place := self._staged(stream, scope)) is not None:
            return from_memory(scope.code, scope.code.read(*place, lanes, 1, scope.mask), type_)
        memory, offset = self.task.memories[stream], self.offset(stream)
        stored = scope.code.read(memory, offset, lanes, self.stride(stream), scope.mask)
        return from_memory(scope.code, stored, type_)

    def write(self, stream: int, value: SSAValue, scope: Scope) -> None:
        code, mask, stored = scope.code, scope.mask, to_memory(scope.code, value)
        if (place := self._staged(stream, scope)) is not None:
            return code.write(stored, *place)
        memory = self.task.memories[stream]
        offset, stride = self.offset(stream), self.stride(stream)

        def as_usual(code: TaskBuilder) -> Values:
            code.write(stored, memory, offset, stride, mask)
            return ()

        most_spacing = MOST_SHUFFLED_STRIDE if mask is None and self.cpu.bits == 512 else 1
        if self._bypass is not None and stream in self._bypass[0]:
            _, bypasses, spare = self._bypass
            code.either(
                bypasses,
                lambda c: c.write_past_caches(stored, memory, offset, mask, spare) or (),
                as_usual,
            )
        elif isinstance(stride, int) and 1 < abs(stride) <= most_spacing:
            code.write_spaced(stored, memory, offset, stride)
        else:
            as_usual(code)

    def write_where(self, stream: int, chosen: SSAValue, value: SSAValue, scope: Scope) -> None:
        code, stored = scope.code, to_memory(scope.code, value)
        place = self.task.memories[stream], self.offset(stream), self.stride(stream)
        if lanes_of(value.type) is None:
            with code.only_if(chosen):
                code.write(stored, *place)
        else:
            mask = chosen if scope.mask is None else code.apply("arith.andi", chosen, scope.mask)
            code.write(stored, *place, mask)

    def lookup(self, stream: int, lanes: int | None, mask: SSAValue | None) -> Lookup:
        column = self.nest.streams[stream].column
        assert column is not None
        length, spacing = map(self.task.number, column)
        place = self.task.memories[stream], self.offset(stream), self.stride(stream)
        return Lookup(*place, length, spacing, lanes, mask)
