"""Generates register-tiled matrix products.

An item is a block of rows by one panel of columns. The right operand's panel is packed once, and
stays in the core's cache while the left operand's rows pass, read where they lie.
"""

import os
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.utils.type import get_element_type_or_self

from ...dialects.extents import Extent, ceildiv, estimate, maximum, product
from ...dialects.kernel_matmul import MatmulOp
from ...dialects.kernel_tiles import is_in_tiles
from ...dialects.shaped import dtype_of
from ...dialects.simd import with_lanes
from ..rewriting import apply_patterns, entry_functions
from .code import Code, item_bytes
from .cpu import LINE_BYTES, PRIVATE_CACHE_BYTES, Cpu, CpuPass
from .loops import Number, Values
from .nest import Stream
from .tasks import Outliner, Size, Sizes, Task
from .transpose import Plane, Transposer

MOST_DEPTH = int(os.environ.get("KC", 1024))
"""Of a packed panel."""
MOST_ROWS = 960
"""Of an item, so that its rows stay in the shared cache for the next panel."""
LEAST_ROWS = 48
ITEMS_PER_CORE = 4
PREFETCH_PERIOD = int(os.environ.get("PP", 32))
"""How many steps of a tile pass for each row of the next panel that is fetched."""


def register_tile(op: MatmulOp, cpu: Cpu) -> tuple[int, int]:
    """The rows and columns whose sums fill three quarters of the registers."""
    m, n, _ = op.core.data
    lanes = cpu.bits // (8 * dtype_of(op.operands[0]).itemsize)
    vectors = cpu.registers // 8
    while (
        isinstance(n, int)
        and vectors > 1
        and -n % (vectors * lanes) >= max(n // 4, vectors * lanes // 2)
    ):
        vectors //= 2
    rows = min(cpu.registers * 3 // 4 // vectors, 8)
    if isinstance(m, int) and m:
        rows = -(-m // -(-m // rows))
    return rows, vectors * lanes


def is_generated(op: MatmulOp) -> bool:
    """BLAS is better where a matrix is used once, and so is not worth packing."""
    m, n, _ = op.core.data
    return m != 1 and n != 1


class _Product(NamedTuple):
    grid: tuple[Size, ...]
    """The batch loops, the blocks of rows, and the panels."""
    core: tuple[Size, ...]
    tile: tuple[int, int]
    depth: int
    streams: tuple[Stream, ...]
    prefetches: bool


class _Emitter:
    def __init__(self, plan: _Product, cpu: Cpu, task: Task) -> None:
        self.plan, self.task = plan, task
        self.m, self.n, self.k = map(task.number, plan.core)
        self.height, self.width = plan.tile
        self.strides = [list(map(task.number, stream.strides)) for stream in plan.streams]
        self.element = get_element_type_or_self(task.memories[0].type)
        capacity = -(-plan.depth // 16) * 16 * self.width
        self.transposer = None
        if self.strides[1][-2] == 1:
            self.panel = task.code.scratch(self.element, capacity)
        else:
            self.transposer = Transposer(task.code, self.element, cpu, capacity)
            self.panel = self.transposer.target

    def emit(self) -> None:
        self.task.code.each(self.task.begin, self.task.end, 1, self._item)

    def _item(self, code: Code, item: SSAValue) -> None:
        grid = list(map(self.task.number, self.plan.grid))
        *batch, block, panel = code.unravel(item, grid)
        tiles = code.compute("divui", code.add(self.m, self.height - 1), self.height)
        top, bottom = (
            code.multiply(code.compute("divui", code.multiply(tiles, edge), grid[-2]), self.height)
            for edge in (block, code.add(block, 1))
        )
        left = code.multiply(panel, self.width)
        columns = code.least(code.subtract(self.n, left), self.width)
        if isinstance(self.n, int) and self.n % self.width == 0:
            columns = self.width
        mask = None if columns == self.width else code.first_lanes(columns, self.width)

        def layer(code: Code, front: SSAValue) -> None:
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

            def tile(code: Code, row: SSAValue, fetched: Values) -> Values:
                # Rows past the end repeat the last one, and store its values again.
                rows = [
                    code.least(code.add(row, i), code.subtract(self.m, 1))
                    for i in range(self.height)
                ]
                if isinstance(self.m, int) and self.m % self.height == 0:
                    rows = [code.add(row, i) for i in range(self.height)]
                starts = [code.moved(a, [own], [self.strides[0][-3]]) for own in rows]
                *sums, count = self._sums(code, starts, depth, following, fetched[0])
                self._store(
                    code,
                    [code.moved(c, [own], [self.strides[2][-3]]) for own in rows],
                    sums,
                    mask,
                    is_first,
                )
                return [count]

            code.loop(top, bottom, self.height, [code.index(0)], tile)

        # With nothing to sum, the zeros must still be written.
        code.each(0, code.compute("maxsi", self.k, 1), self.plan.depth, layer)

    def _pack(
        self, code: Code, b: Number, depth: Number, columns: Number, mask: SSAValue | None
    ) -> None:
        memory, (b_n, b_k) = self.task.memories[1], self.strides[1][-2:]
        if self.transposer is not None:
            self.transposer.copy(code, Plane(memory, b, b_n), columns, depth, self.width)
            return

        def row(code: Code, i: SSAValue) -> None:
            elements = code.read(memory, code.moved(b, [i], [b_k]), self.width, 1, mask)
            code.write(elements, self.panel, code.multiply(i, self.width))

        code.each(0, depth, 1, row)

    def _sums(
        self,
        code: Code,
        starts: list[Number],
        depth: Number,
        following: SSAValue,
        fetched: SSAValue,
    ) -> Values:
        """A vector for each row, and how many rows of the following panel have been fetched."""
        a, b = self.task.memories[:2]

        def step(code: Code, i: SSAValue, sums: Values) -> Values:
            right = code.read(self.panel, code.multiply(i, self.width), self.width)
            distance = code.multiply(i, self.strides[0][-1])
            lefts = (code.splat(code.read(a, code.add(at, distance)), self.width) for at in starts)
            return [code.apply("math.fma", left, right, old) for left, old in zip(lefts, sums)]

        def period(code: Code, low: SSAValue, carried: Values) -> Values:
            *sums, count = carried
            row = code.moved(following, [code.least(count, depth)], [self.strides[1][-1]])
            code.prefetch(b, row, self.width + LINE_BYTES // item_bytes(b))
            high = code.block_end(low, PREFETCH_PERIOD, depth)
            return [*code.loop(low, high, 1, sums, step), code.index(code.add(count, 1))]

        zeros = [code.constant(0, with_lanes(self.element, self.width))] * self.height
        if self.plan.prefetches and self.transposer is None:
            return code.loop(0, depth, PREFETCH_PERIOD, [*zeros, fetched], period)
        return [*code.loop(0, depth, 1, zeros, step), fetched]

    def _store(
        self,
        code: Code,
        offsets: list[Number],
        sums: Values,
        mask: SSAValue | None,
        is_first: SSAValue,
    ) -> None:
        memory = self.task.memories[2]

        def added(code: Code) -> Values:
            earlier = (code.read(memory, offset, self.width, 1, mask) for offset in offsets)
            return [code.apply("arith.addf", *pair) for pair in zip(earlier, sums)]

        if not isinstance(self.k, int) or self.k > self.plan.depth:
            sums = code.either(is_first, lambda _: sums, added)
        for offset, value in zip(offsets, sums):
            code.write(value, memory, offset, 1, mask)


def _row_blocks(m: Extent, others: Extent, cores: int) -> Extent:
    wanted = -(-ITEMS_PER_CORE * cores // max(estimate(others), 1)) if cores > 1 else 1
    if isinstance(m, int):
        return max(min(wanted, m // LEAST_ROWS), -(-m // MOST_ROWS))
    return maximum(ceildiv(m, LEAST_ROWS * 4) if wanted > 1 else 0, ceildiv(m, MOST_ROWS))


@dataclass
class GenerateMatmul(RewritePattern):
    outliner: Outliner
    cpu: Cpu

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not isinstance(op, MatmulOp) or not is_generated(op):
            return
        batch, (m, n, k), sizes = op.batch.data, op.core.data, Sizes()
        tile = register_tile(op, self.cpu)
        panels, cores = (
            ceildiv(n, tile[1]),
            1 if is_in_tiles(op) else self.cpu.cores,
        )
        grid = (*batch, _row_blocks(m, product(batch) * panels, cores), panels)
        depth = -(-k // -(-k // MOST_DEPTH)) if isinstance(k, int) and k else MOST_DEPTH
        is_cached = (
            isinstance(size := op.matrices()[1].leading * k, int)
            and size * 8 <= PRIVATE_CACHE_BYTES
        )
        plan = _Product(
            tuple(map(sizes.of, grid)),
            tuple(map(sizes.of, op.core.data)),
            tile,
            depth,
            tuple(Stream.of(sizes, *access.strided(len(op.loops)), None) for access in op.accesses),
            not is_cached and PREFETCH_PERIOD > 0,
        )
        work = product(batch) * k * (m * n + 4 * (m + n))
        self.outliner.replace(
            op,
            rewriter,
            plan,
            sizes,
            product(grid),
            work,
            lambda task: _Emitter(plan, self.cpu, task).emit(),
        )


@dataclass(frozen=True)
class GenerateMatmulPass(CpuPass):
    """Replaces each `kernel.matmul` by the launch of vector code, unless BLAS would be quicker."""

    name = "kernel-generate-matmul"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        pattern = GenerateMatmul(Outliner(op), self.cpu())
        for function in entry_functions(op):
            apply_patterns(function, pattern)
