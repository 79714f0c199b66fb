"""Builds an op again on operands of other shapes or dtypes, with the types that then follow."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import Attribute, Operation, SSAValue

from ..coll import ops as coll
from ..dist import ops as dist
from ..support import factors
from ..support.dtypes import BOOL, FLOAT64, INT64, DType, kind_of
from ..support.extents import Extent, Shape, product, total
from ..support.shaped import (
    DistTensorType,
    Shaped,
    dist_type,
    dtype_of,
    shape_of,
    shaped,
    tensor_type,
)
from ..support.syntax import format_list
from ..verify import verify_alone
from . import ops as trace
from .builder import TraceBuilder
from .composites import ArgReduceOp, CompositeOp
from .gradients import MarkerOp, PullbackOp
from .vectorize import VectorizeOp

_WEAK = {"b": False, "i": 0, "u": 0, "f": 0.0, "c": 0j}


def _common(old: Sequence[Shaped], new: Sequence[Shaped]) -> DType:
    """As in NumPy. A scalar that is as it was counts as one of Python's."""
    kinds = [
        _WEAK[kind_of(now.dtype)] if now == before and not now.shape else now.dtype
        for before, now in zip(old, new)
    ]
    strong = {own for own in kinds if isinstance(own, np.dtype)}
    if len(strong) == 1 and len({kind_of(now.dtype) for now in new}) == 1:
        return strong.pop()  # NumPy would widen bfloat16.
    try:
        return np.result_type(*kinds)
    except TypeError:
        raise ValueError(f"{format_list(strong)} have no common dtype") from None


def _operand_dtypes(op: Operation, old: Sequence[Shaped], new: Sequence[Shaped]) -> list[DType]:
    dtypes = [own.dtype for own in new]
    if dtypes == [own.dtype for own in old]:
        return dtypes
    match op:
        case trace.FunctionOp():
            common, ufunc = _common(old, new), op.FUNCTION.ufunc
            if op.FUNCTION.definition(common) is None:
                common = ufunc.resolve_dtypes((*[common] * len(new), None))[0]
            return [common] * len(new)
        case trace.WhereOp():
            return [BOOL, *[_common(old[1:], new[1:])] * 2]
        case trace.TableOp():
            indices = INT64 if dtypes[1].kind in "iu" else dtypes[1]
            return [dtypes[0], indices, dtypes[0]][: len(new)]
        case trace.UpdateOp() | MarkerOp():
            return [dtypes[0]] * len(new)
        case trace.MatmulOp() | trace.ConcatenateOp() | trace.ComplexOp():
            return [_common(old, new)] * len(new)
        case CompositeOp() if not isinstance(op, ArgReduceOp) and kind_of(dtypes[0]) in "biu":
            return [FLOAT64]
        case _:
            return dtypes


def _unknown(old: Shape, new: Shape) -> ValueError:
    return ValueError(
        f"its operand's shape has changed from {old} to {new}, and the trace does not say what "
        "should follow; let the mapper replace this op too"
    )


def _reshaped(old: Shape, new: Shape, result: Shape) -> Shape:
    """Dimensions that are kept or merged follow. One that is cut up cannot change."""
    if product(old) == product(new) and (len(old) != len(new) or len(result) == 1):
        return result
    if len(result) == 1:
        return (product(new),)
    shape = list(result)
    for before, after in factors.reshape_groups(old, result) if len(old) == len(new) else ():
        if len(after) == 1:
            shape[after[0]] = product(new[dim] for dim in before)
        elif any(old[dim] != new[dim] for dim in before):
            raise _unknown(old, new)
    if product(shape) != product(new):
        raise _unknown(old, new)
    return tuple(shape)


def _result_shape(op: Operation, old: Sequence[Shape], new: Sequence[Shape]) -> Shape | None:
    """None where the op's factors tell."""
    result = shape_of(op.results[0])
    if list(old) == list(new):
        return result
    match op:
        case trace.ReshapeOp():
            return _reshaped(old[0], new[0], result)
        case trace.BroadcastOp() | trace.SliceOp() | trace.StridedOp() | trace.UpdateOp():
            if len(old[0]) != len(new[0]):
                raise _unknown(old[0], new[0])
            if isinstance(op, trace.BroadcastOp):
                extra = len(result) - len(old[0])
                dims = zip(old[0], new[0], result[extra:])
                return (*result[:extra], *(n if now in (was, 1) else now for was, now, n in dims))
            return _of_window(op, old, new[0], result)
        case trace.ConcatenateOp():
            axis = op.axis.data
            return (*new[0][:axis], total(own[axis] for own in new), *new[0][axis + 1 :])
        case trace.ScatterOp() | trace.ScanOp() | dist.PlacingOp() | MarkerOp():
            return new[0]
        case coll.AllReduceOp() | coll.BroadcastOp():
            return new[0]
        case trace.TraceOp():
            return None
        case _:
            raise _unknown(old[0], new[0])


def _of_window(
    op: trace.WindowOp | trace.StridedOp, shapes: Sequence[Shape], new: Shape, result: Shape
) -> Shape:
    """Dimensions that are taken whole follow. One that is cut cannot change."""
    old = shapes[0]
    if isinstance(op, trace.StridedOp):
        cut, shape = [0], (*result[: len(op.strides.data)], *new[1:])
    else:
        steps = (1,) * len(old) if op.steps is None else op.steps.data
        windows = zip(op.starts.data, steps, result if isinstance(op, trace.SliceOp) else shapes[1])
        cut = [dim for dim, window in enumerate(windows) if window != (0, 1, old[dim])]
        shape = tuple(result[dim] if dim in cut else n for dim, n in enumerate(new))
    if any(old[dim] != new[dim] for dim in cut):
        raise _unknown(old, new)
    return shape


def _of_core(op: VectorizeOp, new: Sequence[Shaped]) -> list[Shaped]:
    signature, batches, dims = op.core_signature(), list[Shape](), dict[Any, Extent]()
    for (shape, _), names in zip(new, signature.inputs):
        batches.append(shape[: len(shape) - len(names)])
        dims |= zip(names, shape[len(batches[-1]) :])
    if op.reductions is not None or not batches:
        raise ValueError("a function that accumulates cannot take other shapes")
    batch = factors.elementwise(batches).result_shape(batches)
    return [
        Shaped((*batch, *map(dims.get, names, shape[len(shape) - len(names) :])), dtype)
        for (shape, dtype), names in zip(map(shaped, op.results), signature.outputs)
    ]


def _results(op: Operation, old: Sequence[Shaped], operands: Sequence[SSAValue]) -> list[Shaped]:
    new = list(map(shaped, operands))
    if new == list(old):
        return list(map(shaped, op.results))
    if isinstance(op, VectorizeOp) and [x.dtype for x in new] == [x.dtype for x in old]:
        return _of_core(op, new)
    if isinstance(op, PullbackOp):
        return new[-len(op.results) :]
    if "callee" in op.properties or len(op.results) != 1:
        raise ValueError(f"it takes {format_list(old)}, not {format_list(new)}")
    shape, dtype = _result_shape(op, *([x.shape for x in own] for own in (old, new))), new[0].dtype
    if isinstance(op, trace.TraceOp):
        draft = type(op).create(operands=operands, properties=op.properties)
        try:
            shape = draft.factor_map().result_shape(draft.shapes) if shape is None else shape
            inferred = draft.infer_dtype()
            dtype = dtype_of(op.result) if inferred is None else inferred
        finally:
            draft.erase()
    assert shape is not None
    return [Shaped(shape, dtype)]


def retyped(
    build: TraceBuilder, op: Operation, old: Sequence[Shaped], operands: Sequence[SSAValue]
) -> Operation:
    """`old` are the operands that the op was made for. Raises ValueError."""
    if len(operands) != len(old):
        raise ValueError(f"expected {len(old)} operands, found {len(operands)}")
    dtypes = _operand_dtypes(op, old, list(map(shaped, operands)))
    operands = list(map(build.cast, operands, dtypes))
    types = list(map(placed_as, _results(op, old, operands), op.result_types))
    made = type(op).create(
        operands=operands, result_types=types, properties=op.properties, attributes=op.attributes
    )
    build.insert(made)
    if isinstance(made, trace.TraceOp | PullbackOp):
        verify_alone(made)
    return made


def placed_as(tensor: Shaped, like: Attribute) -> Attribute:
    if isinstance(like, DistTensorType):
        return dist_type(tensor, like.data.mesh, like.data.placement)
    return tensor_type(*tensor)
