"""Turns `trace.vectorize` into kernels: a body for a scalar core, and calls for any other."""

from collections.abc import Collection, Sequence

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from ...dialects.building import refuse
from ...dialects.extents import Extent, Shape, loop_indices, product
from ...dialects.kernel import Access
from ...dialects.kernel_apply import ApplyOp, find_core
from ...dialects.kernel_builder import BodyBuilder, KernelBuilder
from ...dialects.shaped import dtype_of, shape_of, shaped
from ...dialects.trace_vectorize import VectorizeOp, is_scalar_core
from .storage import Storage, add_map, as_floats
from .views import View, loops_for


def _within(shape: Shape, index: Sequence[Extent]) -> Shape:
    """An operand's part of the batch's index."""
    return tuple(0 if n == 1 else i for n, i in zip(shape, index[len(index) - len(shape) :]))


def _kept_then_accumulated(batch: Shape, axes: Sequence[int]) -> tuple[Shape, Shape, Shape]:
    """The batch loops, the core loops, and the index of each axis."""
    order = sorted(range(len(batch)), key=lambda axis: axis in axes)
    loops, index = loops_for([batch[axis] for axis in order])
    split = len(loops) - len(axes)
    return loops[:split], loops[split:], tuple(index[order.index(a)] for a in range(len(batch)))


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
    build: KernelBuilder, whole: SSAValue, result: SSAValue, axes: list[int], name: str
) -> SSAValue:
    out = build.alloc(*shaped(result))
    source, target = as_floats(build, whole), as_floats(build, out)
    batch, core, index = _kept_then_accumulated(shape_of(source), axes)
    build.map(
        batch,
        core,
        [Access(source, index)],
        Access(target, _within(shape_of(target), index)),
        lambda emit, elements: emit.reduce(name, elements[0], dtype_of(source)),
    )
    return out


def _applied(storage: Storage, op: VectorizeOp) -> list[View]:
    build, batch, signature = storage.build, op.batch(), op.core_signature()
    (batches, cores), (loops, index) = op.split_shapes(), loops_for(batch)
    reused = {
        n: storage.writable(op, n) for n in map(op.initial, range(len(op.results))) if n is not None
    }
    views = [
        View.of(reused[n]) if n in reused else _dense_cores(storage, value, len(cores[n]))
        for n, value in enumerate(op.operands)
    ]
    for number, (result, core) in enumerate(zip(op.results, cores[len(op.operands) :])):
        source = op.initial(number)
        whole = build.alloc(batch + core, dtype_of(result)) if source is None else reused[source]
        views.append(View.of(whole))
    accesses: list[Access] = []
    for view, shape, core in zip(
        views, batches[: len(op.operands)] + [batch] * len(op.results), cores
    ):
        buffer, at = view.indexed((*_within(shape, index), *[0] * len(core))).access()
        accesses.append(Access(buffer, (*at[: len(at) - len(core)], *[None] * len(core))))
    ins, outs = accesses[: len(op.operands)], accesses[len(op.operands) :]
    extents = (loops, ()) if op.ordered is None else ((), loops or (product(loops),))
    build.insert(ApplyOp.of(*extents, ins, outs).calling(op.callee, StringAttr(str(signature))))
    return [
        View.of(
            _accumulate(build, out.buffer, result, axes, op.reduction(number))
            if (axes := op.accumulated(number))
            else out.buffer
        )
        for number, (out, result) in enumerate(zip(outs, op.results))
    ]


def vectorized(storage: Storage, op: VectorizeOp) -> list[View]:
    core = find_core(op, op.callee)
    if is_scalar_core(core):
        return [_inlined(storage, op, core, number) for number in range(len(op.results))]
    return _applied(storage, op)


def erase_inlined_cores(module: ModuleOp, names: Collection[str]) -> None:
    called = (
        {op.callee.string_value() for op in module.walk() if isinstance(op, func.CallOp)}
        if names
        else ()
    )
    for op in list(module.ops):
        if (
            isinstance(op, func.FuncOp)
            and op.sym_name.data in {*names} - {*called}
            and is_scalar_core(op)
        ):
            Rewriter.erase_op(op)
