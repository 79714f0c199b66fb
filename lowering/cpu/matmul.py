"""`kernel-generate-matmul`: chooses the register tiles and the items of matrix products."""

from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter

from ...dialects.kernel.matmul import MatmulOp
from ...dialects.kernel.tiles import is_in_tiles
from ...dialects.support.extents import Extent, ceildiv, maximum, product
from ...dialects.support.shaped import dtype_of
from ...dialects.support.sizes import ranges_at
from .costs import product_work
from .emit_matmul import Product, emit_product
from .machine import PRIVATE_CACHE_BYTES, Cpu, CpuPass
from .tasks import LaunchSizes, OutlinePattern, Stream

MOST_DEPTH = 1024
"""Of a packed panel, so that it stays in a private cache."""
MOST_ROWS = 960
"""Of an item, so that its rows stay in the shared cache for the next panel."""
LEAST_ROWS = 48
"""With fewer in an item, packing its panel would cost too much beside the product."""
ITEMS_PER_THREAD = 4
"""Several, so that a thread which is held up does not hold up the rest."""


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
    """A product with a vector uses the matrix once, and BLAS does not pack it."""
    m, n, _ = op.core.data
    return m != 1 and n != 1 and op.blas is None


def _row_blocks(m: Extent, others: int, threads: int) -> Extent:
    items = ITEMS_PER_THREAD * threads if threads > 1 else 1
    wanted = -(-items // max(others, 1))
    if isinstance(m, int):
        return max(min(wanted, m // LEAST_ROWS), -(-m // MOST_ROWS))
    return maximum(ceildiv(m, LEAST_ROWS * 4) if wanted > 1 else 0, ceildiv(m, MOST_ROWS))


@dataclass
class GenerateMatmul(OutlinePattern):
    cpu: Cpu

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not isinstance(op, MatmulOp) or not is_generated(op):
            return
        batch, (m, n, k), sizes = op.batch.data, op.core.data, LaunchSizes()
        tile = register_tile(op, self.cpu)
        panels = ceildiv(n, tile[1])
        threads = 1 if is_in_tiles(op) else self.cpu.threads
        others = ranges_at(op).high(product(batch) * panels)
        grid = (*batch, _row_blocks(m, others, threads), panels)
        # Each step of a transposed left operand is another cache line, which the next tile reuses.
        most = MOST_DEPTH // (4 if op.matrices()[0].transposed else 1)
        depth = -(-k // -(-k // most)) if isinstance(k, int) and k else most
        size = op.matrices()[1].leading * k
        is_cached = isinstance(size, int) and size * 8 <= PRIVATE_CACHE_BYTES
        plan = Product(
            tuple(map(sizes.of, grid)),
            tuple(map(sizes.of, op.core.data)),
            tile,
            depth,
            tuple(Stream.of(sizes, *access.strided(len(op.loops))) for access in op.accesses),
            not is_cached,
        )
        emit = partial(emit_product, plan, self.cpu)
        self.outline(op, rewriter, plan, sizes, product(grid), product_work(op), emit)


@dataclass(frozen=True)
class GenerateMatmulPass(CpuPass):
    """Replaces each product of matrices by the launch of register-tiled vector code.

    A `kernel.matmul` with one row or one column, or one that is marked `blas`, is left to
    `kernel-to-blas`.
    """

    name = "kernel-generate-matmul"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        GenerateMatmul(self.cpu()).apply(op)
