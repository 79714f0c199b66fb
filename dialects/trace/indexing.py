"""The `trace` ops that read or write the rows of a table at computed indices."""

from abc import ABC
from collections.abc import Hashable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def

from ..interfaces import Buffers, Fallible, PartialOperands, Partitionable, Shards, TensorBuilder
from ..kernel import ops as kernel
from ..kernel import ordered
from ..kernel.builder import BodyBuilder
from ..kernel.ops import Access
from ..kernel.views import View, add_map, loops_for
from ..support import factors
from ..support.dtypes import INT64, OVERWRITE, DType, is_ordered, neutral
from ..support.extents import Shape, is_nonnegative, loop_indices, product
from ..support.factors import FactorMap
from ..support.shaped import Shaped, dtype_of, shape_of, shaped
from ..support.syntax import INPUTS, RESULT, ExtentsAttr, NumberAttr, WordAttr
from .base import PartsAlike, PrimitiveOp, check_combines, check_same_shape, view_in_memory
from .cotangents import flat_positions, no_gradient, wide, wide_keepdims
from .creation import IotaOp, is_constant_within
from .meanings import MEANINGS
from .reduction_derivatives import reduction_vjp
from .reductions import rounds_each_step
from .terms import Term
from .ufuncs import FunctionOp, is_function

IN_BOUNDS = "in_bounds"

_ROWS = f"{INPUTS} `axis` $axis (`rows` $rows^)? {RESULT}"


class TableOp(PrimitiveOp, PartsAlike, Partitionable, Fallible, ABC):
    """An op on a table and indices into its `axis`. A bad index raises IndexError.

    With `rows [first, count]` the table is the part from row `first` of one with `count` rows.
    The attribute `in_bounds` says that no index is bad, so that an unused op may be dropped.
    """

    axis = prop_def(NumberAttr)
    rows = opt_prop_def(ExtentsAttr)

    def window(self) -> Shape:
        """The first row that is held, and the number of rows of the full table."""
        return (0, self.shapes[0][self.axis.data]) if self.rows is None else self.rows.data

    def infer_dtype(self) -> DType:
        if self.rows is not None and len(self.rows.data) != 2:
            raise ValueError("expected rows [first, count]")
        if (dtype := dtype_of(self.operands[1])) != INT64:
            raise ValueError(f"indices are i64, not {dtype}; use trace.cast")
        return dtype_of(self.operands[0])

    def promoted(self, old: Sequence[Shaped], new: Sequence[Shaped]) -> list[DType]:
        table, indices = new[0].dtype, new[1].dtype
        return [table, INT64 if indices.kind in "iu" else indices, table][: len(new)]

    def runtime_check(self) -> Hashable:
        indices, count = self.inputs[1], self.window()[1]
        if IN_BOUNDS in self.attributes or 0 in self.shapes[1]:
            return None
        if isinstance(count, int) and is_constant_within(indices, -count, count):
            return None
        return "index", indices, count

    def partition(self, shards: Shards) -> Sequence[SSAValue]:
        if (start := shards.box(self.inputs[0]).starts[self.axis.data]) == 0:
            return shards.on_shards(self)
        first, count = self.window()
        return shards.on_shards(self, rows=ExtentsAttr((first + start, count)))

    def taken(self, build: TensorBuilder, table: SSAValue) -> SSAValue:
        """The rows of another table at this op's indices."""
        properties = {name: x for name, x in self.properties.items() if name != "reduction"}
        return build.infer(TakeOp, table, self.inputs[1], **properties)

    def scattered(
        self, build: TensorBuilder, reduction: str, table: SSAValue, values: SSAValue
    ) -> SSAValue:
        """Another table, changed at this op's indices."""
        properties = self.properties | {"reduction": WordAttr(reduction)}
        return build.infer(ScatterOp, table, self.inputs[1], values, **properties)

    def checked_row(self, emit: BodyBuilder, index: SSAValue) -> SSAValue:
        """In a kernel's body: check an index, and count it from the first row that is held."""
        (first, extent), axis = self.window(), self.axis.data
        count = emit.index(extent)
        from_end = emit.compare("slt", index, emit.index(0))
        index = emit.select(from_end, emit.apply("arith.addi", index, count), index)
        emit.check(emit.compare("ult", index, count), f"an index is out of bounds for axis {axis}")
        return index if self.rows is None else emit.apply("arith.subi", index, emit.index(first))


class RowsCotangent(NamedTuple):
    """A cotangent that is zero outside the rows that an op looked up."""

    value: SSAValue
    lookup: TableOp

    def added_to(self, build: TensorBuilder, total: SSAValue) -> SSAValue:
        return self.lookup.scattered(build, "sum", total, self.value)


@irdl_op_definition
class TakeOp(TableOp):
    """`np.take(table, indices, axis)`. A row of another part reads as a sum's neutral element."""

    name = "trace.take"
    ARITY: ClassVar[int | None] = 2
    assembly_format = _ROWS
    meaning = staticmethod(MEANINGS["take"])

    def factor_map(self) -> FactorMap:
        return factors.take(self.ndim, self.axis.data, len(self.shapes[1]))

    def computes(self) -> bool:
        return False

    def partial_operands(self, reduction: str, fastmath: bool) -> list[PartialOperands]:
        return [(True, False)] if self.rows is None else []

    def vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> RowsCotangent:
        return RowsCotangent(cotangent, self)

    def bufferize(self, buffers: Buffers) -> View:
        (shape, dtype), axis = shaped(self.result), self.axis.data
        (loops, index), end = loops_for(shape), axis + len(self.shapes[1])
        indices = buffers.view(self.inputs[1]).indexed(index[axis:end])
        column = Access(buffers.contiguous(self.inputs[0]), (*index[:axis], None, *index[end:]))

        def body(emit: BodyBuilder, elements: Sequence[SSAValue]) -> SSAValue:
            row, absent = self.checked_row(emit, elements[1]), emit.element(neutral("sum", dtype))
            return emit.value(kernel.LoadOp, (elements[0], row, absent), absent.type)

        out = buffers.build.alloc(shape, dtype)
        add_map(buffers.build, loops, (), [column, indices], Access(out, index), body)
        return View.of(out)


@irdl_op_definition
class ScatterOp(TableOp):
    """`table, indices, values`: the table, changed where `np.take` would read those values.

    With `set`, the last of repeated indices wins. A reduction combines them all with the table's
    element, in order. A row of another part is skipped.
    """

    name = "trace.scatter"
    ARITY: ClassVar[int | None] = 3
    reduction = prop_def(WordAttr)
    assembly_format = f"$reduction {_ROWS}"
    meaning = staticmethod(MEANINGS["scatter"])

    def factor_map(self) -> FactorMap:
        (table, indices, values), axis = self.shapes, self.axis.data
        reduction = self.reduction.data
        if reduction == OVERWRITE or is_ordered(reduction, dtype_of(self.operands[0])):
            reduction = None
        factor_map = factors.scatter(self.ndim, axis, len(indices), reduction)
        if values != (expected := table[:axis] + indices + table[axis + 1 :]):
            raise ValueError(f"the values must have shape {expected}, not {values}")
        check_same_shape(self)
        return factor_map

    def infer_dtype(self) -> DType:
        table, values = super().infer_dtype(), dtype_of(self.operands[2])
        if self.reduction.data != OVERWRITE:
            check_combines(self.reduction.data, table)
        if table != values:
            raise ValueError(f"operands have dtypes {table} and {values}; use trace.cast")
        return table

    def computes(self) -> bool:
        return self.reduction.data != OVERWRITE

    def needs_widening(self) -> bool:
        return super().needs_widening() and not rounds_each_step(self.reduction.data, self.result)

    def partial_operands(self, reduction: str, fastmath: bool) -> list[PartialOperands]:
        may_wait = fastmath or not is_ordered(reduction, dtype_of(self.result))
        commutes = may_wait and self.reduction.data in (reduction, OVERWRITE)
        return [(True, False, True)] if commutes else []

    def vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> SSAValue:
        (table, _, values), reduction = self.inputs, self.reduction.data
        if reduction == "sum":
            return cotangent if number == 0 else self.taken(build, cotangent)
        if reduction == OVERWRITE and number == 0:
            zeros = build.full(shape_of(values), dtype_of(cotangent), 0)
            return self.scattered(build, reduction, cotangent, zeros)
        if reduction == OVERWRITE and self._has_distinct_rows():
            return self.taken(build, cotangent)
        if reduction == OVERWRITE:
            is_last = self._is_last_write(build)
            chosen: Any = np.where(is_last, wide(build, self.taken(build, cotangent)), 0)
            return chosen.value
        if self.rows is not None:
            raise no_gradient(self)

        def on_both_sides(x: SSAValue) -> list[Any]:
            return [wide(build, x), wide(build, self.taken(build, x))]

        def totals(name: str, parts: Sequence[Term]) -> list[Any]:
            return on_both_sides(self.scattered(build, name, parts[0].value, parts[1].value))

        cotangents, results = on_both_sides(cotangent), on_both_sides(self.result)
        parts = [wide(build, table), wide(build, values)]
        return reduction_vjp(reduction, cotangents, parts, results, totals)[number // 2].value

    def _has_distinct_rows(self) -> bool:
        """Whether it is plain that no row is written twice: there is one, or they are a range."""
        count, terms = product(self.shapes[1]), [self.inputs[1]]
        if isinstance(op := terms[0].owner, FunctionOp) and is_function(op, "add"):
            terms = list(op.inputs)
        varying = [term.owner for term in terms if shape_of(term)]
        is_range = len(varying) == 1 and isinstance(varying[0], IotaOp)
        return count == 1 or (is_range and is_nonnegative(self.window()[1] - count))

    def _is_last_write(self, build: TensorBuilder) -> Any:
        """For each of the values, whether no later index is the same."""
        indices, shape = self.inputs[1], self.shapes[1]
        order = flat_positions(build, shape)
        last = build.scatter("max", build.full((self.window()[1],), INT64, 0), indices, order)
        is_last = build.apply("equal", build.take(last, indices), order)
        trailing = range(len(shape), len(self.shapes[2]) - self.axis.data)
        return wide_keepdims(build, is_last, trailing)

    def bufferize(self, buffers: Buffers) -> View:
        """All indices are checked before anything is written."""
        build, shape, steps, axis = buffers.build, self.shapes[0], self.shapes[1], self.axis.data
        rows, (loops, index) = build.alloc(steps, INT64), loops_for(steps)
        indices, target = buffers.view(self.inputs[1]).indexed(index), Access(rows, index)
        add_map(build, loops, (), [indices], target, lambda emit, x: self.checked_row(emit, x[0]))
        out = buffers.writable(self)
        batch, index = loops_for(shape[:axis] + shape[axis + 1 :])
        core = loop_indices(len(batch) + len(steps))[len(batch) :]
        values = view_in_memory(buffers, self.inputs[2])
        ins = [Access(rows, core), values.indexed((*index[:axis], *core, *index[axis:])).access()]
        outs = [Access(out, (*index[:axis], None, *index[axis:]))]
        build.insert(ordered.ScatterOp.of(batch, steps, ins, outs).combining(self.reduction.data))
        return View.of(out)
