"""Runs the maps and products of a `kernel.func` in NumPy, with all iterations at once."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
from xdsl.dialects import arith, builtin
from xdsl.ir import Operation, SSAValue

from ...dialects.kernel import ops as kernel
from ...dialects.kernel.functions import KernelFuncOp
from ...dialects.kernel.matmul import MatmulOp
from ...dialects.kernel.ops import Access, LoopOp, MapOp, RequireOp
from ...dialects.support.building import location_of
from ...dialects.support.dtypes import REDUCTIONS, is_half, neutral
from ...dialects.support.errors import fault
from ...dialects.support.extents import Extent, evaluate, evaluate_all, linear_form
from ...dialects.support.shaped import dtype_of, dtype_of_element, shape_of
from ...dialects.trace import ops as trace
from ..shards import Array

Values = Mapping[str, int]


def _table(prefix: str, text: str) -> dict[str, Callable[..., Any]]:
    """Each word is `op=function`, or the name of both."""
    pairs = (word.partition("=") for word in text.split())
    return {prefix + name: getattr(np, function or name) for name, _, function in pairs}


_FUNCTIONS = {
    **_table(
        "arith.",
        "addf=add addi=add subf=subtract subi=subtract mulf=multiply muli=multiply divf=divide "
        "negf=negative maximumf=maximum minimumf=minimum maxnumf=fmax minnumf=fmin maxsi=maximum "
        "minsi=minimum andi=bitwise_and ori=bitwise_or xori=bitwise_xor select=where",
    ),
    **_table(
        "math.",
        "exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan tanh floor ceil copysign absf=abs "
        "powf=power atan=arctan atan2=arctan2",
    ),
}
_CASTS = ("arith.extf", "arith.truncf", "arith.sitofp", "arith.fptosi", "arith.trunci")
_COMPARISONS = _table("", "eq=equal ne=not_equal lt=less le=less_equal gt=greater ge=greater_equal")
_PREDICATES = {
    "arith.cmpi": dict(enumerate(("eq", "ne", "lt", "le", "gt", "ge"))),
    "arith.cmpf": {1: "eq", 2: "gt", 3: "ge", 4: "lt", 5: "le", 13: "ne"},
}


def require(op: trace.FactoredOp | LoopOp | RequireOp, values: Values) -> None:
    for slack, message in op.requirements():
        if evaluate(slack, values) < 0:
            raise fault(ValueError, message, location_of(op))


def _function(op: Operation) -> Callable[..., Any] | None:
    if isinstance(op, arith.CmpiOp | arith.CmpfOp):
        return _COMPARISONS.get(_PREDICATES[op.name].get(op.predicate.value.data, ""))
    if isinstance(op, arith.ConstantOp):
        is_scalar = isinstance(op.value, builtin.IntegerAttr | builtin.FloatAttr)
        return partial(np.asarray, cast(Any, op.value).value.data) if is_scalar else None
    return np.asarray if op.name in _CASTS else _FUNCTIONS.get(op.name)


def _is_known(op: Operation) -> bool:
    if isinstance(op, kernel.ReduceOp):
        return op.reduction.data in REDUCTIONS
    if isinstance(op, MapOp | MatmulOp):
        dtypes = map(dtype_of, op.operands)
        is_plain = not any(dtype.kind == "u" or is_half(dtype) for dtype in dtypes)
        return is_plain and not any(None in access.at for access in op.accesses)
    kinds = KernelFuncOp | kernel.AllocOp | RequireOp | kernel.IndexOp | kernel.YieldOp
    return isinstance(op, kinds) or _function(op) is not None


def can_run_kernels(function: KernelFuncOp) -> bool:
    return all(map(_is_known, function.walk()))


class _Loops:
    def __init__(self, op: LoopOp, buffers: dict[SSAValue, Array], values: Values) -> None:
        self.buffers, self.values, self.shape = buffers, values, evaluate_all(op.loops, values)
        self.core = tuple(range(len(op.batch.data), len(self.shape)))

    def index(self, index: Extent) -> Array:
        offset, strides = linear_form(index, len(self.shape))
        steps = zip(evaluate_all(strides, self.values), np.indices(self.shape, sparse=True))
        return np.asarray(sum((n * i for n, i in steps if n), evaluate(offset, self.values)))

    def read(self, access: Access) -> Array:
        if 0 in self.shape:
            return np.zeros(self.shape, dtype_of(access.buffer))
        return self.buffers[access.buffer][tuple(map(self.index, access.position))]

    def write(self, access: Access, value: Array) -> None:
        value, *at = np.broadcast_arrays(value, *map(self.index, access.position))
        if value.size:
            self.buffers[access.buffer][tuple(at)] = value if at else value.flat[0]

    def reduce(self, reduction: str, value: Array, axes: tuple[int, ...]) -> Array:
        first = value.dtype.type(0) if reduction == "sum" else neutral(reduction, value.dtype)
        spread = np.broadcast_to(value, self.shape)
        return REDUCTIONS[reduction].reduce(spread, axes, value.dtype, keepdims=True, initial=first)


def _run_map(op: MapOp, loops: _Loops) -> None:
    known: dict[SSAValue, Array] = dict(zip(op.body.block.args, map(loops.read, op.ins)))
    for own in op.body.ops:
        operands = [known[operand] for operand in own.operands]
        if isinstance(own, kernel.YieldOp):
            for access, value in zip(op.outs, operands):
                loops.write(access, value)
        elif isinstance(own, kernel.IndexOp):
            known[own.result] = loops.index(own.index.data)
        elif isinstance(own, kernel.ReduceOp):
            known[own.result] = loops.reduce(own.reduction.data, operands[0], loops.core)
        elif (function := _function(own)) is not None:
            dtype = dtype_of_element(own.results[0].type)
            known[own.results[0]] = np.asarray(function(*operands)).astype(dtype)


def run_kernels(function: KernelFuncOp, inputs: Sequence[Array], values: Values) -> list[Array]:
    def blank(buffer: SSAValue) -> Array:
        return np.zeros(evaluate_all(shape_of(buffer), values), dtype_of(buffer))

    outs = function.body.block.args[len(inputs) :]
    buffers: dict[SSAValue, Array] = dict(
        zip(function.body.block.args, (*inputs, *map(blank, outs)))
    )
    for op in function.body.ops:
        if isinstance(op, LoopOp | RequireOp):
            require(op, values)
        if isinstance(op, kernel.AllocOp):
            buffers[op.result] = blank(op.result)
        elif isinstance(op, MapOp):
            _run_map(op, _Loops(op, buffers, values))
        elif isinstance(op, MatmulOp):
            loops = _Loops(op, buffers, values)
            left, right = map(loops.read, op.ins)
            loops.write(op.outs[0], loops.reduce("sum", left * right, loops.core[-1:]))
    return [buffers[out] for out in outs]
