from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects import builtin, func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass

from ...dialects import coll, kernel, trace
from ...dialects.building import refuse
from ...dialects.dtypes import DType, neutral
from ...dialects.elementwise import FUNCTIONS
from ...dialects.extents import Extent, Shape, flat_index, loop_indices, product
from ...dialects.factors import Factors
from ...dialects.kernel import Access, blas_matrix, root_of, scalar_reduction, scalar_type
from ...dialects.kernel_builder import Body, BodyBuilder, KernelBuilder
from ...dialects.shaped import DistTensorType, buffer_type, dtype_of, shaped
from ..rewriting import tensor_functions, unexpected
from .views import View, loops_for

Operand = tuple[View | Access, DType]


def _index(factors: Factors, loops: dict[int, Extent]) -> Shape:
    return tuple(0 if factor is None else loops.get(factor, 0) for factor in factors)


def _first(_: BodyBuilder, elements: Sequence[SSAValue]) -> SSAValue:
    return elements[0]


def _lookup(op: trace.TakeOp) -> Body:
    def body(emit: BodyBuilder, elements: Sequence[SSAValue]) -> SSAValue:
        column, index = elements
        first, count = map(emit.index, op.window())
        from_end = emit.compare("slt", index, emit.index(0))
        index = emit.select(from_end, emit.apply("arith.addi", index, count), index)
        message = builtin.StringAttr(f"an index is out of bounds for axis {op.axis.data}")
        emit.create(kernel.CheckOp, [emit.compare("ult", index, count)], message=message)
        if op.rows is not None:
            index = emit.apply("arith.subi", index, first)
        dtype = dtype_of(op.result)
        fill = emit.constant(neutral("sum", dtype), scalar_type(dtype))
        return emit.value(kernel.LoadOp, (column, index, fill), fill.type)

    return body


def _scalar_body(op: trace.TraceOp) -> Body:
    dtype = dtype_of(op.inputs[0])
    match op:
        case trace.FunctionOp() | trace.MatmulOp():
            function = op.FUNCTION if isinstance(op, trace.FunctionOp) else FUNCTIONS["multiply"]
            body = function.body(dtype.kind)
            assert body is not None
            return lambda emit, elements: body(emit, *elements)
        case trace.CastOp():
            return lambda emit, elements: emit.cast(elements[0], dtype, dtype_of(op.result))
        case trace.WhereOp():
            return lambda emit, elements: emit.select(*elements)
        case _:
            return _first


class _Conversion:
    def __init__(self, function: func.FuncOp) -> None:
        self.block = Block(arg_types=[buffer_type(*shaped(arg)) for arg in function.args])
        self.build = KernelBuilder(self.block)
        self.views: dict[SSAValue, View] = {}
        for old, new in zip(function.args, self.block.args):
            new.name_hint = old.name_hint
            self.views[old] = View.of(new)

    def convert(self, op: Operation) -> None:
        if isinstance(op, trace.CompositeOp):
            raise unexpected(op, ConvertToKernelPass.name, "trace-decompose")
        if any(isinstance(t, DistTensorType) for t in (*op.operand_types, *op.result_types)):
            raise refuse(op, f"{op.name} is not yet per rank; run lower-to-coll first")
        self.build.location = op.location
        if isinstance(op, trace.TraceOp):
            self.build.require(op.requirements())
            view = self.views[op.result] = self._trace(op)
            if isinstance(view.source, SSAValue) and view.source.name_hint is None:
                view.source.name_hint = op.result.name_hint
        elif isinstance(op, coll.CollectiveOp):
            operand, type_ = self._stored(op.inputs[0]), buffer_type(*shaped(op.result))
            result = self.build.value(type(op), (operand,), type_, **op.properties)
            self.views[op.result] = View.of(result)
        elif isinstance(op, func.ReturnOp):
            self._return(op)
        else:
            raise unexpected(op, ConvertToKernelPass.name)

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
            case trace.BroadcastOp() | trace.TransposeOp():
                rule = op.rule()
                by_factor = {f: loop for f, loop in zip(rule.result, loops) if f is not None}
                return views[0].indexed(_index(rule.operands[0], by_factor))
            case trace.SliceOp():
                steps = zip(op.dimensions(), loops)
                return views[0].indexed([start + step * i for (start, step, _, _), i in steps])
            case trace.ReshapeOp():
                return self._reshaped(views[0], op.shapes[0], shape, dtype)
            case trace.ConcatenateOp():
                return self._concatenate(op)
            case trace.MatmulOp() if dtype.kind == "f" and (view := self._matmul(op)) is not None:
                return view
            case _:
                return self._loop_over_factors(op)

    def _map(
        self, batch: Shape, core: Shape, operands: Sequence[Operand], out: Access, body: Body
    ) -> None:
        ins = [
            view if isinstance(view, Access) else view.access()
            for view, _ in operands
            if isinstance(view[0], SSAValue)
        ]

        def with_inlined(emit: BodyBuilder, arguments: Sequence[SSAValue]) -> SSAValue:
            loaded = iter(arguments)
            elements: list[SSAValue] = []
            for view, dtype in operands:
                if isinstance(view, Access) or isinstance(view.source, SSAValue):
                    elements.append(next(loaded))
                elif isinstance(view.source, np.generic):
                    elements.append(emit.constant(view.source.item(), scalar_type(dtype)))
                else:
                    elements.append(emit.index(view.at[0]))
            return body(emit, elements)

        self.build.map(batch, core, ins, out, with_inlined)

    def _loop_over_factors(self, op: trace.TraceOp) -> View:
        rule, (shape, dtype) = op.rule(), shaped(op.result)
        sizes = rule.sizes(op.shapes)
        reduced = [] if isinstance(op, trace.TakeOp) else rule.reduced
        extents, index = loops_for([*shape, *(sizes[factor] for factor in reduced)])
        batch = len(loops_for(shape)[0])
        loops = {f: i for f, i in zip((*rule.result, *reduced), index) if f is not None}
        operands: list[Operand] = [
            (self.views[operand].indexed(_index(factors, loops)), dtype_of(operand))
            for operand, factors in zip(op.inputs, rule.operands)
        ]
        if isinstance(op, trace.TakeOp):
            at = tuple(loops.get(factor) for factor in rule.operands[0] if factor is not None)
            operands[0] = (Access(self._stored(op.inputs[0]), at), dtype)

        def body(emit: BodyBuilder, elements: Sequence[SSAValue]) -> SSAValue:
            if isinstance(op, trace.TakeOp):
                return _lookup(op)(emit, elements)
            value = _scalar_body(op)(emit, elements)
            if rule.reduction is None:
                return value
            if extents[batch:]:
                return emit.reduce(rule.reduction, value, dtype)
            name = scalar_reduction(rule.reduction, dtype)
            return emit.combine(name, emit.identity(name, value.type), value)

        out = self.build.alloc(shape, dtype)
        self._map(
            extents[:batch], extents[batch:], operands, Access(out, index[: len(shape)]), body
        )
        return View.of(out)

    def _copy(self, view: View, shape: Shape, out: SSAValue, starts: Shape) -> None:
        loops, index = loops_for(shape)
        target = Access(out, tuple(start + i for start, i in zip(starts, index)))
        self._map(loops, (), [(view.indexed(index), dtype_of(out))], target, _first)

    def _copied(self, view: View, shape: Shape, dtype: DType) -> SSAValue:
        out = self.build.alloc(shape, dtype)
        self._copy(view, shape, out, (0,) * len(shape))
        return out

    def _stored(self, value: SSAValue) -> SSAValue:
        """A buffer that holds the tensor in row-major order."""
        view, (shape, dtype) = self.views[value], shaped(value)
        buffer = view.contiguous_buffer(shape)
        return (
            self._copied(view, shape, dtype) if buffer is None else self.build.view(buffer, shape)
        )

    def _reshaped(self, view: View, old: Shape, new: Shape, dtype: DType) -> View:
        if not view.can_reshape(old, new):
            view = View.of(self._copied(view, old, dtype))
        return view.reshaped(self.build, old, new)

    def _concatenate(self, op: trace.ConcatenateOp) -> View:
        out = self.build.alloc(*shaped(op.result))
        starts: list[Extent] = [0] * op.ndim
        for operand, shape in zip(op.inputs, op.shapes):
            self._copy(self.views[operand], shape, out, tuple(starts))
            starts[op.axis.data] += shape[op.axis.data]
        return View.of(out)

    def _matmul(self, op: trace.MatmulOp) -> View | None:
        """The product through BLAS, or None if it is empty or only dot or outer products."""
        rule, dtype = op.rule(), dtype_of(op.result)
        sizes = {factor: size for factor, size in rule.sizes(op.shapes).items() if size != 1}
        left, right = rule.operands
        kept = [factor for factor in rule.result if factor is not None and factor in sizes]
        batch = [factor for factor in kept if factor in left and factor in right]
        m, n = ([factor for factor in kept if factor not in other] for other in (right, left))
        k = [factor for factor in rule.reduced if factor in sizes]
        if not k or not (m or n) or 0 in sizes.values():
            return None

        def arranged(side: int, *groups: list[int]) -> tuple[View, Shape, Shape]:
            order = [*batch, *groups[0], *groups[1]]
            index = _index(rule.operands[side], dict(zip(order, loop_indices(len(order)))))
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
                view = View.of(self._copied(view, new, dtype))
            ins.append(view.indexed((*outer, *index)).access())
        extents = tuple(sizes[factor] for factor in batch)
        core = tuple(product(sizes[factor] for factor in group) for group in (m, n, k))
        out = self.build.alloc(extents + core[:2], dtype)
        self.build.insert(kernel.MatmulOp.of(extents, core, ins, [Access(out, loops[:-1])]))
        dims = dict(zip(rule.result, loop_indices(len(rule.result))))
        matrix = (flat_index([dims[f] for f in g], [sizes[f] for f in g]) for g in (m, n))
        return View(out, (*(dims[factor] for factor in batch), *matrix))

    def _return(self, op: func.ReturnOp) -> None:
        results: list[SSAValue] = []
        for value in op.operands:
            buffer = self._stored(value)
            root = root_of(buffer)
            if isinstance(root.owner, Block | kernel.ConstantOp) or root in map(root_of, results):
                buffer = self._copied(View.of(buffer), *shaped(buffer))
            results.append(buffer)
        self.build.create(func.ReturnOp, results)


@dataclass(frozen=True)
class ConvertToKernelPass(ModulePass):
    """Moves a per-rank function from tensors to buffers, with one kernel for each computing op.

    Views and constants become part of their users' indices and bodies. Collectives stay, on
    buffers. Every buffer is written once, and every result has a buffer of its own.
    """

    name = "convert-coll-to-kernel"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in tensor_functions(op):
            conversion = _Conversion(function)
            for nested in function.body.ops:
                conversion.convert(nested)
            function.detach_region(function.body).erase()
            function.add_region(Region(conversion.block))
            function.update_function_type()
