"""Turns `trace.vectorize` into kernels: a body for a scalar core, and calls for any other."""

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
from ...dialects.support.extents import Extent, Shape, estimate, loop_indices, symbol
from ...dialects.support.shaped import dtype_of, shape_of, shaped
from ...dialects.trace.vectorize import VectorizeOp, is_scalar_core
from ..kernel.parts import cut, in_tiles
from ..rewriting import entry_functions
from .bufferization import Storage

LEAST_CUT_LENGTH = 64
TYPICAL_LENGTH = 2**16


def _within(shape: Shape, index: Sequence[Extent]) -> Shape:
    """An operand's part of the batch's index."""
    return tuple(0 if n == 1 else i for n, i in zip(shape, index[len(index) - len(shape) :]))


def _kept_then_accumulated(batch: Shape, axes: Sequence[int]) -> tuple[Shape, Shape, Shape]:
    """The batch loops, the core loops, and the index of each axis."""
    order = sorted(range(len(batch)), key=lambda axis: axis in axes)
    loops, index = loops_for([batch[axis] for axis in order])
    split = len(loops) - sum(batch[axis] != 1 for axis in axes)
    return (
        loops[:split],
        loops[split:] or (1,) * bool(axes),
        tuple(index[order.index(a)] for a in range(len(batch))),
    )


def _inlined(storage: Storage, op: VectorizeOp, core: func.FuncOp, number: int) -> View:
    """Each result gets a kernel with the ops that it needs. Fusion joins them again."""
    (shape, dtype), axes = shaped(op.results[number]), op.accumulated(number)
    *ops, returned = core.body.ops
    needed, kept = {returned.operands[number]}, list[Operation]()
    for nested in reversed(ops):
        if nested.regions or len(nested.results) != 1:
            raise refuse(
                nested, f"a core of scalars cannot hold {nested.name}; let it take memrefs"
            )
        if nested.results[0] in needed:
            kept.insert(0, nested)
            needed.update(nested.operands)

    def body(emit: BodyBuilder, elements: Sequence[SSAValue]) -> SSAValue:
        values: dict[SSAValue, SSAValue] = dict(zip(core.args, elements))
        for nested in kept:
            emit.insert(nested.clone(values))
        value = values[returned.operands[number]]
        return emit.reduce(op.reduction(number), value, dtype) if axes else value

    batch, accumulated, index = _kept_then_accumulated(op.batch(), axes)
    operands = [storage.views[x].indexed(_within(shape_of(x), index)) for x in op.operands]
    out = storage.build.alloc(shape, dtype)
    add_map(storage.build, batch, accumulated, operands, Access(out, _within(shape, index)), body)
    return View.of(out)


def _dense_cores(storage: Storage, value: SSAValue, rank: int) -> View:
    """A view whose last dimensions are those of its buffer, whole."""
    view, shape = storage.views[value], shape_of(value)
    if isinstance(view.source, SSAValue):
        held, first = shape_of(view.source), len(shape) - rank
        outer = view.indexed((*loop_indices(first), *[0] * rank)).at[: len(held) - rank]
        inner = [
            0 if n == 1 else i for n, i in zip(shape[first:], loop_indices(len(shape))[first:])
        ]
        indexed = view.indexed((*loop_indices(first), *inner))
        if held[max(len(held) - rank, 0) :] == shape[first:] and indexed.at == (*outer, *inner):
            return view
    return View.of(storage.stored(value))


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
        target = View(
            as_floats(build, target.access().buffer),
            (*target.at, loop_indices(len(lengths) + 1)[-1]),
        )
        source, lengths = as_floats(build, source), (*lengths, 2)
    batch, core, index = _kept_then_accumulated(lengths, axes)
    out = target.indexed([0 if axis in axes else i for axis, i in enumerate(index)]).access()
    build.map(
        batch,
        core,
        [Access(source, index)],
        out,
        lambda emit, x: emit.reduce(name, x[0], dtype_of(source)),
    )


def _piece_lengths(op: VectorizeOp) -> list[int | None]:
    """How to cut the batch, so that what accumulates is never stored for all of it."""
    batch = op.batch()
    sizes: list[int | None] = [None] * len(batch)
    summed = {k: {*axes} for k in range(len(op.results)) if (axes := op.accumulated(k))}
    if (
        not summed
        or op.ordered is not None
        or any(dtype_of(op.results[k]).kind == "c" for k in summed)
    ):
        return sizes
    for axis in sorted(set.intersection(*summed.values())):
        if (length := estimate(batch[axis], TYPICAL_LENGTH)) >= LEAST_CUT_LENGTH:
            sizes[axis] = math.isqrt(length)  # As many pieces as one has elements.
            break
    return sizes


def _applied(storage: Storage, op: VectorizeOp) -> list[View]:
    build, batch, inputs = storage.build, op.batch(), len(op.operands)
    (batches, cores), sizes = op.split_shapes(), _piece_lengths(op)
    (grid, starts, lengths), (_, index) = cut(batch, sizes), loops_for(batch)
    here = tuple(start + i for start, i in zip(starts, index))
    block = Block()
    inner = KernelBuilder(block, op.location) if grid else build

    def access(view: View, at: Shape, core: Shape) -> Access:
        buffer, own = view.indexed((*at, *[0] * len(core))).access()
        return Access(buffer, (*own[: len(own) - len(core)], *[None] * len(core)))

    sources = map(op.initial, range(len(op.results)))
    reused = {number: storage.writable(op, number) for number in sources if number is not None}
    ins: list[Access] = []
    for number, (value, shape, core) in enumerate(zip(op.operands, batches, cores)):
        view = (
            View.of(reused[number]) if number in reused else _dense_cores(storage, value, len(core))
        )
        ins.append(access(view, _within(shape, here), core))
    results = [
        build.alloc(*shaped(result)) if (source := op.initial(number)) is None else reused[source]
        for number, result in enumerate(op.results)
    ]
    outs: list[Access] = []
    for number, (result, core) in enumerate(zip(results, cores[inputs:])):
        if op.accumulated(number):
            piece = tuple(size or length for size, length in zip(sizes, batch))
            outs.append(access(View.of(inner.alloc(piece + core, dtype_of(result))), index, core))
        else:
            outs.append(access(View.of(result), here, core))
    loops = tuple(length for length, extent in zip(lengths, batch) if extent != 1)
    extents = (loops, ()) if op.ordered is None else ((), loops or (1,))
    signature = StringAttr(str(op.core_signature()))
    inner.insert(ApplyOp.of(*extents, ins, outs).calling(op.callee, signature))

    partials: dict[int, SSAValue] = {}
    for number, (out, result, core) in enumerate(zip(outs, results, cores[inputs:])):
        if axes := op.accumulated(number):
            target = View.of(result)
            if grid:
                partials[number] = build.alloc(grid + shape_of(result), dtype_of(result))
                target = View(partials[number], (symbol(tile_name(0)), *target.at))
            _accumulate(inner, out.buffer, lengths + core, target, axes, op.reduction(number))
    if grid:
        build.insert(in_tiles(grid, [block.detach_op(own) for own in list(block.ops)], op.location))
    for number, partial in partials.items():
        target = View(results[number], loop_indices(len(shape_of(partial)))[1:])
        _accumulate(build, partial, shape_of(partial), target, [0], op.reduction(number))
    return list(map(View.of, results))


def vectorized(storage: Storage, op: VectorizeOp) -> list[View]:
    core = find_function(op, op.callee)
    if is_scalar_core(core):
        return [_inlined(storage, op, core, number) for number in range(len(op.results))]
    return _applied(storage, op)


def erase_scalar_cores(module: ModuleOp, inlined: Collection[str]) -> None:
    """Those that have been inlined, and those that, with several results, could only be."""
    entries = set(entry_functions(module))
    cores = [
        op
        for op in module.ops
        if isinstance(op, func.FuncOp) and is_scalar_core(op) and op not in entries
        if op.sym_name.data in inlined or len(op.function_type.outputs) > 1
    ]
    calls = (op for op in (module.walk() if cores else ()) if isinstance(op, func.CallOp))
    called = {op.callee.string_value() for op in calls}
    for core in cores:
        if core.sym_name.data not in called:
            Rewriter.erase_op(core)
