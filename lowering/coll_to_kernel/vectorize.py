"""Converts `trace.vectorize`, which applies a *core function* along batch dimensions.

A core function on scalars becomes the body of a `kernel.map`. Any other is called by a
`kernel.apply`, on the *core dimensions* of its operands: those that its signature names.
"""

import math
from collections.abc import Collection, Sequence

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from ...dialects.kernel.apply import ApplyOp
from ...dialects.kernel.builder import BodyBuilder, KernelBuilder
from ...dialects.kernel.ops import Access
from ...dialects.kernel.tiles import tile_name
from ...dialects.kernel.views import View, add_map, as_floats, loops_for
from ...dialects.support.building import find_function, refuse
from ...dialects.support.extents import Extent, Shape, loop_indices, symbol
from ...dialects.support.shaped import dtype_of, shape_of, shaped
from ...dialects.support.sizes import ranges_at
from ...dialects.trace.vectorize import VectorizeOp, is_scalar_core
from ..kernel.parts import cut, in_tiles
from ..rewriting import called_symbols, entry_functions
from .bufferization import Bufferization
from .state import ConversionState, Views

LEAST_CUT_LENGTH = 64
"""Along a shorter axis, storing every call's result before reducing them takes little memory."""


def _within(shape: Shape, index: Sequence[Extent]) -> Shape:
    """The batch's index, for an operand that broadcasts to the batch from this shape."""
    return tuple(0 if n == 1 else i for n, i in zip(shape, index[len(index) - len(shape) :]))


def _kept_then_accumulated(batch: Shape, axes: Sequence[int]) -> tuple[Shape, Shape, Shape]:
    """The batch loops, the core loops, and the index of each axis."""
    order = sorted(range(len(batch)), key=lambda axis: axis in axes)
    loops, index = loops_for([batch[axis] for axis in order])
    split = len(loops) - sum(batch[axis] != 1 for axis in axes)
    by_axis = tuple(index[order.index(axis)] for axis in range(len(batch)))
    return loops[:split], loops[split:] or (1,) * bool(axes), by_axis


def _inlined(buffers: Bufferization, op: VectorizeOp, callee: func.FuncOp, number: int) -> View:
    """Each result gets a kernel with the ops that it needs. Fusion joins them again."""
    (shape, dtype), axes = shaped(op.results[number]), op.accumulated(number)
    *ops, returned = callee.body.ops
    needed, kept = {returned.operands[number]}, list[Operation]()
    for nested in reversed(ops):
        if nested.regions or len(nested.results) != 1:
            problem = f"a core of scalars cannot hold {nested.name}; let it take memrefs"
            raise refuse(nested, problem)
        if nested.results[0] in needed:
            kept.insert(0, nested)
            needed.update(nested.operands)

    def body(emit: BodyBuilder, elements: Sequence[SSAValue]) -> SSAValue:
        values: dict[SSAValue, SSAValue] = dict(zip(callee.args, elements))
        for nested in kept:
            emit.insert(nested.clone(values))
        value = values[returned.operands[number]]
        return emit.reduce(op.reduction(number), value, dtype) if axes else value

    batch, accumulated, index = _kept_then_accumulated(op.batch(), axes)
    operands = [buffers.view(x).indexed(_within(shape_of(x), index)) for x in op.operands]
    out = buffers.build.alloc(shape, dtype)
    add_map(buffers.build, batch, accumulated, operands, Access(out, _within(shape, index)), body)
    return View.of(out)


def _with_dense_core_dims(buffers: Bufferization, value: SSAValue, rank: int) -> View:
    """A view whose last dimensions are those of its buffer, whole."""
    view, shape = buffers.view(value), shape_of(value)
    if isinstance(view.source, SSAValue):
        held, first = shape_of(view.source), len(shape) - rank
        outer = view.indexed((*loop_indices(first), *[0] * rank)).at[: len(held) - rank]
        inner = _within(shape[first:], loop_indices(len(shape)))
        indexed = view.indexed((*loop_indices(first), *inner))
        if held[max(len(held) - rank, 0) :] == shape[first:] and indexed.at == (*outer, *inner):
            return view
    return View.of(buffers.contiguous(value))


def _accumulate(
    build: KernelBuilder,
    source: SSAValue,
    lengths: Shape,
    target: View,
    axes: Sequence[int],
    name: str,
) -> None:
    """Reduce the first `lengths` of the source along these axes."""
    if dtype_of(source).kind == "c":
        part = loop_indices(len(lengths) + 1)[-1]
        target = View(as_floats(build, target.access().buffer), (*target.at, part))
        source, lengths = as_floats(build, source), (*lengths, 2)
    batch, core_loops, index = _kept_then_accumulated(lengths, axes)
    out = target.indexed([0 if axis in axes else i for axis, i in enumerate(index)]).access()
    ins, dtype = [Access(source, index)], dtype_of(source)
    build.map(batch, core_loops, ins, out, lambda emit, x: emit.reduce(name, x[0], dtype))


def _tile_lengths(op: VectorizeOp) -> list[int | None]:
    """The tile's length along each batch axis, or None for all of the axis.

    A result that accumulates is reduced tile by tile, so its terms are never stored all at once.
    """
    batch = op.batch()
    sizes: list[int | None] = [None] * len(batch)
    summed = {k: {*axes} for k in range(len(op.results)) if (axes := op.accumulated(k))}
    is_complex = any(dtype_of(op.results[k]).kind == "c" for k in summed)
    if not summed or is_complex or op.ordered is not None:
        return sizes
    for axis in sorted(set.intersection(*summed.values())):
        if (length := ranges_at(op).high(batch[axis])) >= LEAST_CUT_LENGTH:
            sizes[axis] = math.isqrt(length)  # As many tiles as each has elements.
            break
    return sizes


def _applied(buffers: Bufferization, op: VectorizeOp) -> list[View]:
    """One `kernel.apply`, and kernels that reduce the results that accumulate."""
    build, batch, inputs = buffers.build, op.batch(), len(op.operands)
    (batches, core_shapes), sizes = op.split_shapes(), _tile_lengths(op)
    (grid, starts, lengths), (_, index) = cut(batch, sizes), loops_for(batch)
    here = tuple(start + i for start, i in zip(starts, index))
    block = Block()
    inner = KernelBuilder(block, op.location) if grid else build

    def access(view: View, at: Shape, core_rank: int) -> Access:
        buffer, first = view.indexed((*at, *[0] * core_rank)).access()
        return Access(buffer, (*first[: len(first) - core_rank], *[None] * core_rank))

    sources = map(op.initial, range(len(op.results)))
    reused = {number: buffers.writable(op, number) for number in sources if number is not None}
    ins: list[Access] = []
    for number, (value, rank) in enumerate(zip(op.operands, map(len, core_shapes))):
        is_reused = number in reused
        view = View.of(reused[number]) if is_reused else _with_dense_core_dims(buffers, value, rank)
        ins.append(access(view, _within(batches[number], here), rank))
    results = [
        build.alloc(*shaped(result)) if (source := op.initial(number)) is None else reused[source]
        for number, result in enumerate(op.results)
    ]
    outs: list[Access] = []
    for number, (result, core_shape) in enumerate(zip(results, core_shapes[inputs:])):
        if op.accumulated(number):
            piece = tuple(size or length for size, length in zip(sizes, batch))
            terms = inner.alloc(piece + core_shape, dtype_of(result))
            outs.append(access(View.of(terms), index, len(core_shape)))
        else:
            outs.append(access(View.of(result), here, len(core_shape)))
    loops = tuple(length for length, extent in zip(lengths, batch) if extent != 1)
    extents = (loops, ()) if op.ordered is None else ((), loops or (1,))
    signature = StringAttr(str(op.core_signature()))
    inner.insert(ApplyOp.of(*extents, ins, outs).calling(op.callee, signature))

    partials: dict[int, SSAValue] = {}
    for number, (out, result, core_shape) in enumerate(zip(outs, results, core_shapes[inputs:])):
        if axes := op.accumulated(number):
            target = View.of(result)
            if grid:
                partials[number] = build.alloc(grid + shape_of(result), dtype_of(result))
                target = View(partials[number], (symbol(tile_name(0)), *target.at))
            _accumulate(inner, out.buffer, lengths + core_shape, target, axes, op.reduction(number))
    if grid:
        build.insert(in_tiles(grid, list(map(block.detach_op, list(block.ops))), op.location))
    for number, partial in partials.items():
        target = View(results[number], loop_indices(len(shape_of(partial)))[1:])
        _accumulate(build, partial, shape_of(partial), target, [0], op.reduction(number))
    return list(map(View.of, results))


def convert_vectorize(op: VectorizeOp, state: ConversionState) -> Views:
    if is_scalar_core(callee := find_function(op, op.callee)):
        return [_inlined(state.buffers, op, callee, number) for number in range(len(op.results))]
    return _applied(state.buffers, op)


def erase_scalar_functions(module: ModuleOp, inlined: Collection[str]) -> None:
    """Those that were inlined, and those with several results, which can only be inlined."""
    entries = set(entry_functions(module))
    functions = [
        op
        for op in module.ops
        if isinstance(op, func.FuncOp) and is_scalar_core(op) and op not in entries
        if op.sym_name.data in inlined or len(op.function_type.outputs) > 1
    ]
    called = set(called_symbols(module) if functions else ())
    for function in functions:
        if function.sym_name.data not in called:
            Rewriter.erase_op(function)
