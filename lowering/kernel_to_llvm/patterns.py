"""The patterns for buffers and for the launches of kernels, alone or in tiles."""

import numpy as np
from xdsl.dialects import builtin, llvm
from xdsl.ir import SSAValue

from ...dialects.kernel import ops as kernel
from ...dialects.kernel.tasks import LaunchOp
from ...dialects.kernel.tiles import TilesOp, is_in_tiles, tile_name
from ...dialects.support.extents import Extent, product, substitute, total
from ...dialects.support.shaped import shaped
from ..llvm.builder import POINTER, STATUS, WORD, FunctionBuilder, stem_for
from ..llvm.converter import Lowered, Patterns, Values
from ..llvm.extents import ExtentValues
from .converter import BufferConverter

KERNEL_PATTERNS = Patterns()
"""For what a tile may hold."""


@KERNEL_PATTERNS.add
def lower_alloc(op: kernel.AllocOp, operands: Values, build: BufferConverter) -> Lowered:
    if op.result in build.values:  # It is a result, which the caller has allocated.
        return build.values[op.result]
    build.require(op, size := shaped(op.result).bytes, "a buffer's size is negative")
    return build.allocate(size)


@KERNEL_PATTERNS.add
def lower_view(op: kernel.ViewOp, operands: Values, build: BufferConverter) -> Lowered:
    for slack, message in op.requirements():
        build.require(op, slack, message)
    return operands


@KERNEL_PATTERNS.add
def lower_constant_buffer(
    op: kernel.ConstantOp, operands: Values, build: BufferConverter
) -> Lowered:
    array = op.value.array(*shaped(op.result))
    bits = array.ravel().view(np.dtype(f"i{array.itemsize}")).tolist() or [0]
    return build.table(tuple(bits), builtin.IntegerType(8 * array.itemsize))


@KERNEL_PATTERNS.add
def lower_require(op: kernel.RequireOp, operands: Values, build: BufferConverter) -> Lowered:
    build.require(op, op.slack.data, op.message.data)
    return ()


def add_launcher(name: str, body: FunctionBuilder) -> None:
    """Define `name.launch(context, arguments..., items, work)`.

    It runs `name.body(context, arguments..., begin, end)` on the rank's threads, with ranges
    that cover the items.
    """
    declarations, place = body.declarations, body.function.location
    body.mark("always_inline")
    types = [argument.type for argument in body.arguments[:-2]]

    build = FunctionBuilder(declarations, f"{name}.task", [POINTER, WORD, WORD], None, place)
    frame, begin, end = build.arguments
    arguments = [build.word(frame, position, type_) for position, type_ in enumerate(types)]
    build.call(f"{name}.body", build.context, *arguments, begin, end)
    build.leave()

    build = FunctionBuilder(declarations, f"{name}.launch", [*types, WORD, WORD], STATUS, place)
    build.mark("no_inline")
    *arguments, items, work = build.arguments
    frame = build.stack_words(len(types))
    build.store_words(frame, arguments)
    address = build.address_of(f"{name}.task")
    call = build.call("mw_parallel", build.context, address, frame, items, work, result=STATUS)
    build.leave(*call.results)


@KERNEL_PATTERNS.add
def lower_launch(op: LaunchOp, operands: Values, build: BufferConverter) -> Lowered:
    build.begin_step(op, "kernel", task := op.callee.string_value())
    work = 0 if is_in_tiles(op) else op.work.data  # The tiles have the threads already.
    sizes = map(build.extent, (*op.sizes.data, op.items.data, work))
    return build.call_checked(f"{stem_for(task)}.launch", *operands, *sizes)


class TileConverter(BufferConverter):
    patterns = KERNEL_PATTERNS


def lower_tiles(op: TilesOp, operands: Values, build: BufferConverter) -> Lowered:
    """`tiles.one` runs one tile. `tiles.body` runs a range, with the thread's scratch as arena."""
    build.begin_step(op, "kernel", "tiles")
    name, grid = build.declarations.fresh("tiles"), op.grid.data
    axes = list(map(tile_name, range(len(grid))))
    _add_range(op, name, _add_tile(op, name, axes, build), build)
    for count in grid:
        build.require(op, count, "the number of tiles is negative")
    work = total(nested.work.data for nested in op.body.ops if isinstance(nested, LaunchOp))
    sizes = (product(grid), product(grid) * substitute(work, dict.fromkeys(axes, 0)))
    return build.call_checked(f"{name}.launch", *operands, *map(build.extent, sizes))


def _add_tile(op: TilesOp, name: str, axes: list[str], outer: BufferConverter) -> Extent:
    types = [POINTER] * (1 + len(op.operands)) + [WORD] * len(axes)
    build = TileConverter(outer.declarations, f"{name}.one", types, STATUS, op.location)
    arena, *arguments = build.arguments
    build.begin(outer.mesh, arena, outer.summaries)
    build.values.update(zip(op.body.block.args, arguments))
    for evaluator in build.evaluators:
        evaluator.known.update(zip(axes, arguments[len(op.operands) :]))
    return build.convert_body(op.body.block)


def _add_range(op: TilesOp, name: str, size: Extent, outer: BufferConverter) -> None:
    types = [POINTER] * len(op.operands) + [WORD, WORD]
    build = FunctionBuilder(outer.declarations, f"{name}.body", types, None, op.location)
    (*buffers, begin, end), extent = build.arguments, ExtentValues(build, outer.mesh)
    arena, counts = build.borrow(extent(size)), list(map(extent, op.grid.data))

    def tile(item: SSAValue) -> Values:
        point: list[SSAValue] = []
        for count in reversed(counts):
            point.insert(0, build.binary(llvm.URemOp, item, count))
            item = build.binary(llvm.UDivOp, item, count)
        call = build.call(f"{name}.one", build.context, arena, *buffers, *point, result=STATUS)
        with build.when(build.compare("ne", call.results[0], build.number(0, STATUS))):
            build.fail(call.results[0])
        return ()

    build.loop(begin, end, build.number(1), (), tile)
    build.leave()
    add_launcher(name, build)
