from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr, UnitAttr
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ...dialects.coll import ops as coll
from ...dialects.dist.calls import CallOp
from ...dialects.kernel import ops as kernel
from ...dialects.kernel import ordered as kernel_ordered
from ...dialects.kernel.builder import Body, BodyBuilder
from ...dialects.kernel.matmul import MatmulOp, blas_matrix
from ...dialects.kernel.ops import Access, scalar_reduction
from ...dialects.kernel.views import View, add_map, as_floats, copied, copy_into, loops_for
from ...dialects.support.building import refuse
from ...dialects.support.dtypes import INT64, DType, is_ordered, neutral
from ...dialects.support.extents import (
    Extent,
    Shape,
    estimate,
    flat_index,
    loop_indices,
    product,
    total,
)
from ...dialects.support.factors import Factors
from ...dialects.support.shaped import DistTensorType, buffer_type, dtype_of, shape_of, shaped
from ...dialects.trace import ops as trace
from ...dialects.trace.composites import needs_widening
from ...dialects.trace.functions import FUNCTIONS, Formula
from ...dialects.trace.vectorize import VectorizeOp
from ..rewriting import replace_body, tensor_functions, unexpected
from ..trace.decompose import is_composite
from .bufferization import Storage
from .calls import called, erase_kernel_functions
from .cores import erase_scalar_cores, vectorized
from .joins import is_worth_picking, picked
from .writes import MaskedUpdateOp


def _index(factors: Factors, loops: dict[int, Extent]) -> Shape:
    return tuple(0 if factor is None else loops.get(factor, 0) for factor in factors)


def _checked_row(emit: BodyBuilder, index: SSAValue, op: trace.TableOp) -> SSAValue:
    (first, extent), axis = op.window(), op.axis.data
    count = emit.index(extent)
    from_end = emit.compare("slt", index, emit.index(0))
    index = emit.select(from_end, emit.apply("arith.addi", index, count), index)
    emit.check(emit.compare("ult", index, count), f"an index is out of bounds for axis {axis}")
    return index if op.rows is None else emit.apply("arith.subi", index, emit.index(first))


def _lookup(op: trace.TakeOp) -> Body:
    def body(emit: BodyBuilder, elements: Sequence[SSAValue]) -> SSAValue:
        column, index = elements[0], _checked_row(emit, elements[1], op)
        fill = emit.element(neutral("sum", dtype_of(op.result)))
        return emit.value(kernel.LoadOp, (column, index, fill), fill.type)

    return body


def _scalar_body(op: trace.TraceOp) -> Body:
    dtype = dtype_of(op.inputs[0])
    match op:
        case trace.FunctionOp() | trace.MatmulOp():
            function = op.FUNCTION if isinstance(op, trace.FunctionOp) else FUNCTIONS["multiply"]
            body = function.definition(dtype)
            assert body is not None and not isinstance(body, Formula)
            return lambda emit, elements: body(emit, *elements)
        case trace.CastOp():
            return lambda emit, elements: emit.cast(elements[0], dtype, dtype_of(op.result))
        case trace.WhereOp():
            return lambda emit, elements: emit.select(*elements)
        case _:
            return lambda _, elements: elements[0]


def _has_legal_dtypes(op: Operation) -> bool:
    dtypes = [dtype_of(value) for value in (*op.operands, *op.results)]
    if isinstance(op, trace.TraceOp) and needs_widening(op):
        return False
    has_parts = isinstance(op, trace.PartOp | trace.ComplexOp | MaskedUpdateOp)
    takes_complex = has_parts or isinstance(op, VectorizeOp | CallOp | coll.RunOp | func.ReturnOp)
    return takes_complex or all(dtype.kind != "c" for dtype in dtypes)


def _window(op: trace.WindowOp) -> list[Extent]:
    loops = loop_indices(op.ndim)
    return [start + step * i for (start, step, _, _), i in zip(op.dimensions(), loops)]


class _Conversion:
    def __init__(self, function: func.FuncOp) -> None:
        self.storage = Storage(function)
        self.build, self.views = self.storage.build, self.storage.views

    def convert(self, op: Operation) -> None:
        if is_composite(op):
            raise unexpected(op, ConvertToKernelPass.name, "trace-decompose")
        if any(isinstance(t, DistTensorType) for t in (*op.operand_types, *op.result_types)):
            raise refuse(op, f"{op.name} is not yet per rank; run lower-to-coll first")
        if not isinstance(
            op, trace.FactoredOp | coll.CollectiveOp | coll.RunOp | kernel.RequireOp | func.ReturnOp
        ):
            raise unexpected(op, ConvertToKernelPass.name)
        if not _has_legal_dtypes(op):
            raise unexpected(op, ConvertToKernelPass.name, "trace-legalize-dtypes")
        self.build.location = op.location
        if isinstance(op, trace.FactoredOp):
            self.build.require(op.requirements())
        for result, view in zip(op.results, self._views_of(op)):
            self.storage.define(result, view)
        if op.results:
            self.storage.finish(op)

    def _views_of(self, op: Operation) -> list[View]:
        match op:
            case VectorizeOp():
                return vectorized(self.storage, op)
            case CallOp() | coll.RunOp():
                return list(map(View.of, called(self.storage, op)))
            case trace.TraceOp():
                view = self._trace(op)
                if isinstance(view.source, SSAValue) and view.source.name_hint is None:
                    view.source.name_hint = op.result.name_hint
                return [view]
            case coll.CollectiveOp():
                operands = list(map(self.storage.stored, op.inputs))
                type_ = buffer_type(*shaped(op.result))
                return [View.of(self.build.value(type(op), operands, type_, **op.properties))]
            case kernel.RequireOp():
                self.build.insert(op.clone())
            case _:
                self.build.create(func.ReturnOp, self.storage.results(op.operands))
        return []

    def _trace(self, op: trace.TraceOp) -> View:
        shape, dtype = shaped(op.result)
        views, loops = [self.views[operand] for operand in op.inputs], loop_indices(len(shape))
        match op:
            case trace.ConstantOp() if op.value.is_splat:
                return View(op.array().flat[0], ())
            case trace.ConstantOp():
                type_ = buffer_type(shape, dtype)
                return View.of(self.build.value(kernel.ConstantOp, (), type_, value=op.value))
            case trace.IotaOp():
                return View(None, (sum(loops, op.start.data),))
            case trace.BroadcastOp() | trace.TransposeOp() | trace.AgainOp():
                return self._aligned(op)[0]
            case trace.SliceOp():
                return views[0].indexed(_window(op))
            case trace.StridedOp():
                count = len(op.strides.data)
                row = total(stride * i for stride, i in zip(op.strides.data, loops))
                return views[0].indexed((row, *loops[count:]))
            case trace.UpdateOp():
                out = View.of(self.storage.writable(op))
                value = self.views[op.inputs[1]]
                copy_into(self.build, value, op.counts(), out.indexed(_window(op)))
                return out
            case MaskedUpdateOp():
                return self._masked_update(op)
            case trace.PartOp():
                floats = as_floats(self.build, self.storage.stored(op.inputs[0]))
                return View(floats, (*loops, int(isinstance(op, trace.ImagOp))))
            case trace.ComplexOp():
                out = self.build.alloc(shape, dtype)
                floats = as_floats(self.build, out)
                for part, view in enumerate(self._aligned(op)):
                    copy_into(self.build, view, shape, View(floats, (*loops, part)))
                return View.of(out)
            case trace.ReshapeOp() if op.result in self.storage.pinned:
                return View.of(self.build.view(self.storage.stored(op.inputs[0]), shape))
            case trace.ReshapeOp():
                return self._reshaped(views[0], op.shapes[0], shape, dtype)
            case trace.ConcatenateOp() if is_worth_picking(op, views):
                return picked(self.build, op, views)
            case trace.ConcatenateOp():
                return self._concatenate(op)
            case trace.ScanOp():
                return self._scan(op)
            case trace.ReduceOp() if is_ordered(op.reduction.data, dtype):
                return self._reduced_in_order(op)
            case trace.ScatterOp():
                return self._scatter(op)
            case trace.MatmulOp() if dtype.kind == "f" and (view := self._matmul(op)) is not None:
                return view
            case _:
                return self._loop_over_factors(op)

    def _aligned(self, op: trace.TraceOp) -> list[View]:
        """The operands, indexed by the result's dimensions."""
        factor_map = op.factor_map()
        loops = {
            f: i
            for f, i in zip(factor_map.result, loop_indices(len(factor_map.result)))
            if f is not None
        }
        return [
            self.views[x].indexed(_index(f, loops)) for x, f in zip(op.inputs, factor_map.operands)
        ]

    def _loop_over_factors(self, op: trace.TraceOp) -> View:
        factor_map, (shape, dtype) = op.factor_map(), shaped(op.result)
        sizes = factor_map.sizes(op.shapes)
        reduced = [] if isinstance(op, trace.TakeOp) else factor_map.reduced
        extents, index = loops_for([*shape, *(sizes[factor] for factor in reduced)])
        batch = len(loops_for(shape)[0])
        loops = {f: i for f, i in zip((*factor_map.result, *reduced), index) if f is not None}
        operands: list[View | Access] = [
            self.views[operand].indexed(_index(factors, loops))
            for operand, factors in zip(op.inputs, factor_map.operands)
        ]
        if isinstance(op, trace.TakeOp):
            at = tuple(loops.get(factor) for factor in factor_map.operands[0] if factor is not None)
            operands[0] = Access(self.storage.stored(op.inputs[0]), at)

        def body(emit: BodyBuilder, elements: Sequence[SSAValue]) -> SSAValue:
            if isinstance(op, trace.TakeOp):
                return _lookup(op)(emit, elements)
            value = _scalar_body(op)(emit, elements)
            if factor_map.reduction is None:
                return value
            if extents[batch:]:
                return emit.reduce(factor_map.reduction, value, dtype)
            name = scalar_reduction(factor_map.reduction, dtype)
            return emit.combine(name, emit.identity(name, value.type), value)

        out = self.build.alloc(shape, dtype)
        target = Access(out, index[: len(shape)])
        add_map(self.build, extents[:batch], extents[batch:], operands, target, body)
        return View.of(out)

    def _reshaped(self, view: View, old: Shape, new: Shape, dtype: DType) -> View:
        if not view.can_reshape(old, new):
            view = View.of(copied(self.build, view, old, dtype))
        return view.reshaped(self.build, old, new)

    def _masked_update(self, op: MaskedUpdateOp) -> View:
        out, (loops, index) = self.storage.writable(op), loops_for(op.counts())
        at = _window(op) if op.part is None else [*_window(op), op.part.data]
        target = View(as_floats(self.build, out), tuple(at)).indexed(index)
        value, mask = (self.views[operand].indexed(index) for operand in op.inputs[1:])
        operands = [mask, value, target]
        add_map(self.build, loops, (), operands, target.access(), lambda e, x: e.select(*x))
        return View.of(out)

    def _concatenate(self, op: trace.ConcatenateOp) -> View:
        out, at = self.build.alloc(*shaped(op.result)), list(loop_indices(op.ndim))
        for operand, shape in zip(op.inputs, op.shapes):
            copy_into(self.build, self.views[operand], shape, View(out, tuple(at)))
            at[op.axis.data] += shape[op.axis.data]
        return View.of(out)

    def _in_memory(self, value: SSAValue) -> View:
        view = self.views[value]
        return view if isinstance(view.source, SSAValue) else View.of(self.storage.stored(value))

    def _scan(self, op: trace.ScanOp) -> View:
        (shape, dtype), axis = shaped(op.result), op.axis.data
        source = self._in_memory(op.inputs[0])
        batch, index = loops_for(shape[:axis] + shape[axis + 1 :])
        at = (*index[:axis], loop_indices(len(batch) + 1)[-1], *index[axis:])
        out = self.build.alloc(shape, dtype)
        ins, outs = [source.indexed(at).access()], [Access(out, at)]
        scan = kernel_ordered.ScanOp.of(batch, (shape[axis],), ins, outs)
        self.build.insert(scan.combining(op.reduction.data))
        return View.of(out)

    def _reduced_in_order(self, op: trace.ReduceOp) -> View:
        """A scan that keeps only its last value. Like NumPy, it follows the operand's strides."""
        (shape, dtype), source = shaped(op.result), self._in_memory(op.inputs[0])
        strides, whole = source.access().strided(op.ndim)[1], op.shapes[0]
        axes = sorted(op.axes.data)
        if all(strides[axis] != 0 or whole[axis] == 1 for axis in axes):
            axes.sort(key=lambda axis: -abs(estimate(strides[axis])))
        order = [*(dim for dim in range(op.ndim) if dim not in axes), *axes]
        source = source.indexed([loop_indices(op.ndim)[order.index(dim)] for dim in range(op.ndim)])
        count = product(whole[axis] for axis in axes)
        source = self._reshaped(source, tuple(whole[dim] for dim in order), (*shape, count), dtype)
        out = copied(self.build, View(neutral(op.reduction.data, dtype), ()), shape, dtype)
        batch, index = loops_for(shape)
        ins = [source.indexed((*index, loop_indices(len(batch) + 1)[-1])).access()]
        scan = kernel_ordered.ScanOp.of(batch, (count,), ins, [Access(out, index)])
        self.build.insert(scan.combining(op.reduction.data))
        return View.of(out)

    def _scatter(self, op: trace.ScatterOp) -> View:
        """All indices are checked before anything is written."""
        shape, steps, axis = shape_of(op.result), op.shapes[1], op.axis.data
        rows, (loops, index) = self.build.alloc(steps, INT64), loops_for(steps)
        add_map(
            self.build,
            loops,
            (),
            [self.views[op.inputs[1]].indexed(index)],
            Access(rows, index),
            lambda emit, elements: _checked_row(emit, elements[0], op),
        )
        out = self.storage.writable(op)
        batch, index = loops_for(shape[:axis] + shape[axis + 1 :])
        core = loop_indices(len(batch) + len(steps))[len(batch) :]
        values = self._in_memory(op.inputs[2]).indexed((*index[:axis], *core, *index[axis:]))
        outs = [Access(out, (*index[:axis], None, *index[axis:]))]
        scatter = kernel_ordered.ScatterOp.of(
            batch, steps, [Access(rows, core), values.access()], outs
        )
        self.build.insert(scatter.combining(op.reduction.data))
        return View.of(out)

    def _matmul(self, op: trace.MatmulOp) -> View | None:
        """The product through BLAS, or None if it is empty or only dot or outer products."""
        factor_map, dtype = op.factor_map(), dtype_of(op.result)
        sizes = {factor: size for factor, size in factor_map.sizes(op.shapes).items() if size != 1}
        left, right = factor_map.operands
        kept = [factor for factor in factor_map.result if factor is not None and factor in sizes]
        batch = [factor for factor in kept if factor in left and factor in right]
        m, n = ([factor for factor in kept if factor not in other] for other in (right, left))
        k = [factor for factor in factor_map.reduced if factor in sizes]
        if not k or not (m or n) or 0 in sizes.values():
            return None

        def arranged(side: int, *groups: list[int]) -> tuple[View, Shape, Shape]:
            order = [*batch, *groups[0], *groups[1]]
            index = _index(factor_map.operands[side], dict(zip(order, loop_indices(len(order)))))
            merged = [*(sizes[f] for f in batch), *(product(sizes[f] for f in g) for g in groups)]
            view = self.views[op.inputs[side]].indexed(index)
            return view, tuple(sizes[factor] for factor in order), tuple(merged)

        for side, free in enumerate((m, n)):
            view, old, new = arranged(side, free, k)
            if not view.can_reshape(old, new):
                batch += free[:-1]
                del free[:-1]

        loops = loop_indices(len(batch) + 3)
        outer, (row, column, inner) = loops[:-3], loops[-3:]
        ins: list[Access] = []
        for side, groups, index in ((0, (m, k), (row, inner)), (1, (k, n), (inner, column))):
            view, old, new = arranged(side, *groups)
            view = self._reshaped(view, old, new, dtype)
            if not isinstance(view.source, SSAValue) or (
                blas_matrix(new[-2:], view.access().strided(len(new))[1][-2:]) is None
            ):
                view = View.of(copied(self.build, view, new, dtype))
            ins.append(view.indexed((*outer, *index)).access())
        extents = tuple(sizes[factor] for factor in batch)
        core = tuple(product(sizes[factor] for factor in group) for group in (m, n, k))
        out = self.build.alloc(extents + core[:2], dtype)
        made = self.build.insert(MatmulOp.of(extents, core, ins, [Access(out, loops[:-1])]))
        if op.attributes.get(trace.EXECUTOR) == StringAttr(trace.BLAS):
            made.blas = UnitAttr()
        dims = dict(zip(factor_map.result, loop_indices(len(factor_map.result))))
        matrix = (flat_index([dims[f] for f in g], [sizes[f] for f in g]) for g in (m, n))
        return View(out, (*(dims[factor] for factor in batch), *matrix))


@dataclass(frozen=True)
class ConvertToKernelPass(ModulePass):
    """Moves a per-rank function from tensors to buffers, with a kernel for each computing op.

    The function must have no placements or composites left, and its dtypes must be legalised. Views
    and uniform constants become part of their users' indices and bodies. Collectives stay, on
    buffers. Updates and scatters write in place where that is safe. Every result has a buffer of
    its own, or else that of its `abi.in_place` argument. Of such an argument, only the elements
    that the function writes are stored.
    """

    name = "convert-coll-to-kernel"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        cores = {o.callee.string_value() for o in op.walk() if isinstance(o, VectorizeOp)}
        for function in tensor_functions(op):
            conversion = _Conversion(function)
            for nested in function.body.ops:
                conversion.convert(nested)
            replace_body(function, conversion.storage.block)
        erase_kernel_functions(op)
        erase_scalar_cores(op, cores)
