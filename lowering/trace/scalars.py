"""Leaves `trace.item` and `trace.from_scalar` as the only places where scalars meet tensors."""

from collections.abc import Container, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.builder import Builder
from xdsl.context import Context
from xdsl.dialects import arith, builtin, func, tensor
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.simd.builder import INDEX
from ...dialects.support.building import find_function, refuse
from ...dialects.support.control_flow import SCALAR_TYPES, is_scalar, nested_ops
from ...dialects.support.dtypes import OVERWRITE
from ...dialects.support.shaped import is_shaped, shape_of, shaped
from ...dialects.support.syntax import format_list
from ...dialects.trace.builder import TraceBuilder
from ...dialects.trace.scalars import FromScalarOp, ItemOp
from ..rewriting import apply_conversion, builder_before, entry_functions, replace_with, unexpected


def boxed_type(type_: Attribute) -> Attribute:
    """For a scalar, a tensor without dimensions. Any other type as it is."""
    element = builtin.i64 if type_ == INDEX else type_
    return builtin.TensorType(element, ()) if is_scalar(type_) else type_


class BoxingBuilder(TraceBuilder):
    """Also converts between scalars and tensors without dimensions."""

    def box(self, value: SSAValue) -> SSAValue:
        if value.type == INDEX:
            value = self.value(arith.IndexCastOp, [value], builtin.i64)
        is_boxed = not is_scalar(value.type)
        return value if is_boxed else self.value(FromScalarOp, [value], boxed_type(value.type))

    def unbox(self, value: SSAValue, type_: Attribute) -> SSAValue:
        if type_ == INDEX:
            return self.value(arith.IndexCastOp, [self.unbox(value, builtin.i64)], INDEX)
        return self.value(ItemOp, [value], type_)


def _builder_for(op: Operation, whole: SSAValue, rewriter: PatternRewriter) -> BoxingBuilder:
    assert isinstance(whole.type, builtin.TensorType)
    if not is_scalar(element := whole.type.element_type) or element == INDEX:
        types = format_list(SCALAR_TYPES[1:])
        raise refuse(op, f"{op.name} takes tensors of {types}, not {element}; use trace.cast")
    return BoxingBuilder(rewriter, op.location)


def _check_indices(op: Operation, whole: SSAValue, indices: Sequence[SSAValue]) -> None:
    if len(indices) != len(shape_of(whole)):
        raise refuse(op, f"{op.name} needs an index for each dimension of {whole.type}")


class ExtractToTake(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: tensor.ExtractOp, rewriter: PatternRewriter, /) -> None:
        build, part = _builder_for(op, op.tensor, rewriter), op.tensor
        _check_indices(op, part, op.indices)
        for index in op.indices:
            part = build.take(part, build.box(index))
        replace_with(rewriter, op, build.unbox(part, op.result.type))


class InsertToScatter(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: tensor.InsertOp, rewriter: PatternRewriter, /) -> None:
        build = _builder_for(op, op.dest, rewriter)
        _check_indices(op, op.dest, op.indices)

        def changed(part: SSAValue, indices: Sequence[SSAValue]) -> SSAValue:
            if not indices:
                return build.box(op.scalar)
            row = build.box(indices[0])
            new = changed(build.take(part, row) if indices[1:] else part, indices[1:])
            return build.scatter(OVERWRITE, part, row, new)

        replace_with(rewriter, op, changed(op.dest, list(op.indices)))


class FromElementsToConcatenate(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: tensor.FromElementsOp, rewriter: PatternRewriter, /) -> None:
        build, shape = _builder_for(op, op.result, rewriter), shape_of(op.result)
        if not op.elements or len(op.elements) != op.result.type.element_count():
            raise refuse(op, f"{op.name} needs one or more scalars, one for each element")
        elements = list(map(build.box, op.elements))
        if shape:
            joined = build.concatenate([build.reshape(x, (1,)) for x in elements], 0)
            elements = [build.reshape(joined, shape)]
        replace_with(rewriter, op, elements[0])


class SplatToBroadcast(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: tensor.SplatOp, rewriter: PatternRewriter, /) -> None:
        build = _builder_for(op, op.result, rewriter)
        replace_with(rewriter, op, build.broadcast(build.box(op.input), shape_of(op.result)))


class DenseToConstant(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: arith.ConstantOp, rewriter: PatternRewriter, /) -> None:
        if isinstance(op.value, builtin.DenseIntOrFPElementsAttr) and is_shaped(op.result.type):
            (shape, dtype), build = shaped(op.result), TraceBuilder(rewriter, op.location)
            elements = np.frombuffer(op.value.data.data, dtype if dtype.kind != "b" else "u1")
            constant = build.constant(elements.astype(dtype)[0 if op.value.is_splat() else ...])
            spread = build.broadcast if op.value.is_splat() else build.reshape
            replace_with(rewriter, op, spread(constant, shape))


def _is_legal(op: Operation) -> bool:
    is_upstream = op.dialect_name() in ("tensor", "arith", "math")
    return not (is_upstream and any(map(is_shaped, (*op.operand_types, *op.result_types))))


def _refusal(op: Operation) -> Exception:
    return refuse(op, f"{op.name} does not compile on tensors; use the ops of the trace dialect")


def _unbox_uses(value: SSAValue, point: InsertPoint, place: Operation) -> None:
    """Makes a scalar a tensor where it is defined, and a scalar again for its users."""
    if is_scalar(type_ := value.type):
        uses = list(value.uses)
        boxed = Rewriter.replace_value_with_new_type(value, boxed_type(type_))
        scalar = BoxingBuilder(Builder(point), place.location).unbox(boxed, type_)
        for use in uses:
            use.operation.operands[use.index] = scalar


def _box_signature(function: func.FuncOp, callees: Container[func.FuncOp]) -> None:
    body = function.body.block
    for argument in list(function.args):
        _unbox_uses(argument, InsertPoint.at_start(body), function)
    for op in list(nested_ops(body)):
        if isinstance(op, func.CallOp) and find_function(op, op.callee) not in callees:
            raise unexpected(op, LegalizeScalarsPass.name, "trace-inline")
        if isinstance(op, func.CallOp | func.ReturnOp):
            build = builder_before(op, BoxingBuilder)
            op.operands = list(map(build.box, op.operands))
            for result in list(op.results):
                _unbox_uses(result, InsertPoint.after(op), op)
    function.update_function_type()


@dataclass(frozen=True)
class LegalizeScalarsPass(ModulePass):
    """Expresses the `tensor` ops on elements, and scalar arguments and results, by `trace` ops.

    `tensor.extract` and `tensor.insert` become lookups, so that their indices are checked, and a
    split tensor is not gathered. A function then takes and gives a tensor without dimensions in
    the place of each scalar; that of an `index` holds an `i64`. A dense `arith.constant` becomes a
    `trace.constant`, and any other op of `arith`, `math` or `tensor` on tensors is refused.
    """

    name = "trace-legalize-scalars"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        patterns = [
            ExtractToTake(),
            InsertToScatter(),
            FromElementsToConcatenate(),
            SplatToBroadcast(),
            DenseToConstant(),
        ]
        functions = dict.fromkeys(entry_functions(op))
        for function in functions:
            _box_signature(function, functions)
            if not all(map(_is_legal, nested_ops(function.body.block))):
                apply_conversion(function, patterns, _is_legal, _refusal)
