"""Emits the register-tiled code of one `kernel.matmul`.

An item is a block of rows by one panel of columns. The right operand's panel is packed once, and
stays in a private cache while the left operand's rows pass, read where they lie.
"""

from typing import NamedTuple

from xdsl.ir import SSAValue
from xdsl.utils.type import get_element_type_or_self

from ...dialects.simd.ops import with_lanes
from .code import TaskBuilder, item_bytes
from .loops import Number, Values
from .machine import LINE_BYTES, Cpu
from .tasks import Size, Stream, Task
from .transpose import MOST_SIDE, Plane, Transposer

PREFETCH_PERIOD = 32
"""A row of the next panel is prefetched after this many steps: too seldom to slow the tile."""


class Product(NamedTuple):
    grid: tuple[Size, ...]
    """The batch loops, the blocks of rows, and the panels."""
    core: tuple[Size, ...]
    tile: tuple[int, int]
    depth: int
    streams: tuple[Stream, ...]
    prefetches: bool


class _Layer(NamedTuple):
    """A range of the summed loop, within one item."""

    a: Number
    c: Number
    """The offsets of row 0."""
    depth: Number
    following: SSAValue
    """The offset of the panel that will be packed next."""
    mask: SSAValue | None
    is_first: SSAValue


class _ProductEmitter:
    def __init__(self, plan: Product, cpu: Cpu, task: Task) -> None:
        self.plan, self.task = plan, task
        self.m, self.n, self.k = map(task.number, plan.core)
        self.height, self.width = plan.tile
        self.strides = [list(map(task.number, stream.strides)) for stream in plan.streams]
        self.element = get_element_type_or_self(task.memories[0].type)
        capacity, self.transposer = (plan.depth + -plan.depth % MOST_SIDE) * self.width, None
        if self.strides[1][-2] == 1:
            self.panel = task.code.scratch(self.element, capacity)
        else:
            self.transposer = Transposer(task.code, self.element, cpu, capacity)
            self.panel = self.transposer.target

    def item(self, code: TaskBuilder, item: SSAValue) -> None:
        grid = list(map(self.task.number, self.plan.grid))
        *batch, block, panel = code.unravel(item, grid)
        tiles = code.compute("divui", code.add(self.m, self.height - 1), self.height)
        top, bottom = (
            code.multiply(code.compute("divui", code.multiply(tiles, edge), grid[-2]), self.height)
            for edge in (block, code.add(block, 1))
        )
        left = code.multiply(panel, self.width)
        is_even = isinstance(self.n, int) and self.n % self.width == 0
        columns = self.width if is_even else code.least(code.subtract(self.n, left), self.width)
        mask = None if is_even else code.first_lanes(columns, self.width)
        # With nothing to sum, the zeros must still be written.
        with code.each(0, code.compute("maxsi", self.k, 1), self.plan.depth) as front:
            a, b, c = (
                code.moved(self.task.number(stream.offset), (*batch, 0, left, front), strides)
                for stream, strides in zip(self.plan.streams, self.strides)
            )
            depth = code.least(code.subtract(self.k, front), self.plan.depth)
            self._pack(code, b, depth, columns, mask)
            b_k, deeper = self.strides[1][-1], code.add(front, self.plan.depth)
            following = code.select(
                code.compare("slt", code.index(deeper), code.index(self.k)),
                code.index(code.moved(b, [self.plan.depth], [b_k])),
                code.index(code.subtract(code.add(b, self.width), code.multiply(front, b_k))),
            )
            is_first = code.compare("eq", front, code.index(0))
            self._tiles(code, _Layer(a, c, depth, following, mask, is_first), top, bottom)

    def _tiles(self, code: TaskBuilder, layer: _Layer, top: Number, bottom: Number) -> None:
        def tile(code: TaskBuilder, row: SSAValue, fetched: Values) -> Values:
            rows = [code.add(row, i) for i in range(self.height)]
            if not isinstance(self.m, int) or self.m % self.height:
                # Rows past the end repeat the last one, and store its values again.
                rows = [code.least(at, code.subtract(self.m, 1)) for at in rows]
            starts = [code.moved(layer.a, [at], [self.strides[0][-3]]) for at in rows]
            *sums, count = self._sums(code, layer, starts, fetched[0])
            offsets = [code.moved(layer.c, [at], [self.strides[2][-3]]) for at in rows]
            self._store(code, layer, offsets, sums)
            return [count]

        code.loop(top, bottom, self.height, [code.index(0)], tile)

    def _pack(
        self, code: TaskBuilder, b: Number, depth: Number, columns: Number, mask: SSAValue | None
    ) -> None:
        memory, (b_n, b_k) = self.task.memories[1], self.strides[1][-2:]
        if self.transposer is not None:
            self.transposer.copy(code, Plane(memory, b, b_n), columns, depth, self.width)
            return
        with code.each(0, depth) as i:
            elements = code.read(memory, code.moved(b, [i], [b_k]), self.width, 1, mask)
            code.write(elements, self.panel, code.multiply(i, self.width))

    def _sums(
        self, code: TaskBuilder, layer: _Layer, starts: list[Number], fetched: SSAValue
    ) -> Values:
        """A vector for each row, and how many rows of the following panel have been fetched."""
        (a, b, _), depth = self.task.memories, layer.depth

        def step(code: TaskBuilder, i: SSAValue, sums: Values) -> Values:
            right = code.read(self.panel, code.multiply(i, self.width), self.width)
            distance = code.multiply(i, self.strides[0][-1])
            lefts = (code.splat(code.read(a, code.add(at, distance)), self.width) for at in starts)
            return [code.multiply_add(left, right, old) for left, old in zip(lefts, sums)]

        def period(code: TaskBuilder, low: SSAValue, carried: Values) -> Values:
            *sums, count = carried
            row = code.moved(layer.following, [code.least(count, depth)], [self.strides[1][-1]])
            code.prefetch(b, row, self.width + LINE_BYTES // item_bytes(b))
            high = code.block_end(low, PREFETCH_PERIOD, depth)
            return [*code.loop(low, high, 1, sums, step), code.index(code.add(count, 1))]

        zeros = [code.constant(0, with_lanes(self.element, self.width))] * self.height
        if self.plan.prefetches and self.transposer is None:
            return code.loop(0, depth, PREFETCH_PERIOD, [*zeros, fetched], period)
        return [*code.loop(0, depth, 1, zeros, step), fetched]

    def _store(self, code: TaskBuilder, layer: _Layer, offsets: list[Number], sums: Values) -> None:
        memory, mask = self.task.memories[2], layer.mask

        def added(code: TaskBuilder) -> Values:
            earlier = (code.read(memory, offset, self.width, 1, mask) for offset in offsets)
            return [code.apply("arith.addf", *pair) for pair in zip(earlier, sums)]

        if not isinstance(self.k, int) or self.k > self.plan.depth:
            sums = code.either(layer.is_first, lambda _: sums, added)
        for offset, value in zip(offsets, sums):
            code.write(value, memory, offset, 1, mask)


def emit_product(plan: Product, cpu: Cpu, task: Task) -> None:
    task.each_item(_ProductEmitter(plan, cpu, task).item)
